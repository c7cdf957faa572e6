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
from astrobnn.plugins.lsbg.components import Chooser
from astrobnn.plugins.lsbg.locate import guess
from astrobnn.plugins.lsbg.masking import mask_neighbours
from astrobnn.plugins.lsbg.priors import default_priors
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


def make_plan(observation: Observation, given: Priors, choices: Choices, exact: bool) -> Plan:
    """The plan for an image. `given` are the user's priors, on the model's own parameters."""
    _check(observation, given, choices, exact)
    plan = _plain_plan(observation, given, choices)
    if choices.mask:
        plan, fitted, fit, doubt = mask_neighbours(plan)
    else:
        plan = replace(plan, start=Anchor(guess(plan.observation)))
        fitted, fit, doubt = plan, None, Doubt()
    if not exact:
        return plan.adding(notes=[NETWORK_NOTE] if choices.structure else [])
    first = plan.observation
    if all(band.informs_shape for band in first.bands):
        return Chooser(plan, given, choices.structure, choices.nucleus, doubt).choose(fit, fitted)
    # The reference band alone chooses, and the others get an amplitude for each component.
    chooser = Chooser(plan.only(first), given, choices.structure, choices.nucleus, doubt)
    alone = chooser.choose(None, fitted.only(fitted.observation))
    priors = default_priors(first, NUCLEUS in alone.scene) | given | alone.priors
    return replace(alone, observation=first, priors=priors)


def _check(observation: Observation, given: Priors, choices: Choices, exact: bool) -> None:
    if choices.nucleus and any(band.psf is None for band in observation.bands):
        raise InputError("a nucleus is a point source, so nucleus=True needs a PSF. Pass psf=")
    if not exact and (choices.nucleus or observation.others):
        raise InputError("the network alone fits one band with no nucleus. Leave refine on")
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
            choices.measure_noise, known_level=known_level, uneven=UNEVEN * choices.structure
        ),
        chart=ShearChart,
        periods={"theta": 180},
        diagnostics=found,
    )


def _rescaled(band: Observation) -> Observation:
    """Bring the stated errors to the scatter of the pixels. The likelihood does the rest."""
    scale = 1.0 if band.gain else pixel_scatter(band.data / band.sigma, band.mask) or 1.0
    return replace(band, sigma=band.sigma * scale, error_scale=scale)
