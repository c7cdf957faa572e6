"""Reading a survey image with all of its planes, whole or in stamps."""

from __future__ import annotations

import os
import re
import warnings
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from astropy import units as u
from astropy.nddata import CCDData, InverseVariance, NDData, StdDevUncertainty, VarianceUncertainty

from astrobnn.errors import AstrobnnWarning, InputError
from astrobnn.io import conventions, headers
from astrobnn.io.planes import NOISE, Plane, candidates, choose_image, named, open_planes

_UNCERTAINTIES = dict(zip(NOISE, (StdDevUncertainty, VarianceUncertainty, InverseVariance, InverseVariance), strict=True))
Window = tuple[slice, slice]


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
            harmless = sum(1 << bit for name, bit in bits.items() if name in conventions.HARMLESS_PLANES)
            name, bad = conventions.survey(header).mask
            own = any(str(header.get(card, "")).upper().endswith(name) for card in conventions.NAME_CARDS)
            found.append(~harmless if bits else bad if own else -1)
        return found

    def _mask(self, window: Window | None) -> np.ndarray | None:
        total = None
        for source, bad in zip(self.masks, self._bad_bits, strict=True):
            values = _part(source, window)
            plain = values.dtype.kind == "b" or bad == -1
            marked = values != 0 if plain else np.isnan(values) | (np.nan_to_num(values).astype("i8") & bad != 0)
            total = marked if total is None else total | marked
        return total

    def read(self, window: Window | None = None) -> CCDData:
        """All of the image, or a window of it, which is masked where it reaches beyond."""
        inside, padding = None, None
        if window is not None:
            inside = tuple(slice(max(w.start, 0), min(w.stop, n)) for w, n in zip(window, self.science.shape, strict=True))
            if any(part.start >= part.stop for part in inside):
                raise InputError("the position is off the image. Check its coordinates")
            padding = [(part.start - w.start, w.stop - part.stop) for w, part in zip(window, inside, strict=True)]
        data, mask = _part(self.science, inside), self._mask(inside)
        noise = self.noise and _part(self.noise[1], inside)
        if padding and np.any(padding):
            mask = np.pad(np.zeros(data.shape, bool) if mask is None else mask, padding, constant_values=True)
            data, noise = np.pad(data, padding), None if noise is None else np.pad(noise, padding, "edge")
        wcs = self.wcs
        if wcs is not None and window is not None:
            wcs = shifted(wcs, window[1].start, window[0].start, data.shape)
        uncertainty = self.noise and self.noise[0](noise, unit=self.noise[2], copy=False)
        ccd = CCDData(data, unit=self.unit, uncertainty=uncertainty, mask=mask, wcs=wcs, meta=self.header)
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


def _companion(given: Any, planes: list[Plane], image: Plane, kinds: tuple[str, ...], keyword: str) -> Any:
    """The plane or the array that a keyword of `read` names."""
    if not isinstance(given, str | os.PathLike | int | tuple):
        return np.asarray(given.data if isinstance(given, NDData) else given)
    names = {plane.hdus[plane.index].name.upper() for plane in planes} | {str(p.header.get("EXTTYPE")).upper() for p in planes}
    if isinstance(given, int | tuple) or (isinstance(given, str) and given.upper() in names):
        found = named(planes, given)
    else:
        found = open_planes(given)
    name = image.hdus[image.index].name
    for test in (
        lambda plane: plane.kind in kinds,
        lambda plane: plane.belongs_to(image),
        lambda plane: plane.hdus[plane.index].name == name,
    ):
        found = [plane for plane in found if test(plane)] or found
    if len(found) > 1:
        raise InputError(f"{keyword}={given} could be any of {', '.join(p.label for p in found)}. Pass the array itself")
    return found[0]


def _own(planes: list[Plane], image: Plane, kind: str) -> list[Plane]:
    """The planes of a kind that the file itself has for this image."""
    found = [p for p in planes if p.kind == kind and p is not image and p.belongs_to(image)]
    images = [p.index for p in planes if p.kind == "image"]
    if len(found) > 1 and len(set(images)) > 1:  # chips with nothing but their order to go by
        end = min((index for index in images if index > image.index), default=np.inf)
        found = [p for p in found if image.index < p.index < end] or found
    if len(found) > 1 and kind != "mask":
        keyword = "psf" if kind == "psf" else "weight" if kind in NOISE[2:] else "error"
        raise InputError(f"{image.path} has several {kind} planes: {', '.join(p.label for p in found)}. Pass {keyword}=")
    return found


