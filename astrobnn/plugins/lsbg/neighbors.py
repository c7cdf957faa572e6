"""Masks for everything that is not the target: first from the image, then from a fit's residual."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from astropy.utils import minversion
from scipy import ndimage

from astrobnn.images.observation import Observation
from astrobnn.images.psf import FWHM_PER_SIGMA
from astrobnn.plugins.lsbg.locate import locate
from astrobnn.scene.noise import fit_plane

#: A source's peak, and the edge of its footprint, in sigmas of the smoothed image.
SEED, EDGE = 3.2, 1.5
#: On top of the target, they must also exceed these shares of its model. Real galaxies have arms
#: and knots, which are not neighbours.
SEED_CONTRAST, EDGE_CONTRAST = 0.12, 0.05
#: A footprint grows by a pixel and by this share of its radius, for the wings beneath the noise.
GROWTH = 0.15
#: In filter widths: the target's centre, where no neighbour is looked for, and a faint source's
#: reach.
CORE, REACH = 0.8, 2.5
#: The share of its significance that a compact source has above its surroundings. A star has 0.8.
COMPACT = 0.5
#: What is this significant, and brighter than the target, is masked even if it has no peak.
BRIGHT = 6.0


@dataclass(frozen=True, eq=False)
class Smoother:
    """Gaussian matched filters for one band, scaled so that white noise comes out as one."""

    band: Observation

    @cached_property
    def width(self) -> float:
        """The filter for a faint source, which is a little wider than a star."""
        psf = self.band.psf
        return max(1.1 * psf.fwhm / FWHM_PER_SIGMA, 1.2) if psf else 1.6

    def _blur(self, image: np.ndarray, width: float) -> np.ndarray:
        return ndimage.gaussian_filter(image.astype("f4"), width, mode="constant", truncate=3)

    @cached_property
    def _norm(self) -> np.ndarray:
        cover = self._blur(~self.band.mask, self.width / 2**0.5)
        return np.sqrt(np.maximum(cover, 0.1) / (4 * np.pi * self.width**2))

    @cached_property
    def _cover(self) -> np.ndarray:
        return np.maximum(self._blur(~self.band.mask, 3 * self.width), 0.02)

    def __call__(self, image: np.ndarray) -> np.ndarray:
        """The significance of a source at each pixel."""
        return (
            self._blur(np.where(self.band.mask, 0, image / self.band.sigma), self.width)
            / self._norm
        )

    def peaks(self, significance: np.ndarray, least: Any) -> tuple[np.ndarray, np.ndarray]:
        """Local maxima that stand above their surroundings by `least`, and by how much."""
        valid = ~self.band.mask
        height = significance - self._blur(significance * valid, 3 * self.width) / self._cover
        return (height > least) & (height == ndimage.maximum_filter(height, 3)) & valid, height

    def disc(self, x: float, y: float, significance: float) -> np.ndarray:
        """The pixels that a point source of this significance disturbs."""
        rows, columns = np.ogrid[: self.band.mask.shape[0], : self.band.mask.shape[1]]
        return np.hypot(columns - x, rows - y) < self.width * (1.2 + 0.5 * np.log(significance))


def _scatter(significance: np.ndarray, quiet: np.ndarray) -> tuple[float, float]:
    """The level and the noise of a smoothed image, from the low side, which sources leave alone."""
    values = significance[quiet]
    low, middle = np.percentile(values[:: 1 + values.size // 20000], [16, 50])
    return float(middle), max(float(middle - low), 1.0)


def _segments(significance: np.ndarray, threshold: Any, mask: np.ndarray) -> Any:
    """A photutils segmentation of the pixels above a threshold, or None."""
    if not np.any((significance > threshold) & ~mask):
        return None
    from photutils.segmentation import detect_sources

    return detect_sources(significance, threshold, 1, mask=mask)


def _grown(labels: np.ndarray, chosen: np.ndarray) -> np.ndarray:
    """The chosen footprints with their wings."""
    mask = np.zeros(labels.shape, bool)
    boxes, areas = ndimage.find_objects(labels), np.bincount(labels.ravel())
    for label in chosen:
        reach = 1 + GROWTH * (areas[label] / np.pi) ** 0.5
        box = tuple(
            slice(max(s.start - int(reach), 0), s.stop + int(reach)) for s in boxes[label - 1]
        )
        mask[box] |= ndimage.distance_transform_edt(labels[box] != label) <= reach
    return mask


def first_mask(
    smooth: Smoother, centre_under: Callable[[np.ndarray], tuple[float, float]]
) -> np.ndarray:
    """A mask that is good enough for a first fit. `centre_under` fits the target with a mask."""
    band = smooth.band
    quiet = ~band.mask
    for _ in range(2):
        significance = smooth(band.data - fit_plane(band.data, band.weight * quiet))
        level, noise = _scatter(significance, quiet)
        quiet = ~band.mask & (significance <= level + 2 * noise)
    significance -= level
    peaks, height = smooth.peaks(significance, 4.5)
    segments = _segments(significance, 2.5, band.mask)
    mask = np.zeros(band.mask.shape, bool)
    if segments is not None and np.any(segments.data[peaks]):
        blended = np.flatnonzero(np.bincount(segments.data[peaks])[1:] > 1) + 1
        if blended.size:
            import photutils
            from photutils.segmentation import deblend_sources

            # Later versions have no progress bar, and warn of the keyword.
            quietly = {} if minversion(photutils, "3.1") else {"progress_bar": False}
            segments = deblend_sources(
                significance, segments, 5, labels=blended, n_levels=12, contrast=0, **quietly
            )
        labels = segments.data
        # The target is the segment with the most light near where it is expected.
        y, x = np.indices(labels.shape)
        distance2 = band.distance2(x, y)
        reach = 2.0 if band.position else max(0.06 * min(labels.shape), 3)
        nearness = np.arcsinh(significance / 3) / (1 + distance2 / reach**2) ** 2
        target = 1 + np.bincount(labels.ravel(), nearness.ravel())[1:].argmax()
        others = np.setdiff1d(labels[peaks], [0, target])
        mask = _grown(labels, others) & (labels != target)
        own = peaks & (labels == target)
        if own.any():
            mask |= _interloper(smooth, mask, significance, height * own, centre_under)
    if np.count_nonzero(~(mask | band.mask)) < 0.1 * np.count_nonzero(~band.mask):
        mask[:] = False
    return mask


def _interloper(
    smooth: Smoother,
    mask: np.ndarray,
    significance: np.ndarray,
    height: np.ndarray,
    centre_under: Callable[[np.ndarray], tuple[float, float]],
) -> Any:
    """A disc over the target's brightest peak, if that is a compact source off its centre."""
    band = smooth.band
    row, column = divmod(int(height.argmax()), height.shape[1])
    if height[row, column] < COMPACT * significance[row, column]:
        return False
    disc = smooth.disc(column, row, height[row, column])
    if np.count_nonzero(~(band.mask | mask | disc)) < 100:
        return False
    rest = locate(replace(band, mask=band.mask | mask | disc))
    apart = np.hypot(rest.x - column, rest.y - row) > max(2.0, 0.4 * rest.width)
    nearer = band.distance2(rest.x, rest.y) < band.distance2(column, row) + 9
    if not (rest.snr > 10 and apart and nearer):
        return False
    # Noise can pull the moments of a ring far off, so a fit has the last word.
    x, y = centre_under(mask | disc)
    return disc if np.hypot(x - column, y - row) > CORE * smooth.width else False


