"""Reading PSFs: images with their sampling, PSFEx models, grids, and Rubin's cells."""

from __future__ import annotations

import json
import os
from pathlib import Path
from typing import Any

import numpy as np
from astropy.io import fits
from astropy.nddata import NDData

from astrobnn.errors import InputError, caught_warnings
from astrobnn.images import conventions, headers
from astrobnn.images.fits_files import open_file, reading
from astrobnn.images.planes import Plane, planes_in
from astrobnn.images.psf_models import Cells, Gridded, Polynomial, Star, VaryingPSF

#: The cards by which photutils knows a file of STScI's or of STPSF's as a grid, and its formats.
GRID_FORMATS = {"NXPSFS": "stdpsf", "DET_YX0": "webbpsf"}


def psf_model(given: Any, band: str, beside: Plane | None = None) -> Any:
    """A `Star` or a `VaryingPSF`, if what the user gave has a header or a grid; else as it is.

    Of several PSFs in a file, it is the one for the chip of the image `beside`, or for the `band`.
    """
    if isinstance(given, np.ndarray):
        return given if (model := getattr(given, "model", None)) is None else model
    if isinstance(given, str | os.PathLike):
        path = Path(given).expanduser()
        with open_file(path) as hdus:
            return _from_hdus(hdus, path, band, beside)
    if isinstance(given, fits.HDUList):
        return _from_hdus(given, None, band, beside)
    if isinstance(given, fits.BinTableHDU):
        return _psfex(given, "the PSF")
    if isinstance(given, fits.PrimaryHDU | fits.ImageHDU):
        return _star(given.data, given.header)
    if isinstance(given, NDData):
        return _star(given.data, given.meta, given.wcs)
    return Gridded(given) if hasattr(given, "grid_xypos") else given


def _from_hdus(
    hdus: fits.HDUList, path: Path | None, band: str, beside: Plane | None
) -> Star | VaryingPSF:
    label = str(path or "the PSF's HDUList")
    if models := [hdu for hdu in hdus if not hdu.is_image and "PSF_SAMP" in hdu.header]:
        if len(models) > 1:
            raise InputError(
                f"{label} has PSFEx models for {len(models)} chips. Pass the HDU of this image's "
                "chip, or a file with that alone"
            )
        return _psfex(models[0], label)
    grid = next((name for card, name in GRID_FORMATS.items() if card in hdus[0].header), None)
    if grid and path and len(hdus[0].shape) == 3 and hdus[0].shape[0] > 1:
        return _grid(path, grid)
    planes = planes_in(hdus, label)
    chosen = _choose(planes, band, beside)
    has_science = chosen.kind == "psf" and any(plane.kind == "image" for plane in planes)
    return psf_of_plane(chosen, inherits=not has_science)


def _choose(planes: list[Plane], band: str, beside: Plane | None) -> Plane:
    """The plane that holds the PSF."""
    for name in conventions.STPSF_PLANES:
        planes = [plane for plane in planes if name in plane.names] or planes
    found = [plane for plane in planes if plane.kind == "psf"] or planes
    if beside:
        found = [plane for plane in found if plane.belongs_to(beside)] or found
        found = [plane for plane in found if plane.hdu.name == beside.hdu.name] or found
    chosen = [plane for plane in found if plane.is_band(band)] if len(found) > 1 else found
    if len(chosen) != 1:
        listing = ", ".join(plane.band or plane.label for plane in found)
        raise InputError(
            f"{found[0].path} has several PSFs ({listing}), and the image's band is {band!r}. "
            "Pass the array itself"
        )
    return chosen[0]


def psf_of_plane(plane: Plane, inherits: bool = False) -> Star | VaryingPSF:
    """The PSF in one HDU. Beside a science image, the primary header's cards are not its own."""
    if len(plane.hdu.shape) == 4 and "JSON" in plane.hdus:
        return _cells(plane)
    if len(plane.shape) != 2:
        raise InputError(f"the PSF in {plane.path} has shape {plane.shape}. Pass one image")
    return _star(plane.pixels(), plane.header if inherits else plane.hdu.header)


def _star(samples: Any, meta: Any, wcs: Any = None) -> Star:
    header = headers.cards(meta)
    try:
        scale, _, card = headers.pixel_scale(headers.celestial(wcs, header), header)
    except InputError as error:
        raise InputError(f"in the PSF, {error}, or pass the array itself") from error
    oversampling = headers.number(header, *conventions.OVERSAMPLING_CARDS)
    # STScI's library of effective PSFs has four samples a pixel, and no card to say so.
    if "NXPSFS" in header:
        return Star(samples, oversampling or 4, effective=True)
    return Star(samples, oversampling or None, scale, next(iter(card), ""), "DET_YX0" in header)


def _psfex(hdu: fits.BinTableHDU, label: str) -> Star | Polynomial:
    header = hdu.header
    if not (step := headers.number(header, "PSF_SAMP")) or len(hdu.data) != 1:
        raise InputError(f"{label} is a table, but not one model from PSFEx with its PSF_SAMP")
    try:
        with reading(label):
            basis = np.array(hdu.data["PSF_MASK"][0], float, ndmin=3)
        if len(basis) == 1:
            return Star(basis[0], 1 / step, effective=True)
        names = [header[key] for key in header["POLNAME*"]]
        axes = [name[0] for name in names if name.endswith("_IMAGE")]
        degree = header["POLDEG1"]
        if len(names) != 2 or axes != ["X", "Y"] or 2 * len(basis) != (degree + 1) * (degree + 2):
            raise InputError(
                f"{label} varies with {', '.join(names)}, and not as one polynomial of x and y. "
                "Pass an image of the PSF at the object"
            )
        zero = header["POLZERO1"] - 1, header["POLZERO2"] - 1  # Source Extractor counts from 1
        return Polynomial(basis, degree, zero, (header["POLSCAL1"], header["POLSCAL2"]), 1 / step)
    except KeyError as error:
        raise InputError(f"{label} is not a whole PSFEx model: {error}") from error


def _grid(path: Path, layout: str) -> Gridded:
    from photutils.psf import GriddedPSFModel

    try:
        with caught_warnings():
            return Gridded(GriddedPSFModel.read(str(path.absolute()), format=layout))
    except (KeyError, ValueError) as error:
        raise InputError(
            f"photutils cannot read {path} as one grid of PSFs: {error}. "
            "Pass the GriddedPSFModel of this image's detector"
        ) from error


def _cells(plane: Plane) -> Cells:
    """The layout is that of ``lsst.images``, whose JSON tree places the cells on the tract."""
    try:
        tree = json.loads(bytes(plane.hdus["JSON"].data[0][0]))
        bounds, (y0, x0) = tree["psf"]["bounds"], tree["image"]["yx0"]
        corner = bounds["bbox"]["x"]["start"] - x0, bounds["bbox"]["y"]["start"] - y0
        size = bounds["grid"]["cell_shape"]["x"], bounds["grid"]["cell_shape"]["y"]
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(
            f"{plane.path} does not say where the cells of its PSF are ({error!r}). "
            "Read it with astrobnn.read(path, psf=...)"
        ) from error
    with reading(plane.path):
        images = np.array(plane.hdu.data, float)
    if not np.isfinite(images[..., 0, 0]).any():
        raise InputError(f"no cell of {plane.path} has a PSF. Pass psf= to astrobnn.read")
    return Cells(images, corner, size)