def open_image(
    path: str | os.PathLike[str],
    hdu: Any = None,
    band: str | None = None,
    error: Any = None,
    weight: Any = None,
    mask: Any = None,
    psf: Any = None,
    label: bool = False,
) -> Image:
    """Find an image's planes, without reading them. See `read` for the arguments.

    If `label`, `band` is only the user's name for the image, which a file of one need not share.
    """
    planes = open_planes(path)
    image = choose_image(planes, hdu, None if label and len(candidates(planes)) == 1 else band)
    if error is not None and weight is not None:
        raise InputError("pass error= or weight=, not both")
    if error is not None or weight is not None:
        kinds = NOISE[:2] if weight is None else NOISE[2:]
        source = _companion(weight if error is None else error, planes, image, kinds, "error" if weight is None else "weight")
        stated = getattr(source, "kind", None)
        noise = (stated if stated in NOISE else kinds[0] if weight is None else "weight"), source
    else:
        # An error is absolute and a weight may be relative, so the first of these that exists wins.
        noise = next(((kind, p) for kind in NOISE for p in _own(planes, image, kind)), None)  # type: ignore[assignment]
    masks = _own(planes, image, "mask") + ([] if mask is None else [_companion(mask, planes, image, ("mask",), "mask")])
    if isinstance(psf, str | os.PathLike | int | tuple):
        psf = _companion(psf, planes, image, ("psf",), "psf")
    elif psf is None:
        psf = next(iter(_own(planes, image, "psf")), None)
    elif np.ndim(psf := np.asarray(psf)) != 2:
        raise InputError("read takes a PSF as a path, an HDU or an image. Pass other forms to fit")
    used = [image, psf, *masks, *(noise[1:] if noise else ())]
    for source in used[2:]:
        if source.shape != image.shape:
            label = f"HDU {source.label} of {source.path}" if isinstance(source, Plane) else "an array"
            raise InputError(f"{label} has shape {source.shape}, and the image {image.shape}. They must match")
    unknown = [p.label for p in planes if p.kind is None and p.shape == image.shape and p.layer is None and not any(p is s for s in used)]
    if unknown and (image.kind or (hdu is None and band is None)):
        message = f"{path}: HDU {', '.join(unknown)} was not used, as its name does not say what it holds"
        warnings.warn(f"{message}. Pass error=, weight= or mask= to use it", AstrobnnWarning, stacklevel=3)

    header, stated_noise = image.header.copy(), None
    if noise:
        kind = conventions.survey(header).weight if noise[0] == "weight" else noise[0]
        stated_noise = _UNCERTAINTIES[kind], noise[1], None
    if isinstance(psf, Plane):
        psf = _psf_pixels(psf, keep_open=psf.hdus is image.hdus)
    for card in [key for key in header if re.fullmatch("BSOFTEN|BOFFSET|BSCALE|BZERO|BLANK", key)]:
        del header[card]  # the pixels are decoded now
    wcs = headers.celestial(None, header, image.hdus)
    return Image(image, header, headers.unit(header), wcs, stated_noise, tuple(masks), psf)


def _psf_pixels(plane: Plane, keep_open: bool = False) -> np.ndarray:
    if len(plane.shape) != 2:
        raise InputError(f"the PSF in {plane.path} has shape {plane.shape}. Pass one image")
    pixels = plane.pixels()
    if not keep_open:
        plane.hdus.close()
    return pixels


def read_psf(path: str | os.PathLike[str], band: str) -> np.ndarray:
    """The PSF in a file, for this band if the file has several."""
    found = open_planes(path)
    found = [plane for plane in found if plane.kind == "psf"] or found
    chosen = [plane for plane in found if plane.is_band(band)] if len(found) > 1 else found
    if len(chosen) != 1:
        listing = ", ".join(plane.band or plane.label for plane in found)
        raise InputError(f"{path} has several PSFs ({listing}), and the image's band is {band!r}. Pass the array itself")
    return _psf_pixels(chosen[0])


def read(
    path: str | os.PathLike[str],
    *,
    hdu: Any = None,
    band: str | None = None,
    error: Any = None,
    weight: Any = None,
    mask: Any = None,
    psf: Any = None,
) -> CCDData:
    """Read a FITS image with its uncertainty, mask, WCS, PSF and header.

    Parameters
    ----------
    path
        The file, which may be compressed.
    hdu, band
        Which image, if the file has several: an HDU's number or name, or a band.
    error, weight
        The standard deviation, or the inverse variance, if the file does not say: a path, an HDU
        or an array. A plane whose header says that it is a variance is read as one.
    mask
        Likewise, the pixels to leave out. They are added to those that the file marks.
    psf
        Likewise, the PSF.
    """
    with closing(open_image(path, hdu, band, error, weight, mask, psf)) as image:
        return image.read()


def window(x: float, y: float, shape: tuple[int, int]) -> Window:
    """The window of this (height, width) whose centre is nearest to (x, y)."""
    top, left = (int(np.ceil(centre - side / 2)) for centre, side in zip((y, x), shape, strict=True))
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
        raise InputError(f"cannot cut {size!r} at {position!r}. Give (x, y) or a SkyCoord, and a size") from error
    if min(height, width) < 1 or max(height, width) > 4 * max(*source.science.shape, 512):
        raise InputError(f"the size is {height} by {width} pixels, for an image of {source.science.shape}")
    stamp = source.read(box)
    stamp.meta = stamp.meta.copy()
    return stamp
