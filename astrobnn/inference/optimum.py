"""The best fit, by Levenberg-Marquardt steps, and the noise that is measured around it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from astrobnn.contract.estimator import Estimate
from astrobnn.contract.priors import Priors, Values
from astrobnn.errors import InputError
from astrobnn.images.observation import Observation
from astrobnn.inference.likelihood import LEVELS, Problem
from astrobnn.scene.canvas import split
from astrobnn.scene.covariance import Noise, share_structure
from astrobnn.scene.noise import fit_plane, measure_noise

#: The finite-difference step. Single precision leaves its differences about three digits.
STEP = 2e-3
#: A bound costs one unit of chi² when it is passed by this share of the prior's width.
WALL = 2e-3
#: The coarse model may differ from the exact one by this share before a finer one is used.
COARSEST = 0.025
#: The best model may differ from the anchor's by this chi² before it becomes the anchor.
FARTHEST = 9


@dataclass(frozen=True, eq=False)
class Optimum:
    """A problem at its best fit, with the Gaussian that matches it there."""

    problem: Problem
    point: np.ndarray
    values: Values
    #: Chi², with the prior's pull.
    cost: float
    #: The cost's Hessian and gradient, both halved, without the bounds.
    hessian: np.ndarray
    gradient: np.ndarray
    #: Each band's whitened residual, then that a step away along each coordinate.
    residuals: list[np.ndarray]
    #: How far each bound is passed, and how that changes with the coordinates.
    excess: np.ndarray
    normals: np.ndarray

    @classmethod
    def at(cls, problem: Problem, point: np.ndarray) -> Optimum:
        """Evaluate the cost and its derivatives at a point."""
        chart = problem.chart
        steps = np.maximum(STEP * np.minimum(chart.width, 1), 1e-5 * np.abs(point))
        with np.errstate(all="ignore"):
            values, residuals = problem.best(point + np.vstack([0 * steps, np.diag(steps)]))
            excess = chart.excess(values)
            pull = (point - chart.centre) / chart.width
            hessian, gradient = np.diag(chart.width**-2.0), pull / chart.width
            cost = pull @ pull + np.sum((np.maximum(excess[0], 0) / WALL) ** 2)
            products, common = np.zeros((len(point) + 1,) * 2), []
            for binned, rows in zip(problem.bands, residuals, strict=True):
                if binned.band.informs_shape:
                    table = np.vstack([rows[0], (rows[1:] - rows[0]) / steps[:, None]])
                    products += table * binned.noise.signs(binned.target.size) @ table.T
                    common += [table[:, -binned.noise.shared :]] if binned.noise.shared else []
            if common:
                products -= sum(common) @ np.transpose(sum(common))
            cost += products[0, 0]
            gradient, hessian = gradient + products[0, 1:], hessian + products[1:, 1:]
        cost = cost if np.isfinite(cost + hessian.sum()) else np.inf
        best = {name: float(column[0]) for name, column in values.items()}
        normals = (excess[1:] - excess[0]).T / steps
        return cls(problem, point, best, cost, hessian, gradient, residuals, excess[0], normals)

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

    def drift(self) -> float:
        """The chi² between this model and the anchor's, in the band where that is most."""
        return max(
            (rows[0] - b.residuals(b.anchor)[0]) ** 2 @ b.noise.signs(b.target.size)
            for b, rows in zip(self.problem.bands, self.residuals, strict=True)
        )

    def noises(self) -> list[Noise]:
        """Measure each band's noise, allowing for what the fit has absorbed."""
        problem, noises = self.problem, []
        shape, amplitudes = split(problem.task, self.values, problem.observation)
        shapes = {name: [value] for name, value in shape.items()}
        for binned, own, rows in zip(problem.bands, amplitudes, self.residuals, strict=True):
            if binned.band.white:
                noises.append(Noise())
                continue
            free = tuple(k for k in own if not problem.priors[k + binned.band.suffix].fixed)
            parts = binned.canvas.components(problem.task, shapes, tuple(own))
            absorbed = [
                (part[0] * np.sqrt(binned.weight)).ravel()
                for name, part in zip(own, parts, strict=True)
                if name in free
            ]
            absorbed += list(rows[1:] - rows[0]) if binned.band.informs_shape else []
            noises.append(
                measure_noise(
                    rows[0], np.array(absorbed), binned.weight, binned.edges, binned.band.crowded
                )
            )
        first = problem.bands[0]
        alike = all(
            b.band.informs_shape
            and b.counts is None
            and b.band.data.shape == first.band.data.shape
            and np.allclose(b.band.to_first, first.band.to_first, atol=0.5 / max(b.band.data.shape))
            and all(map(np.array_equal, b.edges, first.edges))
            for b in problem.bands
        )
        return share_structure(noises) if alike else noises

    def estimate(self, draws: Values) -> Estimate:
        """An `Estimate` of these draws, with the model and what was measured of the noise."""
        diagnostics: dict[str, Any] = {}
        arrays, chi2, pixels = {}, 0.0, 0
        for binned in self.problem.bands:
            band, model = binned.band, np.asarray(binned.model)
            if binned.noise.correlated:
                arrays["sky_plane" + band.suffix] = plane = fit_plane(
                    band.data - model, band.weight
                )
                model = model + plane
            arrays["model" + band.suffix] = model
            variance = np.maximum(model, 1e-10) / band.gain if band.gain else band.sigma**2
            stated = band.diagnostics.get("error_scale", 1.0)
            chi2 += np.sum((band.data - model) ** 2 / variance, where=~band.mask) * stated**2
            pixels += int(np.sum(~band.mask))
            if not band.white:
                found = binned.noise.report() | {"noise_scale": binned.noise.scale * stated}
                diagnostics |= {name + band.suffix: value for name, value in found.items()}
        free = sum(not prior.fixed for prior in self.problem.priors.values())
        return Estimate(
            draws, {"reduced_chi2": chi2 / (pixels - free), **diagnostics}, arrays=arrays
        )


