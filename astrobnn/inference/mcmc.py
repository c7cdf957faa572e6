"""Ensemble MCMC with emcee, run until its autocorrelation time says that it has converged."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import special

from astrobnn import flags
from astrobnn.contract.estimate import Estimate
from astrobnn.errors import InputError
from astrobnn.inference.importance import Weighted, importance_sample
from astrobnn.inference.optimum import Optimum
from astrobnn.inference.proposals import Mixture, log_parts

#: The fewest walkers, and the fewest for each dimension. emcee needs more than two.
WALKERS, WALKERS_PER_DIMENSION = 64, 3
#: A chain must be this many autocorrelation times long. The estimate of that time averages over
#: the walkers, so 64 of them need fewer than the 50 that emcee's manual gives for 32.
LENGTH = 30
#: The relative numbers of steps that are differential evolution, stretch moves, and jumps. The
#: first mixes several times faster than the second, which alone brings home a distant walker.
EVOLUTION, STRETCH, JUMPS = 0.85, 0.15, 2.0
#: Half of the jumps are fresh draws from a proposal. The rest go at least this share of the way.
SHORTEST_JUMP = 0.15


@dataclass(frozen=True)
class Chain:
    """Draws of a run, and whether they can be trusted."""

    draws: np.ndarray
    ess: float
    steps: int
    converged: bool


def _jump(
    points: np.ndarray, guide: Mixture, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """New points, and the log of their Hastings factor.

    This is the Crank-Nicolson step of Cotter et al. (2013), for a mixture of t distributions: a
    point's part and scale are drawn given the point, and it moves within that Gaussian. Unlike a
    random walk's, its steps need not shrink as the dimensions grow.
    """
    before = log_parts(guide, points)
    owner = np.argmax(before + rng.gumbel(size=before.shape), 0)
    fresh, new = rng.random(len(points)) < 0.5, np.empty_like(points)
    owner[fresh] = rng.choice(
        len(guide), fresh.sum(), p=special.softmax(np.log([s for _, s in guide]))
    )
    step = SHORTEST_JUMP ** rng.random((len(points), 1))
    for index, (part, _) in enumerate(guide):
        near, far = (owner == index) & ~fresh, (owner == index) & fresh
        z, size = part.whitened(points[near]), len(part.mean)
        scale2 = (part.freedom + np.vecdot(z, z)) / rng.chisquare(part.freedom + size, len(z))
        noise = np.sqrt(scale2)[:, None] * rng.standard_normal(z.shape)
        moved = np.sqrt(1 - step[near] ** 2) * z + step[near] * noise
        new[near], new[far] = (
            part.mean + moved @ part.root.T,
            part.sample(far.sum(), rng, evenly=False),
        )
    return new, np.logaddexp.reduce(before) - np.logaddexp.reduce(log_parts(guide, new))


def run_chain(
    evaluate: Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]],
    start: np.ndarray,
    draws: int,
    max_steps: int,
    rng: np.random.Generator,
    guide: Mixture | None = None,
) -> Chain:
    """Sample from rows of `start`. `evaluate` gives the log density and the columns to keep.

    A `guide` that is roughly like the posterior lets walkers jump. The answer does not rest on it.
    """
    import emcee

    moves = [(emcee.moves.DEMove(sigma=0.2), EVOLUTION), (emcee.moves.StretchMove(), STRETCH)]
    if guide:
        moves.append((emcee.moves.MHMove(lambda points, _: _jump(points, guide, rng)), JUMPS))

    sampler = emcee.EnsembleSampler(
        *start.shape,
        lambda points: list(zip(*evaluate(points), strict=True)),
        moves=moves,
        vectorize=True,
    )
    seeded = np.random.RandomState(rng.integers(2**32)).get_state()
    state, more = emcee.State(start, random_state=seeded), min(200, max_steps)
    while True:
        # A walker whose amplitudes fell in a prior's gap has no density until it first moves.
        with np.errstate(invalid="ignore"):
            state = sampler.run_mcmc(state, more, skip_initial_state_check=True)
            steps = sampler.iteration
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


class Walkers(NamedTuple):
    """Where walkers start, and a mixture that is roughly like the posterior, if one is known."""

    points: np.ndarray
    guide: Mixture | None = None


def walkers_near(best: Optimum, rng: np.random.Generator) -> Walkers:
    """Walkers about the best fit, from a short run of importance sampling.

    That also finds where a prior's own shape leads: a mixture has gaps, in which the best fit may
    lie, and modes that the data rule out.
    """
    return walkers_among(importance_sample(best, 2 * _count(best), rng), best, rng)


def walkers_among(found: Weighted, best: Optimum, rng: np.random.Generator) -> Walkers:
    """Walkers out of weighted draws, if enough of those have any weight."""
    if np.count_nonzero(found.weights) <= 2 * _count(best):
        return Walkers(_scattered(best, rng))
    rows = rng.choice(len(found.points), _count(best), False, found.weights)
    return Walkers(found.points[rows], found.proposals)


def _count(best: Optimum) -> int:
    return max(WALKERS, 2 * (WALKERS_PER_DIMENSION * len(best.point) // 2))


def _scattered(best: Optimum, rng: np.random.Generator) -> np.ndarray:
    """Draws about the best fit, as widely scattered as the priors allow."""
    chart = best.problem.chart
    centre = chart.encode(chart.inside(best.values))
    scales = np.geomspace(0.7, 1e-3, 40 * _count(best))[:, None]
    points = centre + scales * rng.multivariate_normal(0 * centre, best.covariance, len(scales))
    return points[np.isfinite(best.problem.log_prior(points))][: _count(best)]


def sample_optimum(
    best: Optimum, start: Walkers, draws: int, max_steps: int, rng: np.random.Generator
) -> Estimate:
    """Sample a problem, from these walkers."""
    problem = best.problem

    def evaluate(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        values, log_posterior, _ = problem.sample(points, rng)
        return log_posterior, np.column_stack([values[name] for name in problem.priors])

    chain = run_chain(evaluate, start.points, draws, max_steps, rng, start.guide)
    if not np.isfinite(chain.draws).all():
        raise InputError("no model within the priors explains this image. Check their ranges")
    estimate = best.estimate(dict(zip(problem.priors, chain.draws.T, strict=True)), rng)
    doubts = [] if chain.converged else [flags.NOT_CONVERGED]
    return estimate.adding(doubts, ess=chain.ess, steps=chain.steps, sampler="mcmc")
