"""Masking the neighbours: fit the target, judge what is left over, and repeat."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from astrobnn.contract.likelihood import Anchor
from astrobnn.contract.plan import Plan
from astrobnn.errors import InputError
from astrobnn.images.observation import Observation
from astrobnn.inference.optimum import Optimum
from astrobnn.plugins.lsbg.deblending import Segments, first_mask
from astrobnn.plugins.lsbg.detection import Smoother, grown
from astrobnn.plugins.lsbg.giants import Giant, subtracted
from astrobnn.plugins.lsbg.leftovers import Leftovers, find_leftovers
from astrobnn.plugins.lsbg.locate import clearest, guess, locate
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
#: A fit needs at least so many pixels.
FEWEST_PIXELS = 50


class Masked(NamedTuple):
    """What masking has found."""

    #: The plan with its neighbours masked.
    plan: Plan
    #: The last rough fit and its plan, in which the galaxy's own knots are masked too.
    fitted: Plan
    fit: Optimum
    doubt: Doubt


def mask_neighbours(plan: Plan) -> Masked:
    """Mask all that is not the target, in every band, and take out a giant beside it."""
    observation, segments = plan.observation, _segments(plan)
    label = segments.giant()
    # Counts would no longer be Poisson's with something subtracted.
    if label and not any(band.gain for band in observation.bands):
        return _mask_beside(label, plan, segments)
    return _mask(plan, segments)


def _mask_beside(label: int, plan: Plan, segments: Segments) -> Masked:
    """Fit the giant that has this label and the target in turn, twice."""
    observation, lead = plan.observation, segments.smooth.band.band
    others, target = segments.all_but(label), grown(segments.labels, [segments.target])
    giant = Giant.fit(
        plan, _with_masks(observation, {lead: others | target}), segments.guess(label)
    )
    first = _mask(without := giant.taken_from(plan), _segments(without))
    # With the target subtracted instead of masked, the giant's wing can be fitted under it too.
    rest = subtracted(observation, model_images(plan.scene[:1], first.fit.values, observation))
    giant = Giant.fit(plan, _with_masks(rest, {lead: others & ~target}), giant.values)
    masked = _mask(without := giant.taken_from(plan), _segments(without))
    return masked._replace(plan=replace(masked.plan, noise=replace(plan.noise, crowded=True)))


def _segments(plan: Plan) -> Segments:
    return Segments.of(Smoother(clearest(plan.observation)))


def _pilot(plan: Plan, lead: Observation, mask: np.ndarray) -> Plan:
    """The plan with a mask that is on the clearest band, and with a start from what that leaves."""
    blob = locate(replace(lead, mask=lead.mask | mask))
    masked = _with_masks(plan.observation, {lead.band: mask})
    found = replace(masked, position=tuple(lead.to_first @ (blob.x, blob.y, 1)))
    return replace(plan, observation=masked, start=Anchor(guess(found)))


def _centre_under(plan: Plan, lead: Observation, mask: np.ndarray) -> tuple[float, float, float]:
    """The centre that a fit under such a mask finds, and how far off that could be."""
    best = rough_optimum(_pilot(plan, lead, mask))
    variances = dict(zip(best.problem.chart.free, best.covariance.diagonal(), strict=True))
    error = np.sqrt(variances.get("x_0", 0) + variances.get("y_0", 0))
    doubt = max(3 * error, LOPSIDED * best.values["r_eff_pix"]) / lead.pixel_size
    return *lead.from_first(best.values["x_0"], best.values["y_0"]), doubt


def _mask(plan: Plan, segments: Segments) -> Masked:
    observation, lead = plan.observation, segments.smooth.band
    first = first_mask(segments, partial(_centre_under, plan, lead))
    pilot = _pilot(plan, lead, first.mask)
    smoothers = {lead.band: segments.smooth}
    if first.final.any():
        observation, smoothers = _with_masks(observation, {lead.band: first.final}), {}
    smoothers = {band.band: Smoother(band) for band in observation.bands} | smoothers
    for _ in range(ROUNDS):
        fitted, fit = pilot, rough_optimum(pilot)
        targets = model_images(plan.scene[:1], fit.values, observation, nodes=NODES)
        before = fitted.observation.bands
        found = {
            band.band: _leftovers(smoothers[band.band], target, fit, band.mask)
            for band, target in zip(before, targets, strict=True)
        }
        sources = _with_masks(observation, {name: each.sources for name, each in found.items()})
        pilot = replace(plan, observation=sources, start=fit.anchor)
        if all(map(_settled, before, sources.bands, targets)):
            break
    masked = _with_masks(observation, {name: each.mask for name, each in found.items()})
    noise = replace(plan.noise, crowded=any(each.strongest > CROWDED for each in found.values()))
    return Masked(
        replace(pilot, observation=masked, noise=noise), fitted, fit, found[lead.band].doubt
    )


def _leftovers(smooth: Smoother, target: np.ndarray, fit: Optimum, known: np.ndarray) -> Leftovers:
    residual = smooth.band.data - target
    residual -= fit_plane(residual, smooth.band.weight * ~known)
    return find_leftovers(smooth, Residual.of(smooth, residual, target, fit.values, known))


def _settled(old: Observation, new: Observation, target: np.ndarray) -> bool:
    changed = old.mask ^ new.mask
    return bool(
        changed.mean() < SETTLED_PIXELS and target[changed].sum() <= SETTLED_LIGHT * target.sum()
    )


def _with_masks(observation: Observation, masks: dict[str, np.ndarray]) -> Observation:
    """The image with the masks of some bands, given by their names, added to all of its bands."""
    sources, bands = {band.band: band for band in observation.bands}, []
    for band in observation.bands:
        union = band.mask.copy()
        for name, mask in masks.items():
            union |= mask if name == band.band else _resampled(mask, sources[name], band)
        if np.count_nonzero(~union) < FEWEST_PIXELS:
            raise InputError(
                "neighbours cover the whole stamp. Use a larger one, or mask_neighbors=False"
            )
        bands.append(replace(band, mask=union))
    return observation.with_bands(bands)


def _resampled(mask: np.ndarray, source: Observation, band: Observation) -> np.ndarray:
    """A mask on one band's pixels, on those of another."""
    square = [np.vstack([each.to_first, [0, 0, 1]]) for each in (source, band)]
    matrix = np.linalg.solve(*square)[np.ix_([1, 0, 2], [1, 0, 2])]
    return ndimage.affine_transform(
        mask, matrix, output_shape=band.data.shape, order=0, mode="grid-constant"
    )
