"""Where a catalogue says that its objects are."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from astropy import units as u
from astropy.coordinates import Angle, SkyCoord
from astropy.table import Table

from astrobnn.errors import InputError
from astrobnn.results.delimited import simple
from astrobnn.results.tables import CHIP

# Usual names of position columns, as `simple` spells them, the best first. Beside the generic ones
# are those of VizieR, Source Extractor, SourceXtractor++, the LSST pipeline and photutils.
_RA = (
    "ra radeg raj2000 ra2000 raicrs alphaj2000 alphawinj2000 alphasky coordra worldcentroidalpha "
    "skycentroidicrsra skycentroidra skycenterra rightascension rahms rahours rarad alpha"
)
_DEC = (
    "dec decdeg decj2000 dej2000 dec2000 deicrs decicrs dedeg de decl deltaj2000 deltawinj2000 "
    "deltasky coorddec worldcentroiddelta skycentroidicrsdec skycentroiddec skycenterdec "
    "declination decdms decrad delta"
)
_X = "ximage xwinimage pixelcentroidx x xcentroid xcentroidwin xpix x0 xfit xcenter xpeak"
_Y = "yimage ywinimage pixelcentroidy y ycentroid ycentroidwin ypix y0 yfit ycenter ypeak"
_SKYCOORDS = "skycentroidicrs skycentroid skycenter skypeak skycoord coord coords position"
HEADINGS = frozenset(f"{_RA} {_DEC} {_X} {_Y}".split())
#: Source Extractor and SourceXtractor++ count pixels from 1, as FITS does; photutils from 0.
_FROM_ONE = re.compile(r"[xy].*image(dbl)?|pixelcentroid[xy]")
#: The words by which a column's name, such as ra_deg or "RA (h)", states its unit.
_UNIT_WORDS = {
    u.deg: r"deg(rees?)?|°|dms|d:m:s",
    u.hourangle: r"h|hrs?|hours?|hms|h:m:s",
    u.rad: r"rad(ians?)?",
}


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


def headings(named: Any) -> frozenset[str]:
    """The names that mark a catalogue's header, for the keyword ``positions`` of `fit_catalog`."""
    if named is None or isinstance(named, str):
        return HEADINGS
    if not isinstance(named, Mapping) or named.keys() not in ({"ra", "dec"}, {"x", "y"}):
        raise InputError(
            f"positions is {named!r}. Name the columns of ra and dec, or of x and y, as in "
            "{'ra': 'RA_HOST', 'dec': 'DE_HOST'} (--positions ra=RA_HOST,dec=DE_HOST)"
        )
    return frozenset(simple(str(name)) for name in named.values())


def find_column(table: Table, names: str) -> str | None:
    """The column with the first of these names, in any case and with any punctuation."""
    for name in names.split():
        found = [column for column in table.colnames if simple(column) == simple(name)]
        # VizieR adds _RAJ2000, which it has computed, beside the authors' RAJ2000.
        found = [column for column in found if "_" + column not in found]
        if len(found) > 1:
            raise InputError(
                f"the catalogue has both {' and '.join(found)}. Rename the one that is not meant, "
                "or name the other exactly, as with positions (--positions)"
            )
        if found:
            return found[0]
    return None


def _plain(cell: Any) -> str:
    """A cell with the signs of a typeset page, and a decimal comma, made plain."""
    text = unicodedata.normalize("NFKC", str(cell).replace("″", '"')).strip()
    return re.sub("[\N{MINUS SIGN}\N{EN DASH}]", "-", text).replace(",", ".")


def _number(cell: Any) -> float:
    try:
        return float(_plain(cell).rstrip("°"))
    except ValueError:
        return np.nan


def _refuse_thousands(texts: list[str], name: str) -> None:
    """1,234 is a thousand in one country and one in another, and so is 1.234."""
    commas = [cell for cell in texts if "," in cell]
    doubtful = [cell for cell in texts if re.fullmatch(r"-?\d+([.,\s]\d{3})+[.,]\d+", cell)]
    if all(re.fullmatch(r"-?[1-9]\d{0,2},\d{3}", cell) for cell in commas):
        doubtful += commas
    if doubtful:
        raise InputError(
            f"{doubtful[0]!r} in the column {name} can be read two ways. "
            "Use a decimal point, and no separator for thousands"
        )


def numbers(column: Any) -> np.ndarray:
    """A column as floats."""
    values = np.asarray(getattr(column, "unmasked", column))
    if values.ndim != 1:
        raise InputError(f"the column {column.info.name} has several values in each row")
    if values.dtype.kind in "iuf":
        result = np.array(values, float)
    else:
        texts = [str(cell) for cell in column]
        _refuse_thousands(texts, column.info.name)
        result = np.array([_number(cell) for cell in texts], float)
    result[np.broadcast_to(getattr(column, "mask", False), result.shape)] = np.nan
    return result


