"""From a rough fit to the best one, on the image's own pixels: first smooth, then with a field.

Each round lays the source out afresh, chooses its priors, moves the mass, and judges the rest.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from astrobnn.inference.separable import descend_separable
from astrobnn.plugins.lens.modelling import mass
from astrobnn.plugins.lens.modelling.misfit import fine_slack, whole_slack
from astrobnn.plugins.lens.modelling.state import State
from astrobnn.plugins.lens.modelling.substructure import Linearised, Waves
from astrobnn.plugins.lens.modelling.system import Solution, System
from astrobnn.plugins.lens.modelling.target import Target
from astrobnn.plugins.lens.modelling.tuning import tuned

#: The most blobs, and their reach in Einstein radii. It takes in what is seen only once.
BLOBS, SOURCE_REACH = 300, 1.3
#: The share of the arcs' brightness by which the first round's model is taken to be wrong.
FIRST_SLACK = 0.05
#: Rounds without a field and with one, at most, and the steps in each.
SMOOTH_ROUNDS, FIELD_ROUNDS, STEPS = 3, 3, 4
#: A round is the last if it gains less than this in chi²: without a field, and with one.
SETTLED, FIELD_SETTLED = 10, 100
#: A step must promise this much.
TOLERANCE = 0.7
#: A field is fitted if its log evidence is above this. A weaker one is linear.
WORTH_FITTING = 8


def _gain(first: Solution, best: Solution, prior: tuple[np.ndarray, np.ndarray]) -> float:
    before, after = (s.cost + np.sum(((s.point - prior[0]) / prior[1]) ** 2) for s in (first, best))
    return float(before - after)


@dataclass(frozen=True, eq=False)
class Refinement:
    """The rounds of one fit."""

    target: Target
    start: State

    @cached_property
    def prior(self) -> tuple[np.ndarray, np.ndarray]:
        """The mean and the widths of the Gaussian prior on all but the field."""
        light = self.start.light
        mean, widths = self.target.prior(abs(self.start.point[mass.RADIUS]), light)
        if not light.present:
            mean[mass.CENTRE] = self.start.point[mass.CENTRE]
        return mean, widths

    @cached_property
    def waves(self) -> Waves:
        """The field's modes."""
        return Waves.around(self.start.frame, abs(self.start.point[mass.RADIUS]))

    @cached_property
    def _deflections(self) -> np.ndarray:
        return self.waves.deflections(self.start.frame.positions)

    def _laid_out(self, state: State, slack: float, halo: np.ndarray | None = None) -> Solution:
        pixels, point = state.pixels(slack), state.point
        system = System.seeded(
            pixels, point, state.left, BLOBS, SOURCE_REACH, self._deflections, halo
        )
        return tuned(system.solve(point), light=True)

    @cached_property
    def smooth(self) -> Solution:
        """The best fit with no field."""
        state, slack = self.start, FIRST_SLACK
        for turn in range(SMOOTH_ROUNDS):
            first = self._laid_out(state, slack)
            best = first.improved(self.prior, STEPS, TOLERANCE)
            if turn == SMOOTH_ROUNDS - 1 or (turn and _gain(first, best, self.prior) < SETTLED):
                break
            state, slack = State.after(best, self.prior[1]), fine_slack(best)
        return best

    def with_halo(self, halo: np.ndarray) -> Linearised:
        """The best smooth fit, made again with a subhalo of this deflection and no field."""
        halo = halo / np.float32(mass.steepness(self.smooth.point[mass.SLOPE]))
        state, slack = State.after(self.smooth, self.prior[1]), fine_slack(self.smooth)
        best = self._laid_out(state, slack, halo).improved(self.prior, STEPS, TOLERANCE)
        best = self._laid_out(State.after(best, self.prior[1]), slack, halo)
        return Linearised.of(best, self.waves, self.prior)

    def with_field(self) -> Linearised:
        """From the best smooth fit to that with the likeliest field."""
        linear = Linearised.of(self.smooth, self.waves, self.prior)
        for turn in range(FIELD_ROUNDS):
            if linear.log_evidence.max() < WORTH_FITTING:
                break
            first, prior = linear.solution, linear.likeliest_prior
            best = descend_separable(
                first, first.system.solve, linear.cost.precision, prior, STEPS + 1, TOLERANCE
            )
            last = _gain(first, best, prior) < FIELD_SETTLED or turn == FIELD_ROUNDS - 1
            slack = whole_slack(best) if last else fine_slack(best)
            solution = self._laid_out(State.after(best, self.prior[1]), slack)
            linear = Linearised.of(solution, self.waves, self.prior)
            if last:
                break
        return linear
