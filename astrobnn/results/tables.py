"""Reading tables as people have them."""

from __future__ import annotations

import csv
import os
import re
import warnings
from pathlib import Path
from typing import Any

import numpy as np
from astropy import units as u
from astropy.io import fits
from astropy.table import Table

from astrobnn.errors import InputError

FORMATS = {
    ".fits": "fits", ".fit": "fits", ".ecsv": "ascii.ecsv", ".csv": "ascii.csv",
    ".vot": "votable", ".xml": "votable", ".parquet": "parquet",
}  # fmt: skip
#: Lines of a text file that are searched for its header.
PREAMBLE = 50
#: A number that is not an identifier in disguise: no leading zeros, and no more digits than fit.
_DECIMAL = re.compile(
    r"(-|\+(?=.*\.))?((0|[1-9][0-9]{0,14})(\.[0-9]*(e[-+]?[0-9]+)?|e[-+][0-9]+)?|\.[0-9]+|nan)",
    re.I,
)
_UNIT_OR_RULE = re.compile(r"--+|==+|[(\[]?(deg|rad|pix|px|h|d:m)\D*", re.I)


def read_table(path: str | os.PathLike[str], headings: frozenset[str] = frozenset()) -> Table:
    """Read FITS, ECSV, VOTable, Parquet, Source Extractor or delimited text.

    The header of delimited text is its first line with two of `headings`, as `simple` spells them.
    """
    path = Path(path).expanduser()
    kind = FORMATS.get(Path(path.name.lower().removesuffix(".gz")).suffix)
    try:
        with path.open("rb") as file:
            if file.read(9) == b"SIMPLE  =":  # Source Extractor's are often named .cat
                kind = "fits"
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", u.UnitsWarning)
            if kind == "fits":
                with fits.open(path) as hdus:
                    ours = 1 if "RECORD" in hdus else None
                    which = "LDAC_OBJECTS" if "LDAC_OBJECTS" in hdus else ours
                table = Table.read(path, format=kind, hdu=which)
            elif kind == "votable":
                table = Table.read(path, format=kind, use_names_over_ids=True)
            elif kind in ("ascii.ecsv", "parquet"):
                table = Table.read(path, format=kind)
            else:
                table = _read_text(path, headings)
    except InputError:
        raise
    except UnicodeDecodeError as error:
        raise InputError(
            f"{path} is not UTF-8 text, or is a table with an unknown ending. Save it as UTF-8"
        ) from error
    except (OSError, ValueError, TypeError, ImportError, csv.Error) as error:
        raise InputError(f"cannot read {path} as a table: {error}") from error
    table.convert_bytestring_to_unicode()
    return table


def simple(name: str) -> str:
    """A column's name in lower case, without punctuation or a unit in brackets."""
    return re.sub(r"[(\[].*|[^a-z0-9]", "", name.lower())


def _read_text(path: Path, headings: frozenset[str]) -> Table:
    with path.open(encoding="utf-8-sig", newline="") as file:
        lines = file.readlines()
    first = next((line for line in lines if line.strip()), "")
    if first.startswith("# %ECSV") or re.match(r"#\s+1 [A-Z]", first):
        return Table.read(
            [line.rstrip() for line in lines],
            format="ascii.ecsv" if "ECSV" in first else "ascii.sextractor",
        )
    for start, line in enumerate(lines[:PREAMBLE]):
        for separator in ",;\t| ":
            names: list[str] = next(_rows([line.lstrip("# ")], separator), [])
            # A title that mentions two headings is not followed by a row of the same width.
            if len({simple(name) for name in names} & headings) >= 2:
                body = [
                    line
                    for line in lines[start + 1 :]
                    if not re.match(r"#( |$)|#.*:", line.strip())
                    or (line.count(separator) >= len(names) - 1 > 0 and separator != " ")
                ]
                rows = [row for row in _rows(body, separator) if any(row)]
                if not rows or separator != " " or len(rows[0]) == len(names):
                    return _typed(path, names, rows, separator, headings)
    raise InputError(
        f"found no line in {path} that names its position columns, such as ra and dec, or x and y"
    )


def _rows(lines: list[str], separator: str) -> Any:
    lines = [" ".join(line.split()) for line in lines] if separator == " " else lines
    return (
        [cell.strip() for cell in row]
        for row in csv.reader(lines, delimiter=separator, skipinitialspace=True)
    )


def _typed(
    path: Path, names: list[str], rows: list[list[str]], separator: str, headings: frozenset[str]
) -> Table:
    """Columns become numbers only if that loses nothing, so identifiers keep every character."""
    while not names[-1] and not any(len(row) >= len(names) and row[len(names) - 1] for row in rows):
        names = names[:-1]
    rows = [row for row in rows if row[: len(names)] != names]  # files joined end to end
    for row in rows:
        if any(row[len(names) :]):
            raise InputError(
                f"{path} has {len(names)} columns, and more in the row {separator.join(row)!r}. "
                "Quote its text"
            )
    if repeated := {name for name in names if name and names.count(name) > 1}:
        raise InputError(f"{path} has two columns named {', '.join(repeated)}. Rename one")
    # Under the header may come a row of units, and a rule.
    places = [index for index, name in enumerate(names) if simple(name) in headings]
    units: list[str] = []
    while (
        rows and sum(bool(_UNIT_OR_RULE.fullmatch("".join(rows[0][i : i + 1]))) for i in places) > 1
    ):
        units, rows = units or rows[0], rows[1:]
    table = Table()
    for index, name in enumerate(names):
        cells = [row[index] if index < len(row) else "" for row in rows]
        given, missing = [cell for cell in cells if cell], [not cell for cell in cells]
        values = np.array(cells, str)
        if given and all(
            re.fullmatch(r"-?(0|[1-9][0-9]{0,18})", cell) and abs(int(cell)) < 2**63
            for cell in given
        ):
            values = np.array([int(cell or 0) for cell in cells])
        elif given and all(_DECIMAL.fullmatch(cell) for cell in given):
            values = np.array([float(cell or "nan") for cell in cells])
        table[name or f"column_{index + 1}"] = (
            np.ma.array(values, mask=missing) if any(missing) else values
        )
    for column, text in zip(table.columns.values(), units, strict=False):
        if column.dtype.kind in "if" and not isinstance(
            unit := u.Unit(text, parse_strict="silent"), u.UnrecognizedUnit
        ):
            column.unit = unit if text else None
    return table
