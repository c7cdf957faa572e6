"""Cutting stamps from an image, in a file or in memory, with all of its planes."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from astropy import units as u
from astropy.nddata import CCDData, NDData

from astrobnn.errors import InputError
from astrobnn.images import headers
from astrobnn.images.masks import bad_bits, marked
from astrobnn.images.planes import Plane
from astrobnn.images.psf_models import Star, VaryingPSF, drawn

Window = tuple[slice, ...]


def _part(source: Any, window: Window | None) -> np.ndarray:
    return source.pixels(window) if isinstance(source, Plane) else np.array(source[window or ...])


class Stamp(CCDData):
    """A window of an image, which shares that image's header."""

    #: The (x, y) of its first pixel on the whole image, which a varying PSF needs.
    corner: tuple[int, int] | None = None


@dataclass(frozen=True, eq=False)
class Image:
    """An image whose planes, in files or in memory, are read only where they are needed."""

    science: Any
    header: Any
    unit: u.UnitBase
    wcs: Any = None
    #: An Astropy uncertainty class, its plane and its unit.
    noise: tuple[Any, Any, Any] | None = None
    masks: tuple[Any, ...] = ()
    #: An array, or a model from `psf_models`.
    psf: Any = None

    @classmethod
    def of(cls, image: Any) -> Image:
        """Wrap an `~astropy.nddata.NDData` or an array."""
        image = image if isinstance(image, NDData) else NDData(image)
        if np.ndim(image.data) != 2:
            raise InputError(f"the image has shape {np.shape(image.data)}. Give one 2-D image")
        stated, shape = image.uncertainty, image.data.shape
        noise = stated and (type(stated), np.broadcast_to(stated.array, shape), stated.unit)
        masks = () if image.mask is None else (np.broadcast_to(image.mask, shape),)
        wcs, unit = headers.celestial(image.wcs, image.meta), image.unit or u.dimensionless_unscaled
        return cls(image.data, image.meta, unit, wcs, noise, masks, image.psf)

    def close(self) -> None:
        """Close its files."""
        for source in (self.science, self.noise and self.noise[1], *self.masks):
            if isinstance(source, Plane):
                source.close()

    @cached_property
    def _bad_bits(self) -> list[int]:
        own: Any = (source.header if isinstance(source, Plane) else {} for source in self.masks)
        return [bad_bits(header, self.header) for header in own]

    @cached_property
    def _corner(self) -> tuple[int, int]:
        return headers.corner(headers.cards(self.header)) or (0, 0)

    def _mask(self, window: Window | None) -> np.ndarray | None:
        total = None
        for source, bad in zip(self.masks, self._bad_bits, strict=True):
            found = marked(_part(source, window), bad)
            total = found if total is None else total | found
        return total

    def _psf(self, corner: tuple[int, int], shape: tuple[int, ...]) -> Any:
        """The PSF as an array, for the centre of a window."""
        model = getattr(self.psf, "model", self.psf)
        if not isinstance(model, VaryingPSF):
            return self._constant_psf
        x, y = np.add(corner, (np.array(shape[::-1]) - 1) / 2)
        return drawn(model, x, y, None)

    @cached_property
    def _constant_psf(self) -> Any:
        if not isinstance(self.psf, Star):
            return self.psf
        scale = headers.pixel_scale(self.wcs, self.header, self.science.shape)[0]
        return drawn(self.psf, 0, 0, scale)

    def read(self, window: Window | None = None) -> CCDData:
        """All of the image, or a window of it, which is masked where it reaches beyond."""
        inside, padding = None, None
        if window is not None:
            inside = tuple(
                slice(max(w.start, 0), min(w.stop, n))
                for w, n in zip(window, self.science.shape, strict=True)
            )
            if any(part.start >= part.stop for part in inside):
                raise InputError("the position is off the image. Check its coordinates")
            padding = [
                (part.start - w.start, w.stop - part.stop)
                for w, part in zip(window, inside, strict=True)
            ]
        data, mask = _part(self.science, inside), self._mask(inside)
        noise = self.noise and _part(self.noise[1], inside)
        if padding and np.any(padding):
            mask = np.pad(
                np.zeros(data.shape, bool) if mask is None else mask, padding, constant_values=True
            )
            data, noise = (
                np.pad(data, padding),
                None if noise is None else np.pad(noise, padding, "edge"),
            )
        wcs = self.wcs
        if wcs is not None and window is not None:
            wcs = shifted(wcs, window[1].start, window[0].start, data.shape)
        uncertainty = self.noise and self.noise[0](noise, unit=self.noise[2], copy=False)
        ccd = (CCDData if window is None else Stamp)(
            data, unit=self.unit, uncertainty=uncertainty, mask=mask, wcs=wcs, meta=self.header
        )
        corner = self._corner
        if window is not None:
            ccd.corner = corner = corner[0] + window[1].start, corner[1] + window[0].start
        ccd.psf = self._psf(corner, data.shape)
        return ccd


def shifted(wcs: Any, x: int, y: int, shape: tuple[int, ...]) -> Any:
    """The WCS of a window whose first pixel is (x, y), which may lie off the image."""
    from astropy.wcs import Sip

    wcs = wcs.deepcopy()
    wcs.wcs.crpix -= (x, y)
    wcs.array_shape = shape
    if (sip := wcs.sip) is not None:
        wcs.sip = Sip(sip.a, sip.b, sip.ap, sip.bp, sip.crpix - (x, y))
    for table in filter(None, (wcs.cpdis1, wcs.cpdis2, wcs.det2im1, wcs.det2im2)):
        table.crval = np.subtract(table.crval, (x, y))
    return wcs


def window(x: float, y: float, shape: tuple[int, int]) -> Window:
    """The window of this (height, width) whose centre is nearest to (x, y)."""
    top, left = (
        int(np.ceil(centre - side / 2)) for centre, side in zip((y, x), shape, strict=True)
    )
    return slice(top, top + shape[0]), slice(left, left + shape[1])
