"""Masking the neighbours: fit the target, judge what is left over, and repeat."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from astrobnn.contract.likelihood import Anchor
from astrobnn.contract.plan import Plan
from astrobnn.images.observation import Observation
from astrobnn.inference.optimum import Optimum
from astrobnn.plugins.lsbg.deblending import Segments, first_mask
from astrobnn.plugins.lsbg.detection import Smoother
from astrobnn.plugins.lsbg.leftovers import find_leftovers
from astrobnn.plugins.lsbg.locate import guess, locate
from astrobnn.plugins.lsbg.masks import with_masks
from astrobnn.plugins.lsbg.residual import Residual
from astrobnn.plugins.lsbg.structure_prior import Doubt
from astrobnn.running.fitting import rough_optimum
from astrobnn.scene.rendering import model_images
from astrobnn.scene.sky import fit_plane

#: Rounds of fitting and masking, at most, and the share of the light and of the pixels by which
#: the mask may still change in the last.
ROUNDS, SETTLED_LIGHT, SETTLED_PIXELS = 3, 0.01, 0.03
#: A neighbour this significant shows that the sky is real, and so holds fainter ones too.
CROWDED = 4.7
#: A real galaxy's peak may be this share of r_eff from the centre of its outskirts.
LOPSIDED = 0.15
#: Nodes for the model that neighbours are found against.
NODES = 48


class Masked(NamedTuple):
    """What masking has found."""

    #: The plan with its neighbours masked.
    plan: Plan
    #: The last rough fit and its plan, in which the galaxy's own knots are masked too.
    fitted: Plan
    fit: Optimum
    doubt: Doubt
    #: The name of the clearest band. What follows is on its pixels.
    lead: str
    #: The last rough fit's target, and the data less that and a plane.
    target: np.ndarray
    residual: np.ndarray
    #: The chance that each pixel's source is the galaxy's, and the part of the mask that hides a
    #: star beside its centre, where no residual can be judged.
    own: np.ndarray
    final: np.ndarray


def _pilot(plan: Plan, lead: Observation, mask: np.ndarray) -> Plan:
    """The plan with a mask that is on the clearest band, and with a start from what that leaves."""
    blob = locate(replace(lead, mask=lead.mask | mask))
    masked = with_masks(plan.observation, {lead.band: mask})
    found = replace(masked, position=tuple(lead.to_first @ (blob.x, blob.y, 1)))
    return replace(plan, observation=masked, start=Anchor(guess(found)))


def _centre_under(plan: Plan, lead: Observation, mask: np.ndarray) -> tuple[float, float, float]:
    """The centre that a fit under such a mask finds, and how far off that could be."""
    best = rough_optimum(_pilot(plan, lead, mask))
    variances = dict(zip(best.problem.chart.free, best.covariance.diagonal(), strict=True))
    error = np.sqrt(variances.get("x_0", 0) + variances.get("y_0", 0))
    doubt = max(3 * error, LOPSIDED * best.values["r_eff_pix"]) / lead.pixel_size
    return *lead.from_first(best.values["x_0"], best.values["y_0"]), doubt


def mask_afresh(plan: Plan, segments: Segments) -> Masked:
    """Mask all that is not the target, in every band."""
    lead = segments.smooth.band
    first = first_mask(segments, partial(_centre_under, plan, lead))
    return _improved(plan, _pilot(plan, lead, first.mask), lead.band, first.final)


def mask_again(before: Masked, pilot: Plan, observation: Observation) -> Masked:
    """The same for an image from which more has been subtracted, from a plan with masks so far."""
    lead = next(band for band in pilot.observation.bands if band.band == before.lead)
    return _improved(
        replace(pilot, observation=observation), pilot, lead.band, before.final & lead.mask
    )


def _improved(plan: Plan, pilot: Plan, lead: str, final: np.ndarray) -> Masked:
    """Fit the `pilot`, mask what it leaves over, and repeat."""
    observation = with_masks(plan.observation, {lead: final}) if final.any() else plan.observation
    smoothers = {band.band: Smoother(band) for band in observation.bands}
    for _ in range(ROUNDS):
        fitted, fit = pilot, rough_optimum(pilot)
        images = model_images(plan.scene[:1], fit.values, observation, nodes=NODES)
        targets, residuals, found = dict(zip(smoothers, images, strict=True)), {}, {}
        for band in (before := fitted.observation.bands):
            name, smooth = band.band, smoothers[band.band]
            residuals[name] = band.data - targets[name]
            residuals[name] -= fit_plane(residuals[name], band.weight)
            seen = Residual.of(smooth, residuals[name], targets[name], fit.values, band.mask)
            found[name] = find_leftovers(smooth, seen)
        sources = with_masks(observation, {name: each.sources for name, each in found.items()})
        pilot = replace(plan, observation=sources, start=fit.anchor)
        if all(map(_settled, before, sources.bands, images)):
            break
    masked = with_masks(observation, {name: each.mask for name, each in found.items()})
    crowded = any(each.strongest > CROWDED for each in found.values())
    result = replace(pilot, observation=masked, noise=replace(plan.noise, crowded=crowded))
    on_lead = targets[lead], residuals[lead], found[lead].own * ~final, final
    return Masked(result, fitted, fit, found[lead].doubt, lead, *on_lead)


def _settled(old: Observation, new: Observation, target: np.ndarray) -> bool:
    changed = old.mask ^ new.mask
    return bool(
        changed.mean() < SETTLED_PIXELS and target[changed].sum() <= SETTLED_LIGHT * target.sum()
    )
