"""The best fit of a problem, by Levenberg-Marquardt steps."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from astrobnn import flags
from astrobnn.contract.chart import Chart
from astrobnn.contract.estimate import Estimate
from astrobnn.contract.likelihood import Anchor, Block
from astrobnn.contract.parameters import Values
from astrobnn.errors import InputError
from astrobnn.inference.problem import Problem, superpose

#: The finite-difference step. Single precision leaves its differences about three digits.
STEP = 2e-3
#: A bound costs one unit of chi² when it is passed by this share of the prior's width.
WALL = 2e-3
#: No step crosses more than this share of the prior, where the linear model is worthless.
LONGEST = 0.5


def stencil(chart: Chart, point: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A point and its neighbour along each coordinate, and how far away those are."""
    steps = np.maximum(STEP * np.minimum(chart.width, 1), 1e-5 * np.abs(point))
    return point + np.vstack([0 * steps, np.diag(steps)]), steps


class Tangents(NamedTuple):
    """A model, and the ways in which the sampled parameters can change it."""

    model: np.ndarray
    #: Its derivative along each coordinate, at fixed amplitudes.
    slopes: np.ndarray
    #: The image of a unit of each amplitude, and whether that depends on the coordinates.
    units: np.ndarray
    shaped: list[bool]


def tangents(problem: Problem, point: np.ndarray, values: Values) -> Tangents:
    """The model at a point of the chart, with the amplitudes among these values."""
    likelihood, size = problem.likelihood, problem.likelihood.data.size
    points, steps = stencil(problem.chart, point)
    blocks = likelihood.design(problem.chart.decode(points)[0])
    amplitudes = np.tile([values[name] for name in likelihood.amplitudes], (len(points), 1))
    models = superpose(blocks, amplitudes, size)
    units = superpose([Block(at, rows[:1]) for at, rows in blocks], np.eye(len(blocks)), size)
    shaped = [len(block.rows) > 1 for block in blocks]
    return Tangents(models[0], (models[1:] - models[0]) / steps[:, None], units, shaped)


@dataclass(frozen=True, eq=False)
class Optimum:
    """A problem at its best fit, with the Gaussian that matches it there."""

    #: The likelihood and the priors.
    problem: Problem
    #: The shape in the problem's chart, and every parameter by name.
    point: np.ndarray
    values: Values
    #: Chi² with the modes marginalised, and with the prior's pull.
    cost: float
    #: The cost's Hessian and gradient, both halved, without the bounds.
    hessian: np.ndarray
    gradient: np.ndarray
    #: The residual before the modes, and then its derivative along each coordinate.
    residuals: np.ndarray
    #: How far each bound is passed, and how that changes with the coordinates.
    excess: np.ndarray
    normals: np.ndarray
    #: False if the search gave up before it came to rest.
    converged: bool = True

    @classmethod
    def at(cls, problem: Problem, point: np.ndarray) -> Optimum:
        """Evaluate the cost and its derivatives at a point."""
        chart = problem.chart
        points, steps = stencil(chart, point)
        with np.errstate(all="ignore"):
            values, rows = problem.best(points)
            rows[1:] = (rows[1:] - rows[0]) / steps[:, None]
            products, excess = problem.marginal.products(rows), chart.excess(values)
            pull = (point - chart.centre) / chart.width
            cost = products[0, 0] + pull @ pull + np.sum((np.maximum(excess[0], 0) / WALL) ** 2)
            gradient = products[0, 1:] + pull / chart.width
            hessian = products[1:, 1:] + np.diag(chart.width**-2.0)
        cost = cost if np.isfinite(cost + hessian.sum()) else np.inf
        best = {name: float(column[0]) for name, column in values.items()}
        normals = (excess[1:] - excess[0]).T / steps
        return cls(problem, point, best, cost, hessian, gradient, rows, excess[0], normals)

    @property
    def covariance(self) -> np.ndarray:
        """The Laplace covariance, in the chart."""
        return np.linalg.inv(self.hessian)

    def step(self, damping: float) -> tuple[np.ndarray, float]:
        """A damped Gauss-Newton step that respects the bounds, and the gain that it predicts."""
        damped = self.hessian + damping * np.diag(np.diag(self.hessian))
        active = self.excess > 0
        for _ in range(4):
            walls, depth = self.normals[active] / WALL, self.excess[active] / WALL
            gradient = self.gradient + walls.T @ depth
            step = -np.linalg.solve(damped + walls.T @ walls, gradient)
            passed = self.excess + self.normals @ step > 0
            if (passed == active).all():
                break
            active = passed
        after = np.maximum(self.excess + self.normals @ step, 0) / WALL
        before = np.maximum(self.excess, 0) / WALL
        gain = -2 * self.gradient @ step - step @ self.hessian @ step
        return step, float(gain + before @ before - after @ after)

    @cached_property
    def coefficients(self) -> np.ndarray:
        """The best values of all the likelihood's modes."""
        marginal = self.problem.marginal
        return marginal.to_modes @ (marginal.explain @ self.residuals[0])

    @cached_property
    def anchor(self) -> Anchor:
        """This fit, as the start of another."""
        likelihood = self.problem.likelihood
        modes = {**likelihood.anchor.modes, **likelihood.modes.by_component(self.coefficients)}
        return Anchor(self.values, modes, {**likelihood.anchor.strengths, **self.problem.strengths})

    def estimate(
        self, draws: Values, rng: np.random.Generator, explained: np.ndarray | None = None
    ) -> Estimate:
        """An `Estimate` of these draws, with their modes, the best model and the noise.

        Passing what `Problem.sample` found `explained` for them saves rendering them again.
        """
        problem, likelihood = self.problem, self.problem.likelihood
        estimate = likelihood.report(draws, self.anchor, self.coefficients)
        if likelihood.modes.owners:
            explained = problem.explained(draws) if explained is None else explained
            owned = np.r_[tuple(where for where, _ in likelihood.modes.owners.values())]
            coefficients = np.zeros((len(explained), owned.max() + 1))
            coefficients[:, owned] = problem.marginal.draw(explained, owned, rng)
            modes = likelihood.modes.by_component(coefficients)
            estimate = likelihood.completed(replace(estimate, modes=modes))
        if self.converged:
            return estimate
        return estimate.adding([flags.NOT_CONVERGED], ["The best fit did not come to rest."])


def evaluate(problem: Problem, values: Values) -> Optimum:
    """The problem at some values, or at the nearest that its priors allow."""
    return Optimum.at(problem, problem.chart.encode(problem.chart.inside(values)))


def descend(best: Optimum, tolerance: float = 0.05, steps: int = 30) -> Optimum:
    """Step downhill until less than `tolerance` of chi² is left to gain."""
    problem, damping = best.problem, 1e-4
    if not np.isfinite(best.cost):
        raise InputError("the model cannot be evaluated within these priors. Check their ranges")
    for _ in range(steps):
        step, gain = best.step(damping)
        if 0 <= gain < tolerance or damping > 1e4:
            return best
        step /= max(1, np.max(np.abs(step) / problem.chart.width) / LONGEST)
        trial = Optimum.at(problem, best.point + step)
        if trial.cost < best.cost:
            best, damping = trial, damping / 5
        else:
            damping = max(10 * damping, 1e-2)
    return replace(best, converged=False)
