"""A first mask, from the image alone, which is good enough for a first fit."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy import ndimage

from astrobnn.plugins.lsbg.detection import (
    COMPACT,
    CORE,
    Smoother,
    footprints,
    grown,
    level_and_noise,
)
from astrobnn.plugins.lsbg.locate import locate
from astrobnn.scene.sky import fit_plane

#: A source's peak above its surroundings, and its edge, in sigmas of the smoothed image.
SEED, EDGE = 4.5, 2.5
#: A peak is part of the target if the light between them never falls below this share of it, or
#: by more than this many sigmas.
SADDLE, SHALLOW = 0.45, 3.0
#: The target is looked for within this share of the stamp's side from its centre, or within so
#: many pixels of a position that was asked for.
SEARCH_SHARE, SEARCH_PIXELS = 0.06, 2.0
#: A mask that would leave less than this share of the pixels has failed, and is dropped.
LEAST_LEFT = 0.1
#: The signal-to-noise ratio that a galaxy needs to take a compact source's place as the target.
HOST_SNR = 10

#: Fits the target under a mask, and returns its centre.
CentreUnder = Callable[[np.ndarray], tuple[float, float]]


def first_mask(smooth: Smoother, centre_under: CentreUnder) -> np.ndarray:
    """Everything that stands clearly apart from the target."""
    band, significance = smooth.band, _above_sky(smooth)
    height = smooth.height(significance)
    peaks = smooth.peaks(height, SEED)
    region = (significance > EDGE) & ~band.mask
    summits = region & (significance == ndimage.maximum_filter(significance, 3))
    mask = np.zeros(band.mask.shape, bool)
    if summits.any():
        labels = footprints(significance, summits, region)
        groups = _merged(labels, significance, significance[summits])[labels]
        target = _nearest(smooth, groups, significance)
        bright = significance > 2 * SEED
        others = np.setdiff1d(groups[peaks | bright], [0, target])
        mask = grown(groups, others) & (groups != target)
        if (own := peaks & (groups == target)).any():
            mask |= _interloper(smooth, mask, significance, height * own, centre_under)
            mask |= _lesser_peaks(smooth, significance, height * own)
    if np.count_nonzero(~(mask | band.mask)) < LEAST_LEFT * np.count_nonzero(~band.mask):
        mask[:] = False
    return mask


def _above_sky(smooth: Smoother) -> np.ndarray:
    """The significance of the image, above a plane through its empty parts."""
    band = smooth.band
    quiet = ~band.mask
    for _ in range(2):
        significance = smooth(band.data - fit_plane(band.data, band.weight * quiet))
        level, noise = level_and_noise(significance, quiet)
        quiet = ~band.mask & (significance <= level + 2 * noise)
    return significance - level


def _merged(labels: np.ndarray, significance: np.ndarray, summits: np.ndarray) -> np.ndarray:
    """For each label, that of its group, once peaks with only a shallow dip between are joined.

    A knot or an arm barely rises above its galaxy. A dwarf on a giant's wing is as low a bump, but
    is far fainter than the giant, so the dip is measured against the geometric mean of both peaks.
    """
    pairs, heights = [], []
    for one, other in (np.s_[1:], np.s_[:-1]), (np.s_[:, 1:], np.s_[:, :-1]):
        border = (labels[one] != labels[other]) & (labels[one] > 0) & (labels[other] > 0)
        pairs.append(np.sort([labels[one][border], labels[other][border]], 0).T)
        heights.append(np.minimum(significance[one], significance[other])[border])
    order = np.argsort(-np.concatenate(heights))
    touching, first = np.unique(np.vstack(pairs)[order] @ [len(summits) + 1, 1], return_index=True)
    saddles = np.concatenate(heights)[order][first]
    group, top = np.arange(len(summits) + 1), np.append(0, summits)
    for index in np.argsort(-saddles):
        lower, higher = sorted(
            group[list(divmod(touching[index], len(group)))], key=lambda g: top[g]
        )
        shallow = top[lower] - saddles[index] < SHALLOW
        if shallow or saddles[index] > SADDLE * np.sqrt(top[lower] * top[higher]):
            group[group == lower] = higher
    return group


def _nearest(smooth: Smoother, groups: np.ndarray, significance: np.ndarray) -> int:
    """The group with the most light near where the target is expected."""
    band = smooth.band
    y, x = np.ogrid[: groups.shape[0], : groups.shape[1]]
    reach = SEARCH_PIXELS if band.position else max(SEARCH_SHARE * min(groups.shape), 3)
    nearness = np.arcsinh(significance / 3) / (1 + band.distance2(x, y) / reach**2) ** 2
    return 1 + int(np.bincount(groups.ravel(), nearness.ravel())[1:].argmax())


def _lesser_peaks(smooth: Smoother, significance: np.ndarray, height: np.ndarray) -> np.ndarray:
    """Discs over the peaks on the target, but for the one that is most likely its centre."""
    y, x = np.nonzero(height)
    mask = np.zeros(height.shape, bool)
    blob = locate(replace(smooth.band, position=None) if False else smooth.band)
    central = np.hypot(x - blob.x, y - blob.y) < max(1.5 * smooth.width, 0.4 * blob.width)
    for row, column in zip(y[~central], x[~central], strict=True):
        mask |= smooth.disc(column, row, height[row, column])
    return mask


def _interloper(
    smooth: Smoother,
    mask: np.ndarray,
    significance: np.ndarray,
    height: np.ndarray,
    centre_under: CentreUnder,
) -> np.ndarray:
    """A disc over the target's brightest peak, if that is a compact source off its centre."""
    band, nothing = smooth.band, np.zeros(mask.shape, bool)
    row, column = divmod(int(height.argmax()), height.shape[1])
    if height[row, column] < COMPACT * significance[row, column]:
        return nothing
    disc = smooth.disc(column, row, height[row, column])
    if np.count_nonzero(~(band.mask | mask | disc)) < 100:
        return nothing
    rest = locate(replace(band, mask=band.mask | mask | disc))
    apart = np.hypot(rest.x - column, rest.y - row) > max(SEARCH_PIXELS, 0.4 * rest.width)
    nearer = band.distance2(rest.x, rest.y) < band.distance2(column, row) + 9
    if not (rest.snr > HOST_SNR and apart and nearer):
        return nothing
    # Noise can pull the moments of a ring far off, so a fit has the last word.
    x, y = centre_under(mask | disc)
    return disc if np.hypot(x - column, y - row) > CORE * smooth.width else nothing
