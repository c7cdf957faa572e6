"""Forced photometry: the amplitudes of one band, for shapes that another band has decided."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from astrobnn import flags
from astrobnn.contract.estimate import Estimate
from astrobnn.contract.likelihood import Anchor, Block
from astrobnn.contract.parameters import Values
from astrobnn.contract.plan import Plan
from astrobnn.contract.priors import Uniform
from astrobnn.contract.scene import Field
from astrobnn.inference.problem import CHUNK, Problem
from astrobnn.running.fitting import optimize
from astrobnn.running.neighbours import TargetLikelihood
from astrobnn.scene.likelihood import SceneLikelihood
from astrobnn.scene.rendering import modes_of

#: Metropolis steps for each draw's amplitudes. They are proposed afresh from their Gaussian, which
#: priors and Poisson counts correct, so a few dozen forget the first.
STEPS = 30
#: If fewer than this share of the proposals are accepted, those steps were too few.
LEAST_ACCEPTED = 0.1


def with_forced_band(estimate: Estimate, plan: Plan, rng: np.random.Generator) -> Estimate:
    """Add a band's amplitudes to each draw. `plan` is for that band alone.

    The band has no say in the shape or the modes, and inherits their uncertainty.
    """
    best = optimize(_at_typical_shape(plan, estimate))
    count, pieces, accepted = len(next(iter(estimate.draws.values()))), [], 0.0
    for start in range(0, count, CHUNK):
        rows = slice(start, start + CHUNK)
        shapes = {name: column[rows] for name, column in estimate.draws.items()}
        modes = {name: table[rows] for name, table in estimate.modes.items()}
        blocks = _design(best.problem, shapes, modes)
        amplitudes, share = _metropolis(best.problem, blocks, shapes, rng)
        pieces.append(amplitudes)
        accepted += share * len(amplitudes) / count
    drawn = dict(zip(best.problem.amplitude_priors, np.vstack(pieces).T, strict=True))
    explained = best.problem.marginal.explain @ best.residuals[0]
    own = best.estimate(drawn, rng, np.tile(explained, (count, 1)))
    merged = replace(estimate, draws=own.draws | estimate.draws, fits={**estimate.fits, **own.fits})
    doubts = [flags.NOT_CONVERGED] if accepted < LEAST_ACCEPTED else []
    return merged.adding(doubts, **own.diagnostics)


def _at_typical_shape(plan: Plan, estimate: Estimate) -> Plan:
    """The plan with the target's shape and modes fixed at the middle of the draws.

    Neighbours only start from there, as their colour gradients would otherwise be the target's.
    """
    shape = {k: float(np.median(v)) for k, v in estimate.draws.items() if k in plan.priors}
    means = {name: table.mean(0) for name, table in estimate.modes.items()}
    scene = tuple(
        c if c.neighbor else replace(c, field=Field(modes_of(c, means, ""))) for c in plan.scene
    )
    own = shape.keys() & plan.without_neighbors().priors.keys()
    priors = plan.priors | {name: Uniform(shape[name], shape[name]) for name in own}
    return replace(plan, scene=scene, priors=priors, start=Anchor(shape))


def _design(problem: Problem, shapes: Values, modes: dict[str, np.ndarray]) -> list[Block]:
    """The design for some draws, with each draw's own modes to first order."""
    likelihood = problem.likelihood
    whole = likelihood.whole if isinstance(likelihood, TargetLikelihood) else likelihood
    assert isinstance(whole, SceneLikelihood)
    blocks = dict(zip(likelihood.amplitudes, likelihood.design(shapes), strict=True))
    for component in whole.scene:
        if not component.neighbor and component.name in modes and component.field.mean.size:
            name = component.amplitude_in(whole.observation.band)
            change = (modes[component.name] - component.field.mean) @ whole.mode_images(component)
            blocks[name] = Block(blocks[name].where, blocks[name].rows + change)
    return list(blocks.values())


def _metropolis(
    problem: Problem, blocks: list[Block], shapes: Values, rng: np.random.Generator
) -> tuple[np.ndarray, float]:
    """Amplitudes from their posterior for each shape, and the share of proposals accepted."""
    gram, _ = problem.products(blocks, len(next(iter(shapes.values()))))
    accepted = 0.0
    with np.errstate(all="ignore"):
        amplitudes, log_weights = problem.weigh(blocks, gram, shapes, rng)
        for _ in range(STEPS):
            proposed, log_proposed = problem.weigh(blocks, gram, shapes, rng)
            take = ~(np.log(rng.random(len(gram))) > log_proposed - log_weights)
            take &= np.isfinite(log_proposed)
            amplitudes[take], log_weights[take] = proposed[take], log_proposed[take]
            accepted += take.mean() / STEPS
    return amplitudes, accepted
