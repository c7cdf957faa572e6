"""What samplers propose from: mixtures of Student's t, which follow the posterior."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np
from scipy import special

from astrobnn.inference.optimum import Optimum

#: Degrees of freedom of a proposal, whose tails must be heavier than the posterior's. It has as
#: many as it has dimensions if that is more, or most of its draws would be in those tails.
FREEDOM = 8
#: Up to so many dimensions, a few hundred points of a lattice cover more evenly than chance does,
#: and a few hundred draws can show how a posterior curves.
FEW_DIMENSIONS = 12
#: Weights are tempered until this many are effective, so that a few cannot steer a proposal.
STEADY = 60
#: A mixture has at most so many parts, each of which needs so many effective draws a dimension.
MOST_PARTS, DRAWS_PER_DIMENSION = 8, 3
#: Steps of expectation and maximisation that fit it.
EM_STEPS = 5
#: One proposal for all of the draws keeps this share, in case the parts leave gaps.
BROAD_SHARE = 0.2
#: A covariance is blended with so many draws' worth of a wider one, and is then widened this much.
PRIOR_DRAWS, WIDENING = 3, 1.1


@cache
def _lattice_steps(size: int) -> np.ndarray:
    """The square roots of the first primes (Richtmyer 1951)."""
    primes = [n for n in range(2, 10 * size) if all(n % d for d in range(2, n))]
    return np.sqrt(primes[:size])


def _lattice(count: int, size: int, rng: np.random.Generator) -> np.ndarray:
    """Rows of uniform numbers, from a randomly shifted lattice."""
    return (rng.random(size) + np.outer(np.arange(count), _lattice_steps(size))) % 1


@dataclass(frozen=True)
class Student:
    """A multivariate t distribution, from its mean and the Cholesky factor of its scale."""

    mean: np.ndarray
    root: np.ndarray

    @property
    def freedom(self) -> int:
        """Its degrees of freedom."""
        return max(FREEDOM, len(self.mean))

    @cached_property
    def _inverse_root(self) -> np.ndarray:
        return np.linalg.inv(self.root)

    def whitened(self, points: np.ndarray) -> np.ndarray:
        """Rows of points, in the coordinates in which it is round and of unit scale."""
        return (points - self.mean) @ self._inverse_root.T

    def sample(self, count: int, rng: np.random.Generator, evenly: bool = True) -> np.ndarray:
        """Rows of draws. Unless they are spread `evenly`, they are independent."""
        size = len(self.mean) + 1
        on_lattice = evenly and len(self.mean) <= FEW_DIMENSIONS
        u = (_lattice(count, size, rng) if on_lattice else rng.random((count, size))).clip(1e-12)
        chi2 = special.chdtri(self.freedom, u[:, :1])
        return self.mean + special.ndtri(u[:, 1:]) @ self.root.T / np.sqrt(chi2 / self.freedom)

    def log_density(self, points: np.ndarray) -> np.ndarray:
        """Up to a constant that depends on the dimension alone."""
        z, power = self.whitened(points), (self.freedom + len(self.mean)) / 2
        return -power * np.log1p(np.vecdot(z, z) / self.freedom) - np.log(np.diag(self.root)).sum()


#: Proposals, each with its share of the draws.
Mixture = list[tuple[Student, float]]


def log_parts(mixture: Mixture, points: np.ndarray) -> np.ndarray:
    """The log density that each part of a mixture adds at some points, as (part, point)."""
    return np.array([np.log(share) + part.log_density(points) for part, share in mixture])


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
    """Proposals that follow weighted draws: one for all of them, and some along their curve."""
    weights, size = np.exp(log_weights - log_weights.max()), len(start.mean)
    while effective(weights) < min(max(STEADY, 4 * size), np.count_nonzero(weights) / 2):
        weights = weights**0.8
    counts = weights > 1e-4 * weights.mean()
    points, weights = points[counts], weights[counts]
    whole = _matched(start, points, weights)
    parts = min(int(effective(weights) / (DRAWS_PER_DIMENSION * size)), MOST_PARTS)
    if parts < 2 or size > FEW_DIMENSIONS:
        return [(whole, 1)]
    shares = _slices(start, points, weights, parts)
    for _ in range(EM_STEPS):
        owned = [own for own in shares * weights if own.sum() > 1e-3 * weights.sum()]
        mixture = [(_matched(start, points, own), own.sum() / weights.sum()) for own in owned]
        shares = special.softmax(log_parts(mixture, points), 0)
    # The ends of a posterior are where a proposal is too thin, so small parts get extra draws.
    rest = 1 - BROAD_SHARE
    return [(whole, BROAD_SHARE), *((p, rest * (s + 1 / len(mixture)) / 2) for p, s in mixture)]


def _slices(start: Student, points: np.ndarray, weights: np.ndarray, parts: int) -> np.ndarray:
    """Which of equal parts each point is in, once they are cut where `start` is most wrong."""
    z = start.whitened(points)
    direction = np.linalg.eigh((z.T * weights * np.vecdot(z, z)) @ z)[1][:, -1]
    order, quantile = np.argsort(z @ direction), np.empty(len(points))
    quantile[order] = np.cumsum(weights[order]) / weights.sum()
    return 1.0 * (
        np.minimum((quantile * parts).astype(int), parts - 1) == np.arange(parts)[:, None]
    )


def _matched(start: Student, points: np.ndarray, weights: np.ndarray) -> Student:
    """A proposal with the mean and covariance of weighted draws, as far as they tell them."""
    z, count, size = start.whitened(points), effective(weights), len(start.mean)
    mean = weights @ z / weights.sum()
    variances, axes = np.linalg.eigh(((z - mean).T * weights) @ (z - mean) / weights.sum())
    if size > FEW_DIMENSIONS:
        # Chance alone spreads the eigenvalues this far (Marchenko & Pastur 1967). Following that
        # noise in many dimensions would cost far more than it could gain.
        spread, typical = np.sqrt(size / count), max(np.median(variances), 1)
        by_chance = np.abs(np.sqrt(np.abs(variances) / typical) - 1) < spread
        variances = np.where(by_chance, typical, variances)
    else:
        variances = WIDENING * variances
    variances = (count * variances + PRIOR_DRAWS) / (count + PRIOR_DRAWS)
    root = start.root @ np.linalg.cholesky((axes * variances) @ axes.T)
    return Student(start.mean + start.root @ mean, root)
