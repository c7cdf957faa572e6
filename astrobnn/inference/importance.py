"""Adaptive importance sampling with Pareto smoothing (Vehtari et al. 2024, arXiv:1507.02646)."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import special

from astrobnn.contract.priors import Values
from astrobnn.inference.likelihood import Problem
from astrobnn.inference.optimum import Optimum
from astrobnn.inference.proposals import Student, adapted, effective, first_mixture

#: Above this Pareto shape, the weights cannot be trusted.
WORST_K = 0.7
ROUNDS = 8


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
    values: Values
    weights: np.ndarray
    ess: float
    pareto_k: float


def importance_sample(best: Optimum, wanted: float, rng: np.random.Generator) -> Weighted:
    """Draw until `wanted` draws are effective, or until the budget is spent.

    Every draw is weighed against the mixture of all proposals so far (Cornuet et al. 2012).
    """
    problem: Problem = best.problem
    proposals = first = first_mixture(best)
    size = max(int(0.8 * wanted), 128)
    tried: list[tuple[Student, int]] = []
    points, log_posterior = np.empty((0, len(best.point))), np.empty(0)
    values: Values = {name: np.empty(0) for name in problem.priors}
    for _ in range(ROUNDS):
        new = []
        for proposal, share in proposals:
            drawn, count = _allowed(problem, proposal, int(size * share), rng)
            new.append(drawn)
            tried.append((proposal, count))
        more, log_more = problem.sample(np.vstack(new), rng)
        points, log_posterior = np.vstack([points, *new]), np.append(log_posterior, log_more)
        values = {name: np.append(values[name], more[name]) for name in values}
        if np.isfinite(log_posterior).sum() < 30:
            return Weighted(points, values, np.zeros(len(points)), 0.0, np.inf)
        mixture = np.logaddexp.reduce([np.log(n) + p.log_density(points) for p, n in tried])
        weights, k = pareto_smooth(log_posterior - mixture)
        ess = effective(weights)
        if ess >= wanted and k < WORST_K:
            break
        proposals = adapted(best, first, points, log_posterior - mixture)
        need = 1.1 * (wanted - ess) * len(points) / ess
        size = 32 * int(np.clip(need, 0.3 * wanted, 1.5 * wanted) // 32 + 1)
    return Weighted(points, values, weights, ess, k)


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
