"""PSFs that know their own sampling, and those that vary over the image."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np

from astrobnn.errors import InputError
from astrobnn.images.psf import PSF, SAME_SAMPLING, as_psf, from_samples


@dataclass(frozen=True, eq=False)
class Star:
    """An image of a star, and what its file says of the sampling."""

    samples: np.ndarray
    #: Samples for each pixel of the detector.
    oversampling: float | None = None
    #: Arcseconds from one sample to the next, and the card that says so.
    scale: float | None = None
    scale_card: str = ""
    #: Whether each sample already integrates a whole pixel of the image.
    effective: bool = False

    def sampling_on(self, pixel_scale: float | None) -> float | None:
        """Samples for each pixel of an image with this scale, if that is stated."""
        if self.scale and pixel_scale:
            # The scale comes first, since a mosaic's pixels need not be the detector's.
            found = pixel_scale / self.scale
            same = math.isclose(found, 1, rel_tol=SAME_SAMPLING)
            # STPSF's card is always for the samples. Any other may be copied from the image.
            if same and self.oversampling not in (None, 1) and self.scale_card != "PIXELSCL":
                raise InputError(
                    f"the PSF says that it is oversampled {self.oversampling:g} times, and that "
                    "it has the image's pixel scale. Pass psf_oversampling=, or the array itself"
                )
            return found
        # A star with a WCS was most likely cut from the image. A bare card has a purpose.
        if self.scale and not self.oversampling and self.scale_card != "CTYPE1":
            raise InputError(
                f"the PSF has samples of {self.scale:g} arcsec ({self.scale_card}), and the "
                "image's pixel scale is not known. Pass pixel_scale="
            )
        return self.oversampling

    def on(
        self, pixel_scale: float | None, oversampling: float = 1, effective: bool = False
    ) -> PSF:
        """The PSF for an image with this scale. An `oversampling` but one beats the file's."""
        effective = effective or self.effective
        if oversampling == 1 and (stated := self.sampling_on(pixel_scale)):
            return from_samples(self.samples, stated, effective)
        made = as_psf(self.samples, oversampling, pixel_scale, effective)
        assert made is not None
        return made


class VaryingPSF(ABC):
    """A PSF that depends on the position, in pixels from 0 on the whole image."""

    @abstractmethod
    def at(self, x: float, y: float) -> Star:
        """The PSF at a position."""

    @property
    @abstractmethod
    def span(self) -> tuple[float, float]:
        """The width and the height over which it varies."""

    @property
    @abstractmethod
    def middle(self) -> tuple[float, float]:
        """The position to use for a stamp whose own is not known."""


@dataclass(frozen=True, eq=False)
class Polynomial(VaryingPSF):
    """PSFEx's model: images, weighted by the terms 1, x, x², y, xy, y² of a polynomial."""

    basis: np.ndarray
    degree: int
    #: The (x, y) at which the polynomial's variables are zero, and the lengths that scale them.
    zero: tuple[float, float]
    lengths: tuple[float, float]
    oversampling: float

    def at(self, x: float, y: float) -> Star:
        a, b = np.subtract((x, y), self.zero) / self.lengths
        terms = [a**i * b**j for j in range(self.degree + 1) for i in range(self.degree + 1 - j)]
        return Star(np.tensordot(terms, self.basis, 1), self.oversampling, effective=True)

    @property
    def span(self) -> tuple[float, float]:
        return self.lengths

    @property
    def middle(self) -> tuple[float, float]:
        return self.zero


@dataclass(frozen=True, eq=False)
class Cells(VaryingPSF):
    """Rubin's model: one image for each cell of a coadd, or NaN for a cell with no data."""

    #: Indexed by the cell's row and column.
    images: np.ndarray
    #: The (x, y) of the first cell's first pixel, and a cell's width and height.
    corner: tuple[float, float]
    size: tuple[int, int]

    def at(self, x: float, y: float) -> Star:
        column, row = (np.subtract((x, y), self.corner) + 0.5) / self.size - 0.5
        rows, columns = np.nonzero(np.isfinite(self.images[..., 0, 0]))
        nearest = np.hypot(rows - row, columns - column).argmin()
        return Star(self.images[rows[nearest], columns[nearest]], 1, effective=True)

    @property
    def span(self) -> tuple[float, float]:
        return self.images.shape[1] * self.size[0], self.images.shape[0] * self.size[1]

    @property
    def middle(self) -> tuple[float, float]:
        return self.corner[0] + self.span[0] / 2, self.corner[1] + self.span[1] / 2


@dataclass(frozen=True, eq=False)
class Gridded(VaryingPSF):
    """A photutils ``GriddedPSFModel``, which interpolates between effective PSFs."""

    model: Any

    def at(self, x: float, y: float) -> Star:
        k = self.model.oversampling[0]
        if k != self.model.oversampling[1]:
            raise InputError("the GriddedPSFModel must have the same oversampling along both axes")
        # Whole pixels, so that rounding puts no sample beyond the edge of the model's images.
        x, y = round(x), round(y)
        dy, dx = ((np.arange(side) - (side - 1) / 2) / k for side in self.model.data.shape[1:])
        samples = self.model.evaluate(*np.meshgrid(x + dx, y + dy), 1.0, x, y)
        return Star(samples, int(k), effective=True)

    @property
    def span(self) -> tuple[float, float]:
        return tuple(np.ptp(self.model.grid_xypos, axis=0))

    @property
    def middle(self) -> tuple[float, float]:
        own = self.model.x_0.value, self.model.y_0.value
        return own if any(own) else tuple(np.mean(self.model.grid_xypos, axis=0))


class PSFImage(np.ndarray):
    """A PSF on the image's own pixels, which remembers the model from which it was drawn.

    A `~astropy.nddata.CCDData` takes only an array as its PSF. A fit uses the model, so the array
    cannot be changed. What is computed from it has no model.
    """

    model: Star | VaryingPSF | None = None

    @classmethod
    def of(cls, pixels: Any, model: Star | VaryingPSF | None) -> PSFImage:
        """Attach a model to a copy of the pixels."""
        image = np.array(pixels).view(cls)
        image.model, image.flags.writeable = model, model is None
        return image

    def __reduce__(self) -> Any:
        return self.of, (np.asarray(self), self.model)

    def __deepcopy__(self, memo: Any) -> PSFImage:
        return self.of(self, self.model)


def drawn(model: Star | VaryingPSF, x: float, y: float, pixel_scale: float | None) -> np.ndarray:
    """A model as the array that a `~astropy.nddata.CCDData` holds, for a position."""
    star = model.at(x, y) if isinstance(model, VaryingPSF) else model
    try:
        sampling = star.sampling_on(pixel_scale)
    except InputError:  # the fit's keywords may yet settle it
        return PSFImage.of(star.samples, model)
    if sampling and not math.isclose(sampling, 1, rel_tol=SAME_SAMPLING):
        return PSFImage.of(star.on(pixel_scale).kernel(), model)
    is_plain = star is model and (sampling or not star.scale)
    return star.samples if is_plain else PSFImage.of(star.samples, model)
