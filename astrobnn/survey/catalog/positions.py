"""Where a catalogue says that its objects are."""

from __future__ import annotations

import re
import unicodedata
from dataclasses import dataclass
from typing import Any

import numpy as np
from astropy import units as u
from astropy.coordinates import Angle, SkyCoord
from astropy.table import Table

from astrobnn.errors import InputError
from astrobnn.results.tables import simple

_RA = (
    "ra radeg raj2000 ra2000 raicrs alphaj2000 alphawinj2000 alphasky coordra rightascension "
    "rahms alpha"
)
_DEC = (
    "dec decdeg decj2000 dej2000 dec2000 deicrs decicrs dedeg de decl deltaj2000 deltawinj2000 "
    "deltasky coorddec declination decdms delta"
)
#: Names of position columns, as `simple` spells them, with the number of their first pixel.
#: The sky comes first, because it means the same on every tile.
PAIRS = (
    (_RA, _DEC, None),
    ("ximage xwinimage", "yimage ywinimage", 1),
    ("x xcentroid xpix x0", "y ycentroid ypix y0", 0),
)
HEADINGS = frozenset(name for pair in PAIRS for names in pair[:2] for name in names.split())


@dataclass(frozen=True)
class Positions:
    """ICRS degrees, or pixels from 0. Whatever could not be read is NaN."""

    first: np.ndarray
    second: np.ndarray
    on_sky: bool

    def on(self, image: Any, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Those of `rows` that may lie on an image, with their x and y there."""
        if not self.on_sky:
            return rows, self.first[rows], self.second[rows]
        if image.wcs is None:
            raise InputError(
                "the catalogue gives ra and dec, and the image has no WCS. Give x and y instead"
            )
        height, width = image.science.shape
        centre, corner = image.wcs.pixel_to_world(
            [width / 2, -width / 10], [height / 2, -height / 10]
        ).icrs
        # A distorted WCS cannot be inverted far from its image.
        radius = centre.separation(corner).deg
        rows = rows[np.abs(self.second[rows] - centre.dec.deg) <= radius]
        places = SkyCoord(self.first[rows], self.second[rows], unit="deg")
        near = centre.separation(places).deg <= radius
        x, y = image.wcs.world_to_pixel(places[near]) if near.any() else np.empty((2, 0))
        return rows[near], x, y


def find_column(table: Table, names: str) -> str | None:
    """The column with the first of these names, in any case and with any punctuation."""
    for name in names.split():
        found = [column for column in table.colnames if simple(column) == simple(name)]
        if len(found) > 1:
            raise InputError(
                f"the catalogue has both {' and '.join(found)}. Rename the one that is not meant"
            )
        if found:
            return found[0]
    return None


def _number(cell: Any) -> float:
    text = unicodedata.normalize("NFKC", str(cell)).replace("\N{MINUS SIGN}", "-")
    try:
        return float(text.replace(",", ".").rstrip("°"))
    except ValueError:
        return np.nan


def numbers(column: Any, unit: u.UnitBase | None = None) -> np.ndarray:
    """A column as floats, in `unit` if it has one of its own."""
    values = np.ma.asarray(getattr(column, "unmasked", column))
    if values.dtype.kind in "iuf":
        result = np.array(values.data, float)
    else:
        text = values.data.astype(str)
        # 1,234 is a thousand in one country and one in another.
        commas = [cell for cell in text if "," in cell]
        if commas and all(re.fullmatch(r"-?[1-9]\d{0,2},\d{3}(\.\d*)?", cell) for cell in commas):
            raise InputError(
                f"{commas[0]!r} in the column {column.info.name} can be read two ways. "
                "Use a decimal point, and no separator for thousands"
            )
        result = np.array([_number(cell) for cell in text], float)
    result[np.broadcast_to(getattr(column, "mask", False), result.shape)] = np.nan
    own = getattr(column, "unit", None)
    return result * own.to(unit) if unit and own and own.is_equivalent(unit) else result


def _degrees(column: Any, hours: bool) -> np.ndarray:
    stated = re.search(r"[(\[]\s*(rad|h)(?:ians?|ours?|rs?)?\s*[)\]]", column.info.name.lower())
    unit = stated[1] if stated else "h" if getattr(column, "unit", None) == u.h else ""
    degrees = numbers(column, u.deg) * {"rad": 180 / np.pi, "h": 15}.get(unit, 1)
    if column.dtype.kind in "USO":
        for row in np.flatnonzero(np.isnan(degrees)):
            text = str(column[row]).strip().replace("\N{MINUS SIGN}", "-").replace(",", ".")
            if re.match(r"[-+]?\d+[:hd° ]", text):
                try:
                    degrees[row] = Angle(text, u.hourangle if hours else u.deg).deg
                except ValueError:
                    continue  # the row is reported as having no position
    return degrees


def read_positions(table: Table, prefer_sky: bool) -> Positions:
    """The objects' positions, from a `~astropy.coordinates.SkyCoord` or from named columns."""
    for column in table.columns.values():
        if hasattr(column, "icrs") and prefer_sky:
            return Positions(column.icrs.ra.deg, column.icrs.dec.deg, True)
    for first, second, origin in PAIRS if prefer_sky else (*PAIRS[1:], PAIRS[0]):
        names = find_column(table, first), find_column(table, second)
        if all(names):
            a, b = (table[name] for name in names)
            if origin is None:
                ra, dec = _degrees(a, hours=True), _degrees(b, hours=False)
                found = Positions(
                    ra, np.where((abs(dec) <= 90) & (abs(ra) <= 360), dec, np.nan), True
                )
            else:
                found = Positions(numbers(a) - origin, numbers(b) - origin, False)
            if len(table) and not np.isfinite(found.first + found.second).any():
                raise InputError(
                    f"no position can be read from {' and '.join(map(str, names))}, "
                    f"which begin {a[0]}, {b[0]}"
                )
            return found
    raise InputError(
        "the catalogue has no positions. Name two columns ra and dec, or x and y. It has: "
        f"{', '.join(table.colnames)}"
    )
