"""Galaxies and stars that are not lensed, as linear terms that compete with the source.

A free-form source can absorb a companion, by bending the mass until its counter-image is hidden.
And a mask can hide a true counter-image. So both are offered, and the evidence chooses.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from astrobnn.plugins.lens.modelling.frame import Frame

#: A companion is Gaussians of these multiples of its width. All but the first can change shape.
SIZES = 0.6, 1.1, 2.2
#: The prior width of each of those terms, as a share of its peak.
ROUND_TERMS, SHAPE_TERMS = (0.7, 0.7, 0.15), (0.3, 0.04)


class Companion(NamedTuple):
    """Its place and its Gaussian width after the PSF, in arcsec, and its rough peak brightness."""

    x: float
    y: float
    width: float
    peak: float

    def offsets(self, frame: Frame, size: float = 1) -> np.ndarray:
        """Of each pixel, in units of `size` times its width."""
        centre = np.array([[self.x], [self.y]], "f4")
        return (frame.positions - centre) / np.float32(size * self.width)

    def gaussian(self, frame: Frame, size: float = 1) -> np.ndarray:
        """With a peak of one."""
        return np.exp(np.maximum(np.sum(self.offsets(frame, size) ** 2, 0) / -2, -25))

    def terms(self, frame: Frame) -> tuple[np.ndarray, np.ndarray]:
        """The images of its linear terms, and the widths of their priors."""
        images, widths = [self.gaussian(frame, size) for size in SIZES], list(ROUND_TERMS)
        for size, gaussian, width in zip(SIZES[1:], images[1:], SHAPE_TERMS, strict=True):
            x, y = self.offsets(frame, size)
            images += [gaussian * each for each in (x, y, (x * x - y * y) / 2, x * y)]
            widths += [width] * 4
        return np.array(images), self.peak * np.array(widths)
