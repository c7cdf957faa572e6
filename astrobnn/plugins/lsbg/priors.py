"""The default priors of the lsbg task, and priors that users state in sky units."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from astrobnn.contract.priors import LogUniform, Maybe, Prior, Priors, Through, Uniform, Values
from astrobnn.errors import InputError
from astrobnn.images.observation import Observation
from astrobnn.scene.sersic import effective_area

N_RANGE, MAX_ELLIP, MIN_RADIUS = (0.2, 8.0), 0.9, 0.5
#: The greatest r_eff, in sides of the stamp.
MAX_RADIUS = 3
#: A nucleus that is not detected, as a share of the galaxy's flux. It has even odds of being there.
HIDDEN_NUCLEUS = Maybe(-0.08, 0.08)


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
    if "nucleus_probability" in observation.diagnostics:
        priors["hidden_nucleus"] = HIDDEN_NUCLEUS
    for band in observation.bands:
        pixels, sigma = band.data[~band.mask], float(band.sigma.min())
        span = float(np.ptp(pixels)) + 10 * sigma
        most = 1e3 * span * band.data.size
        # One band of several may hold no flux at all, so its prior is flat below the noise.
        knee = 30 * sigma
        priors["flux" + band.suffix] = (
            LogUniform(0, most, knee) if observation.others else LogUniform(sigma, most)
        )
        if nucleus:
            priors["flux_nucleus" + band.suffix] = Uniform(0, most)
        priors["sky" + band.suffix] = Uniform(
            0 if band.gain else pixels.min() - span, pixels.max() + span
        )
    return priors


def _magnitude(prior: Prior, alias: str, zeropoint: Callable[[Values], Any]) -> Prior:
    return Through(
        prior,
        alias,
        lambda flux, values: zeropoint(values) - 2.5 * np.log10(flux),
        lambda mag, values: 10 ** (0.4 * (zeropoint(values) - mag)),
    )


def _translate(
    name: str, prior: Prior, band: Observation, scale: float | None
) -> tuple[str, Prior]:
    """The model's own parameter, and its prior, for a prior on `name` in this band."""
    kind, zeropoint = name.removesuffix(band.suffix), band.zeropoint
    if kind in ("r_eff", "mu_eff") and scale is None:
        raise InputError(f"a prior on {name} needs a pixel scale. Pass pixel_scale=")
    if kind in ("mag", "mag_nucleus", "mu_eff") and zeropoint is None:
        raise InputError(f"a prior on {name} needs a zero point. Pass zeropoint=")
    if kind == "r_eff":
        return "r_eff_pix", Through(prior, name, lambda r, _: r * scale, lambda r, _: r / scale)
    if kind == "mu_eff":
        area = float(scale or 0) ** 2
        prior = _magnitude(
            prior, name, lambda v: zeropoint + 2.5 * np.log10(effective_area(v) * area)
        )
        return "flux" + band.suffix, prior
    if kind in ("mag", "mag_nucleus"):
        return name.replace("mag", "flux", 1), _magnitude(prior, name, lambda _: zeropoint)
    return name, prior


def own_priors(given: Priors, observation: Observation) -> Priors:
    """The user's priors, on the model's own parameters."""
    result: Priors = {}
    for name, prior in given.items():
        band = next((b for b in observation.bands if name.endswith(b.suffix)), observation)
        own, translated = _translate(name, prior, band, observation.pixel_scale)
        if own in result:
            raise InputError(f"two priors, one of them on {name}, set {own}. Keep one")
        result[own] = translated
    return result
