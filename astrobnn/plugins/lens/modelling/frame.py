"""A square of pixels around the lens, binned if need be, and the PSF's blur on it."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import fft, ndimage

from astrobnn.images.observation import Observation
from astrobnn.images.psf import FWHM_PER_SIGMA, PSF

#: Pixels between the fitted circle and the frame's edge, over which the FFT wraps light around.
MARGIN = 3
#: The prior on the PSF's error: its extra variance and two ellipticities, as shares of its own
#: variance, and the share of its light that moves to the wings. Model PSFs are mostly too sharp.
PSF_MEAN, PSF_WIDTHS = np.array([0.1, 0, 0, 0]), np.array([0.35, 0.05, 0.05, 0.03])
#: The wings are this many times as wide as the core.
WINGS = 4


def cut(image: np.ndarray, corner: Any, side: int, binning: int, fill: float | None) -> np.ndarray:
    """A square of binned pixels, the first of which starts at the (x, y) `corner`.

    Beyond the image it has the value `fill`, or else that of the nearest edge.
    """
    rows, columns = (np.arange(start, start + side * binning) for start in corner[::-1])
    square = image.take(rows, 0, mode="clip").take(columns, 1, mode="clip")
    if fill is not None:
        within = (rows >= 0) & (rows < len(image)), (columns >= 0) & (columns < image.shape[1])
        square = np.where(np.outer(*within), square, fill)
    return square.reshape(side, binning, side, binning).mean((1, 3))


@dataclass(frozen=True, eq=False)
class Frame:
    """Images are flattened, and in units of the typical stated error. Angles are in arcsec."""

    data: np.ndarray
    sigma: np.ndarray
    #: The pixels that the user masked, or that lie beyond the image.
    bad: np.ndarray
    psf: PSF
    #: The (x, y) of each pixel from the origin that all frames of a lens share, as (2, pixel).
    positions: np.ndarray
    #: The pixels within the circle that is fitted.
    inside: np.ndarray
    #: Arcsec per pixel, and how many of the image's pixels that is.
    scale: float
    binning: int
    #: The (x, y) of the first pixel on the image.
    corner: tuple[int, int]

    @classmethod
    def around(
        cls,
        image: Observation,
        origin: np.ndarray,
        radius: float,
        binning: int,
        centre: np.ndarray | tuple[float, float] = (0, 0),
    ) -> Frame:
        """The frame for a circle about `centre`, which counts in arcsec from the pixel `origin`."""
        assert image.pixel_scale and image.psf
        scale = image.pixel_scale * binning
        side = fft.next_fast_len(2 * int(radius / scale + MARGIN), real=True)
        middle = origin + np.divide(centre, image.pixel_scale)
        left, top = (round(at - (side * binning - 1) / 2) for at in middle)

        def binned(plane: np.ndarray, fill: float) -> np.ndarray:
            return cut(plane, (left, top), side, binning, fill).ravel()

        steps = np.arange(side) * binning + (binning - 1) / 2
        grid = np.meshgrid(steps + left - origin[0], steps + top - origin[1])
        positions = (np.reshape(grid, (2, -1)) * image.pixel_scale).astype("f4")
        return cls(
            binned(np.where(image.mask, 0, image.data), 0).astype("f4"),
            (binned(np.where(image.mask, 1, image.sigma) ** 2, 1) ** 0.5 / binning).astype("f4"),
            binned(image.mask, 1) > 0,
            image.psf if binning == 1 else PSF(image.psf.kernel(), binning),
            positions,
            np.hypot(*(positions - np.reshape(centre, (2, 1)))) < radius,
            scale,
            binning,
            (left, top),
        )

    @property
    def side(self) -> int:
        """Pixels along each edge."""
        return round(self.data.size**0.5)

    @property
    def resolution(self) -> float:
        """The standard deviation of the PSF's core, in pixels."""
        return self.psf.fwhm / FWHM_PER_SIGMA

    @cached_property
    def usable(self) -> np.ndarray:
        """The good pixels within the circle."""
        return self.inside & ~self.bad

    def square(self, flat: np.ndarray) -> np.ndarray:
        """Flattened images as squares."""
        return flat.reshape(*flat.shape[:-1], self.side, self.side)

    def pixels(self, positions: np.ndarray) -> np.ndarray:
        """The (x, y) on this frame of positions in arcsec, along the first axis."""
        return ((positions.T - self.positions[:, 0]) / self.scale).T

    def resampled(self, other: Frame, image: np.ndarray) -> np.ndarray:
        """An image on another frame, interpolated to this one."""
        where = other.pixels(self.positions)[::-1]
        return ndimage.map_coordinates(other.square(image), where, order=1, mode="nearest")

    @cached_property
    def waves(self) -> tuple[np.ndarray, np.ndarray]:
        """The wavenumbers of a transform along x and y, in radians per pixel."""
        return 2 * np.pi * fft.rfftfreq(self.side), 2 * np.pi * fft.fftfreq(self.side)[:, None]

    @cached_property
    def transfer(self) -> np.ndarray:
        """The transform of the stated PSF."""
        reach = min(self.psf.radius, (self.side - 1) // 2)
        kernel = np.pad(self.psf.kernel(reach), (0, self.side - 2 * reach - 1))
        return fft.rfft2(np.roll(kernel, -reach, (0, 1))).astype("c8")

    @cached_property
    def psf_modes(self) -> np.ndarray:
        """What a unit of each error of the PSF adds to the log of its transform."""
        (kx, ky), variance = self.waves, np.clip(self.resolution**2, 0.8, 4)
        xx, yy = np.cos(kx) - 1, np.cos(ky) - 1
        core = variance * np.array([xx + yy, xx - yy, -np.sin(kx) * np.sin(ky)])
        wings = np.expm1(-0.5 * (WINGS * self.resolution) ** 2 * (kx**2 + ky**2))
        return np.array([*core, wings], "f4")

    def transform(self, images: np.ndarray) -> np.ndarray:
        """The Fourier transforms of flattened images."""
        return fft.rfft2(self.square(images))

    def restore(self, transforms: np.ndarray) -> np.ndarray:
        """The inverse of `transform`."""
        images = fft.irfft2(transforms, (self.side, self.side))
        return images.reshape(*images.shape[:-2], -1)

    def blur(self, images: np.ndarray, transfer: np.ndarray | None = None) -> np.ndarray:
        """Images convolved with the stated PSF, or with the kernel that has this transform."""
        transforms = self.transform(images)
        transforms *= self.transfer if transfer is None else transfer
        return self.restore(transforms)
