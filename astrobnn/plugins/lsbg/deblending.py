"""A first mask, from the image alone, which is good enough for a first fit."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from scipy import ndimage

from astrobnn.plugins.lsbg.detection import (
    CORE,
    Smoother,
    footprints,
    grown,
    level_and_noise,
    turned,
)
from astrobnn.plugins.lsbg.locate import locate
from astrobnn.scene.sky import fit_plane

#: A source's peak above its surroundings, and its edge, in sigmas of the smoothed image.
SEED, EDGE = 4.5, 2.5
#: What is this significant is an object even with no peak, as the wing of one off the stamp is.
BRIGHT = 9.0
#: A peak is part of the target if the light between them never falls below this share of it, or
#: by more than this many sigmas.
SADDLE, SHALLOW = 0.45, 3.0
#: So is an object with this share of its light matched on the target's far side.
MIRRORED = 0.5
#: But not if its peak is this many times the target's, as two stars that face each other are.
OUTSHINING = 2.0
#: The target is looked for within this share of the stamp's side from its centre, or within so
#: many pixels of a position that was asked for.
SEARCH_SHARE, SEARCH_PIXELS = 0.06, 2.0
#: A mask that would leave less than this share of the pixels has failed, and is dropped.
LEAST_LEFT = 0.1
#: The signal-to-noise ratio that a galaxy needs to take a compact source's place as the target.
HOST_SNR = 10
#: Such a source has this share of its significance above its surroundings, and is this many of the
#: galaxy's widths from its centre. A star on empty sky has 0.8.
PEAKED, APART = 0.35, 0.4
#: One with this share hides so much of the galaxy that only a fit can say where its centre is.
GLARING = 0.68
#: The galaxy is looked for only if so many pixels are left, and it may be this many pixels further
#: than the source from where the target is expected.
FEWEST_PIXELS, SLACK = 100, 3

#: Fits the target under a mask, and returns its centre and how far off that could be.
CentreUnder = Callable[[np.ndarray], tuple[float, float, float]]


@dataclass(frozen=True, eq=False)
class Segments:
    """An image divided among its objects."""

    smooth: Smoother
    significance: np.ndarray
    #: Each pixel's object, which is zero on the sky, and the target's.
    labels: np.ndarray
    target: int

    @classmethod
    def of(cls, smooth: Smoother) -> Segments:
        """Divide it, and find the target."""
        significance = _above_sky(smooth)
        labels = divided(significance, smooth.band.mask)
        if not labels.any():
            return cls(smooth, significance, labels, 0)
        target = _nearest(smooth, labels, significance)
        return cls(smooth, significance, _with_opposites(labels, significance, target), target)

    def all_but(self, kept: list[int], peaks: Any = False) -> np.ndarray:
        """A mask of every other object that is bright or holds one of the `peaks`."""
        others = np.setdiff1d(self.labels[peaks | (self.significance > BRIGHT)], [0, *kept])
        return grown(self.labels, others) & ~np.isin(self.labels, np.setdiff1d(kept, [0]))


def divided(significance: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Each pixel's object, by watershed, once what only a shallow dip divides is joined."""
    region = (significance > EDGE) & ~mask
    summits = region & (significance == ndimage.maximum_filter(significance, 3))
    if not summits.any():
        return np.zeros(region.shape, int)
    labels = footprints(significance, summits, region)
    return _merged(labels, significance, significance[summits])[labels]


class FirstMask(NamedTuple):
    """Everything that stands apart from the target, or stands out on it."""

    mask: np.ndarray
    #: The part that hides a star beside the target's centre, where no residual could be judged.
    final: np.ndarray


