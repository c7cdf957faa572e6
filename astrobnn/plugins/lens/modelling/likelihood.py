"""The lens as a `Likelihood`, for samplers: exact in the mass, and linear in all else."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from astrobnn.contract.chart import Chart
from astrobnn.contract.estimate import Estimate
from astrobnn.contract.likelihood import Anchor, Block, Likelihood, Modes
from astrobnn.contract.normal import Normal
from astrobnn.contract.parameters import Values
from astrobnn.contract.priors import Priors, Uniform
from astrobnn.contract.scene import Variance
from astrobnn.inference.optimum import Optimum, descend, evaluate
from astrobnn.inference.problem import Problem, Ridge
from astrobnn.inference.separable import inverse_root
from astrobnn.plugins.lens.modelling import mass
from astrobnn.plugins.lens.modelling.noise import grown
from astrobnn.plugins.lens.modelling.substructure import Linearised

#: The one amplitude, which is fixed at one, as the source's own terms are among the modes.
ARCS = "arcs"
#: A mode's unit is this many of its prior's widths, so that a ridge may carry it as far as it goes.
UNIT = 4
#: Rays are traced where the source is brighter than this share of the noise, and around there.
LIT, AROUND = 0.2, 2
SAMPLED = len(mass.SMOOTH)


@dataclass(frozen=True, eq=False)
class LensLikelihood(Likelihood):
    """The `mass.SMOOTH` parameters are the shape. All else are modes, about a best fit.

    Those are the rest of a point, with the field at one spectrum, and then the linear terms.
    """

    linear: Linearised
    #: The Gaussian prior on a whole point.
    mean: np.ndarray
    widths: np.ndarray
    anchor: Anchor = field(default_factory=Anchor)

    @cached_property
    def _used(self) -> np.ndarray:
        return self.linear.solution.pixels.weights > 0

    @cached_property
    def _tangents(self) -> np.ndarray:
        """What a unit of each parameter beyond the shape adds, with the source fixed."""
        solution, rays = self.linear.solution, self.linear.solution.system.rays
        bends = rays.slopes(solution.point)[SAMPLED:], rays.modes
        own, waves = (solution.changes(each) for each in bends)
        return np.vstack([own, solution.psf_changes(), waves])[:, self._used]

    @cached_property
    def modes(self) -> Modes:
        """See `Likelihood.modes`."""
        fit = self.linear.solution.fit
        columns = np.vstack([self._tangents, fit.columns[:, self._used]])
        columns = UNIT * columns * np.append(self.widths[SAMPLED:], fit.widths)[:, None]
        prior = Variance("all", 0, np.eye(len(columns)), UNIT**-2.0, np.inf)
        return Modes(columns, (prior,))

    @cached_property
    def data(self) -> np.ndarray:
        """Shifted so that chi² has the slope that the determinant adds to it at the best fit."""
        linear, fit = self.linear, self.linear.solution.fit
        own = np.append(fit.residual, fit.weights / fit.widths)
        root = inverse_root(linear.cost.precision, self.widths)[0]
        shift = root.T @ (root @ (linear.cost.pull - linear.rows @ own)) @ linear.rows
        shift = shift[: len(fit.data)] + (shift[len(fit.data) :] * fit.widths) @ fit.columns
        return (fit.data + shift)[self._used]

    @property
    def amplitudes(self) -> tuple[str, ...]:
        """See `ARCS`."""
        return (ARCS,)

    @cached_property
    def _lit(self) -> np.ndarray:
        solution, frame = self.linear.solution, self.linear.solution.pixels.frame
        return grown(frame, np.abs(solution.amounts @ solution.images) > LIT * frame.sigma, AROUND)

    def _arcs(self, point: np.ndarray) -> np.ndarray:
        """The best source, seen through the lens and the PSF of a point."""
        solution, system, lit = self.linear.solution, self.linear.solution.system, self._lit
        landings = system.rays.trace(point).warp.landings
        scene = self._scene.copy()
        scene[lit] = solution.amounts @ system.blobs.images(
            landings[:, lit], system.footprint[:, lit]
        )
        transfer = system.transfer(point) * solution.pixels.noise.transfer(solution.pixels.frame)
        return (solution.pixels.frame.blur(scene, transfer) * solution.pixels.weights)[self._used]

    @cached_property
    def _scene(self) -> np.ndarray:
        return self.linear.solution.amounts @ self.linear.solution.images

    def points(self, shapes: Values, shifts: np.ndarray | None) -> np.ndarray:
        """Whole points, for arrays of the shape and rows of the modes' shifts."""
        table = np.column_stack([shapes[name] for name in mass.SMOOTH])
        points = np.tile(self.linear.solution.point, (len(table), 1))
        points[:, :SAMPLED] = table
        if shifts is not None:
            points[:, SAMPLED:] += UNIT * shifts[:, : len(self._tangents)] * self.widths[SAMPLED:]
        return points

    def design(self, shapes: Values, shifts: np.ndarray | None = None) -> list[Block]:
        """The arcs, less what the modes stand for, since those count from their priors' means."""
        points = self.points(shapes, shifts)
        rows = np.array([self._arcs(point) for point in points], float)
        rows -= (points - self.mean)[:, SAMPLED:].astype("f4") @ self._tangents
        return [Block(slice(None), rows - self._best_arcs)]

    @cached_property
    def _best_arcs(self) -> np.ndarray:
        solution = self.linear.solution
        return (solution.amounts @ solution.fit.columns[: len(solution.images)])[self._used]

    def moved(self, anchor: Anchor) -> LensLikelihood:
        """The same system: its source was laid out for the best fit, and stays."""
        return replace(self, anchor=anchor)

    def report(self, draws: Values, best: Anchor, coefficients: np.ndarray) -> Estimate:
        """The draws alone. The images are those of the fit that it was made from."""
        return Estimate(draws)


def optimum(linear: Linearised, given: Priors, prior: tuple[np.ndarray, np.ndarray]) -> Optimum:
    """The best fit as the core's samplers take it, under the user's priors and a Gaussian one."""
    likelihood = LensLikelihood(linear, *prior)
    priors: Priors = {
        name: given.get(name) or Normal(float(mean), float(width))
        for name, mean, width in zip(mass.SMOOTH, *prior, strict=False)
    }
    start = dict(zip(mass.SMOOTH, linear.solution.point, strict=False))
    problem = Problem(likelihood, priors | {ARCS: Uniform(1, 1)}, Chart(priors, start, {}))
    here, marginal = evaluate(problem, start), problem.marginal
    # The field makes up for much of a change in the smooth model, and only their sum is small.
    slopes = here.residuals[1:] @ marginal.explain.T @ marginal.to_modes.T
    return descend(evaluate(problem.following(Ridge(here.point, slopes)), start))
