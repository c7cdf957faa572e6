"""Many posteriors as one table."""

from __future__ import annotations

import sys
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np
from astropy import units as u

from astrobnn.results.posterior import Posterior, with_unit

if TYPE_CHECKING:
    from astropy.table import QTable

#: The version of the layout of a result table.
FORMAT = 1
_ENDINGS = "", "_lo", "_hi"
#: What a table's meta takes over, if all of its posteriors agree.
_SHARED = "task", "backend", "options", "given", "model", "seed", "draws", "versions"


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


def tabulate(rows: Iterable[tuple[int, dict[str, Any]]], count: int) -> QTable:
    """A table of `count` numbered rows from `summary_row`, which are read one at a time."""
    from astropy.table import QTable

    numbers: dict[str, np.ndarray] = {}
    diagnostics: dict[str, np.ndarray] = {}
    units: dict[str, list[str]] = {}
    text: dict[str, list[str]] = {"flags": [""] * count, "message": [""] * count}
    meta: dict[str, Any] | None = None
    for index, row in rows:
        for name, values in row["percentiles"].items():
            if name not in numbers:
                numbers[name], units[name] = np.full((count, 3), np.nan), [""] * count
            numbers[name][index], units[name][index] = values, sys.intern(row["units"][name])
        for name, value in row["diagnostics"].items():
            if name not in diagnostics:
                diagnostics[name] = np.full(count, np.nan)
            diagnostics[name][index] = value
        for name, column in text.items():
            column[index] = sys.intern(row[name])
        meta = (
            row["meta"]
            if meta is None
            else {k: v for k, v in meta.items() if row["meta"].get(k, v) == v}
        )

    columns: dict[str, Any] = {}
    for name, values in numbers.items():
        used = {units[name][index] for index in np.flatnonzero(~np.isnan(values[:, 0]))} or {
            max(units[name])
        }
        unit = (
            u.Unit(min(used), parse_strict="silent") if len(used) == 1 else u.dimensionless_unscaled
        )
        columns |= {
            name + end: with_unit(part, unit) for end, part in zip(_ENDINGS, values.T, strict=True)
        }
        if len(used) > 1:  # images in different units: one label for the column would be wrong
            columns[name + "_unit"] = np.array(units[name], str)
    columns |= {
        name: np.ma.masked_invalid(values)
        for name, values in diagnostics.items()
        if name not in columns
    }
    columns |= {name: np.array(column, str) for name, column in text.items()}
    return QTable(columns, meta={"format": FORMAT, **(meta or {})}, copy=False)


def summarize(posteriors: Iterable[Posterior]) -> QTable:
    """A row for each posterior, in order.

    Each parameter has its median as NAME, and its 16th and 84th percentiles as NAME_lo and
    NAME_hi. Then come the diagnostics that are numbers, ``flags`` and ``message``. Whatever is
    unknown is masked.
    """
    posteriors = [posteriors] if isinstance(posteriors, Posterior) else list(posteriors)
    return tabulate(enumerate(map(summary_row, posteriors)), len(posteriors))
