"""The data, the model and the residual of a fit, with what an astronomer checks on them."""

from __future__ import annotations

from typing import Any

import numpy as np
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from matplotlib.offsetbox import AnchoredText
from matplotlib.patches import Polygon
from matplotlib.patheffects import withStroke
from mpl_toolkits.axes_grid1.anchored_artists import AnchoredSizeBar

from astrobnn.results.bands import Band, Ellipses, bands_of, main_part
from astrobnn.results.captions import main_values
from astrobnn.results.figures import panels, plain, show_image, stretch
from astrobnn.results.record import Record

#: The residual's colours end at this many standard deviations, which noise all but never reaches.
RESIDUAL_RANGE = 4
#: The scale bar has the longest round length within this share of the image's width.
BAR_SHARE = 0.3
ELLIPSE_COLOUR, NEIGHBOUR_COLOUR, FLAG_COLOUR = "#009e73", "#cc79a7", "red"
#: A neighbour's outline has a radius of at least this share of the image's width.
STAR_SHARE = 0.02
#: Text lies on a white card, through which the image still shows.
CARD = {"facecolor": "white", "edgecolor": "none", "alpha": 0.8}


def _write(ax: Any, lines: list[str], corner: str, **style: Any) -> None:
    if lines:
        style |= {"size": "small", "linespacing": 1.35}
        box = AnchoredText(plain("\n".join(lines)), corner, pad=0.3, borderpad=0.4, prop=style)
        box.patch.set(**CARD)
        box.set_in_layout(False)
        ax.add_artist(box)


def write_flags(ax: Any, record: Record, corner: str) -> None:
    """The flags, if there are any, in red."""
    _write(ax, sorted(record.flags), corner, color=FLAG_COLOUR, weight="bold")


def _draw_scale_bar(ax: Any, band: Band) -> None:
    scale, unit = (band.pixel_scale, "″") if band.pixel_scale else (1, " pix")
    room = BAR_SHARE * band.data.shape[1] * scale
    decade = 10 ** np.floor(np.log10(room))
    length = max(step * decade for step in (1, 2, 5) if step == 1 or step * decade <= room)
    bar = AnchoredSizeBar(
        ax.transData,
        length / scale,
        f"{length:g}{unit}",
        "lower left",
        pad=0.3,
        borderpad=0.4,
        size_vertical=band.data.shape[0] / 150,
        label_top=True,
    )
    bar.patch.set(**CARD)
    ax.add_artist(bar)


def _outline(ax: Any, ellipses: Ellipses, radius: float, **style: Any) -> None:
    halo = withStroke(linewidth=2.4, foreground="white", alpha=0.7)
    ellipse = Polygon(ellipses.outline(radius).T, fill=False, lw=1.2, path_effects=[halo], **style)
    ax.add_artist(ellipse)  # unlike add_patch, this leaves the limits on the image


def _draw_half_light_ellipse(ax: Any, band: Band) -> None:
    radius = band.record.draws.get("r_eff_pix" + main_part(band.record))
    if band.ellipses is not None and radius is not None:
        _outline(ax, band.ellipses, float(np.median(radius)), color=ELLIPSE_COLOUR)


def _draw_neighbours(ax: Any, band: Band) -> None:
    """The half-light ellipse of each fitted galaxy, and a small circle on each star."""
    for each in band.record.diagnostics.get("neighbors", ()):
        shape = each.get("ellip", 0), np.radians(each.get("theta", 0))
        ellipses = band.ellipses_at((each["x_0"], each["y_0"]), *shape)
        radius = max(each.get("r_eff_pix", 0), STAR_SHARE * band.data.shape[1] * band.pixel_size)
        _outline(ax, ellipses, radius, color=NEIGHBOUR_COLOUR, ls="--")


def _draw_colour_bar(ax: Any, shown: Any, unit: str, ticks: Any) -> None:
    ax.figure.colorbar(shown, ax=ax, label=plain(unit), shrink=0.85, ticks=ticks, format="%g")


def light_ticks(norm: Any) -> list[float]:
    """Round values that are spread evenly along a stretched colour bar."""
    return [float(f"{tick:.2g}") for tick in norm.inverse(np.linspace(0.1, 0.9, 5))]


def _draw_light(ax: Any, band: Band, image: np.ndarray, mask: np.ndarray, norm: Any) -> None:
    _draw_colour_bar(ax, show_image(ax, image, mask, norm), str(band.unit), light_ticks(norm))


def _draw_band(row: np.ndarray, band: Band) -> None:
    """Its data, and its model and residual if it has a model."""
    norm = stretch(band.data, band.noise, band.mask)
    _draw_light(row[0], band, band.data, band.mask, norm)
    if band.model is not None:
        _draw_light(row[1], band, band.model, np.zeros_like(band.mask), norm)
        residual = (band.data - band.model) / band.noise
        limits = Normalize(-RESIDUAL_RANGE, RESIDUAL_RANGE)
        shown = show_image(row[2], residual, band.mask, limits, "RdBu_r")
        _draw_colour_bar(row[2], shown, "(data − model) / σ", None)
    _draw_scale_bar(row[0], band)
    for ax, title in zip(row, ("Data and mask", "Model", "Residual"), strict=False):
        _draw_half_light_ellipse(ax, band)
        _draw_neighbours(ax, band)
        title = ", ".join(filter(None, [title, band.name]))
        ax.set(title=plain(title), xlabel="x [pix]")
    row[0].set_ylabel("y [pix]")


def fit_panels(record: Record, axes: Any = None) -> Figure:
    """See `Posterior.plot_fit`. A task with no model shows its data alone."""
    bands = bands_of(record)
    modelled = bands[0].model is not None
    grid = panels(len(bands), 3 if modelled else 1, axes, (4.5, 3.7) if modelled else (5.6, 4.6))
    for row, band in zip(grid, bands, strict=True):
        _draw_band(row, band)
        values = main_values(record, band.suffix, first=band is bands[0])
        _write(row[1 if modelled else 0], values, "upper left")
    write_flags(grid[0, 0], record, "upper left" if modelled else "lower right")
    return grid[0, 0].figure
