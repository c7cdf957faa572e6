"""A rough fit's residual, and the sources in it."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from astrobnn.contract.parameters import Values
from astrobnn.plugins.lsbg.detection import (
    CORE,
    Smoother,
    level_and_noise,
    turned,
)
from astrobnn.plugins.lsbg.profile import stretched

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
#: An excess that is mirrored across the centre is the galaxy's, up to this many times its light.
MOST_PAIRED = 3
#: A source is sharp if this share of its excess is above its surroundings, and a point if this is.
SHARP, STELLAR = 0.3, 0.72
#: A lumpy galaxy is uneven by this share of its light, rms. One that looks smooth may still be
#: uneven by the second.
LUMPY, SMOOTHEST = 0.2, 0.06


@dataclass(frozen=True, eq=False)
class Residual:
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
    ) -> Residual:
        band = smooth.band
        excess, light = smooth(residual), np.maximum(smooth(target), 0)
        fitted = light
        radius, core = places(smooth, shape)
        clear = ~(band.mask | known)
        empty = clear & (light < np.maximum(BODY, np.median(light[clear])) + 1e-6)
        level, noise = level_and_noise(excess, empty)
        excess -= level
        rings = _ring_medians(excess, radius, ~band.mask, smooth.width / shape["r_eff_pix"])
        excess, light = excess - rings, np.maximum(light + rings, 0)
        lumpiness = _lumpiness(excess, light, noise, clear)
        paired = np.clip(_mirrored(smooth, excess, shape) - noise, 0, MOST_PAIRED * light)
        sure = np.maximum(np.minimum(fitted, light + noise), light + paired - BODY * noise)
        excess -= paired
        return cls(
            excess, smooth.height(excess), light + paired, sure, noise, radius, core, lumpiness
        )


def places(smooth: Smoother, shape: Values) -> tuple[np.ndarray, np.ndarray]:
    """Each pixel's elliptical radius in units of r_eff, and whether it is at the very centre."""
    band = smooth.band
    y, x = np.ogrid[: band.data.shape[0], : band.data.shape[1]]
    (a, b, x_0), (c, d, y_0) = band.to_first
    offsets = a * x + b * y + x_0 - shape["x_0"], c * x + d * y + y_0 - shape["y_0"]
    core = np.hypot(*offsets) < CORE * smooth.width * band.pixel_size
    return np.hypot(*stretched(shape, *offsets, np)), core


def _mirrored(smooth: Smoother, excess: np.ndarray, shape: Values) -> np.ndarray:
    """The excess that is also on the far side of the centre, as that of a bar or of arms is."""
    # Two neighbours may face each other by chance, so what is sharp is left out.
    broad = excess - np.maximum(smooth.height(excess) - SHARP * excess, 0) / (1 - SHARP)
    return np.minimum(broad, turned(broad, *smooth.band.from_first(shape["x_0"], shape["y_0"])))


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


def footprint_edge(seen: Residual) -> np.ndarray:
    """The excess at which a footprint ends."""
    return np.maximum(EDGE * seen.noise, EDGE_CONTRAST * seen.light)


def find_sources(smooth: Smoother, seen: Residual) -> tuple[np.ndarray, np.ndarray]:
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
    return peaks, reach & valid & (excess > footprint_edge(seen))
