"""A table in a FITS file, with what FITS cannot hold in a record beside it."""

from __future__ import annotations

import json
import warnings
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from astropy import units as u
from astropy.io import fits
from astropy.table import Column, MaskedColumn, Table, represent_mixins_as_columns
from astropy.table.meta import get_yaml_from_table

from astrobnn.errors import caught_warnings
from astrobnn.results.posterior_file import json_hdu
from astrobnn.results.summary import FORMAT

#: FITS numbers a table's columns with three digits, and pads every HDU to this many bytes.
MOST_COLUMNS, _RECORD = 999, 2880
#: Bytes of rows that are converted at one time.
_BLOCK_BYTES = 10_000_000
#: The characters of a header card's comment that Astropy uses for its description of mixins.
_COMMENT = 70


def write_fits(table: Table, path: Path) -> None:
    """Write a table without quantities, which this changes, a block of rows at a time."""
    plain = {name: c for name, c in table.columns.items() if isinstance(c, Column)}
    record = {
        "names": table.colnames,
        "units": {name: str(c.unit) for name, c in plain.items() if c.unit is not None},
        "types": {name: c.dtype.str for name, c in plain.items() if _stand_in(c)},
        "meta": json.loads(json.dumps(table.meta, default=str)),
    }
    table.meta = {}
    for index, name in enumerate(table.colnames):
        if not (name.isascii() and name.isprintable() and len(name) < 50 and name == name.strip()):
            table.rename_column(name, f"column_{index + 1}")
    with warnings.catch_warnings(), path.open("wb") as file:
        warnings.simplefilter("ignore", u.UnitsWarning)
        warnings.simplefilter("ignore", fits.verify.VerifyWarning)
        fits.PrimaryHDU().writeto(file)
        _write_rows(represent_mixins_as_columns(table), file)
    hdu = json_hdu(record)
    fits.append(path, hdu.data, hdu.header, verify=False)


def restore(table: Table, path: Path) -> None:
    """Give a table that was read from such a file its own names, types, units and meta."""
    record = json.loads(fits.getdata(path, "RECORD")[0][0])
    table.rename_columns(table.colnames, record["names"])
    table.meta = record["meta"]
    for name, dtype in record.get("types", {}).items():
        stored = table[name]
        column = Column(np.asarray(stored).astype(dtype), name)
        masked = isinstance(stored, MaskedColumn)
        table.replace_column(name, MaskedColumn(column, mask=stored.mask) if masked else column)
    for name, unit in record["units"].items():
        table[name].unit = u.Unit(unit, parse_strict="silent")


def holds_image(path: Path) -> bool:
    """Whether there is a FITS file with an image at a path."""
    try:
        with caught_warnings(), fits.open(path) as hdus:
            return any(hdu.is_image and hdu.header.get("NAXIS") for hdu in hdus)
    except OSError:
        return False


def _stand_in(column: Column) -> str | None:
    """The type in which a column is stored, if FITS lacks its own.

    Astropy writes signed bytes as true and false. A masked integer needs a value to spare.
    """
    kind, size = column.dtype.kind, column.dtype.itemsize
    if kind in "Mm":
        return "i8"
    if kind == "f" and size == 2:
        return "f4"
    if np.ma.is_masked(column) and ((kind in "ib" and size < 4) or (kind == "u" and size < 8)):
        return "i8" if size == 4 else "i4"
    return "i2" if kind == "i" and size == 1 else None


def _utf8(cell: Any) -> bytes:
    if isinstance(cell, np.ndarray | list):
        raise ValueError("FITS holds arrays here only if every row's has the same shape")
    return cell if isinstance(cell, bytes) else str(cell).encode()


def _layout(column: Column) -> tuple[np.dtype, Any]:
    """A column's type in the file, and the value that stands for a masked one."""
    values = np.asarray(column)
    if values.dtype.kind in "UOT":
        width = max((len(_utf8(cell)) for cell in values.flat), default=0)
        return np.dtype(f"S{width or 1}"), b""
    dtype = np.dtype(_stand_in(column) or values.dtype)
    if dtype.kind in "iu" and np.ma.is_masked(column):
        return dtype, _spare_integer(values[~column.mask].astype(dtype))
    return dtype, {"f": np.nan, "c": np.nan, "S": b""}.get(dtype.kind, 0)


