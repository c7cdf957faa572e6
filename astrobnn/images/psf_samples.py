"""Operations on the samples of a PSF: finding its pedestal, and changing its sampling."""

from __future__ import annotations

import math
from functools import lru_cache

import numpy as np

#: The radii of three rings, in half sides of the array. Each is √2 times the last.
RINGS = 0.6, 0.6 * math.sqrt(2), 1.2
#: A ring reaches this share of its radius to each side.
RING_WIDTH = 0.12
#: A level is no pedestal unless it holds this share of the light. The far wings of real PSFs
#: (HST, JWST, Euclid, IRAC, DES) look like levels that hold up to 2%.
LEAST_PEDESTAL = 0.025
#: Or this share, if the wings above it are less than a tenth of it, as no real wings are.
LEAST_FLAT_PEDESTAL, FLAT = 0.002, 0.1
#: The inner ring must be this many half widths from the peak, or it sees the core.
CLEAR_OF_CORE = 1.8
#: In a noisy image of a star, a level or a drop counts if it is this many times a median's error.
SIGNIFICANT = 4


def pedestal(samples: np.ndarray) -> float:
    """The constant under a star's image, such as its sky or a soft bias, or zero.

    Wings fall as a power of the radius and a pedestal does not, so the medians of three rings
    give both. The sum of a geometric series takes the last ring to infinite radius.
    """
    corners = samples[:: max(len(samples) - 1, 1), :: max(samples.shape[1] - 1, 1)]
    if np.abs(corners).max() * samples.size < 0.5 * LEAST_FLAT_PEDESTAL * samples.sum():
        return 0.0
    if not (rings := _rings(samples)):
        return 0.0
    inner, middle, outer = (float(np.median(ring)) for ring in rings)
    # The error of a Gaussian sample's median is 1.86 median deviations over the root of its size.
    error = 1.86 * np.median(np.abs(rings[2] - outer)) / math.sqrt(rings[2].size)
    first_drop, second_drop = inner - middle, middle - outer
    # Wings fall at least as fast as 1/r², or they would hold infinite light.
    has_wings = first_drop > SIGNIFICANT * error and second_drop > 0
    ratio = min(second_drop / first_drop, 0.5) if has_wings else 0
    wings = second_drop * ratio / (1 - ratio)
    level = outer - wings
    if abs(level) < wings + SIGNIFICANT * error or level * outer <= 0:
        return 0.0
    is_flat = max(abs(first_drop), abs(second_drop)) < FLAT * abs(level)
    least = LEAST_FLAT_PEDESTAL if is_flat else LEAST_PEDESTAL
    return level if abs(level) * samples.size > least * (samples - level).sum() > 0 else 0.0


def _rings(samples: np.ndarray) -> list[np.ndarray]:
    """The samples in `RINGS` around the peak, or none unless they are clear of the core."""
    y, x = np.unravel_index(samples.argmax(), samples.shape)
    rows, columns = np.ogrid[: samples.shape[0], : samples.shape[1]]
    half_side = min(samples.shape) / 2
    radius = np.hypot(rows - y, columns - x) / half_side
    rings = [samples[np.abs(radius - middle) < RING_WIDTH * middle] for middle in RINGS]
    if not all(ring.size for ring in rings):
        return []
    core = np.count_nonzero(samples >= (samples.max() + rings[2].mean()) / 2)
    return rings if RINGS[0] * half_side > CLEAR_OF_CORE * math.sqrt(core / math.pi) else []


def resampled(samples: np.ndarray, old: float, new: int, integrated: bool) -> np.ndarray:
    """From `old` samples a pixel to `new`, which are no fewer and each integrate a whole pixel.

    Unless `integrated`, each of the old samples integrates its own cell.
    """
    rows, columns = (_interpolator(side, old, new, integrated) for side in samples.shape)
    return rows @ samples @ columns.T


@lru_cache(maxsize=8)
def _interpolator(count: int, old: float, new: int, integrated: bool) -> np.ndarray:
    """Band-limited interpolation along one axis, as a matrix. Lengths are in image pixels."""
    given = (np.arange(count) - (count - 1) / 2) / old
    reach = math.ceil(given[-1] * new)
    wanted = np.arange(-reach, reach + 1) / new
    frequencies = (np.arange(count) + 0.5) / count * old / 2
    # Dividing by the response of a sample's own cell leaves room for that of the image's pixel.
    response = 1 if integrated else np.sinc(frequencies) / np.sinc(frequencies / old)
    out, back = (np.exp(2j * np.pi * np.outer(at, frequencies)) for at in (wanted, given))
    return ((out * response) @ back.conj().T).real / count
