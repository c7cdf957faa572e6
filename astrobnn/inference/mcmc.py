"""Ensemble MCMC with emcee, run until its autocorrelation time says that it has converged."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from astrobnn import flags
from astrobnn.contract.estimate import Estimate
from astrobnn.contract.priors import Uniform
from astrobnn.errors import InputError
from astrobnn.inference.importance import Weighted, importance_sample
from astrobnn.inference.optimum import Optimum

WALKERS = 64
#: A chain must be this many autocorrelation times long. The estimate of that time averages over
#: the walkers, so 64 of them need fewer than the 50 that emcee's manual gives for 32.
LENGTH = 30


@dataclass(frozen=True)
class Chain:
    """Draws of a run, and whether they can be trusted."""

    draws: np.ndarray
    ess: float
    steps: int
    converged: bool


def run_chain(
    evaluate: Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]],
    start: np.ndarray,
    draws: int,
    max_steps: int,
    rng: np.random.Generator,
) -> Chain:
    """Sample from rows of `start`. `evaluate` gives the log density and the columns to keep."""
    import emcee

    sampler = emcee.EnsembleSampler(
        *start.shape,
        lambda points: list(zip(*evaluate(points), strict=True)),
        # Differential evolution mixes several times faster than the stretch move, which is
        # kept because it alone brings home a walker that is far out.
        moves=[(emcee.moves.DEMove(sigma=0.2), 0.85), (emcee.moves.StretchMove(), 0.15)],
        vectorize=True,
    )
    seeded = np.random.RandomState(rng.integers(2**32)).get_state()
    state, more = emcee.State(start, random_state=seeded), min(200, max_steps)
    while True:
        state = sampler.run_mcmc(state, more, skip_initial_state_check=True)
        steps = sampler.iteration
        with np.errstate(invalid="ignore"):
            tau = float(
                np.nan_to_num(sampler.get_autocorr_time(discard=steps // 5, tol=0), nan=steps).max()
            )
        needed = tau * max(LENGTH, 0.6 * draws / len(start))
        more = int(min(1.05 * needed - steps + 20, steps, max_steps - steps))
        if steps >= needed or more <= 0:
            break
    kept = sampler.get_blobs(discard=steps // 5).reshape((steps - steps // 5) * len(start), -1)
    rows = rng.choice(len(kept), draws, replace=draws > len(kept))
    return Chain(kept[rows], len(kept) / max(tau, 1), steps, steps >= needed)


def walkers_near(best: Optimum, rng: np.random.Generator) -> np.ndarray:
    """Starts for the walkers: about the best fit, or where a prior's own shape may lead."""
    problem = best.problem
    if not all(isinstance(prior, Uniform) for prior in problem.priors.values()):
        # A mixture has gaps, in which the best fit may lie, and modes that the data rule out.
        return walkers_among(importance_sample(best, 2 * WALKERS, rng), best, rng)
    return _scattered(best, rng)


def walkers_among(found: Weighted, best: Optimum, rng: np.random.Generator) -> np.ndarray:
    """Starts for the walkers out of weighted draws, if enough of those have any weight."""
    if np.count_nonzero(found.weights) > 2 * WALKERS:
        return found.points[rng.choice(len(found.points), WALKERS, False, found.weights)]
    return _scattered(best, rng)


def _scattered(best: Optimum, rng: np.random.Generator) -> np.ndarray:
    """Draws about the best fit, as widely scattered as the priors allow."""
    chart = best.problem.chart
    centre = chart.encode(chart.inside(best.values))
    scales = np.geomspace(0.7, 1e-3, 40 * WALKERS)[:, None]
    points = centre + scales * rng.multivariate_normal(0 * centre, best.covariance, len(scales))
    return points[np.isfinite(best.problem.log_prior(points))][:WALKERS]


def sample_optimum(
    best: Optimum, start: np.ndarray, draws: int, max_steps: int, rng: np.random.Generator
) -> Estimate:
    """Sample a problem, with walkers that begin at rows of `start`."""
    problem = best.problem

    def evaluate(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        values, log_posterior, _ = problem.sample(points, rng)
        return log_posterior, np.column_stack([values[name] for name in problem.priors])

    chain = run_chain(evaluate, start, draws, max_steps, rng)
    if not np.isfinite(chain.draws).all():
        raise InputError("no model within the priors explains this image. Check their ranges")
    estimate = best.estimate(dict(zip(problem.priors, chain.draws.T, strict=True)), rng)
    doubts = [] if chain.converged else [flags.NOT_CONVERGED]
    return estimate.adding(doubts, ess=chain.ess, steps=chain.steps, sampler="mcmc")
