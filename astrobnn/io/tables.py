"""Tables on disk: catalogues as people have them, and results as we write them."""

from __future__ import annotations

import csv
import json
import os
import re
import warnings
from pathlib import Path
from typing import Any

import numpy as np
from astropy import units as u
from astropy.io import fits
from astropy.table import MaskedColumn, QTable, Table

from astrobnn.errors import InputError
from astrobnn.io.atomic import replacing, writable
from astrobnn.io.posteriors import json_hdu
from astrobnn.summary import FORMAT

_FORMATS = {
    ".fits": "fits", ".fit": "fits", ".ecsv": "ascii.ecsv", ".csv": "ascii.csv",
    ".vot": "votable", ".xml": "votable", ".parquet": "parquet",
}  # fmt: skip
#: Lines of a text file that are searched for its header.
PREAMBLE = 50


def result_format(path: Path) -> str:
    """The format in which results are written, from the file's ending."""
    found = _FORMATS.get(path.suffix.lower())
    if found not in ("fits", "ascii.ecsv", "ascii.csv"):
        raise InputError(
            f"cannot write a table as {path.name}. End its name with .fits, .ecsv or .csv"
        )
    return found


def write_results(table: Table, path: str | os.PathLike[str], overwrite: bool = False) -> None:
    """Write a table of results as FITS, ECSV or CSV, by the ending of its name.

    CSV holds no units and no meta. As spreadsheets open it, text that one would run as a formula
    gets an apostrophe in front.
    """
    path = writable(path, overwrite)
    kind, plain = result_format(path), Table(meta=table.meta)
    for name, column in table.columns.items():
        if isinstance(column, u.Quantity):
            values = np.ma.array(
                getattr(column, "unmasked", column).value, mask=getattr(column, "mask", False)
            )
            column = MaskedColumn(values, unit=column.unit, description=column.info.description)
        plain.add_column(column, name=name, copy=False)
    with replacing(path) as partial:
        if kind == "fits":
            _write_fits(plain, partial)
        elif kind == "ascii.ecsv":
            plain.write(partial, format=kind)
        else:
            _write_csv(plain, partial)


def _write_fits(table: Table, path: Path) -> None:
    """FITS knows few units and only ASCII, so names, units and meta are also kept as JSON."""
    units = {
        name: str(column.unit)
        for name, column in table.columns.items()
        if getattr(column, "unit", None) is not None
    }
    record = json.loads(
        json.dumps({"names": table.colnames, "units": units, "meta": table.meta}, default=str)
    )
    table.meta = {"ABNNTAB": FORMAT}
    for index, name in enumerate(table.colnames):
        column = table[name]
        if column.dtype.kind in "UO":
            table[name] = np.char.encode(np.ma.filled(column, "").astype(str), "utf-8")
        if not (name.isascii() and name.isprintable() and len(name) < 60):
            table.rename_column(name, f"column_{index + 1}")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", u.UnitsWarning)
        warnings.simplefilter("ignore", fits.verify.VerifyWarning)
        warnings.filterwarnings("ignore", "The unit .* could not be saved")
        hdu = fits.table_to_hdu(table, character_as_bytes=True)
        for name, column in zip(record["names"], hdu.columns, strict=False):
            column.unit = (
                column.unit or units.get(name, "").encode("ascii", "ignore").decode() or None
            )
        fits.HDUList([fits.PrimaryHDU(), hdu, json_hdu(record)]).writeto(path)


def _write_csv(table: Table, path: Path) -> None:
    def cell(value: Any) -> Any:
        formula = (
            isinstance(value, str)
            and re.match(r"[=+\-@\t\r]", value)
            and not re.fullmatch(r"[-+][\d.: ]*", value)
        )
        return f"'{value}" if formula else value

    table.convert_bytestring_to_unicode()
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(map(cell, [*table.colnames, "astrobnn_format"]))
        for start in range(0, len(table), 10_000):
            columns = [column.tolist() for column in table[start : start + 10_000].columns.values()]
            writer.writerows([*map(cell, row), FORMAT] for row in zip(*columns, strict=True))


def read_results(path: str | os.PathLike[str]) -> QTable:
    """Open a FITS or ECSV table of results, with all of its units and its meta."""
    path = Path(path).expanduser()
    table = read_table(path)
    if "ABNNTAB" in table.meta:
        record = json.loads(fits.getdata(path, "RECORD")[0][0])
        table.rename_columns(table.colnames, record["names"])
        table.meta = record["meta"]
        for name, unit in record["units"].items():
            table[name].unit = u.Unit(unit, parse_strict="silent")
    for name in table.colnames:  # an empty string is read as a missing one
        if name.startswith(("flags", "message")) and table[name].dtype.kind == "U":
            table[name] = np.ma.filled(table[name], "")
    if table.meta.get("format", 0) > FORMAT:
        raise InputError(
            f"{path} has table format {table.meta['format']}. Upgrade astrobnn to read it"
        )
    return QTable(table)


def read_table(path: str | os.PathLike[str], headings: frozenset[str] = frozenset()) -> Table:
    """Read FITS, ECSV, VOTable, Parquet, Source Extractor or delimited text.

    The header of delimited text is its first line with two of `headings`, as `simple` spells them.
    """
    path = Path(path).expanduser()
    kind = _FORMATS.get(Path(path.name.lower().removesuffix(".gz")).suffix)
    try:
        with path.open("rb") as file:
            kind = (
                "fits" if file.read(9) == b"SIMPLE  =" else kind
            )  # Source Extractor's are often .cat
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", u.UnitsWarning)
            if kind == "fits":
                with fits.open(path) as hdus:
                    which = (
                        "LDAC_OBJECTS"
                        if "LDAC_OBJECTS" in hdus
                        else 1
                        if "RECORD" in hdus
                        else None
                    )
                table = Table.read(path, format=kind, hdu=which)
            elif kind in ("ascii.ecsv", "votable", "parquet"):
                table = Table.read(
                    path, format=kind, **({"use_names_over_ids": True} if kind == "votable" else {})
                )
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
    place = next(index for index, name in enumerate(names) if simple(name) in headings)
    units: list[str] = []
    while rows and _UNIT_OR_RULE.fullmatch("".join(rows[0][place : place + 1])):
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


#: A number that is not an identifier in disguise: no leading zeros, and no more digits than fit.
_DECIMAL = re.compile(
    r"(-|\+(?=.*\.))?((0|[1-9][0-9]{0,14})(\.[0-9]*(e[-+]?[0-9]+)?|e[-+][0-9]+)?|\.[0-9]+|nan)",
    re.I,
)
_UNIT_OR_RULE = re.compile(r"--+|==+|[(\[]?(deg|rad|pix|px|h|d:m)\D*", re.I)
