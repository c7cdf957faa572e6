"""What a round of the fit holds fixed: the pixels, their weights, and the unlensed light."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from astrobnn.plugins.lens.modelling.companions import Companion
from astrobnn.plugins.lens.modelling.frame import Frame
from astrobnn.plugins.lens.modelling.light import Light, Terms
from astrobnn.plugins.lens.modelling.noise import PixelNoise

#: The group of the first companion's terms, which is above any harmonic's order.
FIRST_COMPANION = 10


@dataclass(frozen=True, eq=False)
class Pixels:
    """A frame, how far each pixel is trusted, and the galaxy that is taken out."""

    frame: Frame
    noise: PixelNoise
    light: Light
    #: Cosmic rays, and whatever else the model cannot make.
    mask: np.ndarray
    #: The model's own error in each pixel.
    slack: np.ndarray
    companions: tuple[Companion, ...] = ()

    @cached_property
    def weights(self) -> np.ndarray:
        """One over the error of each pixel, once the noise is made white."""
        return self.noise.weights(self.frame, self.mask, self.slack)

    @cached_property
    def galaxy(self) -> np.ndarray:
        """The galaxy and the sky, without their departures."""
        return self.light.galaxy(self.frame) + np.float32(self.light.sky)

    @cached_property
    def terms(self) -> Terms:
        """The linear terms that are not lensed: the light's departures, and then the companions."""
        parts = [self.light.departures(self.frame)]
        for group, companion in enumerate(self.companions, FIRST_COMPANION):
            images, widths = companion.terms(self.frame)
            parts.append(Terms(images, widths, np.full(len(widths), group)))
        return Terms(*(np.concatenate(each) for each in zip(*parts, strict=True)))

    @cached_property
    def whitened(self) -> np.ndarray:
        """The data less the galaxy, and then each term, in units of the errors."""
        data = np.where(self.mask | self.frame.bad, 0, self.frame.data - self.galaxy)
        return self.noise.filtered(self.frame, np.vstack([data, self.terms.images])) * self.weights
