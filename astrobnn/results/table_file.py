"""Tables of results on disk."""

from __future__ import annotations

import csv
import io
import os
import re
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from astropy import units as u
from astropy.table import Column, MaskedColumn, QTable, Table, represent_mixins_as_columns
from astropy.time import Time
from astropy.utils.masked import Masked

from astrobnn.atomic import replacing, writable
from astrobnn.errors import InputError
from astrobnn.results import fits_table
from astrobnn.results.summary import FORMAT
from astrobnn.results.tables import FORMATS, read_table

#: Cells that are turned into text at one time, at some 200 bytes each.
_BLOCK_CELLS = 200_000
#: The last column of a CSV file, which has no other place for its version.
_VERSION = "astrobnn_format"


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
    writers = {"fits": fits_table.write_fits, "ascii.ecsv": _write_ecsv, "ascii.csv": _write_csv}
    write = writers[result_format(path)]
    with replacing(path) as partial:
        write(_without_quantities(table), partial)


def check_columns(table: Table, path: Path, more: int) -> None:
    """Refuse a table that could not be written to `path` with `more` columns, by trying it out."""
    if result_format(path) == "fits":
        room = fits_table.MOST_COLUMNS - more
        if (width := len(represent_mixins_as_columns(table[:0]).columns)) > room:
            raise InputError(
                f"the catalogue has {width} columns, and FITS has room for {room} beside the "
                "results. Leave some out, or write .ecsv"
            )
    if _fault(table, path) is None:
        return
    for name in table.colnames:
        if fault := _fault(table[[name]], path):
            raise InputError(
                f"the column {name} cannot be written to {path.name}: {fault}. "
                "Leave it out, or choose another format"
            ) from fault
    raise InputError(f"the catalogue cannot be written to {path.name}: {_fault(table, path)}")


def _fault(table: Table, path: Path) -> Exception | None:
    """Why a table cannot be written beside `path` and read again, if so."""
    with tempfile.TemporaryDirectory(prefix=".", dir=path.parent) as folder:
        try:
            write_results(table, trial := Path(folder, path.name))
            if result_format(path) != "ascii.csv":  # which is text, and always can be read
                read_results(trial)
        except (OSError, MemoryError):
            raise
        except Exception as error:  # each writer has its own, for each kind of column
            return error
    return None


def _without_quantities(table: Table) -> Table:
    """The same data in a table of our own, with units on plain columns."""
    plain = Table(meta=dict(table.meta))
    for name, column in table.columns.items():
        if isinstance(column, u.Quantity):
            kind, values = Column, getattr(column, "unmasked", column).value
            if isinstance(column, Masked):
                kind, values = MaskedColumn, np.ma.array(values, mask=column.mask, copy=False)
            column = kind(values, unit=column.unit, description=column.info.description, copy=False)
        plain.add_column(column, name=name, copy=False)
    return plain


def as_qtable(table: Table) -> QTable:
    """The same data with quantities. Astropy alone would turn integers with a unit into floats."""
    result = QTable(meta=table.meta)
    for name, column in table.columns.items():
        if not isinstance(column, Column) or column.unit is None:
            result.add_column(column, name=name, copy=False)
        elif column.dtype.kind in "iufc":
            result.add_column(_as_quantity(column), name=name, copy=False)
        else:  # such as VizieR's text in "h:m:s", which stays text
            text = column.copy(copy_data=False)
            text.unit = None
            result.add_column(text, name=name, copy=False)
            result[name].unit = column.unit
    return result


def _as_quantity(column: Column) -> u.Quantity:
    quantity = u.Quantity(np.asarray(column), column.unit, column.dtype, copy=False, subok=True)
    if isinstance(column, MaskedColumn):
        quantity = Masked(quantity, column.mask)
    quantity.info.description, quantity.info.meta = column.description, column.meta
    return quantity