def first_mask(segments: Segments, centre_under: CentreUnder) -> FirstMask:
    """Mask what the image alone shows not to be the target's smooth light."""
    smooth, significance = segments.smooth, segments.significance
    height, valid = smooth.height(significance), ~smooth.band.mask
    peaks = smooth.peaks(height, SEED)
    mask, final = segments.all_but([segments.target], peaks), np.zeros(valid.shape, bool)
    if segments.target and (own := peaks & (segments.labels == segments.target)).any():
        disc, final = _interloper(smooth, mask, significance, height * own, centre_under)
        mask |= disc | _lesser_peaks(smooth, height * own)
    if np.count_nonzero(valid & ~mask) < LEAST_LEFT * np.count_nonzero(valid):
        mask[:] = False
    return FirstMask(mask, final)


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


def _with_opposites(labels: np.ndarray, significance: np.ndarray, target: int) -> np.ndarray:
    """The labels, with what is attached to the target and mirrored across it given to it.

    Rings, arms and the ends of bars have as much light on the far side. Neighbours seldom do.
    """
    light = significance * (labels > 0)
    y, x = divmod(int(np.argmax(light * (labels == target))), labels.shape[1])
    patches = ndimage.label(labels > 0)[0]
    light = light * (patches == patches[y, x])
    whole, mirrored = (
        np.bincount(labels.ravel(), each.ravel())
        for each in (light, np.minimum(light, turned(light, x, y)))
    )
    paired = mirrored > MIRRORED * whole
    paired[labels[significance > OUTSHINING * significance[y, x]]] = False
    return np.where(paired[labels], target, labels)


def _nearest(smooth: Smoother, groups: np.ndarray, significance: np.ndarray) -> int:
    """The group with the most light near where the target is expected."""
    band = smooth.band
    y, x = np.ogrid[: groups.shape[0], : groups.shape[1]]
    reach = SEARCH_PIXELS if band.position else max(SEARCH_SHARE * min(groups.shape), 3)
    nearness = np.arcsinh(significance / 3) / (1 + band.distance2(x, y) / reach**2) ** 2
    return 1 + int(np.bincount(groups.ravel(), nearness.ravel())[1:].argmax())


def _lesser_peaks(smooth: Smoother, height: np.ndarray) -> np.ndarray:
    """Discs over the peaks on the target, away from its centre.

    A fit that did not see them leaves all of their light in its residual, to be judged there.
    """
    y, x = np.nonzero(height)
    mask, blob = np.zeros(height.shape, bool), locate(smooth.band)
    apart = np.hypot(x - blob.x, y - blob.y) > max(2 * CORE * smooth.width, APART * blob.width)
    for row, column in zip(y[apart], x[apart], strict=True):
        mask |= smooth.disc(column, row, height[row, column])
    return mask


def _interloper(
    smooth: Smoother,
    mask: np.ndarray,
    significance: np.ndarray,
    height: np.ndarray,
    centre_under: CentreUnder,
) -> FirstMask:
    """A disc over the target's brightest peak, if that is a compact source off its centre."""
    band, nothing = smooth.band, FirstMask(*np.zeros((2, *mask.shape), bool))
    row, column = divmod(int(height.argmax()), height.shape[1])
    if height[row, column] < PEAKED * significance[row, column]:
        return nothing
    disc = smooth.disc(column, row, height[row, column])
    if np.count_nonzero(~(band.mask | mask | disc)) < FEWEST_PIXELS:
        return nothing
    rest = locate(replace(band, mask=band.mask | mask | disc))
    apart = np.hypot(rest.x - column, rest.y - row) > max(SEARCH_PIXELS, APART * rest.width)
    glaring = height[row, column] > GLARING * significance[row, column]
    if not (rest.snr > HOST_SNR and (apart or glaring)):
        return nothing
    # Noise can pull the moments of a ring far off, so a fit has the last word.
    x, y, doubt = centre_under(mask | disc)
    nearer = band.distance2(x, y) < band.distance2(column, row) + SLACK**2
    off_centre = np.hypot(x - column, y - row) > max(CORE * smooth.width, doubt)
    central = glaring and np.hypot(x - column, y - row) ** 2 < disc.sum() / np.pi
    return FirstMask(disc, disc & central) if nearer and off_centre else nothing
