"""Whose light is it? The sources that a fit leaves over, and the chance that each is the target's.

A galaxy's own knots and arms follow its light, and are commoner the lumpier it is. Neighbours fall
anywhere, as densely as the rest of the stamp shows. The two densities give the odds. A source that
is probably a neighbour is masked, and whatever doubt remains goes into the galaxy's errors.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from astrobnn.contract.parameters import Values
from astrobnn.plugins.lsbg.detection import (
    CORE,
    Smoother,
    footprints,
    grown,
    level_and_noise,
    turned,
)
from astrobnn.plugins.lsbg.profile import stretched
from astrobnn.plugins.lsbg.structure_prior import Doubt

#: A source's peak, and the edge of its footprint, in sigmas of the smoothed image.
SEED, EDGE = 3.2, 1.5
#: On top of the target, they must also exceed these shares of its light, which no model matches.
SEED_CONTRAST, EDGE_CONTRAST = 0.12, 0.05
#: What is this significant, and brighter than the target, is a source even if it has no peak.
BRIGHT = 6.0
#: A faint source reaches so many filter widths. Beyond that, a footprint is the sky's structure.
REACH = 2.5
#: The target's own rings are followed out to so many effective radii, in steps of this share.
OUTERMOST, RING_STEP = 6.0, 0.15
#: The galaxy's body is where its light is this many times the smoothed noise.
BODY = 2.0
#: Where it is this many times, it outshines a source's wings, and no mask grows to cover them.
OUTSHINES = 12.0
#: A source with this many times the galaxy's light is masked whoever owns it, if it is a point or
#: beyond so many effective radii. If it is the galaxy's, its flux is counted all the same.
GLARING, OUTLYING = 2.0, 2.5
#: So is a point whose contrast is this many times the galaxy's own unevenness.
RARE = 6.0
#: But a part of the galaxy with this share of its flux is never masked, even for a rough fit.
MAJOR = 0.15

#: A galaxy whose light is uneven by `LUMPY`, rms, has about this much of its flux in the knots of
#: each factor e in brightness, up to knots with `LARGEST_KNOT` of it.
KNOT_FLUX, LUMPY, LARGEST_KNOT = 0.04, 0.2, 0.04
#: It also has broad lumps, which are log-normal in contrast. This sets their number.
LUMPS = 5
#: A galaxy that looks smooth may still be uneven by this much.
SMOOTHEST = 0.06
#: Knots follow the light to this power, as stars still form in a disc's outskirts.
KNOT_SPREAD = 0.6
#: Counts of field sources above a flux fall as this power of it.
COUNT_SLOPE = 0.7
#: Even an empty stamp is taken to show this many.
FEWEST_NEIGHBOURS = 0.15
#: They are counted from this significance, which noise does not reach, and beyond so many r_eff.
CLEAR, FAR = 4.5, 4
#: A neighbour on the galaxy is not found if it has less than this share of the light under it.
UNFOUND = 0.7
#: A source is surely a neighbour if its chance of being the galaxy's is below this.
SURE = 0.1
#: One with this share of its excess above its surroundings is kept out of the next rough fit.
SHARP = 0.3
#: The odds that a source is a clump of the target, if it reaches to this share of the target's peak
#: and before their position is considered. That is known to so many pixels, or this share of the
#: stamp's side.
CLUMP_ODDS, TOUCHING, POINTING, POINTING_SHARE = 0.15, 0.05, 2.5, 0.02
#: A clump seldom has more than this many times the flux of the one that was fitted.
LARGEST_CLUMP = 1.0
#: A source with this share of its excess above its surroundings is a point, and not a clump.
STELLAR = 0.72


@dataclass(frozen=True, eq=False)
class Leftovers:
    """What was decided about the sources in one band."""

    #: The neighbours, and all the sources, the galaxy's own among them.
    mask: np.ndarray
    sources: np.ndarray
    doubt: Doubt
    #: The significance of the strongest sure neighbour.
    strongest: float = 0.0


@dataclass(frozen=True, eq=False)
class _Residual:
    """A smoothed residual, with the target's rings and symmetric parts given back to its light."""

    excess: np.ndarray
    #: The excess above its own surroundings.
    height: np.ndarray
    light: np.ndarray
    #: The same light, but for what the noise alone could have added.
    sure_light: np.ndarray
    noise: float
    #: The elliptical radius of each pixel in units of r_eff, and whether it is at the very centre.
    radius: np.ndarray
    core: np.ndarray
    #: The rms of the target's unevenness, as a share of its light.
    lumpiness: float

    @classmethod
    def of(
        cls,
        smooth: Smoother,
        residual: np.ndarray,
        target: np.ndarray,
        shape: Values,
        known: np.ndarray,
    ) -> _Residual:
        band = smooth.band
        excess, light = smooth(residual), np.maximum(smooth(target), 0)
        fitted = light
        y, x = np.ogrid[: excess.shape[0], : excess.shape[1]]
        (a, b, x_0), (c, d, y_0) = band.to_first
        offsets = a * x + b * y + x_0 - shape["x_0"], c * x + d * y + y_0 - shape["y_0"]
        radius = np.hypot(*stretched(shape, *offsets, np))
        clear = ~(band.mask | known)
        empty = clear & (light < np.maximum(BODY, np.median(light[clear])) + 1e-6)
        level, noise = level_and_noise(excess, empty)
        excess -= level
        rings = _ring_medians(excess, radius, ~band.mask, smooth.width / shape["r_eff_pix"])
        excess, light = excess - rings, np.maximum(light + rings, 0)
        lumpiness = _lumpiness(excess, light, noise, clear)
        centre = band.from_first(shape["x_0"], shape["y_0"])
        # Two neighbours may face each other by chance, so what is sharp is not paired.
        broad = excess - np.maximum(smooth.height(excess) - SHARP * excess, 0) / (1 - SHARP)
        paired = np.clip(np.minimum(broad, turned(broad, *centre)) - noise, 0, 3 * light)
        sure = np.maximum(np.minimum(fitted, light + noise), light + paired - BODY * noise)
        core = np.hypot(x - centre[0], y - centre[1]) < CORE * smooth.width
        excess -= paired
        return cls(
            excess, smooth.height(excess), light + paired, sure, noise, radius, core, lumpiness
        )


