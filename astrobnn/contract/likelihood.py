"""All that optimisers and samplers know of the data: a linear Gaussian system.

For any values of the few nonlinear parameters, the *shape*,

    data = amplitudes @ design(shape) + modes @ mode_columns + unit white noise.

A model that is not linear in its modes is linearised about an `Anchor`, which the optimiser moves.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from astrobnn.contract.estimate import Estimate
from astrobnn.contract.parameters import Values
from astrobnn.contract.scene import Variance


@dataclass(frozen=True, eq=False)
class Anchor:
    """A state of a fit, or as much of one as is known."""

    values: Values = field(default_factory=dict)
    #: The modes of each component that has a field, by its name.
    modes: Mapping[str, np.ndarray] = field(default_factory=dict)
    #: The strength of each `Variance`, and of each term of the noise, by its name.
    strengths: Mapping[str, float] = field(default_factory=dict)


class Block(NamedTuple):
    """What a unit of one amplitude adds to a stretch of the data."""

    where: slice
    #: A row for each shape, or one row if it is the same for all.
    rows: np.ndarray


@dataclass(frozen=True, eq=False)
class Modes:
    """The linear terms that have Gaussian priors. They count from their prior means."""

    #: What a unit of each mode adds to the data, as (mode, datum).
    columns: np.ndarray
    variances: tuple[Variance, ...]
    #: For each component with a field: where its modes are among all, and their prior mean.
    owners: Mapping[str, tuple[slice, np.ndarray]] = field(default_factory=dict)

    #: For each datum, from 0 to 1: how clear a view of the background it gives.
    clearness: Any = 1.0
    #: The data in stretches, each with the indices of the only modes that touch it. Giving them
    #: saves time when most modes belong to one band.
    stretches: tuple[tuple[slice, np.ndarray], ...] = ()
    #: For each owner, the signal-to-noise ratio of its object. Owners that belong to one object
    #: have the same, and the target's come first.
    signals: Mapping[str, float] = field(default_factory=dict)

    @cached_property
    def gram(self) -> np.ndarray:
        """The products of the columns with each other."""
        return self.gram_under(None)

    def gram_under(self, weights: np.ndarray | None) -> np.ndarray:
        """The same, once each datum of the columns is multiplied by its weight."""
        if not self.stretches:
            whole = self.columns if weights is None else self.columns * weights
            return whole @ whole.T
        total = np.zeros((len(self.columns),) * 2)
        for where, rows in self.stretches:
            part = self.columns[rows, where] * (1 if weights is None else weights[where])
            total[np.ix_(rows, rows)] += part @ part.T
        return total

    def combined(self, coefficients: np.ndarray) -> np.ndarray:
        """What each row of coefficients adds to the data."""
        if not self.stretches:
            return coefficients @ self.columns
        return np.hstack(
            [coefficients[:, rows] @ self.columns[rows, at] for at, rows in self.stretches]
        )

    def joined(self, owner: str, columns: np.ndarray, variance: Variance) -> Modes:
        """These modes and some more, whose prior mean is zero."""
        added = np.arange(len(columns)) + len(self.columns)
        where = slice(added[0], added[-1] + 1)
        return replace(
            self,
            columns=np.vstack([self.columns, columns]),
            variances=(*self.variances, replace(variance, first=variance.first + where.start)),
            owners={**self.owners, owner: (where, np.zeros(len(columns)))},
            stretches=tuple((at, np.append(rows, added)) for at, rows in self.stretches),
        )

    def by_component(self, coefficients: np.ndarray) -> dict[str, np.ndarray]:
        """Each component's modes, from rows of all."""
        return {
            name: mean + coefficients[..., where] for name, (where, mean) in self.owners.items()
        }


class Likelihood(ABC):
    """A linear Gaussian system, which holds near its anchor."""

    anchor: Anchor

    @property
    @abstractmethod
    def data(self) -> np.ndarray:
        """The data, in units of their errors."""

    @property
    @abstractmethod
    def amplitudes(self) -> tuple[str, ...]:
        """The names of the linear parameters that are sampled."""

    @property
    @abstractmethod
    def modes(self) -> Modes:
        """The linear terms that are marginalised."""

    @abstractmethod
    def design(self, shapes: Values, shifts: np.ndarray | None = None) -> list[Block]:
        """A block for each amplitude, for arrays of the nonlinear parameters.

        With a row of `shifts` for each shape, the model is linearised not about the anchor's modes,
        but about those so far from them.
        """

    @abstractmethod
    def moved(self, anchor: Anchor) -> Likelihood:
        """The system about another anchor."""

    @abstractmethod
    def report(self, draws: Values, best: Anchor, coefficients: np.ndarray) -> Estimate:
        """An estimate of these draws, with the images of the best fit and all of its modes."""

    def completed(self, estimate: Estimate) -> Estimate:
        """An estimate whose modes are drawn, with any parameters that they stand for."""
        return estimate

    @property
    def gaussian(self) -> bool:
        """Whether the noise is Gaussian. If it is not, `excess_chi2` says by how much."""
        return True

    def excess_chi2(self, models: np.ndarray) -> np.ndarray:
        """For rows of ``amplitudes @ design``: -2 log likelihood, less its Gaussian stand-in."""
        return np.zeros(len(models))

    def measure_noise(self, residual: np.ndarray, leverage: np.ndarray) -> dict[str, float]:
        """Strengths for the noise's terms, from a fit's residual.

        `leverage` is the share of each datum's noise that the fit has absorbed.
        """
        return {}

    def noise_change(self, strengths: Mapping[str, float]) -> float:
        """The share by which these strengths would change the errors, where that matters most."""
        return 0.0
