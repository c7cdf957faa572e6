"""What a sample of lenses says together."""

from __future__ import annotations

import warnings
from collections.abc import Iterable
from typing import Any

import numpy as np
from astropy import units as u

from astrobnn import flags
from astrobnn.contract.estimate import Estimate
from astrobnn.contract.priors import Priors, Uniform, Values
from astrobnn.errors import AstrobnnWarning, InputError
from astrobnn.inference.mcmc import WALKERS, run_chain
from astrobnn.plugins.lens.field import RANGES
from astrobnn.plugins.lens.grid import cell_centres, draw_from_grid
from astrobnn.plugins.lens.task import CONVENTIONS, SPECTRUM, spectrum_columns
from astrobnn.results.posterior import Posterior
from astrobnn.version import __version__

DOUBTFUL_LENSES = flags.declare(
    "lens.flagged_members",
    "Some lenses of this population are flagged. See how it changes without them.",
)
_FLAT: Priors = {name: Uniform(*limits) for name, limits in RANGES.items()}
#: What a posterior of several lenses has in place of a backend.
_METHODS = "product", "hierarchy", "average", "trend"


def _lenses(posteriors: Iterable[Posterior]) -> list[Posterior]:
    given = list(posteriors)
    lenses = [posterior for posterior in given if flags.FAILED not in posterior.flags]
    if not lenses or not all(
        "grid" in lens.arrays and lens.meta.get("backend") not in _METHODS for lens in lenses
    ):
        raise InputError("give the posteriors of single lenses, from fit(..., task='lens')")
    if len(lenses) < len(given):
        warnings.warn(
            f"{len(given) - len(lenses)} failed fits were left out", AstrobnnWarning, stacklevel=3
        )
    return lenses


def _posterior(
    estimate: Estimate, lenses: list[Posterior], method: str, seed: int, units: Values | None = None
) -> Posterior:
    draws, options = dict(estimate.draws), lenses[0].meta["options"]
    if units is None:
        draws |= spectrum_columns(draws, options["power_scale"])
        units = dict.fromkeys(draws, u.one) | {
            parameter.name: u.Unit(parameter.unit) for parameter in SPECTRUM
        }
    flagged = sum(bool(lens.flags) for lens in lenses)
    estimate = estimate.adding(
        [DOUBTFUL_LENSES] if flagged else [], lenses=len(lenses), flagged_lenses=flagged
    )
    meta = {
        "task": "lens",
        "backend": method,
        "seed": seed,
        "options": options,
        "conventions": CONVENTIONS,
    }
    meta["priors"] = {name: prior.describe() for name, prior in _FLAT.items() if name in draws}
    meta["versions"] = {"astrobnn": __version__}
    return Posterior(
        draws, units, estimate.flags, "", estimate.diagnostics, meta, dict(estimate.arrays).copy
    )


def population(
    posteriors: Iterable[Posterior], scatter: bool = False, *, draws: int = 1000, seed: int = 0
) -> Posterior:
    """The spectrum that a sample of lenses shares, under flat priors.

    Each lens's grid has its own prior divided out, so the grids multiply.

    Parameters
    ----------
    posteriors
        Fits of single lenses. Failed ones are left out, with a warning.
    scatter
        If true, each lens has its own spectrum, from Gaussians that are cut to the ranges.
        ``log_variance`` and ``beta`` are then their means, beside ``log_variance_scatter`` and
        ``beta_scatter``.
    draws, seed
        As for `astrobnn.fit`.
    """
    lenses, rng = _lenses(posteriors), np.random.default_rng(seed)
    grids = np.array([lens.arrays["grid"] for lens in lenses])
    if scatter:
        return _posterior(_hierarchy(grids, draws, rng), lenses, "hierarchy", seed)
    total = np.log(grids + 1e-300).sum(0)
    grid = np.exp(total - total.max())
    return _posterior(
        Estimate(draw_from_grid(grid, _FLAT, draws, rng), arrays={"grid": grid / grid.sum()}),
        lenses,
        "product",
        seed,
    )


