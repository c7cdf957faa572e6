"""A posterior to explore: a likelihood and its priors."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from astrobnn.contract.chart import Chart
from astrobnn.contract.likelihood import Block, Likelihood
from astrobnn.contract.parameters import Values
from astrobnn.contract.priors import Priors, log_prior
from astrobnn.inference.amplitudes import best_amplitudes, draw_amplitudes
from astrobnn.inference.marginal import Marginal

#: Draws in memory at once.
CHUNK = 256
#: A mode follows the shape by no more than this, as a straight ridge is then a poor guide.
FARTHEST_SHIFT = 1.5


class Sample(NamedTuple):
    """Rows of a posterior's parameters."""

    values: Values
    #: The log posterior, over the density from which the amplitudes were drawn. So it is an
    #: unbiased estimate of the marginal in the chart, which keeps samplers exact.
    log_density: np.ndarray
    #: What the modes explain of each row's residual, from which they can be drawn too.
    explained: np.ndarray


class Ridge(NamedTuple):
    """How the best modes follow the shape.

    A profile and its field can trade light, so a posterior reaches far along this ridge. The model
    is linearised along it, as about one point it would be wrong at the ends.
    """

    point: np.ndarray
    #: As (coordinate, mode).
    slopes: np.ndarray

    def shifts(self, points: np.ndarray) -> np.ndarray:
        """How far the modes have moved at rows of coordinates."""
        return np.clip((points - self.point) @ self.slopes, -FARTHEST_SHIFT, FARTHEST_SHIFT)


def superpose(blocks: list[Block], amplitudes: np.ndarray, size: int) -> np.ndarray:
    """The model for each row of amplitudes."""
    models = np.zeros((len(amplitudes), size))
    for (where, rows), amplitude in zip(blocks, amplitudes.T, strict=True):
        models[:, where] += amplitude[:, None] * rows
    return models


@dataclass(frozen=True, eq=False)
class Problem:
    """Samplers move in the `chart`, which holds the shape. Amplitudes and modes follow from it."""

    likelihood: Likelihood
    priors: Priors
    chart: Chart
    #: The strengths of the modes' priors.
    strengths: Mapping[str, float] = field(default_factory=dict)
    ridge: Ridge | None = None

    def following(self, ridge: Ridge) -> Problem:
        """The same problem, linearised along a ridge."""
        result = replace(self, ridge=ridge)
        vars(result)["marginal"] = self.marginal  # it does not depend on the ridge
        return result

    @cached_property
    def marginal(self) -> Marginal:
        """The modes, integrated out."""
        return Marginal.of(self.likelihood.modes, self.strengths)

    @cached_property
    def amplitude_priors(self) -> Priors:
        """The priors of the linear parameters, in the likelihood's order."""
        return {name: self.priors[name] for name in self.likelihood.amplitudes}

    def design(self, points: np.ndarray, shapes: Values) -> list[Block]:
        """The likelihood's design for rows of coordinates, which stand for these shapes."""
        return self.likelihood.design(shapes, self.ridge and self.ridge.shifts(points))

    def products(self, blocks: list[Block], count: int) -> tuple[np.ndarray, np.ndarray]:
        """`Marginal.block_products` of the data and then the blocks, for `count` shapes."""
        data = Block(slice(None), self.likelihood.data[None])
        gram, explained = self.marginal.block_products([data, *blocks])
        return (
            np.broadcast_to(gram, (count, *gram.shape[1:])),
            np.broadcast_to(explained, (count, *explained.shape[1:])),
        )

    def best(self, points: np.ndarray) -> tuple[Values, np.ndarray]:
        """For rows of coordinates: all values at their best amplitudes, and the residuals."""
        shapes, _ = self.chart.decode(points)
        blocks, data = self.design(points, shapes), self.likelihood.data
        gram, _ = self.products(blocks, len(points))
        amplitudes = best_amplitudes(gram, self.amplitude_priors, shapes)
        values = shapes | dict(zip(self.amplitude_priors, amplitudes.T, strict=True))
        return values, data - superpose(blocks, amplitudes, data.size)

    def log_prior(self, points: np.ndarray) -> np.ndarray:
        """The log prior density in the chart."""
        values, log_volume = self.chart.decode(points)
        return log_prior(self.chart.priors, values) + log_volume

    def sample(self, points: np.ndarray, rng: np.random.Generator) -> Sample:
        """For rows of coordinates: all values, with the amplitudes drawn, and their posterior."""
        shapes, _ = self.chart.decode(points)
        total = self.log_prior(points)
        amplitudes = np.full((len(points), len(self.amplitude_priors)), np.nan)
        explained = np.zeros((len(points), len(self.marginal.explain)))
        allowed = np.flatnonzero(np.isfinite(total))
        for start in range(0, len(allowed), CHUNK):
            rows = allowed[start : start + CHUNK]
            some = {name: column[rows] for name, column in shapes.items()}
            with np.errstate(all="ignore"):
                blocks = self.design(points[rows], some)
                gram, parts = self.products(blocks, len(rows))
                amplitudes[rows], log_weights = self.weigh(blocks, gram, some, rng)
                explained[rows] = parts[:, 0] - np.einsum(
                    "bi,bik->bk", amplitudes[rows], parts[:, 1:]
                )
            total[rows] += log_weights
        values = shapes | dict(zip(self.amplitude_priors, amplitudes.T, strict=True))
        return Sample(values, np.where(np.isfinite(total), total, -np.inf), explained)

    def weigh(
        self, blocks: list[Block], gram: np.ndarray, shapes: Values, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """Amplitudes drawn for each shape, and their log posterior over their proposal density."""
        priors = self.amplitude_priors
        amplitudes, log_proposal = draw_amplitudes(gram, priors, shapes, rng)
        mix = np.column_stack([np.ones(len(gram)), -amplitudes])
        chi2 = np.einsum("bi,bij,bj->b", mix, gram, mix)
        if not self.likelihood.gaussian:
            models = superpose(blocks, amplitudes, self.likelihood.data.size)
            chi2 += self.likelihood.excess_chi2(models)
        values = shapes | dict(zip(priors, amplitudes.T, strict=True))
        return amplitudes, log_prior(priors, values) - chi2 / 2 - log_proposal

    def explained(self, values: Values) -> np.ndarray:
        """The last field of a `Sample`, for draws that were made in some other way."""
        pieces, data = [], self.likelihood.data
        for start in range(0, len(next(iter(values.values()))), CHUNK):
            some = {name: column[start : start + CHUNK] for name, column in values.items()}
            amplitudes = np.column_stack([some[name] for name in self.amplitude_priors])
            models = superpose(self.design(self.chart.encode(some), some), amplitudes, data.size)
            pieces.append((data - models) @ self.marginal.explain.T)
        return np.vstack(pieces)
