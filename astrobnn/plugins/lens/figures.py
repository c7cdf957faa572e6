"""Plots of lens posteriors."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from astrobnn.plugins.lens.field import RANGES, SCALE, SIDE, power
from astrobnn.plugins.lens.grid import cell_centres
from astrobnn.results.figures import panels
from astrobnn.results.posterior import Posterior

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def _axes(ax: Any) -> Any:
    return panels(1, 1, ax)[0, 0]


def plot_joint(
    posterior: Posterior, ax: Any = None, label: str | None = None, color: str = "C0"
) -> Figure:
    """The regions that hold 68% and 95% of log_variance and beta, under flat priors."""
    ax, grid = _axes(ax), posterior.arrays.get("grid")
    if grid is None:
        grid = np.histogram2d(
            posterior.draws["log_variance"], posterior.draws["beta"], 20, list(RANGES.values())
        )[0]
    ordered = np.sort(grid, axis=None)[::-1]
    levels = ordered[np.searchsorted(np.cumsum(ordered) / ordered.sum(), [0.95, 0.68])]
    for level in levels:
        ax.contourf(
            *cell_centres(len(grid)), grid, [level, 2 * ordered[0]], colors=color, alpha=0.3
        )
    ax.plot([], color=color, label=label)
    ax.set(xlim=RANGES["log_variance"], ylim=RANGES["beta"], ylabel=r"$\beta$")
    ax.set_xlabel(r"$\log_{10}\,\sigma^2_{\delta\psi}$ [arcsec$^4$]")
    return ax.figure


def plot_spectrum(
    posterior: Posterior, ax: Any = None, label: str | None = None, color: str = "C0"
) -> Figure:
    """The median power spectrum, in bands of 68% and 95%."""
    ax, scales = _axes(ax), np.geomspace(2 * SCALE, SIDE, 50)
    spectra = power(
        posterior.draws["log_variance"][:, None], posterior.draws["beta"][:, None], scales
    )
    _band(ax, 2 * np.pi / scales, spectra, label, color)
    ax.set(
        xscale="log",
        yscale="log",
        xlabel=r"$k = 2\pi/\lambda$ [arcsec$^{-1}$]",
        ylabel=r"$P(k)$ [arcsec$^6$]",
    )
    return ax.figure


def plot_trend(fit: Posterior, ax: Any = None, xlabel: str = "") -> Figure:
    """The lenses, and the lines that `trend` drew through them."""
    ax, x, (median, low, high) = _axes(ax), fit.arrays["values"], fit.arrays["percentiles"].T
    ends = np.linspace(x.min(), x.max(), 30)
    _band(
        ax, ends, fit.draws["intercept"][:, None] + fit.draws["slope"][:, None] * ends, None, "C1"
    )
    ax.errorbar(x, median, [median - low, high - median], fmt="o", markersize=3, linewidth=0.8)
    ax.set(xlabel=xlabel, ylabel=fit.diagnostics["parameter"])
    return ax.figure


def _band(ax: Any, x: np.ndarray, curves: np.ndarray, label: str | None, color: str) -> None:
    for share in (68, 95):
        ax.fill_between(
            x,
            *np.percentile(curves, [50 - share / 2, 50 + share / 2], 0),
            color=color,
            alpha=0.25,
            lw=0,
        )
    ax.plot(x, np.median(curves, 0), color=color, label=label)