def average(posteriors: Iterable[Posterior], *, draws: int = 1000, seed: int = 0) -> Posterior:
    """The mean of the lenses' posteriors, which is as wide as one of them however many there are.

    It describes a typical lens, and is the closest match to the population result of Fagin et al.
    """
    lenses = _lenses(posteriors)
    grid = np.mean([lens.arrays["grid"] for lens in lenses], 0)
    estimate = Estimate(
        draw_from_grid(grid, _FLAT, draws, np.random.default_rng(seed)), arrays={"grid": grid}
    )
    return _posterior(estimate, lenses, "average", seed)


def _hierarchy(grids: np.ndarray, draws: int, rng: np.random.Generator) -> Estimate:
    """Means and spreads, each uniform; a spread reaches from one cell to half of the range."""
    grids = grids.reshape(len(grids), -1, 2, grids.shape[2] // 2, 2).sum((2, 4))
    first, second = cell_centres(grids.shape[1])
    least, most = np.transpose(list(RANGES.values()))
    low, high = (
        np.append(least, (most - least) / grids.shape[1]),
        np.append(most, (most - least) / 2),
    )

    def evaluate(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        inside, weights = np.clip(points, low, high), []
        for i, axis in enumerate((first[:, 0], second[0])):
            gaussian = np.exp(-0.5 * ((axis - inside[:, i, None]) / inside[:, i + 2, None]) ** 2)
            weights.append(gaussian / gaussian.sum(1, keepdims=True))
        evidence = np.log(np.vecdot(weights[0] @ grids, weights[1]) + 1e-300).sum(0)
        return np.where((inside == points).all(1), evidence, -np.inf), points

    chain = run_chain(evaluate, rng.uniform(low, high, (WALKERS, 4)), draws, 5000, rng)
    names = [*RANGES, *(f"{name}_scatter" for name in RANGES)]
    estimate = Estimate(dict(zip(names, chain.draws.T, strict=True)))
    return estimate.adding([] if chain.converged else [flags.NOT_CONVERGED], ess=chain.ess)


def trend(
    posteriors: Iterable[Posterior],
    values: Any,
    errors: Any = 0,
    parameter: str = "log_variance",
    *,
    seed: int = 0,
) -> Posterior:
    """Straight lines through draws of a parameter against a property of the lenses.

    This is the method of Fagin et al. (2024, figure 16). The posterior has ``slope``,
    ``intercept`` and ``r_squared``. The priors pull each lens towards the middle of the range,
    so a true slope comes out too shallow: use it to look for a trend, not to measure one.

    Parameters
    ----------
    posteriors
        Fits of single lenses.
    values, errors
        The property of each lens, such as its redshift, and its standard deviation.
    parameter
        The column to fit.
    seed
        As for `astrobnn.fit`.
    """
    given, x = list(posteriors), u.Quantity(values)
    if x.shape != (len(given),) or not np.isfinite(x).all():
        raise InputError(f"give one finite value for each of the {len(given)} lenses")
    kept, lenses = [flags.FAILED not in lens.flags for lens in given], _lenses(given)
    if len(lenses) < 3 or np.ptp(x.value[kept]) == 0 or parameter not in lenses[0]:
        raise InputError(f"a trend needs three lenses with {parameter}, and values that differ")
    rng, count = np.random.default_rng(seed), 10_000
    xs = rng.normal(x.value, u.Quantity(errors, x.unit).value, (count, len(x)))[:, kept]
    ys = np.transpose([rng.choice(lens.draws[parameter], count) for lens in lenses])
    dx, dy = xs - xs.mean(1, keepdims=True), ys - ys.mean(1, keepdims=True)
    slope = np.vecdot(dx, dy) / np.vecdot(dx, dx)
    draws = {
        "slope": slope,
        "intercept": ys.mean(1) - slope * xs.mean(1),
        "r_squared": slope * np.vecdot(dx, dy) / np.vecdot(dy, dy),
    }
    unit = lenses[0].units[parameter]
    arrays = {
        "values": x.value[kept],
        "percentiles": np.array([lens.percentiles()[parameter] for lens in lenses]),
    }
    estimate = Estimate(draws, {"parameter": parameter}, arrays=arrays)
    return _posterior(
        estimate,
        lenses,
        "trend",
        seed,
        {"slope": unit / x.unit, "intercept": unit, "r_squared": u.one},
    )
