"""The noise's true level and correlation, and the filter that makes it white."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from astrobnn.plugins.lens.modelling.frame import Frame

#: Pixels this far apart have independent noise, even after drizzling.
INDEPENDENT = 3
#: With fewer pairs of empty pixels than this, the stated errors are trusted.
FEWEST_PAIRS = 200
#: An image without noise, such as a model, is given this share of its stated errors.
QUIETEST = 0.2
#: A filter whose taps are weaker than this is left out, as it would widen every mask.
WEAKEST_TAP = 0.025


def smoothed(frame: Frame, image: np.ndarray, width: float) -> np.ndarray:
    """A flattened image under a Gaussian of `width` pixels."""
    return ndimage.gaussian_filter(frame.square(image), width, mode="constant", truncate=3).ravel()


def grown(frame: Frame, mask: np.ndarray, pixels: int = 1) -> np.ndarray:
    """A flattened mask with its neighbours."""
    return ndimage.maximum_filter(frame.square(mask), 2 * pixels + 1).ravel()


@dataclass(frozen=True)
class PixelNoise:
    """Noise that is the stated error times a level, and that correlates alike along both axes."""

    level: float = 1.0
    #: The correlation of pixels that are one and two apart.
    first: float = 0.0
    second: float = 0.0

    @classmethod
    def measure(cls, frame: Frame, residual: np.ndarray, empty: np.ndarray) -> PixelNoise:
        """From differences between `empty` pixels, which a smooth misfit hardly moves."""
        image = frame.square(np.where(empty, residual / frame.sigma, np.nan))
        variances = []
        for lag in 1, 2, INDEPENDENT:
            squares = np.array([each[lag:] - each[:-lag] for each in (image, image.T)]) ** 2 / 2
            squares = squares[np.isfinite(squares)]
            if squares.size < FEWEST_PAIRS:
                return cls()
            # The median of chi² is 0.455, and clipping at 3.5 sigma leaves 0.994 of the variance.
            kept = squares[squares <= 3.5**2 * np.median(squares) / 0.455]
            variances.append(float(kept.mean()) / 0.994)
        if variances[-1] < QUIETEST**2:
            return cls(QUIETEST)
        first = float(np.clip(1 - variances[0] / variances[-1], 0, 0.85))
        second = float(np.clip(1 - variances[1] / variances[-1], 0, first**2))
        return cls(variances[-1] ** 0.5, first, second)

    @property
    def clumping(self) -> float:
        """The error of a sum over many pixels, over what it would be if they were independent."""
        return 1 + 2 * self.first + 2 * self.second

    @property
    def tap(self) -> float:
        """t of the filter (-t, 1, -t), which gives long waves the power of four-pixel ones.

        Shorter waves keep less, and so count for little: a model is least sure of them.
        """
        tap = (1 - (max(1 - 2 * self.second, 0.2) / self.clumping) ** 0.5) / 2
        return tap if tap > WEAKEST_TAP else 0.0

    def transfer(self, frame: Frame) -> np.ndarray:
        """The filter's transform, which is one for a flat image."""
        along_x, along_y = (
            (1 - 2 * self.tap * np.cos(k)) / (1 - 2 * self.tap) for k in frame.waves
        )
        return (along_x * along_y).astype("f4")

    def filtered(self, frame: Frame, images: np.ndarray) -> np.ndarray:
        """Images under the filter. Their noise is then `white` times the stated error."""
        return frame.blur(images, self.transfer(frame)) if self.tap else images

    @property
    def white(self) -> float:
        """The level of the white noise that has this noise's power on long waves."""
        return self.level * self.clumping

    def weights(self, frame: Frame, mask: np.ndarray, slack: np.ndarray | float) -> np.ndarray:
        """One over the error of each filtered pixel. `slack` is the model's own error there."""
        lost = grown(frame, mask | frame.bad) if self.tap else mask | frame.bad
        return ((frame.inside & ~lost) / np.hypot(self.white * frame.sigma, slack)).astype("f4")

    def significance(
        self, frame: Frame, image: np.ndarray, width: float, slack: np.ndarray | float = 0.0
    ) -> np.ndarray:
        """The signal-to-noise ratio of an image, smoothed by a Gaussian of `width` pixels."""
        error = self.white * frame.sigma / (2 * width * np.pi**0.5)
        return smoothed(frame, image * ~frame.bad, width) / np.hypot(error, slack)