def _spare_integer(values: np.ndarray) -> int:
    """The largest integer of the values' type that is not among them, and that a card can hold."""
    spare, taken = min(np.iinfo(values.dtype).max, 2**63 - 1), set(np.unique(values).tolist())
    while spare in taken:
        spare -= 1
    return spare


def _stored(column: Column, rows: slice, dtype: np.dtype, blank: Any) -> np.ndarray:
    """Some rows of a column, with the values that the FITS standard stores for them."""
    values = np.asarray(column)[rows]
    if values.dtype.kind in "UOT":
        values = np.array([_utf8(cell) for cell in values.flat], dtype).reshape(values.shape)
    values = values.astype(dtype)
    if isinstance(column, MaskedColumn):
        values[column.mask[rows]] = blank
    if dtype.kind == "b":
        return np.where(values, b"T", b"F")
    if dtype.kind == "u" and dtype.itemsize > 1:  # signed, less the TZERO of half their range
        return values ^ dtype.type(1 << 8 * dtype.itemsize - 1)
    return values


def _unit_card(unit: u.UnitBase) -> str:
    try:
        return unit.to_string("fits")
    except ValueError:
        return str(unit).encode("ascii", "ignore").decode()[:68]


def _mixin_comments(table: Table) -> list[str]:
    """The comments from which Astropy's reader makes a SkyCoord or a Time of its columns again."""
    if not table.meta:
        return []
    comments = ["--BEGIN-ASTROPY-SERIALIZED-COLUMNS--"]
    for line in get_yaml_from_table(Table(meta=table.meta)):
        parts = [line[start : start + _COMMENT] for start in range(0, len(line) or 1, _COMMENT)]
        comments += [part + "\\" for part in parts[:-1]] + parts[-1:]
    return [*comments, "--END-ASTROPY-SERIALIZED-COLUMNS--"]


def _header(table: Table, layouts: dict[str, Any], row_type: np.dtype) -> fits.Header:
    if len(table.columns) > MOST_COLUMNS:
        raise ValueError(f"FITS holds at most {MOST_COLUMNS} columns")
    header = fits.BinTableHDU(np.zeros(1, row_type), character_as_bytes=True).header.copy()
    header["NAXIS2"] = len(table)
    for number, (name, column) in enumerate(table.columns.items(), 1):
        dtype, blank = layouts[name]
        if column.unit is not None and (text := _unit_card(column.unit)):
            header[f"TUNIT{number}"] = text
        if dtype.kind in "iu" and np.ma.is_masked(column):
            header[f"TNULL{number}"] = blank
    header["ABNNTAB"] = FORMAT
    for comment in _mixin_comments(table):
        header.add_comment(comment)
    return header


def _write_rows(table: Table, file: BinaryIO) -> None:
    """The table's HDU. Astropy's writer would hold several copies of all the rows."""
    layouts = {name: _layout(column) for name, column in table.columns.items()}
    row_type = np.dtype(
        [
            (name, layouts[name][0].newbyteorder(">"), c.shape[1:])
            for name, c in table.columns.items()
        ]
    )
    file.write(_header(table, layouts, row_type).tostring().encode())
    step = max(_BLOCK_BYTES // (row_type.itemsize or 1), 1)
    for start in range(0, len(table), step):
        block = np.empty(min(step, len(table) - start), row_type)
        for name, column in table.columns.items():
            values = _stored(column, slice(start, start + step), *layouts[name])
            # NumPy would turn the letters that stand for true and false into ones.
            (block[name].view("S1") if row_type[name].base.kind == "b" else block[name])[:] = values
        file.write(block.tobytes())
    file.write(bytes(-file.tell() % _RECORD))
