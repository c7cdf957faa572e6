"""The objects that were fitted beside a posterior's target, as a table."""

from __future__ import annotations

import numpy as np
from astropy import units as u
from astropy.table import QTable

from astrobnn.results.record import Record, with_unit

_UNITS = {
    "x_0": u.pix,
    "y_0": u.pix,
    "r_eff_pix": u.pix,
    "n": u.one,
    "ellip": u.one,
    "theta": u.deg,
}


def neighbour_table(record: Record) -> QTable:
    """See `Posterior.neighbors`."""
    rows = record.diagnostics.get("neighbors", [])
    corner = dict(zip(("x_0", "y_0"), record.meta.get("stamp_corner", (0, 0)), strict=True))
    table = QTable({"kind": np.array([row["kind"] for row in rows], str)})
    measured = (name for row in rows for name in row if name + "_err" in row)
    for name in dict.fromkeys([*_UNITS, *measured]):
        unit = _UNITS[name] if name in _UNITS else record.units[name]
        for column in name, name + "_err":
            values = np.array([row.get(column, np.nan) for row in rows], float)
            table[column] = with_unit(values + corner.get(column, 0), unit)
            table[column].info.format = ".5g"
    return table
