"""What the lens network sees: the arcs in polar coordinates, with the lens light taken out."""

import numpy as np
from scipy import ndimage

from astrobnn.plugins.lens.field import SCALE

#: Radii in units of 0.05 arcsec, and angles. A quarter turn is a whole number of columns.
RADII = np.linspace(6, 52, 40)
ANGLES = (np.arange(160) + 0.5) * 2 * np.pi / 160
CHANNELS, CONDITIONS = 4, 7

_offsets = np.array([np.outer(RADII, np.sin(ANGLES)), np.outer(RADII, np.cos(ANGLES))])
_rings = np.linalg.qr((RADII[:, None] / 20) ** -np.array([2.8, 2.1, 1.4, 0.7, 0]))[0]
_waves = np.array(
    [np.ones_like(ANGLES)] + [f(m * ANGLES) for m in (2, 4, 6, 1) for f in (np.cos, np.sin)]
).T
# How many radial terms each harmonic gets. The dipole has one: it only mends the centring.
_terms = (np.arange(5)[:, None] < np.array([5, 4, 4, 3, 3, 2, 2, 1, 1])).ravel()
_ring_pairs = np.einsum("ra,rb->abr", _rings, _rings).reshape(25, -1)
_wave_pairs = np.einsum("pa,pb->pab", _waves, _waves).reshape(-1, 81)


def lens_light(polar: np.ndarray, error: np.ndarray, valid: np.ndarray) -> np.ndarray:
    """Smooth, nearly point-symmetric light, fitted so that it passes under the arcs."""
    base = valid / (error**2 + (0.01 * polar) ** 2)
    weight = base
    for _ in range(5):
        gram = (_ring_pairs @ weight @ _wave_pairs).reshape(5, 5, 9, 9).swapaxes(1, 2)
        gram = gram.reshape(45, 45)[np.ix_(_terms, _terms)]
        gram += (1e-9 * np.trace(gram) or 1) * np.eye(len(gram))
        coefficients = np.zeros(45)
        moments = (_rings.T @ (weight * polar) @ _waves).ravel()
        coefficients[_terms] = np.linalg.solve(gram, moments[_terms])
        model = _rings @ coefficients.reshape(5, 9) @ _waves.T
        weight = base / (1 + np.maximum(polar - model, 0) ** 2 * base / 2)
    return model


def features(
    image: np.ndarray,
    error: np.ndarray,
    mask: np.ndarray,
    psf: np.ndarray,
    x: float,
    y: float,
    resolution: float = SCALE,
) -> dict[str, np.ndarray]:
    """The network's inputs for a lens centred on pixel (x, y)."""
    sigma = np.median(error[~mask])
    where = _offsets * (SCALE / resolution) + np.array([y, x])[:, None, None]
    valid = ndimage.map_coordinates(~mask * 1.0, where, order=1) > 0.99
    # One complex interpolation moves both the image and its error.
    both = ndimage.map_coordinates(np.where(mask, 1j, (image + 1j * error) / sigma), where, order=1)
    polar, noise = both.real, np.where(valid, both.imag, 1)
    arcs = (polar - lens_light(polar, noise, valid)) * valid
    smooth = ndimage.gaussian_filter(arcs, 1.0, mode=("nearest", "wrap"), truncate=2)
    peak = max(smooth[3:].max(), 3.0)
    sharp = (arcs - smooth) / noise
    planes = [
        np.arcsinh(arcs / (2 * noise + 0.03 * peak)),
        np.clip(3 * arcs / peak, -2, 5),
        np.arcsinh(sharp / np.hypot(1, 0.02 * peak / noise)),
        np.where(valid, np.log(noise), -1),
    ]
    steps = np.abs(np.diff(image, axis=1) / error[:, 1:])[~(mask[:, 1:] | mask[:, :-1])]
    middle = len(psf) // 2
    conditions = [
        np.log(peak) - 3,
        np.log(np.median(steps) + 0.05) * 2 + 1,  # falls as the noise grows more correlated
        np.arcsinh(np.mean(polar[0])) - 4,
        np.arcsinh(np.mean(polar[20])) - 2,
        np.log(np.sum(psf**2)) * 2 + 6,
        psf[middle - 2 : middle + 3, middle - 2 : middle + 3].sum() * 10 - 7,
        np.mean(~valid) * 10,
    ]
    return {
        "polar": np.stack(planes, axis=-1).astype(np.float16),
        "conditions": np.array(conditions, np.float32),
    }
