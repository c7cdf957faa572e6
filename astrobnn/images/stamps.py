"""Cutting stamps from an image, in a file or in memory, with all of its planes."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from astropy import units as u
from astropy.nddata import CCDData, NDData

from astrobnn.errors import InputError
from astrobnn.images import conventions, headers
from astrobnn.images.planes import Plane

Window = tuple[slice, ...]


def _part(source: Any, window: Window | None) -> np.ndarray:
    return source.pixels(window) if isinstance(source, Plane) else np.array(source[window or ...])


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
                source.hdus.close()

    @cached_property
    def _bad_bits(self) -> list[int]:
        found = []
        for source in self.masks:
            header = source.header if isinstance(source, Plane) else {}
            bits = {key[3:]: header[key] for key in header if key.startswith("MP_")}
            harmless = sum(
                1 << bit for name, bit in bits.items() if name in conventions.HARMLESS_PLANES
            )
            name, bad = conventions.survey(header).mask
            own = any(
                str(header.get(card, "")).upper().endswith(name) for card in conventions.NAME_CARDS
            )
            found.append(~harmless if bits else bad if own else -1)
        return found

    def _mask(self, window: Window | None) -> np.ndarray | None:
        total = None
        for source, bad in zip(self.masks, self._bad_bits, strict=True):
            values = _part(source, window)
            plain = values.dtype.kind == "b" or bad == -1
            marked = (
                values != 0
                if plain
                else np.isnan(values) | (np.nan_to_num(values).astype("i8") & bad != 0)
            )
            total = marked if total is None else total | marked
        return total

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
        ccd = CCDData(
            data, unit=self.unit, uncertainty=uncertainty, mask=mask, wcs=wcs, meta=self.header
        )
        ccd.psf = self.psf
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


def cutout(image: Any, position: Any, size: Any) -> CCDData:
    """A stamp that keeps the uncertainty, mask, WCS and PSF. Beyond the image, it is masked.

    Parameters
    ----------
    image
        An `~astropy.nddata.NDData` or an array.
    position
        The centre: a `~astropy.coordinates.SkyCoord`, or (x, y) in pixels from 0.
    size
        The side, or (height, width), in pixels or as an angle.
    """
    source = Image.of(image)
    if hasattr(position, "frame"):
        if source.wcs is None:
            raise InputError("a position on the sky needs an image with a WCS. Give (x, y) instead")
        position = source.wcs.world_to_pixel(position)
    try:
        x, y = map(float, u.Quantity(position, u.pix).value)
        sides = u.Quantity(size) * np.ones(2)
        if sides.unit.physical_type == "angle":
            if not (scale := headers.pixel_scale(source.wcs, source.header)[0]):
                raise InputError("a size on the sky needs a pixel scale. Give the size in pixels")
            sides = sides / (scale * u.arcsec)
        height, width = (round(side) for side in sides.decompose().value)
        box = window(x, y, (height, width))
    except InputError:
        raise
    except (TypeError, ValueError, OverflowError) as error:
        raise InputError(
            f"cannot cut {size!r} at {position!r}. Give (x, y) or a SkyCoord, and a size"
        ) from error
    if min(height, width) < 1 or max(height, width) > 4 * max(*source.science.shape, 512):
        raise InputError(
            f"the size is {height} by {width} pixels, for an image of {source.science.shape}"
        )
    stamp = source.read(box)
    stamp.meta = stamp.meta.copy()
    return stamp
