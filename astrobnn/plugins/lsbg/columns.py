"""The columns of an lsbg posterior, and those that are derived from the draws."""

from __future__ import annotations

import itertools
from dataclasses import replace

import numpy as np

from astrobnn.contract.estimate import Estimate
from astrobnn.contract.parameters import Parameter
from astrobnn.contract.priors import Values
from astrobnn.images.coordinates import sky_coordinates
from astrobnn.images.observation import Observation
from astrobnn.plugins.lsbg.growth import half_light_radius
from astrobnn.plugins.lsbg.profile import NUCLEUS
from astrobnn.scene.sersic import effective_area, sersic_b

_BRIGHTNESS, _POSITIVE = "mag / arcsec2", (0, np.inf)
PARAMETERS = (
    Parameter("x_0", "pix", "Column of the centre, from 0", axis=0),
    Parameter("y_0", "pix", "Row of the centre, from 0", axis=1),
    Parameter("r_eff", "arcsec", "Half-light radius of the galaxy along its major axis", _POSITIVE),
    Parameter("n", "", "Sérsic index", (0.1, 12)),
    Parameter("ellip", "", "One minus the axis ratio", (0, 0.98)),
    Parameter("theta", "deg", "Angle of the major axis, from +x towards +y", period=180),
    Parameter("mu_eff", _BRIGHTNESS, "Surface brightness of the Sérsic profile at r_eff"),
    Parameter("sky", "image", "Sky level at the galaxy"),
    Parameter("r_eff_pix", "pix", "r_eff in pixels", _POSITIVE, size=True),
    Parameter("r_circ", "arcsec", "r_eff times the square root of the axis ratio"),
    Parameter(
        "flux", "image", "Flux of the galaxy with its structure, summed over pixels", _POSITIVE
    ),
    Parameter("mag", "mag", "Magnitude of the galaxy with its structure"),
    Parameter(
        "mu_0", _BRIGHTNESS, "Central surface brightness of the Sérsic profile, before the PSF"
    ),
    Parameter("mu_mean", _BRIGHTNESS, "Mean surface brightness inside r_eff"),
    Parameter("ra", "deg", "Right ascension of the centre (ICRS)", period=360),
    Parameter("dec", "deg", "Declination of the centre (ICRS)"),
    Parameter("pa", "deg", "Position angle of the major axis, east of north", period=180),
    Parameter("flux_nucleus", "image", "Flux of the central point source", _POSITIVE),
    Parameter("mag_nucleus", "mag", "Magnitude of the central point source"),
    Parameter("flux_total", "image", "All of the target's light, its nucleus too", _POSITIVE),
    Parameter("mag_total", "mag", "Magnitude of all of that light"),
    Parameter(
        "r_half", "arcsec", "Radius of the circle that holds half of it, before the PSF", _POSITIVE
    ),
    Parameter("r_half_pix", "pix", "r_half in pixels", _POSITIVE),
)
#: The columns that each band has for itself.
BY_BAND = frozenset(
    [
        "mu_eff",
        "sky",
        "flux",
        "mag",
        "mu_0",
        "mu_mean",
        "flux_nucleus",
        "mag_nucleus",
        "flux_total",
        "mag_total",
    ]
)


def columns(observation: Observation) -> tuple[Parameter, ...]:
    """The parameters, with those of each band and the colours if there are several."""
    if not observation.band:
        return PARAMETERS
    names = observation.band_order
    return (
        *(p for p in PARAMETERS if p.name not in BY_BAND),
        *(
            replace(p, name=f"{p.name}_{b}", band=b)
            for b in names
            for p in PARAMETERS
            if p.name in BY_BAND
        ),
        *(Parameter(f"{a}-{b}", "mag", "Colour") for a, b in itertools.combinations(names, 2)),
    )


def totals(estimate: Estimate, observation: Observation) -> Values:
    """The flux of all of the target's light in each band, and its half-light radius."""
    draws, found = estimate.draws, {}
    for band in observation.bands:
        if (flux := "flux" + band.suffix) in draws:
            found["flux_total" + band.suffix] = draws[flux] + draws.get(
                NUCLEUS.amplitude_in(band.band), 0
            )
    nucleus = draws.get(NUCLEUS.amplitude_in(observation.band), 0)
    share = nucleus / np.maximum(found["flux_total" + observation.suffix], 1e-300)
    return found | {"r_half_pix": half_light_radius(draws, estimate.modes.get(""), share)}


def on_the_sky(draws: Values, observation: Observation) -> Values:
    """Whatever the pixel scale, the zero points and the WCS allow."""
    found: Values = {}
    if scale := observation.pixel_scale:
        if "r_half_pix" in draws:
            found["r_half"] = draws["r_half_pix"] * scale
        found["r_eff"] = draws["r_eff_pix"] * scale
        found["r_circ"] = found["r_eff"] * np.sqrt(1 - draws["ellip"])
    for band in observation.bands:
        if band.zeropoint is None or "flux" + band.suffix not in draws:
            continue
        own = {
            "mag" + part: band.zeropoint - 2.5 * np.log10(np.maximum(draws[name], 1e-300))
            for part in ("", "_nucleus", "_total")
            if (name := f"flux{part}{band.suffix}") in draws
        }
        if scale:
            own["mu_eff"] = own["mag"] + 2.5 * np.log10(effective_area(draws) * scale**2)
            own["mu_0"] = own["mu_eff"] - 2.5 / np.log(10) * sersic_b(draws["n"], np)
            own["mu_mean"] = own["mag"] + 2.5 * np.log10(2 * np.pi * found["r_circ"] ** 2)
        found |= {name + band.suffix: value for name, value in own.items()}
    for a, b in itertools.combinations(observation.band_order, 2):
        if f"mag_{a}" in found and f"mag_{b}" in found:
            found[f"{a}-{b}"] = found[f"mag_{a}"] - found[f"mag_{b}"]
    if observation.wcs is not None:
        found["ra"], found["dec"], jacobian = sky_coordinates(
            observation.wcs, draws["x_0"], draws["y_0"]
        )
        east, north = jacobian @ [np.cos(angle := np.radians(draws["theta"])), np.sin(angle)]
        found["pa"] = np.degrees(np.arctan2(east, north))
    return found
