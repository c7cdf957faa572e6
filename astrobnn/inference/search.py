"""Finding the best fit of a likelihood: moving its anchor until the two agree.

Each round linearises the model about the anchor, chooses the strengths of the modes' priors by
the evidence, fits the shape with the modes marginalised, and measures the noise in what is left.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from astrobnn.contract.chart import Chart
from astrobnn.contract.likelihood import Anchor, Likelihood
from astrobnn.contract.parameters import Values
from astrobnn.contract.priors import Priors
from astrobnn.inference.evidence import tune
from astrobnn.inference.optimum import Optimum, descend, evaluate, tangents
from astrobnn.inference.problem import Problem, Ridge, superpose

#: Rounds at most. A Sérsic galaxy takes one or two, and a bright spiral five to ten.
ROUNDS = 25
#: The best model may differ from the anchor's by this chi² before it becomes the anchor, or by this
#: share of the signal-to-noise ratio. The linear model is then wrong by about as many sigmas.
FARTHEST, FARTHEST_SHARE = 9, 0.2
#: The errors may be off by this share.
NOISE_TOLERANCE = 0.06
#: The most by which a mode moves in a round.
LONGEST = 0.8
#: The light may also change by no more than this share, as the modes' images scale with it.
LARGEST_CHANGE = 0.1
#: Below this signal-to-noise ratio, the modes are not moved before the profile has come to rest.
FAINT = 100
#: Above this signal-to-noise ratio, a model is linearised along its ridge if it would otherwise be
#: wrong by this many sigmas. Below it, the posterior is too wide for its ridge to be straight.
RIDGE_SIGNAL, RIDGE_ERROR = 300, 0.2


def find_optimum(
    likelihood: Likelihood,
    priors: Priors,
    chart_at: Callable[[Values], Chart],
    rival: Values | None = None,
) -> Optimum:
    """The best fit, from a likelihood that is anchored near it.

    An object's modes stay where they are for as long as the model is linear in them. A best fit
    in which they multiply the light has too much of it, as that makes them cheaper, and a faint
    object can take any amount from the sky.

    `rival` is a shape to try as well. It is taken if a few steps from it beat the anchor's fit.
    """
    share, last_drift = 1.0, np.inf
    bent: set[str] = set()
    for _ in range(ROUNDS):
        start = likelihood.anchor.values
        problem = Problem(likelihood, priors, chart_at(start))
        near = _Neighbourhood.of(problem)
        here = _on_ridge(evaluate(replace(problem, strengths=near.strengths()), start), near.signal)
        problem, best = here.problem, descend(here)
        if rival:
            other = descend(evaluate(problem, start | rival), tolerance=1, steps=2)
            best = descend(other) if other.cost < best.cost - 1 else best
            rival = None
        noise = likelihood.measure_noise(*_what_is_left(best))
        drift = settling = near.drift(best)
        for signal, owners in near.objects.items():
            bend = near.bend(best, owners, signal) / _tolerance(signal)
            if owners & bent or (bend > 1 and (settling < 1 or signal > FAINT)):
                bent, drift = bent | owners, max(drift, bend)
        if drift < 1 and likelihood.noise_change(noise) < NOISE_TOLERANCE:
            return best
        # A drift that grows is an oscillation about the optimum, which shorter moves end.
        share = max(share / 2, 0.25) if drift > last_drift else min(1.3 * share, 1)
        last_drift = max(drift, 1)
        modes = {**likelihood.anchor.modes, **{name: best.anchor.modes[name] for name in bent}}
        goal = Anchor(best.values, modes, {**problem.strengths, **noise})
        likelihood = likelihood.moved(_towards(problem, goal, share))
    return replace(best, converged=False)


def settle(problem: Problem, values: Values) -> Optimum:
    """The best fit of a problem whose anchor and strengths are right already, from near it."""
    here = evaluate(problem, values)
    return descend(_on_ridge(here, _Neighbourhood.of(problem).signal))


@dataclass(frozen=True, eq=False)
class _Neighbourhood:
    """The model at the anchor, and the ways in which the sampled parameters can change it."""

    likelihood: Likelihood
    model: np.ndarray
    tangents: np.ndarray
    #: The signal-to-noise ratio of the target, or else of all the components that have a shape.
    signal: float
    #: The image of each amplitude that has no shape, by its name.
    flat: dict[str, np.ndarray]

    @classmethod
    def of(cls, problem: Problem) -> _Neighbourhood:
        likelihood, chart = problem.likelihood, problem.chart
        values = likelihood.anchor.values
        model, slopes, units, shaped = tangents(problem, chart.encode(chart.inside(values)), values)
        amplitudes = np.array([values[name] for name in likelihood.amplitudes])
        free = [not prior.fixed for prior in problem.amplitude_priors.values()]
        signal = float(np.linalg.norm((amplitudes * shaped) @ units))
        flat = {name: units[i] for i, name in enumerate(likelihood.amplitudes) if not shaped[i]}
        signal = next(iter(likelihood.modes.signals.values()), signal)
        return cls(likelihood, model, np.vstack([slopes, units[free]]), signal, flat)

    def strengths(self) -> dict[str, float]:
        """The most probable strengths of the modes' priors."""
        known, residual = self.likelihood.anchor.strengths, self.likelihood.data - self.model
        return {**known, **tune(self.likelihood.modes, residual, self.tangents, known)}

    @property
    def objects(self) -> dict[float, set[str]]:
        """The owners of modes, grouped by the signal-to-noise ratio of their objects."""
        modes, groups = self.likelihood.modes, defaultdict(set)
        for name in modes.owners:
            groups[modes.signals.get(name, self.signal)].add(name)
        return groups

    def bend(self, best: Optimum, owners: set[str], signal: float) -> float:
        """The chi² by which a fit's model is wrong for being linear in one object's modes."""
        likelihood, modes = self.likelihood, self.likelihood.modes
        shifts = np.zeros((1, len(modes.columns)))
        for name in owners:
            where, mean = modes.owners[name]
            shifts[0, where] = best.anchor.modes[name] - likelihood.anchor.modes.get(name, mean)
        if np.abs(shifts).max(initial=0) ** 2 * signal < 1:
            return 0.0  # the error is of the second order, and so under one sigma
        shapes = {name: np.array([value]) for name, value in best.values.items()}
        amplitudes = np.array([[best.values[name] for name in likelihood.amplitudes]])
        # The fit is linearised along its ridge, if it has one, where others' modes have moved too.
        ridge = best.problem.ridge
        along = ridge.shifts(best.point[None]) if ridge else 0 * shifts
        true = likelihood.design(shapes, np.where(shifts != 0, shifts, along))
        error = likelihood.data - best.residuals[0] - superpose(true, amplitudes, self.model.size)
        return float(np.sum(error**2))

    def drift(self, best: Optimum) -> float:
        """How far a fit's profiles are from the anchor's, as a share of how far they may be."""
        likelihood = self.likelihood
        change = likelihood.data - best.residuals[0] - self.model
        # Under the whole covariance, the sky's level may trade with its structure for nothing.
        drift = best.problem.marginal.products(change[None])[0, 0] / _tolerance(self.signal)
        if not likelihood.modes.owners:
            return float(drift)
        for name, unit in self.flat.items():
            change = change - (best.values[name] - likelihood.anchor.values[name]) * unit
        return float(max(drift, change @ change / (LARGEST_CHANGE * self.signal + FARTHEST) ** 2))


