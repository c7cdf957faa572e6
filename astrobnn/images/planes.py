"""The planes of a FITS file: what each holds, and which belong together."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from astropy.io import fits

from astrobnn.errors import InputError
from astrobnn.images import conventions, headers
from astrobnn.images.fits_files import open_file, reading

HDU = fits.PrimaryHDU | fits.ImageHDU
NOISE = "error", "variance", "inverse_variance", "weight"
_STRUCTURE = re.compile(
    r"SIMPLE|BITPIX|NAXIS\d*|EXTEND|EXTNAME|BSCALE|BZERO|BLANK|CHECKSUM|DATASUM|COMMENT|HISTORY|"
)


@dataclass(frozen=True, eq=False)
class Plane:
    """One image in a file."""

    #: The file, or how a message names what was given in its place.
    path: Path | str
    hdus: fits.HDUList
    index: int
    #: The place in a cube of bands, if this is part of one.
    layer: int | None = None
    #: The user's own copy of the HDU, whose cards and pixels may have been changed.
    stand_in: Any = None

    @property
    def hdu(self) -> Any:
        """The HDU that holds it."""
        return self.hdus[self.index] if self.stand_in is None else self.stand_in

    def close(self) -> None:
        """Close its file, unless the user opened it."""
        if isinstance(self.path, Path):
            self.hdus.close()

    @cached_property
    def header(self) -> fits.Header:
        """Its own cards, and those that it inherits from an empty primary HDU."""
        header, primary = self.hdu.header.copy(), self.hdus[0]
        if self.index and not primary.shape:
            header.extend(
                [
                    c
                    for c in primary.header.cards
                    if not _STRUCTURE.fullmatch(c.keyword) and c.keyword not in header
                ]
            )
        if self.layer is not None:
            header["BAND"] = header[f"BAND{self.layer}"]
        return header

    @property
    def shape(self) -> tuple[int, ...]:
        """Without the axes that are not the image's."""
        shape = tuple(self.hdu.shape)
        return shape[-2:] if self.layer is not None or np.prod(shape[:-2]) == 1 else shape

    @property
    def names(self) -> set[str]:
        """What a user may call its HDU, in upper case."""
        return {self.hdu.name.upper(), str(self.header.get("EXTTYPE")).upper()}

    @property
    def label(self) -> str:
        """How a message names it."""
        return f"{self.index} ({self.hdu.name or self.kind})"

    @cached_property
    def _naming(self) -> tuple[str | None, str]:
        """Its kind, and what else its name says."""
        if kind := conventions.UNCERTAINTY_TYPES.get(self.header.get("UTYPE")):
            return kind, ""
        if "DATAMODL" in self.header and "/" in self.hdu.name:  # a part of some model of Rubin's
            return "other", ""
        for card in conventions.NAME_CARDS:
            name = "_" + re.sub(r"[^A-Z0-9]+", "_", str(self.header.get(card, "")).upper()) + "_"
            for kind, words in conventions.PLANES.items():
                for word in words.split():
                    if f"_{word}_" in name:
                        rest = name.replace(f"_{word}_", "_").strip("_")
                        return kind, "" if rest in conventions.PLANES[
                            "image"
                        ].split() or rest == "MAP" else rest
        return None, ""

    @property
    def kind(self) -> str | None:
        """One of `conventions.PLANES`, or None if the header does not say."""
        return self._naming[0]

    @property
    def band(self) -> str:
        """The band in its name, or else in its cards."""
        return self._naming[1] or headers.band(self.header)

    def is_band(self, name: str) -> bool:
        """Whether `name` is its band, with or without the instrument's prefix."""
        own = {self.band.upper(), headers.band(self.header).upper()}
        return name.upper() in own | {re.split("[_-]", label)[-1] for label in own}

    def belongs_to(self, image: Plane) -> bool:
        """Whether nothing says that it is of another chip or band than `image`."""
        mine, theirs = self.hdu, image.hdu
        if self._naming[1] and image._naming[1]:
            return self._naming[1] == image._naming[1]
        if "EXTVER" in mine.header and "EXTVER" in theirs.header and mine.ver != theirs.ver:
            return False
        return (
            not (self.band and image.band) or self.is_band(image.band) or image.is_band(self.band)
        )

    def pixels(self, window: tuple[slice, ...] | None = None) -> np.ndarray:
        """The values, or a window of them without reading the rest."""
        leading = (self.layer or 0,) * (len(self.hdu.shape) - 2)
        on_disk = isinstance(self.path, Path) and self.stand_in is None
        with reading(self.path):
            # A window of a zipped file would unzip it from the start each time.
            lazy = window is not None and on_disk and not self.hdus.fileinfo(0)["file"].compression
            array = np.array(
                (self.hdu.section if lazy else self.hdu.data)[(*leading, *(window or ()))]
            )
        array = headers.linear(array, self.header)
        return array.astype(array.dtype.newbyteorder("="), copy=False)


