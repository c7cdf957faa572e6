"""The noise of the sky: its level, and structure on any scale, measured from a fit's residual.

The covariance is the stated one times a factor, plus Gaussian random fields with correlation
lengths an octave apart, plus a slope. The fields are held in a few dozen smooth modes, which are
finest on the object. Their strengths maximise the restricted likelihood (Patterson & Thompson
1971), which allows for the power that the fit has absorbed.
"""

from __future__ import annotations

import numpy as np
from scipy import linalg, special

from astrobnn.scene.covariance import Noise, Structure

#: Smooth modes along each axis.
MODES = 13
#: The shortest correlation length, in pixels.
SHORTEST = 1.5
#: The chance that white noise is taken for structured, in each of the tests.
FALSE_ALARM = 0.004
#: Degrees of freedom that each field is granted beforehand, once the sky has structure. A field
#: that is too weak to be measured still disturbs a fit, so its strength must not fall to zero.
GRANTED = 0.25
#: The same for the two shortest fields. They also stand for faint sources on top of the target,
#: which the fit absorbs, so that they are neither masked nor seen in the residual.
GRANTED_SHORT = 2.0


def fit_plane(image: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """The plane that fits an image best."""
    y, x = (np.vander(np.linspace(-1, 1, side), 3, True) for side in image.shape)
    i, j = np.array([0, 1, 0]), np.array([0, 0, 1])
    gram = (y.T @ weight @ x)[i + i[:, None], j + j[:, None]]
    level, down, across = np.linalg.lstsq(gram, (y.T @ (weight * image) @ x)[i, j])[0]
    return level + down * y[:, 1:2] + across * x[:, 1]


def _axis_modes(
    edges: np.ndarray, lengths: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Modes on one axis's bins and, in them, each field's covariance, a level and a slope."""
    widths = np.diff(edges)
    used = widths > 0
    index, count = np.cumsum(used) - 0.5, used.sum()
    line = (edges[:-1] + edges[1:]) / edges[-1] - 1
    waves = np.cos(np.pi * np.outer(index / count, np.arange(min(MODES - 1, count // 2))))
    root = np.sqrt(widths)[:, None]
    q = np.linalg.qr(root * np.column_stack([line, waves]))[0]
    modes = np.divide(q, root, out=np.zeros_like(q), where=root > 0)
    # A Gaussian kernel's double integral over pairs of bins.
    t = (edges[:, None] - edges) / (2**0.5 * lengths[:, None, None])
    twice = lengths[:, None, None] ** 2 * (np.pi**0.5 * t * special.erf(t) + np.exp(-(t**2)))
    sums = -np.diff(np.diff(twice, axis=1), axis=2)
    return modes, modes.T @ sums @ modes, (np.array([used, line]) * widths) @ modes


def _orthonormal(rows: np.ndarray) -> np.ndarray:
    sizes = np.linalg.norm(rows, axis=1, keepdims=True)
    return linalg.orth((rows / np.where(sizes > 0, sizes, 1)).T, 1e-4).T


def _cholesky(matrix: np.ndarray) -> np.ndarray:
    return np.linalg.cholesky(matrix + (1e-12 * matrix.max() + 1e-300) * np.eye(len(matrix)))


def _inverse(matrix: np.ndarray) -> np.ndarray:
    """Of a positive definite matrix."""
    root = linalg.lapack.dtrtri(_cholesky(matrix), lower=True)[0]
    return root.T @ root


def _strengths(
    z: np.ndarray, gram: np.ndarray, fields: np.ndarray, lengths: np.ndarray, crowded: bool
) -> np.ndarray:
    """The variance of each field, from mode amplitudes `z` whose white covariance is `gram`."""
    # A score test for each field, with Satterthwaite's chi² for its distribution.
    products = fields.astype("f4") @ gram.astype("f4")
    expected, squares = np.einsum("sii->s", products), np.einsum("sij,sji->s", products, products)
    seen = fields @ z @ z
    if (
        not crowded
        and special.chdtrc(expected**2 / squares, seen * expected / squares).min() > FALSE_ALARM
    ):
        return np.zeros(len(fields))
    strengths = np.maximum(seen - expected, 0.3 * np.sqrt(squares)) / squares / 2
    granted = np.where(lengths < 3 * SHORTEST, GRANTED_SHORT, GRANTED)
    white = _inverse(gram + 1e-6 * np.eye(len(z)))
    amplitudes = white @ z
    for _ in range(10):
        precision = _inverse(white + np.tensordot(strengths, fields, 1))
        pull = precision @ amplitudes
        found, available = fields @ pull @ pull, np.tensordot(fields, precision, 2)
        ratio = (strengths * found + granted) / (strengths * available + granted / 4)
        strengths *= ratio**0.8
        if np.abs(np.log(ratio)).max() < 0.15:
            break
    return strengths


def measure_noise(
    residual: np.ndarray,
    absorbed: np.ndarray,
    weight: np.ndarray,
    edges: tuple[np.ndarray, np.ndarray],
    crowded: bool = False,
) -> Noise:
    """Measure the noise from a residual over bins, divided by its stated error.

    `absorbed` has a row for each way in which the fit could move the model, likewise divided.
    `weight` is the bins' inverse variance, as (y, x), and `edges` are their edges in pixels.
    Unless the sky is `crowded`, it is taken to be white until the residual shows otherwise.
    """
    side = max(edge[-1] for edge in edges)
    lengths = SHORTEST * 2.0 ** np.arange(max(int(np.log2(side / SHORTEST)), 1))
    (down, fields_y, plane_y), (across, fields_x, plane_x) = (
        _axis_modes(e, lengths) for e in edges
    )
    typical = weight.sum() / np.outer(*map(np.diff, edges))[weight > 0].sum()
    root = np.sqrt(weight / typical)
    my, mx = down.shape[1], across.shape[1]

    def project(rows: np.ndarray) -> np.ndarray:
        return (down.T @ (rows.reshape(-1, *root.shape) * root) @ across).reshape(-1, my * mx)

    pairs_y, pairs_x = ((m[:, :, None] * m[:, None]).reshape(len(m), -1) for m in (down, across))
    full = (
        (pairs_y.T @ root**2 @ pairs_x).reshape(my, my, mx, mx).swapaxes(1, 2).reshape(my * mx, -1)
    )
    fitted = _orthonormal(absorbed.reshape(-1, residual.size))
    residual = residual - (fitted @ residual) @ fitted
    # The slope is measured first, or the fields would take a share of it.
    slopes = np.array([np.outer(plane_y[0], plane_x[1]), np.outer(plane_y[1], plane_x[0])])
    tilts = (down @ slopes @ across.T * root).reshape(2, -1)
    tilts -= tilts @ fitted.T @ fitted
    tilt = np.linalg.lstsq(tilts.T, residual)[0]
    sloping = np.sum((tilt @ tilts) ** 2)
    residual, fitted = residual - tilt @ tilts, np.vstack([fitted, _orthonormal(tilts)])
    lost, z, eye = project(fitted), project(residual)[0], np.eye(my * mx)
    gram = full - lost.T @ lost

    # What the modes cannot hold is white.
    factor = linalg.cho_factor(full + 1e-6 * eye, check_finite=False)
    rank = np.sum(np.diag(factor[0]) ** 2 > 1e-4)
    freedom = np.count_nonzero(weight) - len(fitted) - rank
    level = (residual @ residual - z @ linalg.cho_solve(factor, z, check_finite=False)) / max(
        freedom, 1
    )
    if freedom < 20 or level <= 0:
        return Noise()

    fields = (fields_y[:, :, None, :, None] * fields_x[:, None, :, None]).reshape(
        len(lengths), *eye.shape
    )
    strengths = _strengths(z / level**0.5, gram, fields, lengths, crowded)
    if not strengths.any() and special.chdtrc(2, sloping / level) > FALSE_ALARM:
        return Noise(float(level**0.5))

    # A slope that is there at all is left nearly free.
    slope = (1 + 100 * (tilt @ tilt) / level) * slopes.reshape(2, -1).T @ slopes.reshape(2, -1)
    half = _cholesky(np.tensordot(strengths, fields, 1))
    structure = Structure(down, across, root, full, half, slope, z / level**0.5)
    rms = np.sqrt(np.append(strengths * level, tilt @ tilt / 3) / typical)
    names = [f"{length:g} pix" for length in lengths] + ["slope"]
    return Noise(
        float(level**0.5),
        structure.rows(structure.whole),
        dict(zip(names, rms.tolist(), strict=True)),
        structure,
    )
