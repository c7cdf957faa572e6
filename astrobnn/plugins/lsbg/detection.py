"""Finding sources in an image: matched filters, peaks and footprints."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import ndimage

from astrobnn.images.observation import Observation
from astrobnn.images.psf import FWHM_PER_SIGMA

#: A footprint grows by a pixel and by this share of its radius, for the wings beneath the noise.
GROWTH = 0.22
#: In filter widths: the target's centre, where no neighbour is looked for.
CORE = 0.8
#: The level of a smoothed image is taken from about so many of its pixels.
ENOUGH_PIXELS = 20000
#: From this width in pixels, three box filters stand for a Gaussian, as their cost does not grow.
WIDE = 12


@dataclass(frozen=True, eq=False)
class Smoother:
    """Gaussian matched filters for one band, scaled so that white noise comes out as one."""

    band: Observation
    #: The least width of the filter, in pixels.
    least: float = 0.0

    @cached_property
    def width(self) -> float:
        """The filter for a faint source is a little wider than a star."""
        psf = self.band.psf
        return max(max(1.1 * psf.fwhm / FWHM_PER_SIGMA, 1.2) if psf else 1.6, self.least)

    def _blur(self, image: np.ndarray, width: float) -> np.ndarray:
        result = image.astype("f4")
        if width < WIDE:
            return ndimage.gaussian_filter(result, width, mode="constant", truncate=3)
        for _ in range(3):
            result = ndimage.uniform_filter(result, 2 * round(width) + 1, mode="constant")
        return result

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

    @cached_property
    def unit(self) -> np.ndarray:
        """The brightness of a smooth source whose significance is one."""
        return self.band.sigma * self._norm

    def height(self, significance: np.ndarray) -> np.ndarray:
        """How far a smoothed image stands above its surroundings."""
        around = self._blur(significance * ~self.band.mask, 3 * self.width) / self._cover
        return significance - around

    def peaks(self, height: np.ndarray, least: Any) -> np.ndarray:
        """The local maxima of a `height` that exceed `least`."""
        return (height > least) & (height == ndimage.maximum_filter(height, 3)) & ~self.band.mask

    def disc(self, x: float, y: float, significance: float) -> np.ndarray:
        """The pixels that a point source of this significance disturbs."""
        rows, columns = np.ogrid[: self.band.mask.shape[0], : self.band.mask.shape[1]]
        return np.hypot(columns - x, rows - y) < self.width * (1.2 + 0.5 * np.log(significance))


def level_and_noise(significance: np.ndarray, quiet: np.ndarray) -> tuple[float, float]:
    """Of a smoothed image, from the low side, which sources leave alone."""
    values = significance[quiet]
    low, middle = np.percentile(values[:: 1 + values.size // ENOUGH_PIXELS], [16, 50])
    return float(middle), max(float(middle - low), 1.0)


def footprints(significance: np.ndarray, peaks: np.ndarray, region: np.ndarray) -> np.ndarray:
    """Share out a region among its peaks, by watershed. They are labelled from 1, row by row."""
    from skimage.segmentation import watershed

    markers = np.zeros(peaks.shape, int)
    markers[peaks] = np.arange(np.count_nonzero(peaks)) + 1
    return watershed(-significance, markers, connectivity=2, mask=region | peaks)


def grown(labels: np.ndarray, chosen: Iterable[int]) -> np.ndarray:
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


def turned(image: np.ndarray, x: float, y: float) -> np.ndarray:
    """An image turned by 180° about a point, to the nearest pixel."""
    shift = np.round([2 * y, 2 * x]) - np.array(image.shape) + 1
    return ndimage.shift(image[::-1, ::-1], shift, order=0)
