"""Masking the neighbours: fit the target, judge what is left over, and repeat."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from scipy import ndimage

from astrobnn.contract.likelihood import Anchor
from astrobnn.contract.plan import Plan
from astrobnn.errors import InputError
from astrobnn.images.observation import Observation
from astrobnn.inference.optimum import Optimum
from astrobnn.plugins.lsbg.deblending import first_mask
from astrobnn.plugins.lsbg.detection import Smoother
from astrobnn.plugins.lsbg.locate import clearest, guess, locate
from astrobnn.plugins.lsbg.ownership import Leftovers, find_leftovers
from astrobnn.plugins.lsbg.structure import Doubt
from astrobnn.running.fitting import rough_optimum
from astrobnn.scene.rendering import model_images
from astrobnn.scene.sky import fit_plane

#: Rounds of fitting and masking, at most, and the share of the light or of the pixels by which the
#: mask may still change in the last.
ROUNDS, SETTLED = 3, 0.01
#: A neighbour this significant shows that the sky is real, and so holds fainter ones too.
CROWDED = 4.7
#: Nodes for the model that neighbours are found against.
NODES = 48
#: A fit needs at least so many pixels.
FEWEST_PIXELS = 50

#: A mask for each band.
Masks = list[np.ndarray]


@dataclass(frozen=True, eq=False)
class Masked:
    """A plan with its neighbours masked, which starts from the last of the fits that found them."""

    plan: Plan
    fit: Optimum
    doubt: Doubt


def mask_neighbours(plan: Plan) -> Masked:
    """Mask all that is not the target, in every band."""
    observation = plan.observation
    lead = clearest(observation)
    smoothers = {band.band: Smoother(band) for band in observation.bands}

    def pilot_under(mask: np.ndarray) -> Plan:
        blob = locate(replace(lead, mask=lead.mask | mask))
        masked = _with_masks(observation, _shared(observation, {lead.band: mask}))
        found = replace(masked, position=tuple(lead.to_first @ (blob.x, blob.y, 1)))
        return replace(plan, observation=masked, start=Anchor(guess(found)))

    def centre_under(mask: np.ndarray) -> tuple[float, float]:
        values = rough_optimum(pilot_under(mask)).values
        return lead.from_first(values["x_0"], values["y_0"])

    pilot = pilot_under(
        first_mask(Smoother(lead) if observation.others else smoothers[lead.band], centre_under)
    )
    for _ in range(ROUNDS):
        fit = rough_optimum(pilot)
        targets = model_images(plan.scene[:1], fit.values, observation, nodes=NODES)
        before = [band.mask for band in pilot.observation.bands]
        found = {
            name: _leftovers(smooth, target, fit, known)
            for (name, smooth), target, known in zip(
                smoothers.items(), targets, before, strict=True
            )
        }
        sources = _shared(observation, {name: each.sources for name, each in found.items()})
        pilot = replace(plan, observation=_with_masks(observation, sources), start=fit.anchor)
        if all(map(_settled, before, (band.mask for band in pilot.observation.bands), targets)):
            break
    masks = _shared(observation, {name: each.mask for name, each in found.items()})
    noise = replace(plan.noise, crowded=any(each.strongest > CROWDED for each in found.values()))
    masked = replace(pilot, observation=_with_masks(observation, masks), noise=noise)
    return Masked(masked, fit, found[lead.band].doubt)


def _leftovers(smooth: Smoother, target: np.ndarray, fit: Optimum, known: np.ndarray) -> Leftovers:
    residual = smooth.band.data - target
    residual -= fit_plane(residual, smooth.band.weight * ~known)
    return find_leftovers(smooth, residual, target, fit.values, known)


def _settled(old: np.ndarray, new: np.ndarray, target: np.ndarray) -> bool:
    changed = old ^ new
    return bool(changed.mean() < 3 * SETTLED and target[changed].sum() <= SETTLED * target.sum())


def _shared(observation: Observation, masks: dict[str, np.ndarray]) -> Masks:
    """For each band, the union on its pixels of the masks of some bands, which are given by name."""
    square = {band.band: np.vstack([band.to_first, [0, 0, 1]]) for band in observation.bands}
    result = []
    for band in observation.bands:
        union = np.zeros(band.data.shape, bool)
        for name, mask in masks.items():
            if name == band.band:
                union |= mask
            elif mask.any():
                matrix = np.linalg.solve(square[name], square[band.band])[
                    np.ix_([1, 0, 2], [1, 0, 2])
                ]
                union |= ndimage.affine_transform(
                    mask, matrix, output_shape=union.shape, order=0, mode="grid-constant"
                )
        result.append(union)
    return result


def _with_masks(observation: Observation, masks: Masks) -> Observation:
    bands = []
    for band, mask in zip(observation.bands, masks, strict=True):
        if np.count_nonzero(~(band.mask | mask)) < FEWEST_PIXELS:
            raise InputError(
                "neighbours cover the whole stamp. Use a larger one, or mask_neighbors=False"
            )
        bands.append(replace(band, mask=band.mask | mask))
    return observation.with_bands(bands)
