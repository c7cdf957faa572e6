"""Reading a survey image with all of its planes."""

from __future__ import annotations

import os
import re
import warnings
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np
from astropy.io import fits
from astropy.nddata import CCDData, InverseVariance, NDData, StdDevUncertainty, VarianceUncertainty

from astrobnn.errors import AstrobnnWarning, InputError
from astrobnn.images import headers
from astrobnn.images.planes import (
    HDU,
    NOISE,
    Plane,
    candidates,
    choose_image,
    named,
    open_planes,
    planes_around,
)
from astrobnn.images.psf_files import psf_model, psf_of_plane
from astrobnn.images.psf_models import Star, VaryingPSF
from astrobnn.images.stamps import Image
from astrobnn.images.surveys import survey

#: What is read as a FITS file is.
FITS = str | os.PathLike | fits.HDUList | HDU
_UNCERTAINTIES = dict(
    zip(
        NOISE,
        (StdDevUncertainty, VarianceUncertainty, InverseVariance, InverseVariance),
        strict=True,
    )
)


def _names_hdu(given: Any, planes: list[Plane]) -> bool:
    """Whether a keyword's value is the number or the name of an HDU of the image's own file."""
    names = {name for plane in planes for name in plane.names}
    return isinstance(given, int | tuple) or (isinstance(given, str) and given.upper() in names)


def _companion(
    given: Any, planes: list[Plane], image: Plane, kinds: tuple[str, ...], keyword: str
) -> Any:
    """The plane or the array that a keyword of `read` names."""
    if isinstance(given, NDData) and isinstance(given.meta, fits.Header):
        given = fits.ImageHDU(given.data * 1, given.meta)  # FITS has no booleans
    if _names_hdu(given, planes):
        found = named(planes, given)
    elif isinstance(given, HDU):
        found = named(*planes_around(given))
    elif isinstance(given, FITS):
        found = open_planes(given)
    else:
        return np.asarray(given.data if isinstance(given, NDData) else given)
    for test in (
        lambda plane: plane.kind in kinds,
        lambda plane: plane.belongs_to(image),
        lambda plane: plane.hdu.name == image.hdu.name,
    ):
        found = [plane for plane in found if test(plane)] or found
    if len(found) > 1:
        raise InputError(
            f"{keyword}={given} could be any of {', '.join(p.label for p in found)}. "
            "Pass the array itself"
        )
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
        raise InputError(
            f"{image.path} has several {kind} planes: {', '.join(p.label for p in found)}. "
            f"Pass {keyword}="
        )
    return found


def _noise(planes: list[Plane], image: Plane, error: Any, weight: Any) -> tuple[str, Any] | None:
    """The kind of the image's noise plane, and that plane."""
    if error is not None and weight is not None:
        raise InputError("pass error= or weight=, not both")
    for keyword, given, kinds in (("error", error, NOISE[:2]), ("weight", weight, NOISE[2:])):
        if given is not None:
            source = _companion(given, planes, image, kinds, keyword)
            return source.kind if getattr(source, "kind", None) in NOISE else keyword, source
    # An error is absolute and a weight may be relative, so the first kind that exists wins.
    return next(((kind, p) for kind in NOISE for p in _own(planes, image, kind)), None)


def _uncertainty(kind: str, source: Any, image: Plane) -> Any:
    """The class of a noise plane. Only in a survey's own file is a weight no inverse variance."""
    if kind == "weight" and isinstance(source, Plane):
        kind = survey((image if isinstance(source.path, Path) else source).header).weight
    return _UNCERTAINTIES[kind]


def _masks(planes: list[Plane], image: Plane, mask: Any) -> list[Any]:
    """The file's own masks, and the user's."""
    if mask is False:
        return []
    given = [] if mask is None else [_companion(mask, planes, image, ("mask",), "mask")]
    return _own(planes, image, "mask") + given


def _psf(planes: list[Plane], image: Plane, psf: Any) -> tuple[Plane | None, Any]:
    """The plane of this file that holds the PSF, if any does, and the PSF as `Image` takes it."""
    if psf is None or _names_hdu(psf, planes):
        found = (
            _own(planes, image, "psf")
            if psf is None
            else [_companion(psf, planes, image, ("psf",), "psf")]
        )
        return (found[0], psf_of_plane(found[0])) if found else (None, None)
    model = psf_model(psf, image.band, beside=image)
    if not isinstance(model, Star | VaryingPSF) and np.ndim(model := np.asarray(model)) != 2:
        raise InputError("read takes a PSF as a path, an HDU or an image. Pass other forms to fit")
    return None, model


def _check_shapes(image: Plane, companions: list[Any]) -> None:
    for source in companions:
        if source.shape != image.shape:
            which = (
                f"HDU {source.label} of {source.path}" if isinstance(source, Plane) else "an array"
            )
            raise InputError(
                f"{which} has shape {source.shape}, and the image {image.shape}. They must match"
            )


def _warn_of_unknown(planes: list[Plane], image: Plane, used: list[Any]) -> None:
    unknown = [
        p.label
        for p in planes
        if p.kind is None
        and p.shape == image.shape
        and p.layer is None
        and not any(p is s for s in (image, *used))
    ]
    if unknown:
        warnings.warn(
            f"{image.path}: HDU {', '.join(unknown)} was not used, as its name does not say what "
            "it holds. Pass error=, weight= or mask= to use it",
            AstrobnnWarning,
            stacklevel=4,
        )


def open_image(
    path: Any,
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
    if isinstance(path, HDU):
        if hdu is not None:
            raise InputError("hdu= chooses from a file, and the image is one HDU already")
        planes, hdu = planes_around(path)
        is_alone = len(named(planes, hdu)) == 1
    else:
        planes = open_planes(path)
        is_alone = len(candidates(planes)) == 1
    image = choose_image(planes, hdu, None if label and is_alone else band)
    noise, masks = _noise(planes, image, error, weight), _masks(planes, image, mask)
    psf_plane, psf = _psf(planes, image, psf)
    companions = [*masks, *(noise[1:] if noise else ())]
    _check_shapes(image, companions)
    if image.kind or (hdu is None and band is None):
        _warn_of_unknown(planes, image, [psf_plane, *companions])

    header = image.header.copy()
    for card in [key for key in header if re.fullmatch("BSOFTEN|BOFFSET|BSCALE|BZERO|BLANK", key)]:
        del header[card]  # the pixels are decoded now
    wcs = headers.celestial(None, header, image.hdus)
    stated_noise = noise and (_uncertainty(*noise, image), noise[1], None)
    return Image(image, header, headers.unit(header), wcs, stated_noise, tuple(masks), psf)


def read(
    path: str | os.PathLike[str] | fits.HDUList | fits.PrimaryHDU | fits.ImageHDU,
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
        The file, which may be compressed; or its open `~astropy.io.fits.HDUList`, or one HDU.
    hdu, band
        Which image, if the file has several: an HDU's number or name, or a band.
    error, weight
        The standard deviation, or the inverse variance, if the file does not say: a path, an HDU
        or an array. A plane whose header says that it is a variance is read as one.
    mask
        Likewise, the pixels to leave out. They are added to those that the file marks.
        ``False`` leaves the file's own mask unread.
    psf
        Likewise, the PSF, which may also be a PSFEx model or a grid.
    """
    with closing(open_image(path, hdu, band, error, weight, mask, psf)) as image:
        return image.read()
