"""What to do about the sources that a fit leaves over.

A probable neighbour is masked, and any doubt that remains goes into the galaxy's errors.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from astrobnn.plugins.lsbg.detection import (
    Smoother,
    footprints,
    grown,
)
from astrobnn.plugins.lsbg.ownership import chance_of_own, unfound
from astrobnn.plugins.lsbg.residual import (
    SEED_CONTRAST,
    SHARP,
    STELLAR,
    Residual,
    find_sources,
    footprint_edge,
)
from astrobnn.plugins.lsbg.structure_prior import Doubt

#: Where the galaxy's light is this many times the noise, no mask grows to cover a source's wings.
OUTSHINES = 12.0
#: A source with this many times the galaxy's light is masked whoever owns it, if it is a point or
#: beyond so many effective radii. If it is the galaxy's, its flux is counted all the same.
GLARING, OUTLYING = 2.0, 2.5
#: So is a point whose contrast is this many times the galaxy's own unevenness.
RARE = 6.0
#: But a part of the galaxy with this share of its flux is never masked, even for a rough fit.
MAJOR = 0.15
#: A source is surely a neighbour if its chance of being the galaxy's is below this.
SURE = 0.1


@dataclass(frozen=True, eq=False)
class Leftovers:
    """What was decided about the sources in one band."""

    #: The neighbours, and all the sources, the galaxy's own among them.
    mask: np.ndarray
    sources: np.ndarray
    doubt: Doubt
    #: For each pixel, the chance that its source is the galaxy's. With no source, that is one.
    own: np.ndarray
    #: The significance of the strongest sure neighbour.
    strongest: float = 0.0


def find_leftovers(smooth: Smoother, seen: Residual) -> Leftovers:
    """Find and judge the sources in a residual."""
    peaks, region = find_sources(smooth, seen)
    if not peaks.any():
        return Leftovers(peaks, peaks, Doubt(), np.ones(peaks.shape))
    labels = footprints(seen.excess, peaks, region)
    shares = _shares(smooth, seen, peaks, labels)
    own = chance_of_own(smooth, seen, peaks, labels, np.maximum(shares, 1e-9))
    major = (own >= 0.5) & (shares > MAJOR)
    masked = ~major & ((own < 0.5) | _beyond_the_field(seen, peaks))
    mask = _mask_of(masked, labels, seen)
    sharp = ~major & (seen.height[peaks] > SHARP * seen.excess[peaks])
    sources = mask | (np.append(False, sharp)[labels] & ~seen.core)

    halves = np.array([seen.radius[peaks] < 1, seen.radius[peaks] >= 1])
    hidden_mean, hidden_variance = unfound(smooth, seen, peaks)
    mean = halves @ ((own - ~masked) * shares) - hidden_mean
    variance = halves @ (own * (1 - own) * shares**2) + hidden_variance
    strongest = float(np.max(seen.excess[peaks], where=own < SURE, initial=0))
    return Leftovers(
        mask, sources, Doubt(mean, np.sqrt(variance)), np.append(1, own)[labels], strongest
    )


def _shares(smooth: Smoother, seen: Residual, peaks: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Each source's flux over the galaxy's."""
    flux = np.sum(seen.light * smooth.unit) or np.inf
    shares = np.bincount(labels.ravel(), (seen.excess * smooth.unit).ravel())[1:] / flux
    # A Gaussian source has as much of its flux beyond a footprint as the edge is of its peak.
    return shares / np.maximum(1 - footprint_edge(seen)[peaks] / seen.excess[peaks], 0.5)


def _mask_of(masked: np.ndarray, labels: np.ndarray, seen: Residual) -> np.ndarray:
    """Some sources with their wings, which spare the galaxy's knots, bright parts and centre."""
    mask = grown(labels, np.flatnonzero(masked) + 1) & ~np.append(False, ~masked)[labels]
    mask &= (labels > 0) | (seen.light < OUTSHINES * seen.noise)
    return mask & ~(seen.core & (seen.excess < SEED_CONTRAST * seen.light))


def _beyond_the_field(seen: Residual, peaks: np.ndarray) -> np.ndarray:
    """The sources that are too sharp or too far out for the galaxy's field to follow."""
    excess, light = seen.excess[peaks], seen.light[peaks]
    stellar = seen.height[peaks] > STELLAR * excess
    glaring = (excess > GLARING * light) & (stellar | (seen.radius[peaks] > OUTLYING))
    return glaring | (stellar & (np.log1p(excess / (light + 1e-9)) > RARE * seen.lumpiness))
