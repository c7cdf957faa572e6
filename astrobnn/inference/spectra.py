"""A random field of unknown strength in a linear Gaussian model, for every strength at once.

One eigendecomposition makes the field's modes independent under both the prior and the data. Its
evidence and its posterior are then sums over those, whatever the strength.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import linalg

from astrobnn.inference.separable import Quadratic, inverse_root


@dataclass(frozen=True, eq=False)
class Eliminated:
    """A quadratic cost whose first parameters have been integrated out under a Gaussian prior."""

    #: The cost of the others, counted from zero.
    rest: Quadratic
    #: If those are zero, the first have this mean, and this root of their covariance.
    mean: np.ndarray
    root: np.ndarray
    #: How that mean follows the others, as (other, first).
    slopes: np.ndarray

    @classmethod
    def of(
        cls, cost: Quadratic, point: np.ndarray, mean: np.ndarray, widths: np.ndarray
    ) -> Eliminated:
        """For a cost near a point, and the prior of as many parameters as `mean` has."""
        first, precision = len(mean), cost.precision
        pull = cost.pull + precision @ (point - np.pad(mean, (0, len(point) - first)))
        root = inverse_root(precision[:first, :first], widths)[0]
        shared, own = precision[first:, :first] @ root.T, root @ pull[:first]
        rest = Quadratic(precision[first:, first:] - shared @ shared.T, pull[first:] - shared @ own)
        return cls(rest, mean + own @ root, root, -shared @ root)

    def draw(self, others: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Draws of the first parameters, for rows of the others."""
        noise = rng.standard_normal((len(others), len(self.mean)))
        return self.mean + others @ self.slopes + noise @ self.root


@dataclass(frozen=True, eq=False)
class Spectrum:
    """Modes whose prior variances are a known shape times a strength."""

    #: Takes the independent combinations to the modes, as (mode, combination).
    basis: np.ndarray
    #: What the data say of each combination, whose prior variance is the strength.
    precision: np.ndarray
    pull: np.ndarray

    @classmethod
    def of(cls, cost: Quadratic, widths: np.ndarray) -> Spectrum:
        """For modes with these prior standard deviations at a strength of one."""
        scaled = (cost.precision * widths * widths[:, None]).astype("f4")
        values, vectors = linalg.eigh(scaled, driver="evd", check_finite=False)
        basis = widths[:, None] * vectors
        # Single precision finds the directions well, and the smallest values badly.
        values = np.maximum(np.einsum("ij,ij->j", basis, cost.precision @ basis), 0)
        return cls(basis, values, cost.pull @ basis)

    def _variances(self, strengths: np.ndarray) -> np.ndarray:
        """Of the combinations' posterior, as (strength, combination)."""
        return strengths[:, None] / (1 + strengths[:, None] * self.precision)

    def log_evidence(self, strengths: np.ndarray) -> np.ndarray:
        """For each strength, over that of no field."""
        occam = np.log1p(strengths[:, None] * self.precision).sum(1)
        return (self._variances(strengths) @ self.pull**2 - occam) / 2

    def draw(self, strengths: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """A draw of the modes for each strength."""
        variances = self._variances(strengths)
        noise = rng.standard_normal(variances.shape)
        return (variances * self.pull + variances**0.5 * noise) @ self.basis.T

    def beside(self, strengths: np.ndarray, cross: np.ndarray, alone: Quadratic) -> Quadratic:
        """The costs of other terms, one at a time, with the field marginalised.

        `cross` has their products with the modes, as (term, mode), and `alone` the precision and
        the pull of each without the field. The answer's are as (strength, term).
        """
        shared, variances = cross @ self.basis, self._variances(strengths)
        return Quadratic(
            alone.precision - variances @ (shared**2).T,
            alone.pull - (variances * self.pull) @ shared.T,
        )
