"""The default priors of the lsbg task, and priors that users state in sky units."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from astrobnn.contract.parameters import Key
from astrobnn.contract.priors import LogUniform, Prior, Priors, Through, Uniform, Values
from astrobnn.errors import InputError
from astrobnn.images.observation import Observation
from astrobnn.plugins.lsbg.profile import BULGE, DISC, NUCLEUS
from astrobnn.scene.sersic import effective_area

N_RANGE, MAX_ELLIP, MIN_RADIUS = (0.2, 8.0), 0.97, 0.5
#: The greatest r_eff, in sides of the stamp.
MAX_RADIUS = 3
#: A bulge's index, its greatest ellipticity, and its least radius in pixels.
BULGE_N, BULGE_ELLIP, BULGE_RADIUS = (0.5, 8.0), 0.8, 0.3


def default_priors(observation: Observation, nucleus: bool) -> Priors:
    """Wide priors that follow the image's size and brightness, and no more than that."""
    height, width = observation.data.shape
    priors: Priors = {
        "x_0": Uniform(-0.5, width - 0.5),
        "y_0": Uniform(-0.5, height - 0.5),
        "r_eff_pix": LogUniform(MIN_RADIUS, MAX_RADIUS * max(height, width)),
        "n": LogUniform(*N_RANGE),
        "ellip": Uniform(0, MAX_ELLIP),
        "theta": Uniform(0, 180),
    }
    for band in observation.bands:
        pixels, sigma = band.data[~band.mask], float(band.sigma.min())
        span = float(np.ptp(pixels)) + 10 * sigma
        most = 1e3 * span * band.data.size
        # One band of several may hold no flux at all, so its prior is flat below the noise.
        knee = 30 * sigma
        priors["flux" + band.suffix] = (
            LogUniform(0, most, knee) if observation.band else LogUniform(sigma, most)
        )
        if nucleus:
            priors["flux_nucleus" + band.suffix] = Uniform(0, most)
        priors["sky" + band.suffix] = Uniform(
            0 if band.gain else pixels.min() - span, pixels.max() + span
        )
    return priors


def shares_flux(given: Priors, observation: Observation) -> bool:
    """Whether priors are on the sum or the ratio of a bulge and a disc, and not on each."""
    joint = {"bulge_fraction", *("flux" + band.suffix for band in observation.bands)} & given.keys()
    each = {part.amplitude_in(b.band) for part in (BULGE, DISC) for b in observation.bands}
    if joint and each & given.keys():
        raise InputError(
            "give priors either on the whole galaxy's light and bulge_fraction, or on the light of "
            "its bulge and its disc, but not on both"
        )
    return bool(joint)


def part_priors(observation: Observation, given: Priors, single: Values) -> Priors:
    """The priors of a bulge and a disc. `single` is a rough fit of one profile to both."""
    whole = default_priors(observation, nucleus=False)
    priors: Priors = {DISC.columns[name]: whole[name] for name in ("r_eff_pix", "ellip", "theta")}
    priors |= {
        "n_disc": Uniform(1, 1),
        "r_eff_pix_bulge": LogUniform(BULGE_RADIUS, whole["r_eff_pix"].bounds({})[1]),
        "n_bulge": LogUniform(*BULGE_N),
        "ellip_bulge": Uniform(0, BULGE_ELLIP),
        "theta_bulge": whole["theta"],
    }
    for band in observation.bands:
        name = "flux" + band.suffix
        if shares_flux(given, observation):
            priors |= {name: whole[name], "bulge_fraction": Uniform(0, 1)}
        else:
            # Flat up to the galaxy's flux, so that no bulge fraction is favoured.
            each = LogUniform(0, whole[name].bounds({})[1], single.get(name, 0) + band.sigma.min())
            priors |= {part.amplitude_in(band.band): each for part in (DISC, BULGE)}
    return priors | {name: prior for name, prior in given.items() if name in priors}


def _magnitude(prior: Prior, alias: str, zeropoint: Callable[[Values], Any]) -> Prior:
    return Through(
        prior,
        alias,
        lambda flux, values: zeropoint(values) - 2.5 * np.log10(flux),
        lambda mag, values: 10 ** (0.4 * (zeropoint(values) - mag)),
    )


def _from_sky_units(
    key: Key, prior: Prior, band: Observation, scale: float | None
) -> tuple[Key, Prior]:
    """The model's own parameter and its prior, for a prior on a size or magnitude on the sky."""
    name, zeropoint = key.column, band.zeropoint
    if key.name != "mag" and scale is None:
        raise InputError(f"a prior on {name} needs a pixel scale. Pass pixel_scale=")
    if key.name == "r_eff":
        return key._replace(name="r_eff_pix"), Through(
            prior, name, lambda r, _: r * scale, lambda r, _: r / scale
        )
    if zeropoint is None:
        raise InputError(f"a prior on {name} needs a zero point. Pass zeropoint=")
    flux = key._replace(name="flux")
    if key.name == "mag":
        return flux, _magnitude(prior, name, lambda _: zeropoint)
    area = float(scale or 0) ** 2
    return flux, _magnitude(
        prior, name, lambda v: zeropoint + 2.5 * np.log10(effective_area(v) * area)
    )


def _sampled(observation: Observation, two_parts: bool) -> list[str]:
    """The names of the parameters that a model can have."""
    names = [*default_priors(observation, nucleus=True)]
    if not two_parts:
        return names
    parts = part_priors(observation, {}, {})
    return [
        *(name for name in names if name not in BULGE.profile.parameters[2:]),
        *parts,
        "bulge_fraction",
    ]


def own_priors(given: Priors, observation: Observation, two_parts: bool) -> Priors:
    """The user's priors, on the model's own parameters."""
    if not given:
        return {}
    parts = "", BULGE.name, DISC.name
    on_sky = {key.column: (key, observation) for key in (Key("r_eff", part) for part in parts)}
    for band in observation.bands:
        magnitudes = (Key("mag", part, band.band) for part in (*parts, NUCLEUS.name))
        on_sky |= {key.column: (key, band) for key in (Key("mu_eff", "", band.band), *magnitudes)}
    allowed, result = _sampled(observation, two_parts), {}
    for name, prior in given.items():
        own = name
        if name in on_sky:
            key, band = on_sky[name]
            key, prior = _from_sky_units(key, prior, band, observation.pixel_scale)
            own = key.column
        if own not in allowed:
            raise InputError(
                f"{name} is derived, and takes no prior. Use a radius r_eff, a magnitude, or "
                + ", ".join(allowed)
            )
        if own in result:
            raise InputError(f"two priors, one of them on {name}, set {own}. Keep one")
        result[own] = prior
    return result
