"""Subhaloes, and a lens in physical units."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from astropy import units as u

from astrobnn.errors import InputError
from astrobnn.plugins.lens import field
from astrobnn.plugins.lens.deflection import tidal_radius
from astrobnn.results.posterior import Posterior

if TYPE_CHECKING:
    from astropy.nddata import CCDData
    from astropy.table import QTable

#: The wavelengths in kpc at which the convergence's power is given by default.
WAVELENGTHS = 0.5, 1.0, 3.0


class Distances(NamedTuple):
    """What turns angles at a lens into lengths and masses."""

    #: The kpc in an arcsec, and the solar masses in a square arcsec of unit convergence.
    length: float
    density: float

    def halo_mass(self, strength: np.ndarray, radius: float) -> u.Quantity:
        """The whole mass of a halo of this strength, on a ring of this radius."""
        return np.pi * strength * tidal_radius(strength, radius) * self.density * u.Msun


def check_redshifts(z_lens: Any, z_source: Any) -> None:
    """Both must be given, with the source behind the lens."""
    try:
        ordered = 0 < float(z_lens) < float(z_source) < np.inf
    except (TypeError, ValueError):
        ordered = False
    if not ordered:
        raise InputError(
            f"z_lens is {z_lens!r} and z_source is {z_source!r}. Give both, with "
            "0 < z_lens < z_source"
        )


def _distances(post: Posterior, z_lens: Any, z_source: Any, cosmology: Any) -> Distances | None:
    """For the redshifts that are given, or else those of the fit, if it had any."""
    from astropy import constants
    from astropy.cosmology import Planck18

    options = post.meta.get("options", {})
    z_lens = options.get("z_lens") if z_lens is None else z_lens
    z_source = options.get("z_source") if z_source is None else z_source
    if z_lens is None and z_source is None:
        return None
    check_redshifts(z_lens, z_source)
    cosmology = Planck18 if cosmology is None else cosmology
    redshifts = np.array([z_lens, z_source], float)
    lens, source = cosmology.comoving_transverse_distance(redshifts)
    curvature = cosmology.Ok0 / cosmology.hubble_distance**2
    # The distance between them over the source's, in which the factors of 1 + z cancel.
    ratio = np.sqrt(1 + curvature * lens**2) - lens / source * np.sqrt(1 + curvature * source**2)
    distance = lens / (1 + redshifts[0])
    critical = constants.c**2 / (4 * np.pi * constants.G * distance * ratio)
    length = distance * u.arcsec.to(u.rad)
    return Distances(length.to_value(u.kpc), (critical * length**2).to_value(u.Msun))


def _require_fit(post: Posterior) -> float:
    """The Einstein radius of a posterior that rests on the likelihood."""
    if not isinstance(post, Posterior) or "subhaloes" not in post.arrays:
        raise InputError(
            "give the posterior of one lens, from fit(..., task='lens') with refine on"
        )
    return abs(float(np.median(post.draws["einstein_radius"])))


def _convergence_powers(post: Posterior, scale: Distances, wavelengths: Any) -> dict[str, Any]:
    spectrum = post.draws["log_variance"], post.draws["beta"]
    lengths = np.atleast_1d(u.Quantity(wavelengths, u.kpc).value)
    if not (lengths > 0).all():
        raise InputError(f"wavelengths is {wavelengths!r}. Give lengths above zero, in kpc")
    return {
        f"convergence_power_{length:g}kpc": field.convergence_power(
            *spectrum, length / scale.length
        )
        for length in lengths
    }


def subhaloes(
    post: Posterior, z_lens: Any = None, z_source: Any = None, *, cosmology: Any = None
) -> QTable:
    """The candidates for single subhaloes in a lens, strongest first.

    ``x`` and ``y`` are in the pixels of the image that was fitted, from 0. ``significance`` is in
    sigmas, without allowing for the many places tried: noise reaches 3 or 4. ``strength`` is the
    Einstein radius of a pseudo-Jaffe halo, with its ``strength_error``.

    Parameters
    ----------
    post
        The posterior of one lens.
    z_lens, z_source
        With these, which default to those of the fit, the table also has each halo's ``mass``,
        ``mass_error``, ``tidal_radius`` and projected ``distance`` from the lens. Its ``meta`` then
        has the 50th and 99th percentiles of the convergence power of `physical`.
    cosmology
        An `astropy.cosmology.FLRW`. The default is Planck18.
    """
    from astropy.table import QTable

    radius = _require_fit(post)
    x, y, significance, strength, error = post.arrays["subhaloes"].T
    table = QTable({"x": x, "y": y, "significance": significance})
    table["strength"], table["strength_error"] = strength * u.arcsec, error * u.arcsec
    table.meta["flags"] = sorted(post.flags)
    if scale := _distances(post, z_lens, z_source, cosmology):
        strength, stamp = strength.clip(1e-12), post.meta["stamp"]
        table["mass"] = scale.halo_mass(strength, radius)
        table["mass_error"] = 1.5 * error / strength * table["mass"]
        table["tidal_radius"] = tidal_radius(strength, radius) * scale.length * u.kpc
        pixels = np.hypot(x - stamp["lens"][0], y - stamp["lens"][1]) / stamp["binning"]
        table["distance"] = pixels * post.meta["pixel_scale"] * scale.length * u.kpc
        for name, draws in _convergence_powers(post, scale, WAVELENGTHS).items():
            table.meta[name] = dict(
                zip(("median", "limit_99"), np.percentile(draws, [50, 99]).tolist(), strict=True)
            )
    return table


def subhalo_limits(
    post: Posterior, z_lens: Any = None, z_source: Any = None, *, cosmology: Any = None
) -> CCDData:
    """A map of the weakest subhalo that would have been seen at 5σ, masked away from the arcs.

    It is a strength in arcsec, or with redshifts a mass. The arguments are those of `subhaloes`.
    """
    radius, limits = _require_fit(post), post.image("sensitivity")
    if scale := _distances(post, z_lens, z_source, cosmology):
        limits.data, limits.unit = scale.halo_mass(limits.data, radius).value, u.Msun
    return limits


def physical(
    post: Posterior,
    z_lens: Any = None,
    z_source: Any = None,
    *,
    wavelengths: Any = WAVELENGTHS,
    cosmology: Any = None,
) -> QTable:
    """Draws of a lens's ``einstein_radius`` in kpc, the ``einstein_mass`` in it, and its power.

    ``convergence_power_1kpc`` and its like are Δ² = 2π k² P(k) of the substructure's convergence,
    where k is one over each of the `wavelengths`, in kpc. That is how Bayer et al. (2023) state
    their limits. The other arguments are those of `subhaloes`.
    """
    from astropy.table import QTable

    if not isinstance(post, Posterior) or "log_variance" not in post:
        raise InputError("give a posterior from fit(..., task='lens') that did not fail")
    if (scale := _distances(post, z_lens, z_source, cosmology)) is None:
        raise InputError("physical units need redshifts. Pass z_lens= and z_source=")
    table = QTable()
    if (radius := post.draws.get("einstein_radius")) is not None:
        table["einstein_radius"] = radius * scale.length * u.kpc
        table["einstein_mass"] = np.pi * radius**2 * scale.density * u.Msun
    for name, draws in _convergence_powers(post, scale, wavelengths).items():
        table[name] = draws
    return table
