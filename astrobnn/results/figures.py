"""The corner plot, and what all figures share: axes, labels and the display of an image."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from astropy import units as u

from astrobnn.errors import InputError
from astrobnn.results.record import Record

if TYPE_CHECKING:
    from matplotlib.figure import Figure

#: What a corner plot shows by default, of those that a posterior has. Later names in a group
#: stand in for earlier ones.
_USUAL = ("r_eff", "r_eff_pix"), ("n",), ("ellip",), ("theta",), ("mu_eff", "flux")
#: The colour and opacity of a mask. Amber is apart from the greys of an image and the red and
#: blue of a residual, and both show through it.
MASK_COLOUR = 1.0, 0.72, 0.0, 0.3


def panels(
    rows: int, columns: int, axes: Any = None, size: tuple[float, float] = (4.2, 3.6)
) -> np.ndarray:
    """The caller's axes as a grid, or those of a new figure."""
    if axes is None:
        from matplotlib import pyplot

        axes = pyplot.subplots(
            rows, columns, figsize=(size[0] * columns, size[1] * rows), layout="constrained"
        )[1]
    if np.size(axes) != rows * columns:
        raise InputError(f"this plot needs {rows} by {columns} axes, and got {np.size(axes)}")
    return np.reshape(axes, (rows, columns))


def plain(text: object) -> str:
    """Text that Matplotlib will not read as mathematics."""
    return str(text).replace("$", r"\$")


def label(name: str, unit: u.UnitBase) -> str:
    """A column's name with its unit."""
    return plain(f"{name} [{unit}]" if str(unit) else name)


def _default_parameters(posterior: Record) -> list[str]:
    varying = [name for name, column in posterior.draws.items() if np.ptp(column) > 0]
    if "ellip" not in posterior:
        return [name for name in varying if name in posterior.meta.get("priors", {})] or varying
    usual = [next((name for name in group if name in posterior), "") for group in _USUAL]
    return [name for name in usual if name in varying] + [name for name in varying if "-" in name]


def corner(
    posteriors: Sequence[Record],
    parameters: Iterable[str] | None = None,
    *,
    labels: Sequence[str] | None = None,
    truths: dict[str, float] | None = None,
    figure: Figure | None = None,
) -> Figure:
    """Overlay posteriors, with contours that hold 68% and 95%.

    Parameters
    ----------
    posteriors
        One or more, of the same task.
    parameters
        The columns to show. The default is the main ones that are free.
    labels
        The legend. The default is the backends' names.
    truths
        Values to mark, by name, in the columns' units.
    figure
        An empty figure to draw on.
    """
    import corner as library
    from matplotlib.lines import Line2D

    names = list(parameters or _default_parameters(posteriors[0]))
    missing = [
        name
        for name in names
        if not all(name in p and np.ptp(p.draws[name]) > 0 for p in posteriors)
    ]
    if missing or not names:
        raise InputError(
            f"nothing to plot for {', '.join(missing) or 'this posterior'}: it is fixed, "
            "unknown or failed"
        )
    tables = [
        np.column_stack([posterior.draws[name] for name in names]) for posterior in posteriors
    ]
    units = [posteriors[0].units[name] for name in names]
    marks = np.array([(truths or {}).get(name, np.nan) for name in names], float)
    for i, name in enumerate(names):
        if name in ("theta", "pa"):  # the same axis may have been unwrapped to either side of 180
            middle = np.median(tables[0][:, i])
            for values in (*(table[:, i] for table in tables[1:]), marks[i : i + 1]):
                values -= 180 * np.round((np.median(values) - middle) / 180)
    ends = np.vstack([*(np.percentile(table, [0.2, 99.8], axis=0) for table in tables), marks])
    low, high = np.nanmin(ends, 0), np.nanmax(ends, 0)
    for index, table in enumerate(tables):
        figure = library.corner(
            table,
            fig=figure,
            color=f"C{index}",
            range=list(zip(low - 0.1 * (high - low), high + 0.1 * (high - low), strict=True)),
            labels=[label(*pair) for pair in zip(names, units, strict=True)],
            truths=[None if np.isnan(mark) else mark for mark in marks],
            truth_color="black",
            levels=(0.68, 0.95),
            smooth=1.0,
            plot_datapoints=False,
            plot_density=False,
            no_fill_contours=True,
            weights=np.full(len(table), 1 / len(table)),
            quiet=True,
        )
    assert figure is not None
    if labels or len(posteriors) > 1:
        texts = [plain(text) for text in labels or [p.meta["backend"] for p in posteriors]]
        figure.legend(
            [Line2D([], [], color=f"C{i}") for i in range(len(texts))],
            texts,
            loc="upper right",
            fontsize="x-large",
        )
    return figure


def show_image(
    ax: Any, image: np.ndarray, mask: np.ndarray, norm: Any, cmap: str = "gray_r"
) -> Any:
    """An image with its mask shaded."""
    shown = ax.imshow(image, origin="lower", norm=norm, cmap=cmap, interpolation="nearest")
    ax.imshow(mask[..., None] * np.array(MASK_COLOUR), origin="lower", interpolation="nearest")
    return shown


def stretch(image: np.ndarray, sigma: np.ndarray, mask: np.ndarray) -> Any:
    """An asinh scale that shows both the noise and the object."""
    from astropy.visualization import AsinhStretch, ImageNormalize

    noise, (low, high) = np.median(sigma[~mask]), np.percentile(image[~mask], [1, 99.95])
    high = max(high, low + noise)
    return ImageNormalize(
        vmin=low, vmax=high, stretch=AsinhStretch(min(4 * noise / (high - low), 1))
    )
