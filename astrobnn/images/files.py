"""Reading a survey image with all of its planes."""

from __future__ import annotations

import os
import re
import warnings
from contextlib import closing
from typing import Any

import numpy as np
from astropy.nddata import CCDData, InverseVariance, NDData, StdDevUncertainty, VarianceUncertainty

from astrobnn.errors import AstrobnnWarning, InputError
from astrobnn.images import conventions, headers
from astrobnn.images.planes import NOISE, Plane, candidates, choose_image, named, open_planes
from astrobnn.images.stamps import Image

_UNCERTAINTIES = dict(
    zip(
        NOISE,
        (StdDevUncertainty, VarianceUncertainty, InverseVariance, InverseVariance),
        strict=True,
    )
)


def _companion(
    given: Any, planes: list[Plane], image: Plane, kinds: tuple[str, ...], keyword: str
) -> Any:
    """The plane or the array that a keyword of `read` names."""
    if not isinstance(given, str | os.PathLike | int | tuple):
        return np.asarray(given.data if isinstance(given, NDData) else given)
    names = {name for plane in planes for name in plane.names}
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
    noise = _noise(planes, image, error, weight)
    masks = _own(planes, image, "mask") + (
        [] if mask is None else [_companion(mask, planes, image, ("mask",), "mask")]
    )
    if isinstance(psf, str | os.PathLike | int | tuple):
        psf = _companion(psf, planes, image, ("psf",), "psf")
    elif psf is None:
        psf = next(iter(_own(planes, image, "psf")), None)
    elif np.ndim(psf := np.asarray(psf)) != 2:
        raise InputError("read takes a PSF as a path, an HDU or an image. Pass other forms to fit")
    used = [image, psf, *masks, *(noise[1:] if noise else ())]
    for source in used[2:]:
        if source.shape != image.shape:
            which = (
                f"HDU {source.label} of {source.path}" if isinstance(source, Plane) else "an array"
            )
            raise InputError(
                f"{which} has shape {source.shape}, and the image {image.shape}. They must match"
            )
    unknown = [
        p.label
        for p in planes
        if p.kind is None
        and p.shape == image.shape
        and p.layer is None
        and not any(p is s for s in used)
    ]
    if unknown and (image.kind or (hdu is None and band is None)):
        message = (
            f"{path}: HDU {', '.join(unknown)} was not used, as its name does not say what it holds"
        )
        warnings.warn(
            f"{message}. Pass error=, weight= or mask= to use it", AstrobnnWarning, stacklevel=3
        )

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
        raise InputError(
            f"{path} has several PSFs ({listing}), and the image's band is {band!r}. "
            "Pass the array itself"
        )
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