def residual_mask(
    smooth: Smoother,
    residual: np.ndarray,
    target: np.ndarray,
    centre: tuple[float, float],
    known: np.ndarray,
) -> tuple[np.ndarray, float]:
    """Mask the sources that a fit has left over. `target` is its model without the sky.

    `known` is the mask of that fit. The target's own centre is never taken for a neighbour.
    Also returns the significance of the strongest source.
    """
    band = smooth.band
    significance, light = smooth(residual), np.maximum(smooth(target), 0)
    level, noise = _scatter(significance, ~(band.mask | known))
    significance -= level
    # Structure in the sky raises the noise of the smoothed image, and hardly that of a peak.
    peaks, height = smooth.peaks(significance, np.maximum(SEED * noise**0.5, SEED_CONTRAST * light))
    y, x = np.ogrid[: residual.shape[0], : residual.shape[1]]
    core = np.hypot(x - centre[0], y - centre[1]) < CORE * smooth.width
    peaks &= (significance > np.maximum(2 * EDGE * noise, SEED_CONTRAST * light)) & ~core
    bright = (significance > np.maximum(BRIGHT * noise, light)) & ~band.mask & ~core
    # A faint source reaches a few filter widths. Beyond that, a footprint is the sky's structure,
    # or the galaxy's own light where the fit is too faint, and masking it would feed on itself.
    reach = np.zeros(residual.shape, bool)
    for row, column in zip(*np.nonzero(peaks), strict=True):
        # On the target, a broad bump is the fit's own error, and only a compact source is masked.
        on_top = significance[row, column] < light[row, column]
        if on_top and height[row, column] < COMPACT * significance[row, column]:
            continue
        radius = smooth.width * (
            REACH - on_top + np.log(height[row, column] / SEED) * (1 - on_top / 2)
        )
        top, left = (max(int(at - radius), 0) for at in (row, column))
        box = slice(top, int(row + radius) + 2), slice(left, int(column + radius) + 2)
        reach[box] |= np.hypot(y[box[0]] - row, x[:, box[1]] - column) <= radius
    if not (reach.any() or bright.any()):
        return reach, 0.0
    if bright.any():
        reach |= ndimage.distance_transform_edt(~bright) <= REACH * smooth.width
    segments = _segments(
        significance, np.maximum(EDGE * noise, EDGE_CONTRAST * light), band.mask | ~reach
    )
    mask = _grown(segments.data, np.setdiff1d(segments.data[peaks | bright], [0]))
    mask &= ~(core & (significance < SEED_CONTRAST * light))
    return mask, float(np.max(significance, where=mask, initial=0))
