"""The result of a fit."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from astropy import units as u

from astrobnn.errors import InputError

if TYPE_CHECKING:
    from astropy.modeling.models import Sersic2D
    from astropy.nddata import CCDData
    from astropy.table import QTable
    from astropy.uncertainty import Distribution
    from matplotlib.figure import Figure

#: The percentiles behind NAME, NAME_lo and NAME_hi.
PERCENTILES = 50, 16, 84


@dataclass(frozen=True, eq=False, repr=False)
class Posterior:
    """Equally weighted draws of a task's parameters, and all that is known about them."""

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

    @property
    def mask(self) -> np.ndarray:
        """The final mask of the first band: true for the pixels that were left out."""
        return self.image("data").mask

    def __contains__(self, name: object) -> bool:
        return name in self.draws

    def __getitem__(self, name: str) -> Distribution:
        """A column as an `astropy.uncertainty.Distribution`, with its unit."""
        from astropy.uncertainty import Distribution

        if name not in self.draws:
            reason = self.message if name in self.units or not self.draws else ""
            raise KeyError(
                f"{name} is not in this posterior. {reason or 'It has: ' + ', '.join(self.draws)}"
            )
        return Distribution(self.draws[name] * self.units[name])

    @property
    def samples(self) -> QTable:
        """The draws, with a masked column for whatever could not be known."""
        from astropy.table import QTable

        unknown = np.full(len(next(iter(self.draws.values()), ())), np.nan)
        return QTable(
            {
                name: with_unit(self.draws.get(name, unknown), unit)
                for name, unit in self.units.items()
            }
        )

    def percentiles(self) -> dict[str, np.ndarray]:
        """The 50th, 16th and 84th percentiles of every column, or NaNs."""
        unknown = dict.fromkeys(self.units, np.full(3, np.nan))
        if not self.draws:
            return unknown
        ordered = np.sort(np.array(list(self.draws.values())), axis=1)
        share, index = np.modf(np.array(PERCENTILES) / 100 * (ordered.shape[1] - 1))
        low, high = (ordered.take(index.astype(int) + step, 1, mode="clip") for step in (0, 1))
        return unknown | dict(zip(self.draws, low + share * (high - low), strict=True))

    def summary(self) -> QTable:
        """A row for each parameter: its median, its 68% interval from lo to hi, and its unit."""
        from astropy.table import QTable

        numbers = np.ma.masked_invalid(np.reshape(list(self.percentiles().values()), (-1, 3)).T)
        table = QTable(
            {"name": list(self.units), **dict(zip(("median", "lo", "hi"), numbers, strict=True))}
        )
        table["unit"] = [str(unit) for unit in self.units.values()]
        for name in ("median", "lo", "hi"):
            table[name].info.format = ".7g"
        table.add_index("name")
        table.meta |= {"flags": sorted(self.flags), "message": self.message}
        return table

    def _heading(self) -> list[str]:
        lines = [f"Posterior of {self.meta.get('task')} by {self.meta.get('backend')}"]
        return [
            *lines,
            f"Flags: {', '.join(sorted(self.flags)) or 'none'}",
            *filter(None, [self.message]),
        ]

    def _lines(self, html: bool = False) -> list[str]:
        """The summary of the columns that are known."""
        known = [name in self.draws for name in self.units]
        return self.summary()[known].pformat(-1, -1, html=html) if self.draws else []

    def __repr__(self) -> str:
        return "\n".join(self._heading() + self._lines())

    def _repr_html_(self) -> str:
        import html

        heading = "".join(f"<p>{html.escape(line)}</p>" for line in self._heading())
        return heading + "".join(self._lines(html=True))

    def image(self, kind: str = "model", band: str | None = None) -> CCDData:
        """The ``"data"``, ``"model"`` or ``"residual"``, with the fit's errors, mask and WCS."""
        from astropy.nddata import CCDData, StdDevUncertainty

        suffixes = [name[4:] for name in self.arrays if name.startswith("data")]
        suffix = f"_{band}" if band else next(iter(suffixes), "")
        own = {name: self.arrays.get(name + suffix) for name in ("data", "model", "sigma", "mask")}
        if own["model"] is not None:
            own["residual"] = own["data"] - own["model"]
        if own.get(kind) is None:
            raise InputError(f"this posterior has no {kind + suffix} image")
        return CCDData(
            np.array(own[kind]),
            unit=self.meta["image_units"][suffix],
            uncertainty=StdDevUncertainty(own["sigma"]),
            mask=np.array(own["mask"]),
            wcs=self.wcs.get(suffix),
        )

    def to_sersic2d(self, band: str | None = None) -> Sersic2D:
        """The median galaxy as an Astropy model, in pixels and image units, before the PSF."""
        from astropy.modeling.models import Sersic2D

        from astrobnn.scene.sersic import effective_area

        flux = f"flux_{band}" if band else "flux"
        if not {"x_0", "y_0", "r_eff_pix", "n", "ellip", "theta", flux} <= self.draws.keys():
            raise InputError(
                f"this posterior has no Sérsic profile with {flux}. For several bands, pass band="
            )
        p = {name: numbers[0] for name, numbers in self.percentiles().items()}
        shape = {name: p[name] for name in ("x_0", "y_0", "n", "ellip")}
        return Sersic2D(
            p[flux] / effective_area(p), p["r_eff_pix"], theta=np.radians(p["theta"]), **shape
        )

    def to_arviz(self) -> Any:
        """The draws as one chain of an ArviZ data set. This needs the extra ``[arviz]``."""
        import arviz

        return arviz.from_dict(
            posterior={name: column[None] for name, column in self.draws.items()}
        )

    def plot(self, parameters: Iterable[str] | None = None, **options: Any) -> Figure:
        """A corner plot. See `astrobnn.plots.corner` for the options."""
        from astrobnn.results.figures import corner

        return corner([self], parameters, **options)

    def plot_fit(self, axes: Any = None) -> Figure:
        """The data with their mask, the model and the residual, in a row for each band."""
        from astrobnn.results.figures import fit_panels

        return fit_panels(self, axes)

    def write(self, path: str | os.PathLike[str], overwrite: bool = False) -> None:
        """Save everything to a FITS file."""
        from astrobnn.results.posterior_file import write_posterior

        write_posterior(self, path, overwrite)

    @staticmethod
    def read(path: str | os.PathLike[str]) -> Posterior:
        """Open a file that `write` made."""
        from astrobnn.results.posterior_file import read_posterior

        return read_posterior(path)


def with_unit(values: np.ndarray, unit: u.UnitBase) -> Any:
    """A quantity, masked where it is NaN."""
    missing = np.isnan(values)
    if not missing.any():
        return values * unit
    from astropy.utils.masked import Masked

    return Masked(values * unit, missing)
