import numpy as np
import pytest
from scipy import linalg, ndimage

from astrobnn.scene import covariance
from astrobnn.scene.noise import measure_noise

SIDE = 24


def measured(correlation):
    """Two bands of white noise on a lumpy sky, of which they share this much."""
    rng, edges = np.random.default_rng(0), (np.arange(SIDE + 1),) * 2
    common, *own = 9 * ndimage.gaussian_filter(rng.normal(size=(3, SIDE, SIDE)), (0, 1.5, 1.5))
    images = [rng.normal(correlation**0.5 * common + (1 - correlation) ** 0.5 * e) for e in own]
    flat = np.ones((SIDE, SIDE))
    return [measure_noise(image.ravel(), flat.reshape(1, -1), flat, edges) for image in images]


@pytest.mark.parametrize("correlation", [0, 0.8])
def test_the_correlation_between_bands_is_measured(correlation):
    found = covariance.share_structure(measured(correlation))[0].correlation
    assert found == pytest.approx(correlation, abs=0.25)


def test_the_low_rank_chi2_is_that_of_the_dense_covariance(monkeypatch):
    monkeypatch.setattr(covariance, "WEAKEST", 1e-9)
    noises = covariance.share_structure(measured(0.8))
    rho, blocks, fields = noises[0].correlation, [], []
    for noise in noises:
        modes = np.kron(noise.structure.down, noise.structure.across)
        fields.append(field := modes @ noise.structure.half)
        slope = modes @ noise.structure.slope @ modes.T
        blocks.append(np.eye(SIDE**2) + slope + (1 - rho) * field @ field.T)
    dense = linalg.block_diag(*blocks) + rho * np.vstack(fields) @ np.vstack(fields).T
    residual = np.linalg.cholesky(dense) @ np.random.default_rng(1).normal(size=len(dense))
    rows = [
        n.whiten(n.scale * r[None])[0] for n, r in zip(noises, np.split(residual, 2), strict=True)
    ]
    chi2 = sum(row**2 @ noise.signs(SIDE**2) for row, noise in zip(rows, noises, strict=True))
    chi2 -= np.sum(sum(row[-noises[0].shared :] for row in rows) ** 2)
    assert chi2 == pytest.approx(residual @ np.linalg.solve(dense, residual), rel=1e-4)
