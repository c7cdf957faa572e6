"""Adaptive importance sampling with Pareto smoothing (Vehtari et al. 2024, arXiv:1507.02646)."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import special

from astrobnn.inference.optimum import Optimum
from astrobnn.inference.problem import Problem, Sample
from astrobnn.inference.proposals import Mixture, Student, adapted, effective, laplace, log_parts

#: Above this Pareto shape, the weights cannot be trusted.
WORST_K = 0.7
#: Rounds of drawing and adapting, at most. Each may draw up to this many times the effective draws
#: wanted, or this share of all the draws so far.
ROUNDS, LARGEST_ROUND, GROWTH = 13, 1.5, 0.35
#: The first round is this share of the effective draws wanted, and at least so many draws.
FIRST_SHARE, FEWEST_FIRST = 0.8, 128
#: With fewer draws than this that the posterior allows, there is nothing to adapt to.
FEWEST_FINITE = 30


def pareto_smooth(log_weights: np.ndarray) -> tuple[np.ndarray, float]:
    """Normalised weights whose tail is that of a fitted Pareto distribution, and its shape k."""
    weights = np.exp(log_weights - log_weights.max())
    size = int(min(len(weights) / 5, 3 * len(weights) ** 0.5))
    order = np.argsort(weights)
    cut, tail = weights[order[-size - 1]], order[-size:]
    x = weights[tail] - cut
    if x[size // 4] <= 1e-100:
        return weights / weights.sum(), 0.0 if cut > 0.5 else np.inf
    # The estimator of Zhang & Stephens (2009), and the paper's weak prior on k.
    grid = 30 + int(size**0.5)
    b = 1 / x[-1] + (1 - np.sqrt(grid / (np.arange(grid) + 0.5))) / (3 * x[int(size / 4 + 0.5) - 1])
    shapes = np.log1p(-b[:, None] * x).mean(axis=1)
    best = b @ special.softmax(size * (np.log(-b / shapes) - shapes - 1))
    k = np.log1p(-best * x).mean()
    scale, k = -k / best, (size * k + 5) / (size + 10)
    quantiles = np.expm1(-k * np.log1p(-(np.arange(size) + 0.5) / size)) / k
    weights[tail] = np.minimum(cut + scale * quantiles, 1)
    return weights / weights.sum(), float(k)


def resample(weights: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Indices of equally weighted draws, by systematic resampling, in random order."""
    edges = np.cumsum(weights)
    return rng.permutation(
        np.searchsorted(edges, (np.arange(count) + rng.random()) / count * edges[-1])
    )


@dataclass(frozen=True)
class Weighted:
    """Weighted draws, and the evidence that they can be trusted."""

    points: np.ndarray
    sample: Sample
    weights: np.ndarray
    ess: float
    pareto_k: float
    #: What the last round drew from.
    proposals: Mixture


def importance_sample(best: Optimum, wanted: float, rng: np.random.Generator) -> Weighted:
    """Draw until `wanted` draws are effective, or until the budget is spent.

    Every draw is weighed against the mixture of all proposals so far (Cornuet et al. 2012).
    """
    problem, first = best.problem, laplace(best)
    proposals: Mixture = [(first, 1)]
    size = max(int(FIRST_SHARE * wanted), FEWEST_FIRST)
    tried: Mixture = []
    points, samples, mixture = np.empty((0, len(best.point))), [], np.empty(0)
    for _ in range(ROUNDS):
        new = []
        for proposal, share in proposals:
            drawn, count = _allowed(problem, proposal, max(int(size * share), 1), rng)
            new.append(drawn)
            tried.append((proposal, count))
        samples.append(problem.sample(np.vstack(new), rng))
        points = np.vstack([points, *new])
        log_density = np.concatenate([sample.log_density for sample in samples])
        if np.isfinite(log_density).sum() < FEWEST_FINITE:
            weights, ess, k = np.zeros(len(points)), 0.0, np.inf
            break
        mixture = _mixed(tried, len(proposals), points, mixture)
        weights, k = pareto_smooth(log_density - mixture)
        ess = effective(weights)
        if ess >= wanted and k < WORST_K:
            break
        proposals = adapted(first, points, log_density - mixture)
        size = _next_size(wanted, ess, len(points))
    values = {name: np.concatenate([s.values[name] for s in samples]) for name in problem.priors}
    whole = Sample(values, log_density, np.vstack([sample.explained for sample in samples]))
    return Weighted(points, whole, weights, ess, k, proposals)


def _mixed(tried: Mixture, new: int, points: np.ndarray, known: np.ndarray) -> np.ndarray:
    """The log density of all proposals, given that of all but the `new` ones at the old points."""
    old = np.logaddexp.reduce([known, *log_parts(tried[-new:], points[: len(known)])])
    return np.append(old, np.logaddexp.reduce(log_parts(tried, points[len(known) :])))


def _next_size(wanted: float, ess: float, drawn: int) -> int:
    """Draws enough to reach `wanted` at the rate so far, in whole batches of the renderer."""
    # With enough of them, what is wanting is a better tail, which takes many more.
    need = 1.1 * (wanted - ess) * drawn / ess if ess < wanted else GROWTH * drawn
    most = max(LARGEST_ROUND * wanted, GROWTH * drawn)
    return 32 * int(np.clip(need, 0.3 * wanted, most) // 32 + 1)


def _allowed(
    problem: Problem, proposal: Student, count: int, rng: np.random.Generator
) -> tuple[np.ndarray, int]:
    """About `count` draws that the prior allows, and how many were drawn to get them."""
    points = proposal.sample(count, rng)
    allowed = np.isfinite(problem.log_prior(points))
    if allowed.mean() < 0.7:
        points = proposal.sample(int(count / max(allowed.mean(), 0.02)), rng)
        allowed = np.isfinite(problem.log_prior(points))
    return points[allowed], len(points)
