"""The result of a fit."""

from __future__ import annotations

import os
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from astrobnn.errors import InputError
from astrobnn.results.bands import suffixes
from astrobnn.results.record import Record, with_unit

if TYPE_CHECKING:
    from astropy.modeling.models import Sersic2D
    from astropy.nddata import CCDData
    from astropy.table import QTable
    from astropy.uncertainty import Distribution
    from matplotlib.figure import Figure


@dataclass(frozen=True, eq=False, repr=False)
class Posterior(Record):
    """Equally weighted draws of a task's parameters, and all that is known about them."""

    @property
    def mask(self) -> np.ndarray:
        """The final mask of the first band: true for the pixels that were left out."""
        return self.image("data").mask

    @property
    def neighbors(self) -> QTable:
        """The objects that were fitted beside the target, with each value's standard error.

        What a star does not have is masked. The light of them all is ``arrays["neighbors"]``.
        """
        from astrobnn.results.neighbours import neighbour_table

        return neighbour_table(self)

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
        """The ``"data"``, ``"model"`` or ``"residual"``, with the fit's errors, mask and WCS.

        A task may offer more, such as a lens's ``"source"``. They are in ``meta["images"]``.
        """
        from astropy.nddata import CCDData, StdDevUncertainty

        if not band and (about := self.meta.get("images", {}).get(kind)):
            pixels, scale = np.array(self.arrays[kind], float), about.get("pixel_scale")
            return CCDData(
                pixels,
                unit=about["unit"],
                mask=np.isnan(pixels),
                wcs=None if scale else self.wcs.get(""),
                meta={"PIXSCALE": scale or self.meta["pixel_scale"]},
            )
        suffix = f"_{band}" if band else next(iter(suffixes(self)), "")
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

    def profile(self, band: str | None = None) -> QTable:
        """The surface brightness and curve of growth of the data and the model, less the sky.

        There is a row for each annulus, with the fit's median centre and shape. The default band
        is the first, or the reference band. :doc:`plots` describes the columns.
        """
        from astrobnn.results.profile import radial_profile

        return radial_profile(self, band)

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
        """The data, the model and the residual, in a row of three axes for each band.

        They show the mask, a scale bar, the half-light ellipse, the main values and the flags.
        A task may have panels of its own instead: a lens has two rows of three.
        """
        if "panels" in self.meta:
            from astrobnn.results.panel_figure import task_panels

            return task_panels(self, axes)
        from astrobnn.results.fit_figure import fit_panels

        return fit_panels(self, axes)

    def plot_profile(self, band: str | None = None, axes: Any = None) -> Figure:
        """The surface brightness and the curve of growth, on two axes. The default is all bands."""
        from astrobnn.results.profile_figure import profile_panels

        return profile_panels(self, band, axes)

    def write(self, path: str | os.PathLike[str], overwrite: bool = False) -> None:
        """Save everything to a FITS file."""
        from astrobnn.results.posterior_file import write_posterior

        write_posterior(self, path, overwrite)

    @staticmethod
    def read(path: str | os.PathLike[str]) -> Posterior:
        """Open a file that `write` made."""
        from astrobnn.results.posterior_file import read_posterior

        return read_posterior(path, Posterior)
