"""Reading tables as people have them."""

from __future__ import annotations

import io
import os
import re
import warnings
from pathlib import Path
from typing import IO

import numpy as np
from astropy import units as u
from astropy.io import fits
from astropy.table import Table, vstack
from astropy.utils.data import get_readable_fileobj

from astrobnn.errors import InputError, caught_warnings
from astrobnn.results.delimited import read_delimited, simple
from astrobnn.results.summary import MOST_TEXT

FORMATS = {
    ".fits": "fits", ".fit": "fits", ".ecsv": "ascii.ecsv", ".csv": "ascii.csv",
    ".vot": "votable", ".votable": "votable", ".xml": "votable", ".parquet": "parquet",
}  # fmt: skip
#: Source Extractor's name for the number of a row's chip, from 1.
CHIP = "EXT_NUMBER"
#: How the text formats that describe their own columns begin.
_OPENINGS = {
    "ascii.ecsv": r"# %ECSV",
    "ascii.sextractor": r"#\s+1\s[A-Z].*\n#\s+\d+\s[A-Z]",
    "ascii.ipac": r"\\|(\|(?![-: ]*-[ :]*\|).*\| *\n){1,4}\s*[^|\s]",  # bars in its header alone
    "ascii.cds": r"Title:(.*\n)+?Byte-by-byte Description",
}
#: Lines that are searched for such a beginning.
_OPENING_LINES = 100
#: What Astropy only warns of when a FITS file is cut short, though tables may be missing.
_CUT_SHORT = re.compile("truncated|Error validating header|extra bytes|missing END", re.I)


def read_table(path: str | os.PathLike[str], headings: frozenset[str] = frozenset()) -> Table:
    """Read FITS, ECSV, VOTable, Parquet, IPAC, AAS, Source Extractor or delimited text.

    The file may be compressed. `headings` are names of columns, as `simple` spells them. Two of
    them mark the header of delimited text, and the table that is meant in a FITS file of several.
    """
    path = Path(path).expanduser()
    try:
        with (
            path.open("rb") as packed,
            get_readable_fileobj(packed, encoding="binary") as file,
            warnings.catch_warnings(),
        ):
            warnings.simplefilter("ignore", u.UnitsWarning)
            table = _read(path, file, headings)
            _decode(table)
    except (InputError, MemoryError):
        raise
    except UnicodeDecodeError as error:
        raise InputError(
            f"{path} is not UTF-8 text, or is a table with an unknown ending. Save it as UTF-8"
        ) from error
    except Exception as error:  # each parser has its own exceptions for a damaged file
        raise InputError(f"cannot read {path} as a table: {error}") from error
    return table


def _read(path: Path, file: IO[bytes], headings: frozenset[str]) -> Table:
    kind = FORMATS.get(Path(re.sub(r"\.(gz|bz2|xz)$", "", path.name.lower())).suffix)
    is_fits = file.read(9) == b"SIMPLE  ="  # Source Extractor's are often named .cat
    file.seek(0)
    if is_fits or kind == "fits":
        return _read_fits(path, headings)
    if kind == "votable":
        return Table.read(file, format=kind, use_names_over_ids=True)
    if kind == "parquet":
        return Table.read(path, format=kind)
    lines = io.TextIOWrapper(file, "utf-8-sig").readlines()
    opening = "".join(lines[:_OPENING_LINES]).lstrip()
    for described, pattern in _OPENINGS.items():
        if re.match(pattern, opening):
            return Table.read([line.rstrip("\n") for line in lines], format=described, guess=False)
    return read_delimited(lines, headings, str(path))


def _read_fits(path: Path, headings: frozenset[str]) -> Table:
    """The first table with positions, joined to those of the other chips."""
    with (
        caught_warnings() as caught,
        fits.open(path, memmap=False, character_as_bytes=True) as hdus,
    ):
        tables = [hdu for hdu in hdus if isinstance(hdu, fits.BinTableHDU | fits.TableHDU)]
        for warning in caught:
            if _CUT_SHORT.search(str(warning.message)):
                raise ValueError(f"it is damaged or cut short. {warning.message}")
        if not tables:
            raise ValueError("it holds no table")
        placed = [hdu for hdu in tables if len(set(map(simple, hdu.columns.names)) & headings) > 1]
        names = (placed or tables)[0].columns.names
        # Our own text is not padded with spaces, and stripping it would copy it.
        chips = [
            Table.read(hdu, strip_spaces="ABNNTAB" not in hdu.header)
            for hdu in tables
            if hdu.columns.names == names
        ]
    if len(chips) == 1:
        return chips[0]
    table = vstack(chips, metadata_conflicts="silent")
    table.meta = chips[0].meta
    if CHIP not in names:
        table[CHIP] = np.repeat(np.arange(len(chips)) + 1, [len(chip) for chip in chips])
    return table


def _decode(table: Table) -> None:
    """Make text of bytes, which takes four times the room, where that room is small."""
    for name, column in list(table.columns.items()):
        if getattr(column, "dtype", np.dtype(float)).kind == "S" and 4 * column.nbytes <= MOST_TEXT:
            alone = Table([column], copy=False)
            alone.convert_bytestring_to_unicode()
            table.replace_column(name, alone[name], copy=False)