def planes_in(hdus: fits.HDUList, path: Path | str) -> list[Plane]:
    """Every image among some HDUs."""
    planes = []
    for index, hdu in enumerate(hdus):
        if hdu.is_image and len(hdu.shape) >= 2:
            layers: Any = [None]
            if len(hdu.shape) == 3 and all(
                f"BAND{layer}" in hdu.header for layer in range(hdu.shape[0])
            ):
                layers = range(hdu.shape[0])
            planes += [Plane(path, hdus, index, layer) for layer in layers]
    if not planes:
        raise InputError(f"{path} holds no 2-D image. Check that it is not a table")
    return planes


def open_planes(source: str | os.PathLike[str] | fits.HDUList) -> list[Plane]:
    """Every image in a file, which stays open. No pixels are read yet."""
    if isinstance(source, fits.HDUList):
        return planes_in(source, source.filename() or "the HDUList")
    hdus = open_file(path := Path(source).expanduser())
    try:
        return planes_in(hdus, path)
    except InputError:
        hdus.close()
        raise


def planes_around(hdu: Any) -> tuple[list[Plane], int]:
    """The planes of the file from which an HDU came, with the HDU in its place; and its index.

    If its pixels have been changed, the file's other planes may no longer suit them, and are left
    out. It still inherits the cards of the primary header.
    """
    origin = hdu.fileinfo()
    name = origin and origin["file"].name
    if isinstance(name, str) and Path(name).is_file():
        planes = open_planes(name)
        stored = [
            plane
            for plane in planes
            if plane.hdu.fileinfo()["hdrLoc"] == origin["hdrLoc"] and plane.hdu.name == hdu.name
        ]
        if stored:
            own = [replace(plane, stand_in=hdu) for plane in stored]
            with reading(name):
                is_unchanged = np.array_equal(hdu.data, stored[0].hdu.data, equal_nan=True)
            others = [plane for plane in planes if is_unchanged and plane not in stored]
            return own + others, stored[0].index
        planes[0].close()
    alone = planes_in(fits.HDUList([fits.ImageHDU(hdu.data, hdu.header)]), "the HDU")
    return alone, 0


def named(planes: list[Plane], hdu: Any) -> list[Plane]:
    """The planes of an HDU that is given by its number, its name, or its name and version."""
    try:
        index = (
            planes[0].hdus.index_of(hdu) % len(planes[0].hdus) if not isinstance(hdu, str) else None
        )
    except (KeyError, IndexError, TypeError, ValueError):
        index = None
    chosen = [plane for plane in planes if plane.index == index or str(hdu).upper() in plane.names]
    if not chosen:
        raise InputError(
            f"{planes[0].path} has no image in HDU {hdu!r}. It has: "
            f"{', '.join(p.label for p in planes)}"
        )
    return chosen


def candidates(planes: list[Plane]) -> list[Plane]:
    """The planes that may be science images."""
    return [p for p in planes if p.kind == "image"] or [p for p in planes if p.kind is None]


def count_images(path: str | os.PathLike[str]) -> int:
    """How many science images a file has."""
    planes = open_planes(path)
    with planes[0].hdus:
        return len(candidates(planes))


def choose_image(planes: list[Plane], hdu: Any, band: str | None) -> Plane:
    """The one plane that the user means."""
    path = planes[0].path
    found = candidates(planes) if hdu is None else named(planes, hdu)
    if not found:
        raise InputError(
            f"{path} holds {', '.join(p.label for p in planes)}, and no science image. "
            "Pass hdu= to use one"
        )
    bands = list(dict.fromkeys(plane.band for plane in found))
    if band is not None:
        found = [plane for plane in found if plane.is_band(band)]
        if not found:
            raise InputError(
                f"{path} has no band {band!r}. It has: {', '.join(bands) or 'no named band'}"
            )
    if len(found) > 1:
        if band is None and len(bands) > 1:
            raise InputError(
                f"{path} has the bands {', '.join(bands)}. Pass band= to read one, "
                "or bands= to fit several"
            )
        raise InputError(
            f"{path} has several images: {', '.join(p.label for p in found)}. "
            "Pass hdu= to choose one"
        )
    if len(found[0].shape) != 2:
        raise InputError(
            f"{path} holds a cube of shape {found[0].shape}. Pass one of its planes as an array"
        )
    return found[0]
