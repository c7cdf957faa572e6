"""The whole fit of a lens, from an image to an estimate."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from scipy import special

from astrobnn.contract.estimate import Estimate
from astrobnn.contract.plan import Plan
from astrobnn.contract.priors import Priors
from astrobnn.flags import OUTSIDE_TRAINING
from astrobnn.images.observation import Observation
from astrobnn.inference.solving import Sampler, Solved
from astrobnn.plugins.lens import field
from astrobnn.plugins.lens.grid import CELLS, draw_from_grid
from astrobnn.plugins.lens.modelling import drawing, haloes, judging, mass, pictures
from astrobnn.plugins.lens.modelling.likelihood import optimum
from astrobnn.plugins.lens.modelling.refining import Refinement
from astrobnn.plugins.lens.modelling.search import find
from astrobnn.plugins.lens.modelling.state import State
from astrobnn.plugins.lens.modelling.substructure import Linearised
from astrobnn.plugins.lens.modelling.target import Target
from astrobnn.plugins.lens.recipe import RADII

#: The significance at which a subhalo counts as seen.
DETECTION = 5
#: The network's spectrum is used for rings up to this factor beyond those that it was trained on.
RING_MARGIN = 1.25


def _smooth_model(
    linear: Linearised,
    grid: np.ndarray,
    priors: Priors,
    count: int,
    rng: np.random.Generator,
    sampler: Sampler | None,
) -> Estimate:
    """Draws of the smooth model, from the linearised fit or from a sampler."""
    if sampler is None:
        return Estimate(
            drawing.draw_smooth(linear, grid, priors, count, rng), {"sampler": "laplace"}
        )
    spectra = draw_from_grid(grid, priors, 1000, rng)
    typical = linear.prior_at(*(float(np.median(spectra[name])) for name in field.RANGES))
    chain = sampler(optimum(linear, priors, typical))
    points = np.column_stack([chain.draws[name] for name in mass.SMOOTH])
    draws = drawing.columns(linear, points, rng)
    return replace(chain, draws=drawing.resampled(draws, drawing.evenly_in_q(draws), count, rng))


def _knows(network: Estimate, linear: Linearised) -> bool:
    """Whether a lens is of the kind that the network was trained on."""
    radius, light = linear.solution.point[mass.RADIUS], linear.solution.pixels.light
    within = RADII[0] / RING_MARGIN < radius < RADII[1] * RING_MARGIN
    return bool(within and light.present and OUTSIDE_TRAINING not in network.flags)


def _spectrum(
    grid: np.ndarray, network: Estimate | None, priors: Priors, count: int, rng: np.random.Generator
) -> Estimate:
    """Draws of log_variance and beta: the network's if there is one, and else the likelihood's."""
    if network:
        return network.adding(spectrum_from="network")
    draws = draw_from_grid(grid, priors, count, rng)
    return Estimate(draws, {"spectrum_from": "likelihood"}, arrays={"grid": grid})


def _on_cells(grid: np.ndarray) -> np.ndarray:
    """A network's grid on `CELLS` a side, which not every recipe has."""
    nearest = ((np.arange(CELLS) + 0.5) * len(grid) / CELLS).astype(int)
    return (finer := grid[np.ix_(nearest, nearest)]) / finer.sum()


def _subhaloes(linear: Linearised, refinement: Refinement) -> dict[str, np.ndarray]:
    """The candidates, in the input's pixels, and the maps."""
    rows, significance, error = haloes.survey(linear, refinement.with_halo)
    rows[:, :2] = refinement.target.on_input(rows[:, :2])
    maps = {"significance": significance, "sensitivity": DETECTION * error}
    return {"subhaloes": rows} | {name: each.astype("f4") for name, each in maps.items()}


def _diagnostics(linear: Linearised, target: Target) -> dict[str, float]:
    solution, evidence = linear.solution, linear.log_evidence
    x, y = target.on_input(solution.point[mass.CENTRE])
    return {
        "lens_x": x,
        "lens_y": y,
        "lens_light": solution.pixels.light.present,
        "log_bayes_factor": special.logsumexp(evidence) - np.log(evidence.size),
        "noise_level": solution.pixels.noise.level,
        "noise_correlation": solution.pixels.noise.first,
        "psf_blur": solution.point[mass.PSF_ERROR][0],
        "companions": len(solution.pixels.companions),
    }


def solve(
    image: Observation,
    plan: Plan,
    count: int,
    rng: np.random.Generator,
    network: Estimate | None,
    sampler: Sampler | None,
) -> Solved:
    """Fit an image, at its own pixel scale. See `Solves.solve`."""
    target, hint = Target.of(image, plan.priors), None
    if network and "einstein_radius" in network.draws:
        hint = float(np.median(network.draws["einstein_radius"]))
    rough = find(target, hint)
    refinement = Refinement(target, State.finer(rough[0].solution, target))
    linear = refinement.with_field()

    grid = drawing.spectrum_grid(linear)
    network = network if network and _knows(network, linear) else None
    spectrum = _spectrum(grid, network, plan.priors, count, rng)
    # The evidence is the better guide to a weak field, and the network to a strong one.
    either = (grid + _on_cells(spectrum.arrays["grid"])) / 2
    smooth = _smooth_model(linear, either, plan.priors, count, rng, sampler)
    measures = judging.measures(linear.solution)
    doubts = list(judging.doubts(measures, smooth.draws, rough))
    if network:
        doubts += judging.contradictions(network, smooth.draws, grid)

    stamp, fit = pictures.stamp(image, target, linear.solution)
    arrays, meta = pictures.pictures(linear, target, str(image.unit))
    arrays |= _subhaloes(linear, refinement) | {"log_evidence": linear.log_evidence}
    meta["images"] |= {"significance": {"unit": ""}, "sensitivity": {"unit": "arcsec"}}
    found = {"subhalo_significance": arrays["subhaloes"][0, 2], **_diagnostics(linear, target)}
    return Solved(
        spectrum.draws | smooth.draws,
        {**spectrum.diagnostics, **smooth.diagnostics, **measures, **found},
        flags=spectrum.flags | smooth.flags | {flag for flag, _ in doubts},
        notes=(*smooth.notes, *(note for _, note in doubts)),
        arrays={**spectrum.arrays, **arrays},
        meta=meta,
        fits={stamp.band: fit},
        plan=replace(plan, observation=stamp),
    )
