"""Separating a target from its neighbours: those that reach it are fitted, and the rest masked."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from astrobnn.contract.likelihood import Anchor
from astrobnn.contract.plan import Plan
from astrobnn.flags import declare
from astrobnn.images.observation import Observation
from astrobnn.plugins.lsbg.deblending import Segments
from astrobnn.plugins.lsbg.detection import Smoother, level_and_noise
from astrobnn.plugins.lsbg.joint import Blend
from astrobnn.plugins.lsbg.locate import clearest
from astrobnn.plugins.lsbg.masking import NODES, Masked, mask_afresh, mask_again
from astrobnn.plugins.lsbg.masks import uncovered, under_masks_of, with_masks
from astrobnn.plugins.lsbg.pointing import log_odds_of_rival
from astrobnn.plugins.lsbg.profile import NEIGHBOUR_NAMES
from astrobnn.plugins.lsbg.reach import Source, Sources, reaching
from astrobnn.plugins.lsbg.splitting import Lumps, as_one
from astrobnn.plugins.lsbg.structure_prior import Doubt
from astrobnn.scene.rendering import model_images

ONE_OR_TWO = declare(
    "lsbg.one_or_two",
    "The target could be one lumpy galaxy or two that overlap. Its intervals are wider for that, "
    "but may not reach the other reading. Look at the fit. mask_neighbors=False takes all as one.",
)

#: Rounds of adding neighbours, at most.
ROUNDS = 3
#: A giant has this many times the target's flux. No mask could cover its wings, so up to so many
#: are fitted before anything is masked.
GIANT, MOST_GIANTS = 2.0, 3
#: The choice between one galaxy and two is doubtful if the other has more than this chance. It is
#: minor if less than this share of the flux is at stake, and no more than the last is counted.
DOUBTFUL, MINOR, LARGEST_STAKE = 0.15, 0.2, 0.6
#: Two galaxies may be the clumps of one if their joint centre has a `log_fitness` that is better by
#: the first of these, and are taken to be from the second. The choice is wrong with this chance.
PERHAPS_WHOLE, SURELY_WHOLE, WHOLE = 0.5, 2.0, 0.3
#: A masked source takes the target's place if the log of the odds for that is over this.
RIVAL = 1.0
#: A source with less than this share of the target's flux is fitted only if its chance of being the
#: target's own is below the second. A profile on a knot takes more of a galaxy than a mask does.
MINOR_FLUX, SURE = 0.3, 0.005


class Separated(NamedTuple):
    """A target and its neighbours. The plans in `masked` are for the image without the latter."""

    masked: Masked
    blend: Blend
    #: For each choice between one galaxy and two: the chance that it was wrong, and the share of
    #: the target's flux that is at stake.
    choices: tuple[tuple[float, float], ...] = ()

    @property
    def flags(self) -> list[str]:
        """Whether such a choice is in doubt, and matters."""
        return [ONE_OR_TWO] * any(c > DOUBTFUL and s > MINOR for c, s in self.choices)

    @property
    def doubt(self) -> Doubt:
        """The mask's, and that of the choices. They are about light in the galaxy's outer half."""
        # A width cannot stand for a small chance of a large error, and would spoil every other fit.
        widths = [
            np.sqrt(chance * (1 - chance)) * min(share, LARGEST_STAKE)
            for chance, share in self.choices
            if chance > DOUBTFUL or share < MINOR
        ]
        mean, (inside, outside) = self.masked.doubt
        return Doubt(mean, np.array([inside, np.linalg.norm([outside, *widths])]))

    def having_chosen(self, chance: float, share: float) -> Separated:
        """With one more such choice."""
        return self._replace(choices=(*self.choices, (chance, share)))

    @property
    def room(self) -> int:
        """How many more neighbours may be fitted."""
        return len(NEIGHBOUR_NAMES) - len(self.blend.neighbours)

    def lead_of(self, observation: Observation) -> Observation:
        """The clearest band of an image, by itself."""
        return next(replace(b, others=()) for b in observation.bands if b.band == self.masked.lead)

    def pilot(self, freed: np.ndarray) -> Plan:
        """The target's plan for the whole image, with some pixels of the clearest band unmasked."""
        plan, whole = self.masked.plan, self.blend.observation
        masks = uncovered(plan.observation, freed, self.masked.lead, whole)
        return replace(plan, observation=under_masks_of(masks, whole), start=self.masked.fit.anchor)

    def after(self, blend: Blend, pilot: Plan) -> Separated:
        """With a new joint fit, which was made to this plan, and with masks to suit it."""
        rest = under_masks_of(pilot.observation, blend.rest)
        start = replace(pilot, observation=rest, start=Anchor(blend.values))
        return Separated(mask_again(self.masked, start, blend.rest), blend, self.choices).spared()

    def spared(self) -> Separated:
        """Without masks on the fitted neighbours' own structure."""
        masked, blend, _ = self
        if not blend.neighbours:
            return self
        lead = self.lead_of(blend.observation)
        body = blend.body(lead, masked.residual, masked.target)
        observation = uncovered(masked.plan.observation, body, masked.lead, blend.rest)
        return self._replace(
            masked=masked._replace(plan=replace(masked.plan, observation=observation))
        )


