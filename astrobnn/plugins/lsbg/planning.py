"""What is settled before a galaxy is sampled: its errors, its mask and its components.

No step depends on the backend that will follow.
"""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

from astrobnn.contract.likelihood import Anchor
from astrobnn.contract.plan import Plan
from astrobnn.contract.priors import Priors
from astrobnn.contract.scene import Noise
from astrobnn.errors import InputError
from astrobnn.images.observation import Observation
from astrobnn.images.scatter import pixel_scatter
from astrobnn.inference.optimum import Optimum
from astrobnn.plugins.lsbg.blends import separate
from astrobnn.plugins.lsbg.bulge_disc import as_bulge_and_disc
from astrobnn.plugins.lsbg.centre import with_nucleus
from astrobnn.plugins.lsbg.components import Chooser
from astrobnn.plugins.lsbg.joint import Blend
from astrobnn.plugins.lsbg.locate import guess
from astrobnn.plugins.lsbg.priors import default_priors, part_priors
from astrobnn.plugins.lsbg.profile import NUCLEUS, PLAIN_SCENE
from astrobnn.plugins.lsbg.shear import ShearChart
from astrobnn.plugins.lsbg.structure_prior import Doubt

NETWORK_NOTE = "The network alone fits a Sérsic profile, with no structure and no nucleus."
#: A first fit allows for structure of this share of the light, so that it follows the whole galaxy
#: and not just its bright centre.
UNEVEN = 0.1


class Choices(NamedTuple):
    """The task's options that bear on a plan."""

    mask: bool
    measure_noise: bool
    structure: bool
    #: None if the data are to decide.
    nucleus: bool | None
    psf_error: float
    #: Whether the galaxy is a bulge and a disc.
    two_parts: bool


def make_plan(observation: Observation, given: Priors, choices: Choices, exact: bool) -> Plan:
    """The plan for an image. `given` are the user's priors, on the model's own parameters."""
    _check(observation, given, choices, exact)
    plan = _plain_plan(observation, given, choices)
    if choices.mask:
        found = separate(plan)
        blend, fitted, fit, doubt = found.blend, found.masked.fitted, found.masked.fit, found.doubt
        plan = found.masked.plan.adding(found.flags, n_neighbors=len(blend.neighbours))
    else:
        plan, blend = replace(plan, start=Anchor(guess(plan.observation))), Blend(plan.observation)
        fitted, fit, doubt = plan, None, Doubt()
    if not exact:
        whole = blend.observation if blend.neighbours else None
        return replace(plan, whole=whole).adding(notes=[NETWORK_NOTE] if choices.structure else [])
    first = plan.observation
    if all(band.informs_shape for band in first.bands):
        return blend.added_to(_chosen(plan, fitted, fit, given, choices, doubt), choices.structure)
    # The reference band alone chooses, and the others get an amplitude for each component.
    alone = _chosen(plan.only(first), fitted.only(fitted.observation), None, given, choices, doubt)
    known = default_priors(first, nucleus=True) | given
    known |= part_priors(first, given, plan.start.values) if choices.two_parts else {}
    names = [c.amplitude_in(band.band) for band in first.others for c in alone.scene]
    priors = alone.priors | {name: known[name] for name in names}
    return blend.added_to(replace(alone, observation=first, priors=priors), choices.structure)


def _chosen(
    plain: Plan, fitted: Plan, fit: Optimum | None, given: Priors, choices: Choices, doubt: Doubt
) -> Plan:
    """The plan with the target's components. `fit` is a rough one of `fitted`, if there is one."""
    if not choices.two_parts:
        return Chooser(plain, given, choices.structure, choices.nucleus, doubt).choose(fit, fitted)
    if choices.nucleus:
        plain, fitted = with_nucleus(plain, given), with_nucleus(fitted, given)
    return as_bulge_and_disc(plain, fitted, given, choices.structure, doubt)


def _check(observation: Observation, given: Priors, choices: Choices, exact: bool) -> None:
    if choices.nucleus and any(band.psf is None for band in observation.bands):
        raise InputError("a nucleus is a point source, so nucleus=True needs a PSF. Pass psf=")
    if not exact and (choices.nucleus or choices.two_parts or observation.others):
        raise InputError(
            "the network alone fits one band, with one profile and no nucleus. Leave refine on"
        )
    if not choices.nucleus and any(
        NUCLEUS.amplitude_in(b.band) in given for b in observation.bands
    ):
        raise InputError("a prior on the nucleus needs nucleus=True")


def _plain_plan(observation: Observation, given: Priors, choices: Choices) -> Plan:
    """A Sérsic profile on a flat sky, with nothing masked yet and no start."""
    found = {}
    if choices.measure_noise:
        observation = observation.with_bands([_rescaled(band) for band in observation.bands])
        found = {"error_scale" + band.suffix: band.error_scale for band in observation.bands}
    if {"x_0", "y_0"} <= given.keys():
        x, y = (float(given[name].spread({})[0]) for name in ("x_0", "y_0"))
        observation = replace(observation, position=(x, y))
    known_level = any("sky" + band.suffix in given for band in observation.bands)
    priors = default_priors(observation, nucleus=False)
    priors |= {name: prior for name, prior in given.items() if name in priors}
    return Plan(
        observation,
        priors,
        frozenset(given),
        scene=PLAIN_SCENE,
        noise=Noise(
            choices.measure_noise,
            known_level=known_level,
            uneven=UNEVEN * choices.structure,
            psf_error=choices.psf_error,
        ),
        chart=ShearChart,
        periods={"theta": 180},
        diagnostics=found,
    )


def _rescaled(band: Observation) -> Observation:
    """Bring the stated errors to the scatter of the pixels. The likelihood does the rest."""
    scale = 1.0 if band.gain else pixel_scatter(band.data / band.sigma, band.mask) or 1.0
    return replace(band, sigma=band.sigma * scale, error_scale=scale)