def _tolerance(signal: float) -> float:
    """The chi² by which a fit may differ from the anchor, or from its own linear model."""
    return max(FARTHEST, FARTHEST_SHARE * signal)


def _on_ridge(here: Optimum, signal: float) -> Optimum:
    """The same point, of a problem that follows the ridge of its modes if that matters."""
    problem, marginal = here.problem, here.problem.marginal
    if signal < RIDGE_SIGNAL or not np.isfinite(here.cost):
        return here
    slopes = here.residuals[1:] @ marginal.explain.T @ marginal.to_modes.T
    taken = 0.0
    for where, _ in problem.likelihood.modes.owners.values():
        own = slopes[:, where]
        taken += np.vdot(own @ problem.likelihood.modes.gram[where, where] @ own.T, here.covariance)
    # Over the posterior, the modes take up light with this chi². The error is of its second order.
    if taken < RIDGE_ERROR * signal:
        return here
    return replace(here, problem=problem.following(Ridge(here.point, slopes)))


def _what_is_left(best: Optimum) -> tuple[np.ndarray, np.ndarray]:
    """The residual once the modes are fitted too, and the share of each datum that they absorb."""
    explain, residual = best.problem.marginal.explain, best.residuals[0]
    return residual - (explain @ residual) @ explain, np.einsum("kn,kn->n", explain, explain)


def _towards(problem: Problem, goal: Anchor, share: float) -> Anchor:
    """A share of the way from the problem's anchor to another, or less if a mode would leap."""
    likelihood, chart = problem.likelihood, problem.chart
    here = likelihood.anchor
    before = {k: here.modes.get(k, mean) for k, (_, mean) in likelihood.modes.owners.items()}
    leap = max(
        (np.abs(goal.modes.get(name, old) - old).max() for name, old in before.items()), default=0
    )
    share = min(share, LONGEST / (leap or LONGEST))
    if share == 1:
        return goal

    def between(old: np.ndarray, new: np.ndarray) -> np.ndarray:
        return old + share * (new - old)

    point = between(*(chart.encode(chart.inside(each.values)) for each in (here, goal)))
    values: Values = {
        name: between(here.values[name], goal.values[name]) for name in likelihood.amplitudes
    }
    values |= {name: float(column[0]) for name, column in chart.decode(point[None])[0].items()}
    modes = {name: between(old, goal.modes.get(name, old)) for name, old in before.items()}
    return Anchor(values, modes, goal.strengths)
