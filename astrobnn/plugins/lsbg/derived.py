"""The columns of an lsbg posterior that are derived from the draws."""

from __future__ import annotations

import itertools

import numpy as np

from astrobnn.contract.estimate import Estimate
from astrobnn.contract.parameters import Key, Values
from astrobnn.images.coordinates import sky_coordinates
from astrobnn.images.observation import Observation
from astrobnn.plugins.lsbg.bulge_disc import part_fluxes
from astrobnn.plugins.lsbg.growth import half_light_radius, half_light_radius_of_parts
from astrobnn.plugins.lsbg.profile import BULGE, DISC, NUCLEUS, PLAIN_SCENE
from astrobnn.scene.sersic import effective_area, sersic_b

_PARTS = "", BULGE.name, DISC.name


def totals(estimate: Estimate, observation: Observation) -> Values:
    """The light of the whole target and of its parts in each band, and its half-light radii."""
    found: Values = {}
    for band in observation.bands:
        own = _fluxes(estimate.draws, band.band)
        own["r_half_pix"] = _r_half(estimate, own, band.band)
        found |= {name + band.suffix: value for name, value in own.items()}
    if first := observation.band:
        own = _fluxes(estimate.draws, first)
        found["r_half_pix"] = _r_half(estimate, own, "")
        found |= {name: own[name] for name in own.keys() & {"bulge_fraction"}}
    return found


def _fluxes(draws: Values, band: str) -> Values:
    """Those of one band, under the names that they have in a fit of one."""
    if DISC.columns["n"] in draws:
        bulge, disc = part_fluxes(draws, band)
        fraction = bulge / np.maximum(bulge + disc, 1e-300)
        own = {"flux_bulge": bulge, "flux_disc": disc, "flux": bulge + disc}
        own["bulge_fraction"] = draws.get("bulge_fraction", fraction)
    else:
        own = {"flux": draws[Key("flux", band=band).column]}
    return own | {"flux_total": own["flux"] + draws.get(NUCLEUS.amplitude_in(band), 0)}


def _r_half(estimate: Estimate, fluxes: Values, departing: str) -> np.ndarray:
    """For a band's fluxes, with the departures of the band that is named, if one is."""
    draws, nucleus = estimate.draws, fluxes["flux_total"] - fluxes["flux"]
    main = DISC if "flux_disc" in fluxes else PLAIN_SCENE[0]
    modes = estimate.modes.get(main.name)
    if modes is not None and departing:
        modes = modes + estimate.modes.get(main.departures_in(departing), 0)
    if main is DISC:
        parts, each = (
            [DISC.own(draws), BULGE.own(draws)],
            [fluxes["flux_disc"], fluxes["flux_bulge"]],
        )
        return half_light_radius_of_parts(parts, each, nucleus, modes)
    return half_light_radius(draws, modes, nucleus / np.maximum(fluxes["flux_total"], 1e-300))


def on_the_sky(draws: Values, observation: Observation) -> Values:
    """Whatever the pixel scale, the zero points and the WCS allow."""
    found = _sizes(draws, observation)
    for band in observation.bands:
        own = _photometry(draws | found, band, observation.pixel_scale)
        found |= {name + band.suffix: value for name, value in own.items()}
    for a, b in itertools.combinations(observation.band_order, 2):
        if f"mag_{a}" in found and f"mag_{b}" in found:
            found[f"{a}-{b}"] = found[f"mag_{a}"] - found[f"mag_{b}"]
    return found | _directions(draws, observation)


def _sizes(draws: Values, observation: Observation) -> Values:
    if not (scale := observation.pixel_scale):
        return {}
    keys = [Key("r_eff", part) for part in _PARTS]
    keys += [Key("r_half", band=band) for band in ("", *observation.band_order)]
    found = {
        key.column: draws[pixels] * scale
        for key in keys
        if (pixels := key._replace(name=key.name + "_pix").column) in draws
    }
    if "r_eff" in found:
        found["r_circ"] = found["r_eff"] * np.sqrt(1 - draws["ellip"])
    return found


def _photometry(draws: Values, band: Observation, scale: float | None) -> Values:
    """One band's magnitudes and surface brightnesses, under the names of a fit of one."""
    if band.zeropoint is None:
        return {}
    own = {
        Key("mag", part).column: band.zeropoint - 2.5 * np.log10(np.maximum(draws[flux], 1e-300))
        for part in (*_PARTS, NUCLEUS.name, "total")
        if (flux := Key("flux", part, band.band).column) in draws
    }
    if scale and "r_circ" in draws:
        own["mu_eff"] = own["mag"] + 2.5 * np.log10(effective_area(draws) * scale**2)
        own["mu_0"] = own["mu_eff"] - 2.5 / np.log(10) * sersic_b(draws["n"], np)
        own["mu_mean"] = own["mag"] + 2.5 * np.log10(2 * np.pi * draws["r_circ"] ** 2)
    return own


def _directions(draws: Values, observation: Observation) -> Values:
    """The position and the position angles, from the WCS."""
    if observation.wcs is None:
        return {}
    ra, dec, jacobian = sky_coordinates(observation.wcs, draws["x_0"], draws["y_0"])
    found = {"ra": ra, "dec": dec}
    for part in _PARTS:
        if (theta := draws.get(Key("theta", part).column)) is not None:
            east, north = jacobian @ [np.cos(np.radians(theta)), np.sin(np.radians(theta))]
            found[Key("pa", part).column] = np.degrees(np.arctan2(east, north))
    return found
