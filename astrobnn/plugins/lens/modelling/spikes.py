"""Cosmic rays: pixels that stand further above their neighbours than a star's could."""

from __future__ import annotations

import numpy as np
from scipy import ndimage

#: A cosmic ray stands this many sigmas above the pixels around it.
SPIKE = 4.5


def sharpness(fwhm: float) -> float:
    """How far a star's peak is above the median of its nine pixels, as a share of that median."""
    return float(np.expm1(4 * np.log(2) / fwhm**2))


def without_spikes(
    data: np.ndarray, sigma: np.ndarray, mask: np.ndarray, fwhm: float
) -> tuple[np.ndarray, np.ndarray]:
    """An image with its cosmic rays replaced, and where they were, before there is any model.

    It errs towards taking the edges of a bright, compact image for hits. A model wins those back.
    """
    data = np.where(mask, 0, data).astype("f4")
    near = ndimage.median_filter(data, 3)
    compact = near - ndimage.grey_opening(near, 7)
    spikes = (data - near > SPIKE * sigma + sharpness(fwhm) * compact) & ~mask
    return np.where(spikes, near, data), spikes


def spikes_in_residual(
    residual: np.ndarray, sigma: np.ndarray, allowed: np.ndarray, fwhm: float
) -> tuple[np.ndarray, np.ndarray]:
    """The same for what a model leaves, which may be wrong by `allowed`. It spares a star."""
    near = ndimage.median_filter(residual, 3)
    excess = (
        residual
        - allowed
        - near.clip(0)
        - 2 * sharpness(fwhm) * ndimage.maximum_filter(near, 3).clip(0)
    )
    spikes = excess > SPIKE * sigma
    spikes |= ndimage.maximum_filter(spikes, 3) & (residual - allowed > SPIKE / 2 * sigma)
    return np.where(spikes, near, residual), spikes
