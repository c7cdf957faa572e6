"""The columns of an lsbg posterior."""

from __future__ import annotations

import itertools
from dataclasses import replace

import numpy as np

from astrobnn.contract.parameters import Key, Parameter
from astrobnn.images.observation import Observation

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
#: The columns that a bulge and a disc each have, and those that only a single profile has.
_OF_PARTS = "r_eff", "n", "ellip", "theta", "r_eff_pix", "flux", "mag", "pa"
_OF_ONE = {*_OF_PARTS, "mu_eff", "mu_0", "mu_mean", "r_circ"} - {"flux", "mag"}
#: The columns of a fit with a bulge and a disc.
TWO_PARTS = (
    *(p for p in PARAMETERS if p.name not in _OF_ONE),
    Parameter("bulge_fraction", "", "The bulge's share of the light of bulge and disc", (0, 1)),
    *(
        replace(
            p,
            name=Key(p.name, part).column,
            description=f"{p.name} of the {part}",
            size=p.size and part == "disc",
        )
        for part in ("bulge", "disc")
        for p in PARAMETERS
        if p.name in _OF_PARTS
    ),
)
#: The columns that each band has for itself, and those that the bands also have in common.
_BY_BAND = {"mu_eff", "sky", "mu_0", "mu_mean"} | {
    Key(name, part).column
    for name in ("flux", "mag")
    for part in ("", "nucleus", "total", "bulge", "disc")
}
_ALSO_BY_BAND = {"r_half", "r_half_pix", "bulge_fraction"}


def columns(parameters: tuple[Parameter, ...], observation: Observation) -> tuple[Parameter, ...]:
    """The parameters, with those of each band and the colours if there are several."""
    if not observation.band:
        return parameters
    names = observation.band_order
    return (
        *(p for p in parameters if p.name not in _BY_BAND),
        *(
            replace(p, name=f"{p.name}_{b}", band=b)
            for b in names
            for p in parameters
            if p.name in _BY_BAND | _ALSO_BY_BAND
        ),
        *(Parameter(f"{a}-{b}", "mag", "Colour") for a, b in itertools.combinations(names, 2)),
    )
