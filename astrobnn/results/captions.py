"""The main values of a posterior, as lines of text for a figure."""

from __future__ import annotations

import math

import numpy as np
from astropy import units as u

from astrobnn.results.bands import main_part
from astrobnn.results.record import PERCENTILES, Record

#: A galaxy's main values: those of each band, and those that the bands share. Later names in a
#: group stand in for earlier ones.
PHOTOMETRY = (("mag_total", "mag", "flux_total", "flux"),)
SHAPE = ("r_half", "r_half_pix"), ("r_eff", "r_eff_pix"), ("n",), ("ellip",)
PARTS = ("bulge_fraction",), ("r_eff_bulge", "r_eff_pix_bulge"), ("r_eff_disc", "r_eff_pix_disc")
#: Other tasks show this many parameters, which fit in the corner of a panel.
MOST = 5
#: Both sides of an interval are given if one is longer than the other by this factor.
LOPSIDED = 2.0
#: Numbers get a power of ten outside this range of exponents.
PLAIN_EXPONENTS = range(-3, 6)

_SYMBOLS = {u.arcsec: "″", u.deg: "°", u.mag: "", u.one: ""}


def rounded(median: float, low: float, high: float) -> str:
    """A value and its 68% interval, to two significant digits of the error."""
    below, above = median - low, high - median
    error = (below + above) / 2
    if error == 0:
        return f"{median:.4g}"
    exponent = math.floor(math.log10(max(abs(median), error)))
    if exponent not in PLAIN_EXPONENTS:
        return f"({rounded(*(x / 10.0**exponent for x in (median, low, high)))})e{exponent}"
    digits = 1 - math.floor(math.log10(float(f"{error:.2g}")))

    def text(number: float) -> str:
        return f"{round(number, digits):z.{max(digits, 0)}f}"

    if max(below, above) > LOPSIDED * min(below, above):
        return f"{text(median)} +{text(above)} −{text(below)}"
    return f"{text(median)} ± {text(error)}"


def _main_names(record: Record, suffix: str, first: bool) -> list[str]:
    if "ellip" + main_part(record) in record:
        groups = [tuple(name + suffix for name in group) for group in PHOTOMETRY]
        groups += (*SHAPE, *PARTS) if first else ()
        return [next(filter(record.__contains__, group), "") for group in groups]
    sampled = record.meta.get("priors") or record.draws
    free = [name for name in record.draws if name in sampled and np.ptp(record.draws[name]) > 0]
    return free[:MOST] if first else []


def value_line(record: Record, name: str) -> str:
    """One column's name, rounded value and unit."""
    unit = record.units[name]
    value = rounded(*np.percentile(record.draws[name], PERCENTILES))
    return f"{name} = {value}{_SYMBOLS.get(unit, f' {unit}')}"


def main_values(record: Record, suffix: str, first: bool) -> list[str]:
    """A line for each main value of a band. The `first` also has those that the bands share."""
    return [value_line(record, name) for name in _main_names(record, suffix, first) if name]
