"""The surface brightness and the curve of growth of a fit, with every band on the same axes."""

from __future__ import annotations

from typing import Any

import numpy as np
from astropy import units as u
from astropy.table import QTable
from astropy.utils.masked import Masked
from matplotlib.figure import Figure

from astrobnn.results.bands import Band, bands_of
from astrobnn.results.figures import label, panels, plain
from astrobnn.results.fit_figure import ELLIPSE_COLOUR, write_flags
from astrobnn.results.profile import Curve, band_profile
from astrobnn.results.record import Record

#: An annulus with less than this many standard deviations of light is drawn as an upper limit.
DETECTED = 2
#: Points are hollow where more than this share of the annulus is masked.
MOSTLY_MASKED = 0.5
#: The brightness axis ends at this share of the smallest error, where only the model goes on.
FLOOR = 0.4
#: On a large stamp the radius ends at this multiple of the last with so many standard deviations
#: of light. Empty sky would otherwise squeeze the galaxy against the axis.
SKY_SHOWN, SURE = 3.0, 4.0
#: The curve of growth is shown in magnitudes over this range, for the detail of its flat end.
GROWTH_RANGE = 3.0
#: From Okabe and Ito's colours, which the colour-blind can tell apart.
COLOURS = "#0072b2", "#d55e00", "#cc79a7", "#e69f00", "#56b4e9", "#000000"


def _numbers(column: Any) -> np.ndarray:
    return Masked(column).filled(np.nan).value


def _curve(table: QTable, name: str) -> Curve:
    return Curve(_numbers(table[name]), _numbers(table[name + "_err"]))


class _Panel:
    """Axes that take values in a band's own unit, and show magnitudes if there is a zero point."""

    def __init__(self, ax: Any, zeropoint: float | None, colour: str) -> None:
        self.ax, self.zeropoint, self.colour = ax, zeropoint, colour

    def shown(self, values: Any) -> np.ndarray:
        """Values as they are plotted. In magnitudes, what is not positive is far off the axes."""
        if self.zeropoint is None:
            return values
        return self.zeropoint - 2.5 * np.log10(np.maximum(values, np.finfo(float).tiny))

    def model(self, radius: np.ndarray, curve: Curve, name: str) -> None:
        """A line, in a band of its error."""
        value, error = curve
        ends = self.shown(value - error), self.shown(value + error)
        self.ax.fill_between(radius, *ends, color=self.colour, alpha=0.15, lw=0)
        self.ax.plot(radius, self.shown(value), color=self.colour, lw=1.3, label=name)

    def data(self, radius: np.ndarray, curve: Curve, hollow: np.ndarray, name: str) -> None:
        """Points with error bars."""
        value, error = curve
        shown = self.shown(value)
        ends = self.shown(value - error), self.shown(value + error)
        self.ax.vlines(radius, *ends, color=self.colour, lw=1)
        style = {"color": self.colour, "markersize": 4}
        self.ax.plot(radius[~hollow], shown[~hollow], "o", label=name, **style)
        self.ax.plot(radius[hollow], shown[hollow], "o", markerfacecolor="white", **style)

    def limits(self, radius: np.ndarray, values: np.ndarray) -> None:
        """Triangles for upper limits."""
        self.ax.plot(radius, self.shown(values), "v", color=self.colour, markersize=4, alpha=0.55)


def _draw_brightness(panel: _Panel, table: QTable, name: str) -> np.ndarray:
    """Draw one band, and return the faintest and the brightest that the axis must show."""
    radius, data = table["radius"].value, _curve(table, "brightness")
    model, detected = _curve(table, "brightness_model"), data.value > DETECTED * data.error
    hollow = _numbers(table["masked"]) > MOSTLY_MASKED
    panel.data(radius, data.where(detected), hollow, f"Data{name}")
    panel.model(radius, model, f"Model{name}")
    highest = np.maximum(data.value, 0) + DETECTED * data.error
    panel.limits(radius[~detected], highest[~detected])
    faintest = max(FLOOR * np.nanmin(data.error), np.nanmin([data.value, model.value]) / 2)
    return panel.shown(np.array([faintest, 1.5 * np.nanmax([highest, model.value])]))