def separate(plan: Plan) -> Separated:
    """Fit, mask, and add neighbours to the fit for as long as there are any that matter."""
    segments = Segments.of(Smoother(clearest(plan.observation)))
    blend = _giants(plan, segments)
    if blend.neighbours:
        segments = Segments.of(Smoother(clearest(blend.rest)))
    found = Separated(mask_afresh(replace(plan, observation=blend.rest), segments), blend).spared()
    for _ in range(ROUNDS):
        before = found.blend
        for step in _with_masked_sources, _with_second_galaxy:
            if found.room and found.blend is before:
                found = step(found)
        if found.blend is before:
            break
    gain, share = as_one(found.blend, plan.scene[0])
    if gain > SURELY_WHOLE:
        masked = mask_afresh(plan, Segments.of(Smoother(clearest(plan.observation))))
        return Separated(masked, Blend(plan.observation)).having_chosen(WHOLE, share / (1 + share))
    return found.having_chosen(WHOLE, share) if gain > PERHAPS_WHOLE and not found.flags else found


def _giants(plan: Plan, segments: Segments) -> Blend:
    """A fit with the objects that outshine the target and reach it."""
    smooth = segments.smooth
    sources = Sources.among(smooth, segments.significance, segments.labels, segments.target).found
    if len(sources) < 2:
        return Blend(plan.observation)
    target = next(source for source in sources if source.label == segments.target)
    bright = [source for source in sources if source.flux > GIANT * abs(target.flux)]
    giants = reaching(bright, target.start.shape, target.flux, smooth)[:MOST_GIANTS]
    if not giants:
        return Blend(plan.observation)
    mask = segments.all_but([segments.target, *(source.label for source in giants)])
    masked = with_masks(plan.observation, {smooth.band.band: mask})
    pilot = replace(plan, observation=masked, start=Anchor(target.start.shape))
    return Blend.fit(pilot, [source.start for source in giants], plan.observation).tidied(pilot)


def _with_masked_sources(found: Separated) -> Separated:
    """Fit the masked neighbours that reach the target, or that may be the real target."""
    masked, blend, _ = found
    mask = found.lead_of(masked.plan.observation).mask
    if not (mask & ~found.lead_of(blend.observation).mask).any():
        return found
    smooth, values = Smoother(found.lead_of(blend.rest)), masked.fit.values
    sources = _masked_sources(found, smooth, mask)
    flux = values[masked.plan.scene[0].amplitude_in(masked.lead)] or 1e-300

    def is_rival(source: Source) -> bool:
        ratio = source.flux / flux
        return log_odds_of_rival(blend.observation, source.start.shape, values, ratio) > RIVAL

    def is_minor(source: Source) -> bool:
        return source.flux < MINOR_FLUX * flux and not is_rival(source)

    def is_foreign(source: Source) -> bool:
        return masked.own[source.peak] < (SURE if is_minor(source) else 0.5) and not is_rival(
            source
        )

    others = reaching(list(filter(is_foreign, sources.found)), values, flux, smooth)
    chosen = [*filter(is_rival, sources.found), *others][: found.room]
    if not chosen:
        return found
    added = [source.start._replace(minor=is_minor(source)) for source in chosen]
    pilot, neighbours = found.pilot(sources.covering(chosen)), [*blend.neighbours, *added]
    joint = Blend.fit(pilot, neighbours, blend.observation).retargeted(pilot, RIVAL).tidied(pilot)
    if len(joint.neighbours) <= len(blend.neighbours):
        return found
    for source in filter(is_foreign, chosen):
        found = found.having_chosen(masked.own[source.peak], source.flux / flux)
    return found.after(joint, pilot)


def _masked_sources(found: Separated, smooth: Smoother, mask: np.ndarray) -> Sources:
    """The objects of the residual that are under our mask."""
    significance = smooth(found.masked.residual)
    significance -= level_and_noise(significance, ~mask)[0]
    # What a fitted neighbour leaves of its own light is no new source.
    new = mask & (significance * smooth.unit > found.blend.light[found.masked.lead])
    sources = Sources.of(smooth, significance)
    return sources._replace(found=[source for source in sources.found if new[source.peak]])


def _with_second_galaxy(found: Separated) -> Separated:
    """Split the target in two, if that explains it."""
    masked, blend, _ = found
    lead, target = found.lead_of(masked.plan.observation), masked.plan.scene[0]
    lumps = Lumps(lead, blend.observation, masked.fit.values, masked.target)
    if (bump := lumps.bump()) is None or lumps.best_chance() < DOUBTFUL:
        return found
    pilot = found.pilot(np.zeros_like(lead.mask))
    joint = Blend.fit(pilot, [*blend.neighbours, bump], blend.observation).retargeted(pilot)
    (model,) = model_images((target,), joint.values, lead, nodes=NODES)
    pair = target, joint.scene[-1]
    own, other = (joint.flux(component) for component in pair)
    chance = lumps.chance_of_pair(
        model + joint.light[lead.band] - blend.light[lead.band],
        [component.own(joint.values) for component in pair],
        [own, other],
    )
    if chance > 0.5:
        return found.having_chosen(1 - chance, other / own).after(joint.tidied(pilot), pilot)
    # The structure stands for a small lump, whoever's it is.
    return found.having_chosen(chance, other / (own + other)) if chance > DOUBTFUL else found
