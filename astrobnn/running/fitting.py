"""From a plan to its best fit: where scenes meet the optimiser."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from astrobnn.contract.chart import Chart
from astrobnn.contract.likelihood import Anchor, Block
from astrobnn.contract.parameters import Values
from astrobnn.contract.plan import Plan
from astrobnn.contract.priors import Priors, Uniform
from astrobnn.contract.scene import Component
from astrobnn.inference.optimum import Optimum, descend, evaluate, stencil
from astrobnn.inference.problem import Problem, superpose
from astrobnn.inference.search import find_optimum
from astrobnn.scene.likelihood import SceneLikelihood

#: A rough fit is made again on a new grid, up to so many times, while it moves off its old one.
REGRIDS = 3
#: A coordinate that does nothing, for forced photometry: samplers need at least one.
IDLE = "idle"


def _amplitudes(plan: Plan) -> set[str]:
    return {c.amplitude_in(band.band) for c in plan.scene for band in plan.observation.bands}


def _priors(plan: Plan) -> Priors:
    amplitudes = _amplitudes(plan)
    forced = all(prior.fixed for name, prior in plan.priors.items() if name not in amplitudes)
    return plan.priors | {IDLE: Uniform(-1, 1)} if forced else plan.priors


def chart_of(plan: Plan, start: Values) -> Chart:
    """The coordinates of the parameters that are not amplitudes, near some values."""
    amplitudes = _amplitudes(plan)
    shape = {name: prior for name, prior in _priors(plan).items() if name not in amplitudes}
    return plan.chart(shape, start, plan.periods)


def _likelihood(plan: Plan, anchor: Anchor, exact: bool) -> SceneLikelihood:
    inside = anchor.values | chart_of(plan, anchor.values).inside(anchor.values)
    likelihood = SceneLikelihood(plan.observation, plan.scene, plan.noise, anchor, exact)
    return likelihood.moved(replace(anchor, values=inside))


def _scene_likelihood(best: Optimum) -> SceneLikelihood:
    assert isinstance(best.problem.likelihood, SceneLikelihood)
    return best.problem.likelihood


def rough_optimum(plan: Plan, beside: Optimum | None = None) -> Optimum:
    """A quick fit of a plan's scene, without its fields and with the stated errors.

    Its cost can be compared with that of the fit which it is made `beside`, on the same pixels.
    """
    start, bins = plan.start, _scene_likelihood(beside).bands[0].focus if beside else None
    for _ in range(REGRIDS):
        likelihood = replace(_likelihood(plan, start, exact=False), binned_on=bins)
        problem = Problem(likelihood, _priors(plan), chart_of(plan, start.values))
        best = descend(evaluate(problem, start.values), tolerance=0.5)
        before, after = (plan.scene[0].focus(v) for v in (likelihood.anchor.values, best.values))
        if not (before and after) or (
            np.hypot(after.x - before.x, after.y - before.y) < 1 + 2 * after.core
        ):
            break
        start = best.anchor
    return best


def optimize(plan: Plan, rival: Values | None = None) -> Optimum:
    """Find the best fit of a plan's scene, with the likelihood anchored there.

    The search begins at the plan's start. `rival` holds other values to try, such as a network's.
    """
    if not plan.priors.keys() <= plan.start.values.keys():
        guess = replace(plan.start, values=plan.start.values | (rival or {}))
        plan, rival = replace(plan, start=rough_optimum(replace(plan, start=guess)).anchor), None
    likelihood = _likelihood(plan, plan.start, exact=True)
    return find_optimum(likelihood, _priors(plan), lambda start: chart_of(plan, start), rival)


def probe(best: Optimum, *trials: tuple[Component, Values]) -> tuple[np.ndarray, np.ndarray]:
    """What the data say of components with given parameters, whether or not they are in the scene.

    Returns their best amplitudes, whatever their priors, for each band in turn, and the covariance
    of those. The rest of the fit adjusts to them, to first order.
    """
    problem, likelihood = best.problem, _scene_likelihood(best)
    bands = [band.band for band in likelihood.observation.bands]
    tried = [
        c.amplitude_in(band) if c in likelihood.scene else None for c, _ in trials for band in bands
    ]
    points, steps = stencil(problem.chart, best.point)
    blocks = likelihood.design(problem.chart.decode(points)[0])
    amplitudes = np.tile([best.values[name] for name in likelihood.amplitudes], (len(points), 1))
    models = superpose(blocks, amplitudes, likelihood.data.size)
    linear = [
        Block(block.where, block.rows[:1])
        for block, (name, prior) in zip(blocks, problem.amplitude_priors.items(), strict=True)
        if not prior.fixed and name not in tried
    ] + [block for trial in trials for block in likelihood.images_of(*trial)]
    rows = [
        likelihood.data - models[0],
        *((models[1:] - models[0]) / steps[:, None]),
        *superpose(linear, np.eye(len(linear)), likelihood.data.size),
    ]
    products = problem.marginal.products(np.array(rows))
    precision = products[1:, 1:] + np.diag(np.append(problem.chart.width**-2.0, [0] * len(linear)))
    scale = (np.abs(precision.diagonal()) + 1e-300) ** -0.5
    covariance = np.linalg.inv(precision * scale * scale[:, None] + 1e-10 * np.eye(len(scale)))
    covariance = (covariance * scale * scale[:, None])[-len(tried) :]
    present = [best.values[name] if name else 0 for name in tried]
    return present + covariance @ products[0, 1:], covariance[:, -len(tried) :]
