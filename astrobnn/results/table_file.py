"""Tables of results on disk."""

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

from astrobnn.atomic import replacing, writable
from astrobnn.errors import InputError
from astrobnn.results.posterior_file import json_hdu
from astrobnn.results.summary import FORMAT
from astrobnn.results.tables import FORMATS, read_table


def result_format(path: Path) -> str:
    """The format in which results are written, from the file's ending."""
    found = FORMATS.get(path.suffix.lower())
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
    """Open a table of results, with all the units and meta that its format holds."""
    path = Path(path).expanduser()
    table = read_table(path, frozenset(["name", "flags", "message", "astrobnnformat"]))
    if "astrobnn_format" in table.colnames:
        table.meta["format"] = int(max(table["astrobnn_format"], default=FORMAT))
        del table["astrobnn_format"]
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
