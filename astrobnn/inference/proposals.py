"""What importance sampling draws from: mixtures of Student's t, which follow the posterior."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy import special

from astrobnn.contract.priors import Maybe
from astrobnn.inference.optimum import Optimum

#: Degrees of freedom of a proposal. Its tails must be heavier than the posterior's.
FREEDOM = 8
#: The least share of the draws that either of two models gets.
LEAST_SHARE = 0.12


@cache
def _lattice_steps(size: int) -> np.ndarray:
    """The square roots of the first primes (Richtmyer 1951)."""
    primes = [n for n in range(2, 10 * size) if all(n % d for d in range(2, n))]
    return np.sqrt(primes[:size])


@dataclass(frozen=True)
class Student:
    """A multivariate t distribution, from its mean and the Cholesky factor of its scale."""

    mean: np.ndarray
    root: np.ndarray

    def sample(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Rows of draws from a randomly shifted lattice, which covers more evenly than chance."""
        steps = _lattice_steps(len(self.mean) + 1)
        u = ((rng.random(len(steps)) + np.outer(np.arange(count), steps)) % 1).clip(1e-12)
        chi2 = special.chdtri(FREEDOM, u[:, :1])
        return self.mean + special.ndtri(u[:, 1:]) @ self.root.T / np.sqrt(chi2 / FREEDOM)

    def log_density(self, points: np.ndarray) -> np.ndarray:
        """Up to a constant that depends on the dimension alone."""
        z = (points - self.mean) @ np.linalg.inv(self.root).T
        power = (FREEDOM + len(self.mean)) / 2
        return -power * np.log1p(np.vecdot(z, z) / FREEDOM) - np.log(np.diag(self.root)).sum()


#: Proposals, each with its share of the draws.
Mixture = list[tuple[Student, float]]


def effective(weights: np.ndarray) -> float:
    """The number of equally weighted draws that these weights are worth."""
    return float(weights.sum() ** 2 / (weights @ weights))


def _switch(best: Optimum) -> int | None:
    """The coordinate whose sign chooses between two models, if there is one."""
    chart = best.problem.chart
    return next((i for i, k in enumerate(chart.free) if isinstance(chart.priors[k], Maybe)), None)


def first_mixture(best: Optimum) -> Mixture:
    """The Laplace approximation, for each model."""
    covariance = best.covariance
    # At a bound, the posterior is the tail of a Gaussian whose peak lies a little beyond it.
    beyond = -covariance @ best.gradient
    mean = best.point + beyond / max(1, np.sqrt(beyond @ best.hessian @ beyond))
    if (i := _switch(best)) is None:
        return [(Student(mean, np.linalg.cholesky(covariance)), 1)]

    # Above zero the switch is a strength. The other coordinates follow it along a straight ridge.
    chart, axis = best.problem.chart, np.arange(len(mean)) == i
    low, high = chart.priors[chart.free[i]].bounds({})
    onset = Optimum.at(best.problem, np.where(axis, 0, best.point))
    ridge = onset.covariance[i] / onset.covariance[i, i]
    slope = onset.gradient @ ridge + chart.centre[i] / chart.width[i] ** 2
    curvature = 1 / onset.covariance[i, i] - chart.width[i] ** -2
    strengths = high * np.geomspace(1e-4, 1, 80)
    gain = -slope * strengths - curvature * strengths**2 / 2
    mass = np.exp(gain - gain.max()) * np.gradient(strengths)
    middle = np.average(strengths, weights=mass)
    variance = np.average((strengths - middle) ** 2, weights=mass) + (1e-4 * high) ** 2
    share = np.clip(
        mass.sum() / (mass.sum() - low * np.exp(-gain.max())), LEAST_SHARE, 1 - LEAST_SHARE
    )
    rest = covariance * np.outer(~axis, ~axis)
    without = Student(mean, np.linalg.cholesky(rest + np.diag(axis) * low**2 / 12))
    root = np.linalg.cholesky(rest + variance * np.outer(ridge, ridge))
    return [(without, 1 - share), (Student(np.where(axis, 0, mean) + middle * ridge, root), share)]


def adapted(best: Optimum, first: Mixture, points: np.ndarray, log_weights: np.ndarray) -> Mixture:
    """Proposals that follow the weighted draws of each model."""
    i = _switch(best)
    model = np.zeros(len(points), int) if i is None else 1 * (points[:, i] > 0)
    weights = np.exp(log_weights - log_weights.max())
    mixture = []
    for index, (start, _) in enumerate(first):
        rows = (model == index) & np.isfinite(log_weights)
        share = max(weights[rows].sum() / weights.sum(), LEAST_SHARE)
        parts = _follow(start, points[rows], log_weights[rows]) if rows.any() else [(start, 1)]
        mixture += [(proposal, share * part) for proposal, part in parts]
    return mixture


def _follow(start: Student, points: np.ndarray, log_weights: np.ndarray) -> Mixture:
    """One proposal for all the draws, and one for each end of them."""
    weights = np.exp(log_weights - log_weights.max())
    while effective(weights) < min(60, np.count_nonzero(weights) / 2):
        weights = weights**0.8
    # A curved posterior is covered by cutting it where the first proposal is most wrong.
    z = (points - start.mean) @ np.linalg.inv(start.root).T
    direction = np.linalg.eigh((z.T * weights * np.vecdot(z, z)) @ z)[1][:, -1]
    order = np.argsort(z @ direction)
    quantile = np.empty(len(points))
    quantile[order] = np.cumsum(weights[order]) / weights.sum()
    mixture = []
    for low, high, share in ((0, 1, 0.5), (0, 0.25, 0.25), (0.75, 1, 0.25)):
        part = weights * ((quantile >= low) & (quantile <= high + 1e-9))
        if part.any():
            mean, count = part @ points / part.sum(), effective(part)
            scatter = ((points - mean).T * part) @ (points - mean) / part.sum()
            blend = (count * scatter + 4 * start.root @ start.root.T) / (count + 2)
            mixture.append((Student(mean, np.linalg.cholesky(blend)), share))
    return mixture