def descend(problem: Problem, start: Values, tolerance: float = 0.05, steps: int = 30) -> Optimum:
    """Step downhill until less than `tolerance` of chi² is left to gain."""
    best, damping = Optimum.at(problem, problem.chart.encode(problem.chart.inside(start))), 1e-4
    if not np.isfinite(best.cost):
        raise InputError("the model cannot be evaluated within these priors. Check their ranges")
    for _ in range(steps):
        step, gain = best.step(damping)
        if 0 <= gain < tolerance or damping > 1e4:
            break
        # No step crosses more than a fraction of the prior, where the linear model is worthless.
        step /= max(1, np.max(np.abs(step) / problem.chart.width) / 0.5)
        trial = Optimum.at(problem, best.point + step)
        if trial.cost < best.cost:
            best, damping = trial, damping / 5
        else:
            damping = max(10 * damping, 1e-2)
    return best


def rough_optimum(task: Any, observation: Observation, priors: Priors, start: Values) -> Optimum:
    """A fit on the coarse canvas alone, with the stated errors. It follows a far move."""
    for _ in range(3):
        problem = Problem.around(task, observation, priors, start, exact=False)
        best = descend(problem, start, tolerance=0.5)
        before, after, start = task.focus(start), task.focus(best.values), best.values
        if np.hypot(after.x - before.x, after.y - before.y) < 1 + 2 * after.core:
            break
    return best


def optimize(
    task: Any, observation: Observation, priors: Priors, start: Values | None = None
) -> Optimum:
    """Find the best fit of a task that `Renders`, and anchor the likelihood there.

    The search begins at `start`, or at the task's own guess. A fit that the task made in
    `Task.prepare` is kept unless that search beats it.
    """
    values, level = observation.start, 0
    if not priors.keys() <= values.keys():
        guess = task.guess(observation) | values | (start or {})
        values, start = rough_optimum(task, observation, priors, guess).values, None
    for _ in range(6):
        problem = Problem.around(task, observation, priors, values, level)
        level = problem.level
        if max(band.coarseness for band in problem.bands) > COARSEST and level + 1 < len(LEVELS):
            level += 1
            continue
        anchor = Optimum.at(problem, problem.chart.encode(problem.chart.inside(values)))
        problem = problem.with_noise(anchor.noises())
        best = descend(problem, values)
        if start:
            rival = descend(problem, values | start, tolerance=1, steps=4)
            best = descend(problem, rival.values) if rival.cost < best.cost - 1 else best
            start = None
        values = best.values
        if best.drift() < FARTHEST:
            break
    return best
