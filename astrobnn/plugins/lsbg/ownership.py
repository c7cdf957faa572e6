"""Whose light is it? The chance that a source in a fit's residual is the target's own.

A galaxy's own knots and arms follow its light, and are commoner the lumpier it is. Neighbours fall
anywhere, as densely as the rest of the stamp shows. The two densities give the odds.
"""

from __future__ import annotations

import numpy as np
from scipy import ndimage

from astrobnn.plugins.lsbg.detection import (
    Smoother,
)
from astrobnn.plugins.lsbg.pointing import COUNT_SLOPE, pointing_error
from astrobnn.plugins.lsbg.residual import LUMPY, SEED, STELLAR, Residual

#: A galaxy whose light is uneven by `LUMPY`, rms, has about this much of its flux in the knots of
#: each factor e in brightness, up to knots with `LARGEST_KNOT` of it.
KNOT_FLUX, LARGEST_KNOT = 0.04, 0.04
#: It also has broad lumps, which are log-normal in contrast. This sets their number.
LUMPS = 5
#: Knots follow the light to this power, as stars still form in a disc's outskirts.
KNOT_SPREAD = 0.6
#: Even an empty stamp is taken to show this many.
FEWEST_NEIGHBOURS = 0.15
#: They are counted from this significance, which noise does not reach, and beyond so many r_eff.
CLEAR, FAR = 4.5, 4
#: A neighbour on the galaxy is not found if it has less than this share of the light under it.
UNFOUND = 0.7
#: The odds that a source is a clump of the target, if it reaches to this share of the target's peak
#: and before their position is considered.
CLUMP_ODDS, TOUCHING = 0.15, 0.05
#: A clump seldom has more than this many times the flux of the one that was fitted.
LARGEST_CLUMP = 1.0


def chance_of_own(
    smooth: Smoother, seen: Residual, peaks: np.ndarray, labels: np.ndarray, shares: np.ndarray
) -> np.ndarray:
    """From the number per pixel and per factor e in flux, of knots and of neighbours."""
    # They follow the fitted light, and an exponential disc in case that falls too steeply.
    spreads = seen.sure_light**KNOT_SPREAD, np.exp(-seen.radius)
    spread = np.sum([each / (each.sum() or np.inf) for each in spreads], 0)
    weight = np.maximum(seen.excess, 0) ** 2
    total, near = (np.bincount(labels.ravel(), w.ravel())[1:] for w in (weight, weight * spread))
    place = near / total / (spread.sum() or np.inf)
    knottiness = min(seen.lumpiness / LUMPY, 2) ** 2
    knots = knottiness * KNOT_FLUX / shares * np.exp(-shares / LARGEST_KNOT)
    rarity = np.log1p(seen.excess[peaks] / np.maximum(seen.light[peaks], 1e-9)) / seen.lumpiness
    knots = place * (knots + LUMPS * rarity * np.exp(-(rarity**2) / 2))

    density = _density(smooth, seen, peaks, FEWEST_NEIGHBOURS)
    neighbours = (
        density * COUNT_SLOPE * np.minimum(_faintest(smooth, seen) / shares, 1) ** COUNT_SLOPE
    )
    resolved = seen.height[peaks] < STELLAR * seen.excess[peaks]
    odds = knots / (neighbours + 1e-300) + resolved * _clump_odds(smooth, seen, labels, shares)
    return odds / (1 + odds)


def _clump_odds(
    smooth: Smoother, seen: Residual, labels: np.ndarray, shares: np.ndarray
) -> np.ndarray:
    """The odds that each source is another clump of a galaxy of which only one has been fitted.

    They are good if it touches the fit, and the two together are where the target was expected.
    """
    index, band = np.arange(len(shares)) + 1, smooth.band
    centre = np.array(ndimage.center_of_mass(seen.light**2 + 1e-300))
    own = np.array(ndimage.center_of_mass(np.maximum(seen.excess, 1e-9), labels, index))
    joint = (centre + shares[:, None] * own) / (1 + shares[:, None])
    alone, together = band.distance2(*centre[::-1]), band.distance2(*joint.T[::-1])
    error2 = pointing_error(band) ** 2
    touching = ndimage.maximum(seen.sure_light, labels, index) > TOUCHING * seen.sure_light.max()
    return (
        CLUMP_ODDS
        * touching
        * np.exp(np.minimum((alone - together) / (2 * error2) - (shares / LARGEST_CLUMP) ** 2, 20))
    )


def _density(smooth: Smoother, seen: Residual, peaks: np.ndarray, granted: float) -> float:
    """Sources for each pixel away from the galaxy, if `granted` more had been found."""
    empty = (
        ~smooth.band.mask
        & (seen.light < seen.noise / 2)
        & (seen.radius > min(FAR, np.median(seen.radius)))
    )
    count = max(
        np.count_nonzero(peaks & empty & (seen.excess > CLEAR)) * (CLEAR / SEED) ** COUNT_SLOPE
        + granted,
        0,
    )
    return float(count / max(np.count_nonzero(empty), 0.1 * empty.size))


def _faintest(smooth: Smoother, seen: Residual) -> float:
    """The faintest source that is found on empty sky, as a share of the galaxy's flux."""
    return float(SEED * 4 * np.pi * smooth.width**2 / (seen.light.sum() or np.inf))


def unfound(smooth: Smoother, seen: Residual, peaks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean and variance of the flux of neighbours that the galaxy's glare hides.

    Elsewhere they would have been masked, so they are not in the sky's level either.
    """
    limit = np.maximum(UNFOUND * seen.light / SEED, 1)
    density, faintest = _density(smooth, seen, peaks, -1), _faintest(smooth, seen)
    outside = (seen.radius >= 1).ravel()
    moments = []
    for order in (1, 2):
        power = order - COUNT_SLOPE
        each = np.bincount(outside, (limit**power - 1).ravel(), 2)
        moments.append(density * faintest**order * COUNT_SLOPE / power * each)
    return moments[0], moments[1]
