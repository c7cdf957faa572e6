"""Masks that are made on one band, and applied to all."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from scipy import ndimage

from astrobnn.errors import InputError
from astrobnn.images.observation import Observation

#: A fit needs at least so many pixels.
FEWEST_PIXELS = 50


def with_masks(observation: Observation, masks: dict[str, np.ndarray]) -> Observation:
    """The image with the masks of some bands, given by their names, added to all of its bands."""
    sources, bands = {band.band: band for band in observation.bands}, []
    for band in observation.bands:
        union = band.mask.copy()
        for name, mask in masks.items():
            union |= mask if name == band.band else _resampled(mask, sources[name], band)
        if np.count_nonzero(~union) < FEWEST_PIXELS:
            raise InputError(
                "neighbours cover the whole stamp. Use a larger one, or mask_neighbors=False"
            )
        bands.append(replace(band, mask=union))
    return observation.with_bands(bands)


def under_masks_of(masked: Observation, observation: Observation) -> Observation:
    """An image with the masks of another that has the same bands."""
    pairs = zip(observation.bands, masked.bands, strict=True)
    return observation.with_bands([replace(band, mask=other.mask) for band, other in pairs])


def uncovered(masked: Observation, pixels: np.ndarray, lead: str, bare: Observation) -> Observation:
    """An image without our masks on some pixels of the band `lead`. Those of `bare` are kept."""
    source, bands = next(band for band in masked.bands if band.band == lead), []
    for band, own in zip(masked.bands, bare.bands, strict=True):
        freed = pixels if band is source else _resampled(pixels, source, band)
        bands.append(replace(band, mask=own.mask | (band.mask & ~freed)))
    return masked.with_bands(bands)


def _resampled(mask: np.ndarray, source: Observation, band: Observation) -> np.ndarray:
    """A mask on one band's pixels, on those of another."""
    square = [np.vstack([each.to_first, [0, 0, 1]]) for each in (source, band)]
    matrix = np.linalg.solve(*square)[np.ix_([1, 0, 2], [1, 0, 2])]
    return ndimage.affine_transform(
        mask, matrix, output_shape=band.data.shape, order=0, mode="grid-constant"
    )