def _ring_medians(
    image: np.ndarray, radius: np.ndarray, valid: np.ndarray, finest: float
) -> np.ndarray:
    """The median on each elliptical ring, which an envelope raises and a neighbour does not."""
    place = np.arcsinh(radius * RING_STEP / finest) / RING_STEP
    used = valid & (radius < OUTERMOST)
    ring, values = place[used].astype(int), image[used]
    if not ring.size:
        return np.zeros(image.shape)
    names, first, counts = np.unique(np.sort(ring), return_index=True, return_counts=True)
    medians = values[np.lexsort([values, ring])][first + counts // 2]
    # A ring that the stamp's edge has mostly cut off could be all neighbour.
    kept = counts >= 0.5 * np.maximum.accumulate(counts)
    return np.interp(
        place, np.append(names[kept] + 0.5, names[kept][-1] + 2), np.append(medians[kept], 0)
    )


def _lumpiness(excess: np.ndarray, light: np.ndarray, noise: float, valid: np.ndarray) -> float:
    """From the dips in the galaxy, since neighbours make none."""
    body = valid & (light > BODY * noise)
    weight = light[body] ** 2 / (noise**2 + (LUMPY * light[body]) ** 2) ** 2
    power = weight @ (2 * np.minimum(excess[body], 0) ** 2 - noise**2)
    return float(np.sqrt(max(power / (weight @ light[body] ** 2 or np.inf), 0) + SMOOTHEST**2))


def find_leftovers(
    smooth: Smoother, residual: np.ndarray, target: np.ndarray, shape: Values, known: np.ndarray
) -> Leftovers:
    """Judge the sources in a fit's residual. `target` is its galaxy, and `known` was its mask."""
    seen = _Residual.of(smooth, residual, target, shape, known)
    peaks, region = _sources(smooth, seen)
    if not peaks.any():
        return Leftovers(peaks, peaks, Doubt())
    labels = footprints(seen.excess, peaks, region)
    flux = np.sum(seen.light * smooth.unit) or np.inf
    shares = np.bincount(labels.ravel(), (seen.excess * smooth.unit).ravel())[1:] / flux
    # A Gaussian source has as much of its flux beyond a footprint as the edge is of its peak.
    shares /= np.maximum(1 - _edge(seen)[peaks] / seen.excess[peaks], 0.5)
    own = _chance_of_own(smooth, seen, peaks, labels, np.maximum(shares, 1e-9))
    major = (own >= 0.5) & (shares > MAJOR)
    masked = ~major & ((own < 0.5) | _beyond_the_field(seen, peaks))
    mask = grown(labels, np.flatnonzero(masked) + 1) & ~np.append(False, ~masked)[labels]
    mask &= (labels > 0) | (seen.light < OUTSHINES * seen.noise)
    mask &= ~(seen.core & (seen.excess < SEED_CONTRAST * seen.light))
    halves = np.array([seen.radius[peaks] < 1, seen.radius[peaks] >= 1])
    doubt = Doubt(
        halves @ ((own - ~masked) * shares), np.sqrt(halves @ (own * (1 - own) * shares**2))
    )
    mean, variance = _unfound(smooth, seen, peaks)
    doubt = Doubt(doubt.mean - mean, np.sqrt(doubt.width**2 + variance))
    compact = np.flatnonzero(~major & (seen.height[peaks] > SHARP * seen.excess[peaks])) + 1
    sources = mask | (np.isin(labels, compact) & ~seen.core)
    return Leftovers(
        mask, sources, doubt, float(np.max(seen.excess[peaks], where=own < SURE, initial=0))
    )


def _beyond_the_field(seen: _Residual, peaks: np.ndarray) -> np.ndarray:
    """The sources that are too sharp or too far out for the galaxy's field to follow."""
    excess, light = seen.excess[peaks], seen.light[peaks]
    stellar = seen.height[peaks] > STELLAR * excess
    glaring = (excess > GLARING * light) & (stellar | (seen.radius[peaks] > OUTLYING))
    return glaring | (stellar & (np.log1p(excess / (light + 1e-9)) > RARE * seen.lumpiness))


def _edge(seen: _Residual) -> np.ndarray:
    """The excess at which a footprint ends."""
    return np.maximum(EDGE * seen.noise, EDGE_CONTRAST * seen.light)


def _sources(smooth: Smoother, seen: _Residual) -> tuple[np.ndarray, np.ndarray]:
    """Their peaks, and all of their pixels. The target's own centre is never one."""
    excess, light, noise, valid = seen.excess, seen.light, seen.noise, ~smooth.band.mask
    # Structure in the sky raises the noise of the smoothed image, and hardly that of a peak.
    peaks = smooth.peaks(seen.height, np.maximum(SEED * noise**0.5, SEED_CONTRAST * light))
    peaks &= (excess > np.maximum(2 * EDGE * noise, SEED_CONTRAST * light)) & ~seen.core
    reach = np.zeros(excess.shape, bool)
    y, x = np.ogrid[: excess.shape[0], : excess.shape[1]]
    for row, column in zip(*np.nonzero(peaks), strict=True):
        radius = smooth.width * (REACH + np.log(seen.height[row, column] / SEED))
        top, left = (max(int(at - radius), 0) for at in (row, column))
        box = slice(top, int(row + radius) + 2), slice(left, int(column + radius) + 2)
        reach[box] |= np.hypot(y[box[0]] - row, x[:, box[1]] - column) <= radius
    bright = (excess > np.maximum(BRIGHT * noise, light)) & valid & ~seen.core
    if bright.any():
        reach |= ndimage.distance_transform_edt(~bright) <= REACH * smooth.width
        patches, count = ndimage.label(bright)
        for bare in np.setdiff1d(np.arange(count) + 1, patches[peaks]):
            peaks.flat[np.argmax(excess * (patches == bare))] = True
    return peaks, reach & valid & (excess > _edge(seen))


def _chance_of_own(
    smooth: Smoother, seen: _Residual, peaks: np.ndarray, labels: np.ndarray, shares: np.ndarray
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
    smooth: Smoother, seen: _Residual, labels: np.ndarray, shares: np.ndarray
) -> np.ndarray:
    """The odds that each source is another clump of a galaxy of which only one has been fitted.

    They are good if it touches the fit, and the two together are where the target was expected.
    """
    index, band = np.arange(len(shares)) + 1, smooth.band
    centre = np.array(ndimage.center_of_mass(seen.light**2 + 1e-300))
    own = np.array(ndimage.center_of_mass(np.maximum(seen.excess, 1e-9), labels, index))
    joint = (centre + shares[:, None] * own) / (1 + shares[:, None])
    alone, together = band.distance2(*centre[::-1]), band.distance2(*joint.T[::-1])
    error2 = max(POINTING, POINTING_SHARE * min(labels.shape)) ** 2
    touching = ndimage.maximum(seen.sure_light, labels, index) > TOUCHING * seen.sure_light.max()
    return (
        CLUMP_ODDS
        * touching
        * np.exp(np.minimum((alone - together) / (2 * error2) - (shares / LARGEST_CLUMP) ** 2, 20))
    )


def _density(smooth: Smoother, seen: _Residual, peaks: np.ndarray, granted: float) -> float:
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


def _faintest(smooth: Smoother, seen: _Residual) -> float:
    """The faintest source that is found on empty sky, as a share of the galaxy's flux."""
    return float(SEED * 4 * np.pi * smooth.width**2 / (seen.light.sum() or np.inf))


def _unfound(smooth: Smoother, seen: _Residual, peaks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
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
