"""From a plan to its best fit: where scenes meet the optimiser."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

import numpy as np

from astrobnn.contract.chart import Chart
from astrobnn.contract.likelihood import Anchor
from astrobnn.contract.parameters import Values
from astrobnn.contract.plan import Plan
from astrobnn.contract.priors import Priors, Uniform
from astrobnn.contract.scene import Component
from astrobnn.inference.optimum import Optimum, descend, evaluate, tangents
from astrobnn.inference.problem import Problem, superpose
from astrobnn.inference.search import find_optimum, settle
from astrobnn.running.neighbours import TargetLikelihood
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
    start, bins = plan.start, _scene_likelihood(beside).bands[0].foci if beside else ()
    for _ in range(REGRIDS):
        likelihood = replace(_likelihood(plan, start, exact=False), binned_on=bins)
        problem = Problem(likelihood, _priors(plan), chart_of(plan, start.values))
        best = descend(evaluate(problem, start.values), tolerance=0.5)
        if all(_on_its_grid(c, likelihood.anchor.values, best.values) for c in plan.scene):
            break
        start = best.anchor
    return best


def _on_its_grid(component: Component, start: Values, end: Values) -> bool:
    """Whether a fit has left a component near the place for which its grid was made."""
    before, after = component.focus(start), component.focus(end)
    if not (before and after):
        return True
    return bool(np.hypot(after.x - before.x, after.y - before.y) < 1 + 2 * after.core)


def optimize(plan: Plan, rival: Values | None = None) -> Optimum:
    """Find the best fit of a plan's scene, with the likelihood anchored there.

    The search begins at the plan's start. `rival` holds other values to try, such as a network's.
    Neighbours are fitted too, and are then integrated out: the result's problem is the target's.
    """
    if not plan.priors.keys() <= plan.start.values.keys():
        guess = replace(plan.start, values=plan.start.values | (rival or {}))
        plan, rival = replace(plan, start=rough_optimum(replace(plan, start=guess)).anchor), None
    likelihood = _likelihood(plan, plan.start, exact=True)
    alone, chart_at = plan.without_neighbors(), partial(chart_of, plan)
    if alone.scene == plan.scene:
        return find_optimum(likelihood, _priors(plan), chart_at, rival)
    # A rival that knows nothing of the neighbours could be one of them.
    best = find_optimum(likelihood, _priors(plan), chart_at)
    target = TargetLikelihood(best, frozenset(plan.priors.keys() - alone.priors.keys()))
    problem = Problem(target, _priors(alone), chart_of(alone, best.values), best.problem.strengths)
    settled = settle(problem, best.values)
    return replace(settled, converged=settled.converged and best.converged)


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
    model, slopes, units, _ = tangents(problem, best.point, best.values)
    free = [not p.fixed and name not in tried for name, p in problem.amplitude_priors.items()]
    added = [block for trial in trials for block in likelihood.images_of(*trial)]
    linear = [*units[free], *superpose(added, np.eye(len(added)), model.size)]
    rows = [likelihood.data - model, *slopes, *linear]
    products = problem.marginal.products(np.array(rows))
    precision = products[1:, 1:] + np.diag(np.append(problem.chart.width**-2.0, [0] * len(linear)))
    scale = (np.abs(precision.diagonal()) + 1e-300) ** -0.5
    covariance = np.linalg.inv(precision * scale * scale[:, None] + 1e-10 * np.eye(len(scale)))
    covariance = (covariance * scale * scale[:, None])[-len(tried) :]
    present = [best.values[name] if name else 0 for name in tried]
    return present + covariance @ products[0, 1:], covariance[:, -len(tried) :]
