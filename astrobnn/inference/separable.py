"""Models whose linear terms, and so their determinant, change with the nonlinear parameters.

    data = weights @ columns(point) + unit white noise

The weights have Gaussian priors and are integrated out exactly. What is left is minimised over the
point by variable projection (Golub & Pereyra 1973). Columns are many and long, so they are kept in
single precision, and only their products in double.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Protocol, TypeVar

import numpy as np
from scipy import linalg

#: Products in single precision are wrong by less than this share, which is added to a diagonal.
ROUNDING = 2e-6
#: A step that finds less than this share of the expected curvature teaches nothing of the Hessian.
FLATTEST = 0.02


class Quadratic(NamedTuple):
    """A cost near a point, as ``step @ precision @ step - 2 * pull @ step``, without priors."""

    precision: np.ndarray
    pull: np.ndarray


def inverse_root(gram: np.ndarray, widths: np.ndarray) -> tuple[np.ndarray, float]:
    """R, with R.T @ R the posterior covariance of weights with these prior widths.

    Also returns the log of the determinant of their prior covariance over their posterior one.
    """
    scaled = gram * widths * widths[:, None]
    scaled.flat[:: len(gram) + 1] = scaled.diagonal() * (1 + ROUNDING) + 1
    factor = linalg.cholesky(scaled, lower=True, overwrite_a=True, check_finite=False)
    volume = 2 * float(np.log(factor.diagonal()).sum())
    return linalg.lapack.dtrtri(factor, lower=True, overwrite_c=True)[0] * widths, volume


@dataclass(frozen=True, eq=False)
class LinearFit:
    """The posterior of the weights, for one set of columns."""

    #: As (weight, datum), in units of the errors.
    columns: np.ndarray
    data: np.ndarray
    #: The standard deviation of each weight's prior, which has a mean of zero.
    widths: np.ndarray
    gram: np.ndarray

    @classmethod
    def of(cls, columns: np.ndarray, data: np.ndarray, widths: np.ndarray) -> LinearFit:
        """Multiply the columns out."""
        return cls(columns, data, widths, (columns @ columns.T).astype(float))

    @cached_property
    def _factors(self) -> tuple[np.ndarray, float]:
        return inverse_root(self.gram, self.widths)

    @cached_property
    def covariance(self) -> np.ndarray:
        """Of the weights."""
        return self._factors[0].T @ self._factors[0]

    @cached_property
    def weights(self) -> np.ndarray:
        """Their most probable values."""
        root = self._factors[0]
        return root.T @ (root @ (self.columns @ self.data))

    @cached_property
    def residual(self) -> np.ndarray:
        """The data less the best model."""
        return self.data - self.weights.astype(self.columns.dtype) @ self.columns

    @cached_property
    def complexity(self) -> float:
        """What the weights add to chi² in the cost: their prior, and Occam's factor."""
        return float(np.sum((self.weights / self.widths) ** 2)) + self._factors[1]

    @cached_property
    def cost(self) -> float:
        """-2 log evidence, less the noise's own normalisation."""
        return float(np.sum(np.square(self.residual, dtype=float))) + self.complexity

    @property
    def measured(self) -> np.ndarray:
        """For each weight, from 0 to 1: how far the data decide it, and not the prior."""
        root = self._factors[0]
        return np.maximum(1 - np.einsum("ij,ij->j", root, root) / self.widths**2, 1e-9)

    def unexplained(self, tangents: np.ndarray) -> np.ndarray:
        """Changes of the model, less what the weights can mimic, and with what that costs them.

        The products of these rows are those of the tangents with the weights marginalised.
        """
        dtype = self.columns.dtype
        mimic = (tangents @ self.columns.T) @ self.covariance
        left = np.empty((len(tangents), len(self.data) + len(self.widths)), dtype)
        np.subtract(tangents, mimic.astype(dtype) @ self.columns, out=left[:, : len(self.data)])
        left[:, len(self.data) :] = mimic / self.widths
        return left


class Trial(Protocol):
    """A separable model, solved at one point."""

    @property
    def point(self) -> np.ndarray:
        """The nonlinear parameters."""

    @property
    def cost(self) -> float:
        """-2 log evidence of the linear terms."""

    @property
    def pull(self) -> np.ndarray:
        """Minus half of that cost's gradient."""


T = TypeVar("T", bound=Trial)


def descend_separable(
    best: T,
    solve: Callable[[np.ndarray], T],
    precision: np.ndarray,
    prior: tuple[np.ndarray, np.ndarray],
    steps: int,
    tolerance: float,
) -> T:
    """Step downhill until less than `tolerance` is left to gain, trying `steps` points at most.

    `prior` is the mean and the widths of a Gaussian. `precision` is half the cost's Hessian at the
    start. A new one costs far more than a gradient, so it is updated by the BFGS formula.
    """
    mean, widths = prior

    def total(trial: T) -> float:
        return trial.cost + float(np.sum(((trial.point - mean) / widths) ** 2))

    def pull(trial: T) -> np.ndarray:
        return trial.pull - (trial.point - mean) / widths**2

    root, length = inverse_root(precision, widths)[0], 1.0
    covariance = root.T @ root
    for left in range(steps, 0, -1):
        step = length * covariance @ pull(best)
        expected = float(step @ pull(best))
        if expected < tolerance:
            break
        trial = solve(best.point + step)
        gain = total(best) - total(trial)
        if not gain > 0:
            # To the minimum of the parabola through both costs, with the slope at the start.
            length *= max(expected / (2 * expected - gain), 0.2) if np.isfinite(gain) else 0.2
            continue
        if left > 1 and step @ (change := pull(best) - pull(trial)) > FLATTEST * expected * length:
            covariance = _updated(covariance, step, change)
        best, length = trial, 1.0
    return best


def _updated(covariance: np.ndarray, step: np.ndarray, change: np.ndarray) -> np.ndarray:
    """The inverse Hessian that a step and its change of the gradient imply."""
    curvature, seen = step @ change, covariance @ change
    half = np.outer(step, step * (1 + change @ seen / curvature) / 2 - seen) / curvature
    return covariance + half + half.T