def _stated_unit(column: Any) -> u.UnitBase | None:
    """The angular unit that a column has, or that its name gives."""
    own = getattr(column, "unit", None)
    if own is not None and own.is_equivalent(u.deg):
        return own
    name = re.sub("^(ra|dec?)", "", column.info.name.lower())
    words = re.findall(r"[a-z:]+|°", f"{own or ''} {name}")
    for word in words:
        for unit, spellings in _UNIT_WORDS.items():
            if re.fullmatch(spellings, word):
                return unit
    return None


def _sexagesimal(text: str, unit: u.UnitBase) -> float:
    """Degrees, or NaN, for which the row is reported as having no position."""
    try:
        return Angle(text, unit).deg if re.match(r"[-+]?[\d.]+ ?[:hd° ]", text) else np.nan
    except ValueError:
        return np.nan


def _degrees(column: Any, is_ra: bool) -> np.ndarray:
    """Decimal angles are in degrees and a sexagesimal RA in hours, unless the column says not."""
    name, stated = column.info.name, _stated_unit(column)
    if "1950" in name:
        raise InputError(f"{name} is for the equinox of 1950. Give ICRS positions, or a SkyCoord")
    degrees = numbers(column) * (stated or u.deg).to(u.deg)
    if column.dtype.kind not in "USO":
        return degrees
    assumed = is_ra and stated is None
    for row in np.flatnonzero(np.isnan(degrees)):
        text = _plain(column[row])
        degrees[row] = _sexagesimal(text, u.hourangle if assumed else stated or u.deg)
        if assumed and np.isnan(degrees[row]) and _sexagesimal(text, u.deg) <= 360:
            raise InputError(
                f"{text!r} in the column {name} is beyond 24 hours. If the column is in degrees, "
                "name it ra_deg"
            )
    return degrees


def _on_sky(ra_column: Any, dec_column: Any) -> Positions:
    ra, dec = _degrees(ra_column, is_ra=True), _degrees(dec_column, is_ra=False)
    return Positions(ra, np.where((abs(dec) <= 90) & (abs(ra) <= 360), dec, np.nan), True)


def _in_pixels(*columns: Any) -> Positions:
    if (unit := getattr(columns[0], "unit", None)) is not None and unit.is_equivalent(u.deg):
        raise InputError(
            f"{columns[0].info.name} is in {unit}, not in pixels. Name the columns of ra and dec, "
            "or of x and y, with positions (--positions)"
        )
    x, y = (numbers(c) - bool(_FROM_ONE.fullmatch(simple(c.info.name))) for c in columns)
    return Positions(x, y, False)


def _of_skycoord(column: Any) -> Positions:
    if not isinstance(column, SkyCoord):
        raise InputError(f"the column {column.info.name} is not a SkyCoord. Name two columns")
    icrs = column.icrs
    return Positions(numbers(icrs.ra.to(u.deg)), numbers(icrs.dec.to(u.deg)), True)


def _usual_columns(table: Table, prefer_sky: bool) -> dict[str, str]:
    """The columns that hold the positions, by their roles.

    The sky comes first, if it can be used, because it means the same on every tile. A SkyCoord
    under an unusual name comes last, because it may be of something else, such as a host.
    """
    skycoords = [name for name, column in table.columns.items() if isinstance(column, SkyCoord)]
    sky, pixels = [{"ra": _RA, "dec": _DEC}, {"sky": _SKYCOORDS}], [{"x": _X, "y": _Y}]
    for usual in sky + pixels if prefer_sky else pixels + sky:
        found = {role: find_column(table, names) or "" for role, names in usual.items()}
        if found["sky"] in skycoords if "sky" in found else all(found.values()):
            return found
    if len(skycoords) == 1:
        return {"sky": skycoords[0]}
    raise InputError(
        "the catalogue has no positions under a usual name, such as ra and dec, or x and y. Name "
        f"them with positions (--positions). It has: {', '.join(table.colnames)}"
    )


def _named_column(table: Table, name: str) -> str:
    if found := name if name in table.colnames else find_column(table, simple(str(name))):
        return found
    raise InputError(f"the catalogue has no column {name!r}. It has: {', '.join(table.colnames)}")


def read_positions(table: Table, prefer_sky: bool, named: Any = None) -> Positions:
    """The objects' positions, from the columns that are `named`, or else from the usual ones."""
    if named is None:
        names = _usual_columns(table, prefer_sky)
    else:
        given = {"sky": named} if isinstance(named, str) else named
        names = {role: _named_column(table, name) for role, name in given.items()}
    if "sky" in names:
        return _of_skycoord(table[names["sky"]])
    a, b = (table[names[role]] for role in (("ra", "dec") if "ra" in names else "xy"))
    found = _on_sky(a, b) if "ra" in names else _in_pixels(a, b)
    if len(table) and not np.isfinite(found.first + found.second).any():
        raise InputError(
            f"no position can be read from {' and '.join(names.values())}, "
            f"which begin {a[0]}, {b[0]}"
        )
    return found


def spans_chips(table: Table) -> bool:
    """Whether the rows are from several chips of a mosaic, each with pixels of its own."""
    return CHIP in table.colnames and len(np.unique(table[CHIP])) > 1
