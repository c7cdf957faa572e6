"""Bins of pixels that widen away from the target, so that no stamp size changes a fit's cost."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import ndimage

from astrobnn.contract.scene import Focus
from astrobnn.images.observation import Observation

#: Bins crowd on another object this share as closely as on the target, and no more closely than on
#: one with a radius of so many pixels. That is enough to fit its wings, which are what matter.
ON_OTHERS, LEAST_RADIUS = 0.7, 5.0


def bin_edges(pixels: int, centres: np.ndarray, radii: np.ndarray, count: int) -> np.ndarray:
    """Edges of `count` bins, in whole pixels, that widen beyond the radius of each object."""
    if pixels <= count:
        return np.minimum(np.arange(count + 1), pixels)
    offsets = np.arange(pixels) - centres[:, None]
    others = ON_OTHERS / np.hypot(offsets[1:], np.maximum(radii[1:, None], LEAST_RADIUS))
    density = np.maximum(1 / np.hypot(offsets[0], radii[0]), others.max(0, initial=0))
    for _ in range(6):  # no bin is narrower than a pixel, so the rest share what that saves
        full = density >= 1
        density = np.minimum(density * (count - full.sum()) / density[~full].sum(), 1)
    cumulative = np.append(0, np.cumsum(density))
    steps = np.linspace(0, cumulative[-1], count + 1)
    return np.round(np.interp(steps, cumulative, np.arange(pixels + 1))).astype(int)


@dataclass(frozen=True, eq=False)
class Bins:
    """A rectangular grid of bins. Values in them are flat arrays, row after row."""

    #: Along y and along x, in pixels. A bin may be empty.
    edges: tuple[np.ndarray, np.ndarray]

    @classmethod
    def around(cls, band: Observation, foci: Sequence[Focus], count: int) -> Bins:
        """`count` bins a side, which are finest on the first focus and fine on the others."""
        x, y, radii = np.transpose([(focus.x, focus.y, focus.radius) for focus in foci])
        (x, y), radii, (height, width) = (
            band.from_first(x, y),
            radii / band.pixel_size,
            band.data.shape,
        )
        return cls((bin_edges(height, y, radii, count), bin_edges(width, x, radii, count)))

    @cached_property
    def _members(self) -> list[np.ndarray]:
        """For each axis, a matrix (bin, pixel) that is one where the pixel is in the bin."""
        pixels = [np.arange(edges[-1]) for edges in self.edges]
        return [
            1.0 * ((pixel >= edges[:-1, None]) & (pixel < edges[1:, None]))
            for pixel, edges in zip(pixels, self.edges, strict=True)
        ]

    @cached_property
    def averagers(self) -> list[np.ndarray]:
        """The matrices that take pixels to their means, down and across."""
        return [m / np.maximum(m.sum(1, keepdims=True), 1) for m in self._members]

    @cached_property
    def area(self) -> np.ndarray:
        """The number of pixels in each bin."""
        return np.outer(*map(np.diff, self.edges)).ravel()

    @cached_property
    def centres(self) -> tuple[np.ndarray, np.ndarray]:
        """The x and the y of each bin's middle."""
        y, x = ((edges[:-1] + edges[1:] - 1) / 2 for edges in self.edges)
        return np.tile(x, len(y)), np.repeat(y, len(x))

    def total(self, image: np.ndarray) -> np.ndarray:
        """The sum of the pixels in each bin."""
        down, across = self._members
        return (down @ image @ across.T).ravel()

    def mean(self, image: np.ndarray) -> np.ndarray:
        """The mean of the pixels in each bin."""
        return self.total(image) / np.maximum(self.area, 1)

    def smoothed(self, values: np.ndarray, width: float) -> np.ndarray:
        """The image of the bins' values, blurred by a Gaussian of this width in pixels."""
        down, across = (ndimage.gaussian_filter1d(m, width, axis=1) for m in self._members)
        return down.T @ values.reshape(len(down), len(across)) @ across