def _draw_growth(panel: _Panel, table: QTable) -> float:
    """Draw one band, and return its greatest flux as that is shown, or NaN if it has none."""
    radius, data = table["radius_outer"].value, _curve(table, "flux")
    panel.data(radius, data, _numbers(table["masked"]) > MOSTLY_MASKED, "")
    panel.model(radius, model := _curve(table, "flux_model"), "")
    greatest = np.fmax.reduce(np.fmax(data.value + data.error, model.value))
    return float(panel.shown(greatest)) if greatest > 0 else np.nan


def _reach(table: QTable) -> float:
    """The radius out to which a profile is worth showing."""
    radius, data = table["radius"].value, _curve(table, "brightness")
    lit = radius[np.fmax(data.value, _numbers(table["brightness_model"])) > SURE * data.error]
    return min(radius[-1], SKY_SHOWN * lit[-1]) if lit.size else radius[-1]


def _mark_r_eff(ax: Any, record: Record, unit: u.UnitBase) -> None:
    if (name := "r_eff" if unit == u.arcsec else "r_eff_pix") in record:
        ax.axvline(np.median(record.draws[name]), color=ELLIPSE_COLOUR, lw=1, ls="--", label=name)


def _image_label(name: str, bands: list[Band]) -> str:
    units = {band.unit for band in bands}
    return label(name, units.pop()) if len(units) == 1 else f"{name} [each band's unit]"


def _set_brightness_axis(ax: Any, bands: list[Band], ends: list[Any], magnitudes: bool) -> None:
    if magnitudes:
        ax.set(ylim=(np.max(ends), np.min(ends)), ylabel="μ [mag / arcsec²]")
    else:
        ax.set(ylim=(np.min(ends), np.max(ends)), yscale="log")
        ax.set_ylabel(_image_label("Mean of a pixel", bands))


def _set_growth_axis(ax: Any, bands: list[Band], tops: list[float], magnitudes: bool) -> None:
    ax.set_ylabel("Enclosed magnitude" if magnitudes else _image_label("Enclosed flux", bands))
    if np.isnan(tops).all():
        ax.set(yticks=[], ylim=(0, 1))
        ax.text(0.5, 0.5, "No whole ellipse holds any light", ha="center", transform=ax.transAxes)
    elif magnitudes:
        ax.set_ylim(np.nanmax(tops) + GROWTH_RANGE, np.nanmin(tops) - 0.08 * GROWTH_RANGE)


def profile_panels(record: Record, band: str | None = None, axes: Any = None) -> Figure:
    """See `Posterior.plot_profile`."""
    bands = bands_of(record, band)
    tables = [band_profile(each) for each in bands]
    left, right = panels(1, 2, axes, (5.4, 4.2))[0]
    magnitudes = all("mu" in table.colnames for table in tables)
    ends, tops = [], []
    for index, (each, table) in enumerate(zip(bands, tables, strict=True)):
        colour, name = COLOURS[index % len(COLOURS)], plain(each.name and f", {each.name}")
        total, per_area = (each.zeropoint, each.mu_zeropoint) if magnitudes else (None, None)
        ends.append(_draw_brightness(_Panel(left, per_area, colour), table, name))
        tops.append(_draw_growth(_Panel(right, total, colour), table))
    _set_brightness_axis(left, bands, ends, magnitudes)
    _set_growth_axis(right, bands, tops, magnitudes)
    unit = tables[0]["radius"].unit
    reach = 1.03 * max(map(_reach, tables))
    for ax, title in ((left, "Surface brightness"), (right, "Curve of growth")):
        _mark_r_eff(ax, record, unit)
        ax.set(title=title, xlabel=label("Semi-major axis", unit), xlim=(0, reach))
        ax.grid(alpha=0.2)
    left.legend(loc="upper right", fontsize="small")
    write_flags(right, record, "lower right")
    return left.figure