def _blocks(table: Table) -> Iterator[Table]:
    """The table in parts, of which there is at least one."""
    cells = sum(np.prod(column.shape[1:], dtype=int) for column in table.columns.values())
    step = max(_BLOCK_CELLS // max(cells, 1), 1)
    return (table[start : start + step] for start in range(0, len(table) or 1, step))


def _is_text(column: Column) -> bool:
    return column.dtype.kind == "S" or (
        column.dtype.kind in "OT" and all(isinstance(cell, str) for cell in np.asarray(column))
    )


def _decoded(column: Column) -> Column:
    values = np.asarray(column)
    text = np.char.decode(values, "utf-8") if values.dtype.kind == "S" else values.tolist()
    return column.copy(data=np.ma.array(text, str, mask=np.ma.getmask(column)))


def _write_ecsv(table: Table, path: Path) -> None:
    # Done first, this keeps a Time's every digit, as two numbers.
    table = represent_mixins_as_columns(table)
    texts = [name for name, column in table.columns.items() if _is_text(column)]
    # The header describes other objects by their values, which may differ from block to block.
    whole = any(c.dtype.hasobject and name not in texts for name, c in table.columns.items())
    with path.open("w", newline="", encoding="utf-8") as file:
        for number, block in enumerate([table] if whole else _blocks(table)):
            for name in texts:
                block.replace_column(name, _decoded(block[name]))
            block.write(buffer := io.StringIO(), format="ascii.ecsv")
            text = buffer.getvalue()
            file.write(re.sub(r"\A(#.*\n)*.*\n", "", text) if number else text)


def _write_csv(table: Table, path: Path) -> None:
    def cell(value: Any) -> Any:
        value = value.decode() if isinstance(value, bytes) else value
        formula = (
            isinstance(value, str)
            and re.match(r"[=+\-@\t\r]", value)
            and not re.fullmatch(r"[-+][\d.: ]*", value)
        )
        return f"'{value}" if formula else value

    for name, column in list(table.columns.items()):
        if name == _VERSION:  # of an earlier result, which served as the catalogue
            del table[name]
        elif isinstance(column, Time):
            values = np.ma.array(column.unmasked.value, mask=column.mask)
            table.replace_column(name, MaskedColumn(values))
    table = represent_mixins_as_columns(table)
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(map(cell, [*table.colnames, _VERSION]))
        for block in _blocks(table):
            columns = [column.data.tolist() for column in block.columns.values()]
            writer.writerows([*map(cell, row), FORMAT] for row in zip(*columns, strict=True))


def read_results(path: str | os.PathLike[str]) -> QTable:
    """Open a table of results, with all the units and meta that its format holds."""
    path = Path(path).expanduser()
    table = read_table(path, frozenset(["name", "flags", "message", "astrobnnformat"]))
    try:
        version = _take_version(table)
        if version <= FORMAT and "ABNNTAB" in table.meta:
            fits_table.restore(table, path)
    except (OSError, ValueError, TypeError, LookupError, AttributeError) as error:
        raise InputError(f"{path} is damaged or cut short: {error}") from error
    if version > FORMAT:
        raise InputError(f"{path} has table format {version}. Upgrade astrobnn to read it")
    for name, column in list(table.columns.items()):  # an empty string is read as a missing one
        ours = re.fullmatch("(flags|message)(_fit)*", name)
        if ours and isinstance(column, MaskedColumn) and column.dtype.kind in "US":
            np.asarray(column)[column.mask] = ""
            table.replace_column(name, Column(np.asarray(column), copy=False), copy=False)
    return as_qtable(table)


def _take_version(table: Table) -> int:
    """The version of a table's format, which a CSV file's column gives up to the meta."""
    if _VERSION in table.colnames and "ABNNTAB" not in table.meta and "format" not in table.meta:
        if np.ma.is_masked(table[_VERSION]):
            raise ValueError("a row lacks its last cell")
        table.meta["format"] = int(max(table[_VERSION], default=FORMAT))
        del table[_VERSION]
    return int(table.meta.get("ABNNTAB", table.meta.get("format", 0)))
