"""What importance sampling draws from: mixtures of Student's t, which follow the posterior."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy import special

from astrobnn.inference.optimum import Optimum

#: Degrees of freedom of a proposal. Its tails must be heavier than the posterior's.
FREEDOM = 8
#: Weights are tempered until this many are effective, so that a few cannot steer a proposal.
STEADY = 60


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


def laplace(best: Optimum) -> Student:
    """The Laplace approximation, with heavier tails."""
    covariance = best.covariance
    # At a bound, the posterior is the tail of a Gaussian whose peak lies a little beyond it.
    beyond = -covariance @ best.gradient
    mean = best.point + beyond / max(1, np.sqrt(beyond @ best.hessian @ beyond))
    return Student(mean, np.linalg.cholesky(covariance))


def adapted(start: Student, points: np.ndarray, log_weights: np.ndarray) -> Mixture:
    """Proposals that follow weighted draws: one for all of them, and one for each end."""
    weights = np.exp(log_weights - log_weights.max())
    while effective(weights) < min(STEADY, np.count_nonzero(weights) / 2):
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
