"""Many posteriors as one table."""

from __future__ import annotations

import itertools
import sys
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
from astropy import units as u

from astrobnn import flags
from astrobnn.results.posterior import Posterior, with_unit

if TYPE_CHECKING:
    from astropy.table import QTable

    from astrobnn.contract.parameters import Parameter

#: The version of the layout of a result table.
FORMAT = 1
_ENDINGS = "", "_lo", "_hi"
#: What a table's meta takes over, if all of its posteriors agree.
_SHARED = "task", "backend", "options", "given", "model", "seed", "draws", "versions"
#: Above this many rows, percentiles take single precision where that moves none of them by more
#: than this share of its interval. The noise of 1000 draws is twenty times as large.
LONG, ROUNDING = 100_000, 1e-3
#: The most bytes for a column of text at NumPy's fixed width, which takes four for each character
#: of the longest row. A million messages would take a gigabyte.
MOST_TEXT = 100_000_000
#: Rows that are gathered before they are copied into the columns.
_BLOCK = 256


def summary_row(posterior: Posterior) -> dict[str, Any]:
    """All that a table keeps of one posterior, as JSON values."""
    return {
        "percentiles": {
            name: numbers.tolist() for name, numbers in posterior.percentiles().items()
        },
        "units": {name: str(unit) for name, unit in posterior.units.items()},
        "diagnostics": {
            k: float(v) for k, v in posterior.diagnostics.items() if isinstance(v, int | float)
        },
        "flags": ",".join(sorted(posterior.flags)),
        "message": posterior.message,
        "meta": {key: posterior.meta[key] for key in _SHARED if key in posterior.meta},
    }


class _Columns:
    """The columns of a table, which fill up as its rows arrive in any order."""

    def __init__(self, count: int) -> None:
        self.count = count
        #: For each parameter, an array of shape (3, count).
        self.percentiles: dict[str, np.ndarray] = {}
        self.diagnostics: dict[str, np.ndarray] = {}
        self.text = {name: np.full(count, "", object) for name in ("flags", "message")}
        #: The distinct sets of units, numbered, and each row's number. A failed row has none.
        self.unit_sets: dict[tuple[tuple[str, str], ...], int] = {(): 0}
        self.unit_set = np.zeros(count, np.int32)
        self.meta: dict[str, Any] | None = None

    def add(self, block: list[tuple[int, dict[str, Any]]]) -> None:
        """Take in some numbered rows."""
        for index, row in block:
            for name, column in self.text.items():
                column[index] = sys.intern(row[name])
            self.meta = (
                row["meta"]
                if self.meta is None
                else {k: v for k, v in self.meta.items() if row["meta"].get(k, v) == v}
            )
        fitted = [
            (index, row) for index, row in block if flags.FAILED not in row["flags"].split(",")
        ]
        for index, row in fitted:
            units = tuple(row["units"].items())
            self.unit_set[index] = self.unit_sets.setdefault(units, len(self.unit_sets))
        for name, (indices, values) in _by_name(fitted, "percentiles").items():
            self._add_percentiles(name, indices, np.transpose(values))
        for name, (indices, values) in _by_name(block, "diagnostics").items():
            if name not in self.diagnostics:
                self.diagnostics[name] = np.full(self.count, np.nan)
            self.diagnostics[name][indices] = values

    def _add_percentiles(self, name: str, indices: list[int], values: np.ndarray) -> None:
        if name not in self.percentiles:
            precision = np.float32 if self.count > LONG else float
            self.percentiles[name] = np.full((3, self.count), np.nan, precision)
        with np.errstate(over="ignore", invalid="ignore"):
            rounding = abs(values.astype(self.percentiles[name].dtype) - values)
            if np.any(rounding > ROUNDING * (values[2] - values[1])):
                self.percentiles[name] = self.percentiles[name].astype(float)
        self.percentiles[name][:, indices] = values

    def _parameter(self, name: str) -> dict[str, Any]:
        """A parameter's columns. Its array is let go, so that the table is never held twice."""
        values = self.percentiles.pop(name)
        labels = np.array([dict(units).get(name, "") for units in self.unit_sets])
        used = set(labels[np.unique(self.unit_set[~np.isnan(values[0])])]) or {max(labels)}
        if len(used) == 1:
            return _with_endings(name, values, str(used.pop()))
        # Images in different units: one label for the column would be wrong.
        return _with_endings(name, values, "") | {name + "_unit": labels[self.unit_set]}

    def finished(self, expected: Mapping[str, str]) -> dict[str, Any]:
        """The columns by name, with empty ones for the `expected` units if no row was fitted."""
        columns: dict[str, Any] = {}
        for name, unit in ({} if self.percentiles else expected).items():
            unknown = np.broadcast_to(np.nan, (3, self.count))
            columns |= _with_endings(name, unknown, unit)
        for name in list(self.percentiles):
            columns |= self._parameter(name)
        for name, values in self.diagnostics.items():
            columns.setdefault(name, np.ma.masked_invalid(values, copy=False))
        return columns | {name: text_column(column) for name, column in self.text.items()}


def _by_name(
    block: list[tuple[int, dict[str, Any]]], part: str
) -> dict[str, tuple[list[int], list[Any]]]:
    """For each name in a part of the rows, the indices of those that have it, and their values."""
    found: dict[str, tuple[list[int], list[Any]]] = {}
    for index, row in block:
        for name, value in row[part].items():
            indices, values = found.get(name) or found.setdefault(name, ([], []))
            indices.append(index)
            values.append(value)
    return found


def _with_endings(name: str, values: np.ndarray, label: str) -> dict[str, Any]:
    unit = u.Unit(label, parse_strict="silent")
    return {name + end: with_unit(part, unit) for end, part in zip(_ENDINGS, values, strict=True)}


def text_column(strings: np.ndarray) -> np.ndarray:
    """An array of Python strings, which rows share, at a fixed width if that takes little room."""
    width = max(map(len, strings), default=0)
    return strings if 4 * width * len(strings) > MOST_TEXT else strings.astype(f"U{width or 1}")


def declared_units(parameters: Iterable[Parameter]) -> dict[str, str]:
    """The units of a task's columns, as far as they are known without an image."""
    return {p.name: "" if p.unit == "image" else p.unit for p in parameters}


def tabulate(
    rows: Iterable[tuple[int, dict[str, Any]]], count: int, expected: Mapping[str, str]
) -> QTable:
    """A table of `count` numbered rows from `summary_row`, which are read a few at a time.

    If none was fitted, the parameters and their units are those that are `expected`.
    """
    from astropy.table import QTable

    columns, rows = _Columns(count), iter(rows)
    while block := list(itertools.islice(rows, _BLOCK)):
        columns.add(block)
    meta = {"format": FORMAT, **(columns.meta or {})}
    return QTable(columns.finished(expected), meta=meta, copy=False)


def summarize(posteriors: Iterable[Posterior]) -> QTable:
    """A row for each posterior, in order.

    Each parameter has its median as NAME, and its 16th and 84th percentiles as NAME_lo and
    NAME_hi. Then come the diagnostics that are numbers, ``flags`` and ``message``. Whatever is
    unknown is masked.
    """
    posteriors = [posteriors] if isinstance(posteriors, Posterior) else list(posteriors)
    expected = summary_row(posteriors[0])["units"] if posteriors else {}
    return tabulate(enumerate(map(summary_row, posteriors)), len(posteriors), expected)
