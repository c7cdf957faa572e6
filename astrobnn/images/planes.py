"""The planes of a FITS file: what each holds, and which belong together."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from astropy.io import fits

from astrobnn.errors import InputError, caught_warnings
from astrobnn.images import conventions, headers

NOISE = "error", "variance", "inverse_variance", "weight"
_STRUCTURE = re.compile(
    r"SIMPLE|BITPIX|NAXIS\d*|EXTEND|EXTNAME|BSCALE|BZERO|BLANK|CHECKSUM|DATASUM|COMMENT|HISTORY|"
)


@contextmanager
def reading(path: Any) -> Iterator[None]:
    """Turn the many ways in which a damaged file fails into one `InputError`."""
    import zlib

    try:
        yield
    except InputError:
        raise
    except FileNotFoundError as error:
        raise InputError(f"there is no file {path}. Check the path") from error
    except (OSError, EOFError, TypeError, ValueError, zlib.error, fits.VerifyError) as error:
        raise InputError(
            f"{path} is not FITS, or is truncated ({error}). Check it, or fetch it again"
        ) from error


@dataclass(frozen=True, eq=False)
class Plane:
    """One image in a file."""

    path: Path
    hdus: fits.HDUList
    index: int
    #: The place in a cube of bands, if this is part of one.
    layer: int | None = None

    @cached_property
    def header(self) -> fits.Header:
        """Its own cards, and those that it inherits from an empty primary HDU."""
        header, primary = self.hdus[self.index].header.copy(), self.hdus[0]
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
        shape = tuple(self.hdus[self.index].shape)
        return shape[-2:] if self.layer is not None or np.prod(shape[:-2]) == 1 else shape

    @property
    def names(self) -> set[str]:
        """What a user may call its HDU, in upper case."""
        return {self.hdus[self.index].name.upper(), str(self.header.get("EXTTYPE")).upper()}

    @property
    def label(self) -> str:
        """How a message names it."""
        return f"{self.index} ({self.hdus[self.index].name or self.kind})"

    @cached_property
    def _naming(self) -> tuple[str | None, str]:
        """Its kind, and what else its name says."""
        if kind := conventions.UNCERTAINTY_TYPES.get(self.header.get("UTYPE")):
            return kind, ""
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
        mine, theirs = self.hdus[self.index], image.hdus[image.index]
        if self._naming[1] and image._naming[1]:
            return self._naming[1] == image._naming[1]
        if "EXTVER" in mine.header and "EXTVER" in theirs.header and mine.ver != theirs.ver:
            return False
        return (
            not (self.band and image.band) or self.is_band(image.band) or image.is_band(self.band)
        )

    def pixels(self, window: tuple[slice, ...] | None = None) -> np.ndarray:
        """The values, or a window of them without reading the rest."""
        hdu = self.hdus[self.index]
        leading = (self.layer or 0,) * (len(hdu.shape) - 2)
        with reading(self.path):
            # A window of a zipped file would unzip it from the start each time.
            lazy = window is not None and not self.hdus.fileinfo(0)["file"].compression
            array = np.array((hdu.section if lazy else hdu.data)[(*leading, *(window or ()))])
        if "BSOFTEN" in self.header and "BOFFSET" in self.header:  # Pan-STARRS stores asinh(flux)
            array = self.header["BOFFSET"] + 2 * self.header["BSOFTEN"] * np.sinh(
                0.4 * np.log(10) * array
            )
        return array.astype(array.dtype.newbyteorder("="), copy=False)


def open_planes(path: str | os.PathLike[str]) -> list[Plane]:
    """Every image in a file, which stays open. No pixels are read yet."""
    path = Path(path).expanduser()
    with reading(path), caught_warnings() as caught:
        hdus = fits.open(path, memmap=False, lazy_load_hdus=False)
    damage = [
        str(w.message) for w in caught if re.search("truncated|validating header", str(w.message))
    ]
    planes = []
    for index, hdu in enumerate(hdus):
        if hdu.is_image and len(hdu.shape) >= 2:
            layers: Any = [None]
            if len(hdu.shape) == 3 and all(
                f"BAND{layer}" in hdu.header for layer in range(hdu.shape[0])
            ):
                layers = range(hdu.shape[0])
            planes += [Plane(path, hdus, index, layer) for layer in layers]
    # A file that only lacks the padding of its last block is whole.
    last = hdus.fileinfo(len(hdus) - 1)
    if damage and (
        "truncated" not in damage[-1] or last["datLoc"] + hdus[-1].size > path.stat().st_size
    ):
        hdus.close()
        raise InputError(f"{path} is truncated or damaged. Fetch it again")
    if not planes:
        hdus.close()
        raise InputError(f"{path} holds no 2-D image. Check that it is not a table")
    return planes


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
