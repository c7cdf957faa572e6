"""What a posterior holds. Files, profiles and figures are written on this."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from astropy import units as u

#: The percentiles behind NAME, NAME_lo and NAME_hi.
PERCENTILES = 50, 16, 84


@dataclass(frozen=True, eq=False, repr=False)
class Record:
    """The draws, facts and images of a fit. `Posterior` adds the ways to view and to save them."""

    #: Plain arrays, by name, in the units of `units`.
    draws: Mapping[str, np.ndarray]
    #: The unit of every column. One that is not in `draws` could not be known: see `message`.
    units: Mapping[str, u.UnitBase]
    #: Reasons for doubt, by name. ``"failed"`` means that there are no draws.
    flags: frozenset[str] = frozenset()
    #: Why the fit failed, or notes on it.
    message: str = ""
    diagnostics: Mapping[str, Any] = field(default_factory=dict)
    #: How the posterior was made.
    meta: Mapping[str, Any] = field(default_factory=dict)
    #: Makes `arrays`, when they are first needed.
    source: Callable[[], dict[str, np.ndarray]] = dict
    #: The WCS of each band that has one, by the suffix of its arrays.
    wcs: Mapping[str, Any] = field(default_factory=dict)

    @cached_property
    def arrays(self) -> dict[str, np.ndarray]:
        """``data``, ``sigma``, ``mask`` and ``model``, as they apply, for each band."""
        return self.source()

    def __contains__(self, name: object) -> bool:
        return name in self.draws

    def percentiles(self) -> dict[str, np.ndarray]:
        """The 50th, 16th and 84th percentiles of every column, or NaNs."""
        unknown = dict.fromkeys(self.units, np.full(3, np.nan))
        if not self.draws:
            return unknown
        ordered = np.sort(np.array(list(self.draws.values())), axis=1)
        share, index = np.modf(np.array(PERCENTILES) / 100 * (ordered.shape[1] - 1))
        low, high = (ordered.take(index.astype(int) + step, 1, mode="clip") for step in (0, 1))
        return unknown | dict(zip(self.draws, low + share * (high - low), strict=True))


def with_unit(values: np.ndarray, unit: u.UnitBase) -> Any:
    """A quantity, masked where it is NaN."""
    missing = np.isnan(values)
    if not missing.any():
        return values * unit
    from astropy.utils.masked import Masked

    return Masked(values * unit, missing)
