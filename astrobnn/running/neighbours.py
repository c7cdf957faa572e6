"""Integrating out the neighbours, so that samplers move in the target's parameters alone.

The whole scene is optimised first. The neighbours are then taken to be linear in their parameters,
which makes those into more modes: this is Laplace's approximation, for the neighbours only.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import linalg

from astrobnn.contract.estimate import Estimate
from astrobnn.contract.likelihood import Anchor, Block, Likelihood, Modes
from astrobnn.contract.parameters import Values
from astrobnn.contract.scene import Variance
from astrobnn.inference.optimum import Optimum, tangents
from astrobnn.inference.problem import superpose
from astrobnn.scene.likelihood import SceneLikelihood

#: The name of the modes that stand for the neighbours' parameters.
OWNER = "neighbors' parameters"
#: A neighbour's amplitude has a prior as wide as itself plus so many sigmas: as good as free.
AMPLITUDE_SIGMAS = 30
#: A parameter within this share of its prior's width from a bound moves by no more than that.
AT_BOUND = 0.05


@dataclass(frozen=True, eq=False)
class TargetLikelihood(Likelihood):
    """The likelihood of a scene's target, near the best fit of the whole scene."""

    best: Optimum
    #: The names of the neighbours' parameters and amplitudes.
    others: frozenset[str]

    @cached_property
    def whole(self) -> SceneLikelihood:
        """The likelihood of the whole scene."""
        assert isinstance(self.best.problem.likelihood, SceneLikelihood)
        return self.best.problem.likelihood

    @property
    def anchor(self) -> Anchor:  # type: ignore[override]
        """That of the whole scene."""
        return self.whole.anchor

    @cached_property
    def amplitudes(self) -> tuple[str, ...]:
        """The target's and the sky's."""
        return tuple(name for name in self.whole.amplitudes if name not in self.others)

    @cached_property
    def _coordinates(self) -> list[int]:
        """Where the neighbours' parameters are in the chart of the whole scene."""
        return [i for i, name in enumerate(self.best.problem.chart.free) if name in self.others]

    @cached_property
    def _units(self) -> dict[str, np.ndarray]:
        """What a unit of each of the neighbours' amplitudes adds to the data."""
        scene = tuple(c for c in self.whole.scene if c.neighbor)
        blocks = self.whole.design_of(scene, self.best.values)
        images = superpose(list(blocks.values()), np.eye(len(blocks)), self.whole.data.size)
        return dict(zip(blocks, images, strict=True))

    @cached_property
    def _light(self) -> np.ndarray:
        return np.sum([self.best.values[name] * unit for name, unit in self._units.items()], 0)

    @cached_property
    def data(self) -> np.ndarray:
        """The data without the neighbours."""
        return self.whole.data - self._light

    @cached_property
    def modes(self) -> Modes:
        """The scene's modes, then the neighbours' coordinates and their amplitudes."""
        best = self.best
        slopes = tangents(best.problem, best.point, best.values).slopes[self._coordinates]
        amplitude_widths = [
            abs(best.values[name]) + AMPLITUDE_SIGMAS / (np.linalg.norm(unit) or np.inf)
            for name, unit in self._units.items()
        ]
        # A neighbour that has come to rest against a bound must not now pass through it.
        walls = best.normals[best.excess > -AT_BOUND][:, self._coordinates] / AT_BOUND
        precision = np.diag(best.problem.chart.width[self._coordinates] ** -2.0) + walls.T @ walls
        prior = linalg.block_diag(np.linalg.inv(precision), np.diag(np.square(amplitude_widths)))
        columns = np.vstack([slopes, *self._units.values()])
        return self.whole.modes.joined(OWNER, columns, Variance(OWNER, 0, prior, 1.0, np.inf))

    def design(self, shapes: Values, shifts: np.ndarray | None = None) -> list[Block]:
        """The target and the sky, in each band."""
        scene = tuple(c for c in self.whole.scene if not c.neighbor)
        return list(self.whole.design_of(scene, shapes, shifts).values())

    def moved(self, anchor: Anchor) -> Likelihood:
        """The whole scene about another anchor, where the neighbours must be fitted again."""
        return self.whole.moved(anchor)

    @property
    def gaussian(self) -> bool:
        """Whether no band holds Poisson counts."""
        return self.whole.gaussian

    def excess_chi2(self, models: np.ndarray) -> np.ndarray:
        """That of the whole scene, with the neighbours at their best."""
        return self.whole.excess_chi2(models + self._light)

    def report(self, draws: Values, best: Anchor, coefficients: np.ndarray) -> Estimate:
        """The images and the noise of the whole scene's best fit."""
        return self.whole.report(draws, self.best.anchor, self.best.coefficients)

    def completed(self, estimate: Estimate) -> Estimate:
        """An estimate with draws of the neighbours' parameters, in place of their modes."""
        modes, chart = dict(estimate.modes), self.best.problem.chart
        moves, changes = np.hsplit(modes.pop(OWNER), [len(self._coordinates)])
        points = np.tile(self.best.point, (len(moves), 1))
        points[:, self._coordinates] += moves
        values = chart.inside(chart.decode(points)[0])
        for name, change in zip(self._units, changes.T, strict=True):
            bounds = self.best.problem.priors[name].bounds(values)
            values[name] = np.clip(self.best.values[name] + change, *bounds)
        drawn = {name: values[name] + np.zeros(len(moves)) for name in sorted(self.others)}
        return replace(estimate, draws=estimate.draws | drawn, modes=modes)
