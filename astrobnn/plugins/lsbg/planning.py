"""What is settled before a galaxy is sampled: its errors, its mask and its components.

No step depends on the backend that will follow.
"""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

from astrobnn.contract.likelihood import Anchor
from astrobnn.contract.plan import Plan
from astrobnn.contract.priors import Priors
from astrobnn.contract.scene import Component, Noise
from astrobnn.errors import InputError
from astrobnn.images.observation import Observation
from astrobnn.images.scatter import pixel_scatter
from astrobnn.inference.optimum import Optimum
from astrobnn.plugins.lsbg import centre
from astrobnn.plugins.lsbg.locate import guess
from astrobnn.plugins.lsbg.masking import mask_neighbours
from astrobnn.plugins.lsbg.priors import default_priors
from astrobnn.plugins.lsbg.profile import NUCLEUS, PLAIN_SCENE, Galaxy
from astrobnn.plugins.lsbg.shear import ShearChart
from astrobnn.plugins.lsbg.structure import Doubt, field_prior
from astrobnn.running.fitting import optimize, rough_optimum

NUCLEUS_NOTE = "The data call for a nucleus, so one was fitted. nucleus=False leaves it out."
#: A first fit allows for structure of this share of the light, so that it follows the whole galaxy
#: and not just its bright centre.
UNEVEN = 0.1
#: The rings of the structure are placed by the first fit's radius, up to this share of the stamp.
WIDEST_FRAME = 0.3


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
    plan, fit, doubt = _plain_plan(observation, given, choices), None, Doubt()
    if choices.mask:
        masked = mask_neighbours(plan)
        plan, fit, doubt = masked.plan, masked.fit, masked.doubt
    else:
        plan = replace(plan, start=Anchor(guess(plan.observation)))
    if not exact:
        return plan
    if observation.others and not observation.others[0].informs_shape:
        alone = _with_components(plan.only(plan.observation), None, given, choices, doubt)
        priors = default_priors(plan.observation, NUCLEUS in alone.scene) | given | alone.priors
        return replace(alone, observation=plan.observation, priors=priors)
    return _with_components(plan, fit, given, choices, doubt)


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
        PLAIN_SCENE,
        Noise(choices.measure_noise, known_level=known_level, uneven=UNEVEN * choices.structure),
        chart=ShearChart,
        periods={"theta": 180},
        diagnostics=found,
    )


def _rescaled(band: Observation) -> Observation:
    """Bring the stated errors to the scatter of the pixels. The likelihood does the rest."""
    scale = 1.0 if band.gain else pixel_scatter(band.data / band.sigma, band.mask) or 1.0
    return replace(band, sigma=band.sigma * scale, error_scale=scale)


def _with_components(
    plan: Plan, fit: Optimum | None, given: Priors, choices: Choices, doubt: Doubt
) -> Plan:
    """Give a plain plan its structure and any nucleus. `fit` is a rough one of it, if there is."""

    def structured(plan: Plan, core: bool) -> Plan:
        values = plan.start.values
        radius = min(values["r_eff_pix"], WIDEST_FRAME * max(plan.observation.data.shape))
        field = field_prior(choices.structure, core, doubt, radius, values["n"])
        galaxy = Component(Galaxy(detailed=bool(field.variances)), field=field)
        return replace(plan, scene=(galaxy, *plan.scene[1:]))

    if any(band.psf is None for band in plan.observation.bands):
        if choices.structure and not fit:
            plan = replace(plan, start=rough_optimum(plan).anchor)
        return structured(plan, core=False)
    if choices.nucleus:
        plan = centre.with_nucleus(plan, given)
        return structured(replace(plan, start=rough_optimum(plan).anchor), core=False)
    if choices.nucleus is False and not choices.structure:
        return plan
    fit = fit or rough_optimum(plan)
    plan, fits = replace(plan, start=fit.anchor), [fit]
    nucleated = centre.with_nucleus(plan, given)
    # Fits are compared on the pixels of the first, which leaves out the galaxy's own knots too.
    pixels = fit.problem.likelihood.observation
    if centre.nucleus_gain(fit) > centre.needed_gain(plan) / 2:
        fits.append(rough_optimum(replace(nucleated, observation=pixels)))
    if star := centre.as_star(plan, fits):
        return star
    smooth = structured(plan, core=choices.nucleus is None)
    if (
        choices.nucleus is False
        or len(fits) == 1
        or fit.cost - fits[1].cost < centre.needed_gain(plan)
    ):
        return smooth
    smooth = structured(replace(plan, start=fits[1].anchor), core=True)
    smooth = replace(smooth, start=centre.as_core(smooth, fits[1]))
    dominant = centre.nucleus_share(plan, fits[1]) > centre.LARGEST_CORE
    if choices.structure and centre.is_bulge(plan, fits[1]):
        return structured(plan, core=True) if dominant else smooth
    nucleated = structured(replace(nucleated, start=fits[1].anchor), core=False)
    best = optimize(nucleated)
    if not dominant and centre.nucleus_gain(best) < centre.needed_gain(plan):
        return smooth
    return replace(nucleated, start=best.anchor).adding(notes=[NUCLEUS_NOTE])
