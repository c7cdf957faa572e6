"""The figure of a fit whose task lists its own panels, in ``meta["panels"]``.

The list is data, so a stored posterior is drawn without its task. :doc:`plugins` has its keys.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.colors import CenteredNorm, Normalize
from matplotlib.figure import Figure

from astrobnn.results.captions import value_line
from astrobnn.results.figures import MASK_COLOUR, panels, plain, stretch
from astrobnn.results.fit_figure import CARD, RESIDUAL_RANGE, light_ticks, write_flags
from astrobnn.results.record import Record

COLUMNS = 3
CURVE_COLOUR = "#009e73"


def _pixels(record: Record, panel: Mapping[str, Any]) -> np.ndarray:
    image = record.arrays[panel["image"]]
    return image - record.arrays[panel["less"]] if "less" in panel else image


def _colours(record: Record, panel: Mapping[str, Any], image: np.ndarray) -> tuple[Any, str]:
    """The scale and the colour map of a panel's style."""
    if panel["style"] == "residual":
        return Normalize(-RESIDUAL_RANGE, RESIDUAL_RANGE), "RdBu_r"
    if panel["style"] == "signed":
        return CenteredNorm(halfrange=float(np.abs(np.nan_to_num(image)).max()) or 1), "PuOr_r"
    if panel["style"] == "linear":
        return Normalize(*np.percentile(image, [0.5, 99.8])), "gray_r"
    sigma, mask = record.arrays["sigma"], record.arrays["mask"]
    norm = stretch(record.arrays[panel.get("range", panel["image"])], sigma, mask)
    norm.vmin = min(norm.vmin, -2 * np.median(sigma[~mask]))
    return norm, "gray_r"


def _draw(ax: Any, record: Record, panel: Mapping[str, Any]) -> None:
    image = _pixels(record, panel)
    if panel["style"] == "residual":
        image = np.where(record.arrays["mask"], np.nan, image / record.arrays["sigma"])
    norm, cmap = _colours(record, panel, image)
    placing = {"origin": "lower", "extent": panel["extent"]}
    shown = ax.imshow(image, norm=norm, cmap=cmap, interpolation="nearest", **placing)
    if panel.get("masked"):
        shade = record.arrays["mask"][..., None] * np.array(MASK_COLOUR)
        ax.imshow(shade, interpolation="nearest", **placing)
    if "curve" in panel and np.ptp(np.sign(level := record.arrays[panel["curve"]])) > 0:
        ax.contour(level, [0], colors=CURVE_COLOUR, linewidths=1, **placing)
    ticks = light_ticks(norm) if panel["style"] == "light" else None
    ax.figure.colorbar(shown, ax=ax, shrink=0.85, ticks=ticks, format="%g")
    ax.set(title=plain(panel["title"]), xlabel=plain(panel["axes"]))


def task_panels(record: Record, axes: Any = None) -> Figure:
    """See `Posterior.plot_fit`."""
    listed = record.meta["panels"]
    grid = panels(math.ceil(len(listed) / COLUMNS), COLUMNS, axes, (4.4, 3.9))
    for ax, panel in zip(grid.flat, listed, strict=False):
        _draw(ax, record, panel)
        if values := [value_line(record, n) for n in panel.get("values", ()) if n in record]:
            text = plain("\n".join(values))
            ax.text(0.03, 0.97, text, size="small", va="top", transform=ax.transAxes, bbox=CARD)
    write_flags(grid[0, 0], record, "upper left")
    return grid[0, 0].figure
