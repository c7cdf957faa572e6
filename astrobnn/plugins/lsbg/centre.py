"""What is at a galaxy's centre: nothing special, a bulge or a nucleus."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from scipy import special

from astrobnn.contract.likelihood import Anchor
from astrobnn.contract.plan import Plan
from astrobnn.contract.priors import Priors
from astrobnn.contract.scene import Component
from astrobnn.inference.optimum import Optimum
from astrobnn.plugins.lsbg import structure
from astrobnn.plugins.lsbg.priors import default_priors
from astrobnn.plugins.lsbg.profile import NUCLEUS, Galaxy
from astrobnn.running.fitting import probe, rough_optimum

#: The gain in chi² that calls for a nucleus. By chance, 0.7% of galaxies reach it. Each further
#: band is one more way to gain by chance, and adds this much.
NUCLEUS_CHI2, PER_BAND = 6.0, 1.6
#: Bulges are tried with this index, and these radii in FWHMs of the PSF.
BULGE_INDEX, BULGE_RADII = 3.0, (0.4, 1.2)
#: Beside a clear point, a bulge must have this many times its flux for that to be the bulge's own
#: cusp. A smaller one could come from an error in the PSF's width.
BULGE_SHARE = 2.0
#: The largest share of the flux that the galaxy's own unresolved core can stand for.
LARGEST_CORE = 0.4


def fwhm(plan: Plan) -> float:
    """That of the sharpest band, in pixels of the first, or zero if there is no PSF."""
    widths = [band.psf.fwhm * band.pixel_size for band in plan.observation.bands if band.psf]
    return min(widths, default=0.0)


def needed_gain(plan: Plan) -> float:
    """The gain in chi² that calls for a nucleus."""
    return NUCLEUS_CHI2 + PER_BAND * len(plan.observation.others)


def _gain(flux: np.ndarray, covariance: np.ndarray) -> float:
    positive = np.maximum(flux, 0)
    return float(positive @ np.linalg.solve(covariance, positive))


def gain_from(best: Optimum, component: Component) -> float:
    """The gain in chi² that a fit has from a component at its centre, or would have from it."""
    return _gain(*probe(best, (component, best.values)))


def strict_fit(plan: Plan, start: Optimum, beside: Optimum | None = None) -> Optimum:
    """A rough fit that allows for no structure, and so sees a centre as sharply as the data do."""
    strict = replace(plan, noise=replace(plan.noise, uneven=0), start=start.anchor)
    return rough_optimum(strict, beside)


def with_nucleus(plan: Plan, given: Priors) -> Plan:
    """The plan with a point source at the centre."""
    defaults = default_priors(plan.observation, nucleus=True)
    priors = {name: given.get(name, prior) for name, prior in defaults.items()} | plan.priors
    return replace(plan, scene=(*plan.scene, NUCLEUS), priors=priors)


def fluxes(plan: Plan, best: Optimum, component: Component) -> np.ndarray:
    """A component's flux in each band, which is zero if the fit does not have it."""
    names = [component.amplitude_in(band.band) for band in plan.observation.bands]
    return np.array([best.values.get(name, 0.0) for name in names])


def nucleus_share(plan: Plan, best: Optimum) -> float:
    """The nucleus's share of all the light, on average over the bands."""
    nucleus, galaxy = (fluxes(plan, best, component) for component in (NUCLEUS, plan.scene[0]))
    return float(np.mean(nucleus / np.maximum(nucleus + galaxy, 1e-300)))


def is_bulge(plan: Plan, nucleated: Optimum) -> bool:
    """Whether a bulge explains the centre better than the point source that a fit has put there."""
    count, values = len(plan.observation.bands), nucleated.values
    point, bulge = slice(count), slice(count, None)
    for radius in BULGE_RADII:
        shape = {"r_eff_pix": radius * fwhm(plan), "n": BULGE_INDEX, "ellip": values["ellip"] / 2}
        flux, covariance = probe(
            nucleated, (NUCLEUS, values), (Component(Galaxy()), values | shape)
        )
        as_point, as_bulge = (_gain(flux[part], covariance[part, part]) for part in (point, bulge))
        dominant = as_bulge > needed_gain(plan) and flux[bulge][0] > BULGE_SHARE * flux[point][0]
        if as_bulge > as_point or dominant:
            return True
    return False


def as_core(plan: Plan, nucleated: Optimum) -> Anchor:
    """A start for a plan with no nucleus, in which a fitted nucleus is the galaxy's own core."""
    share, values = nucleus_share(plan, nucleated), dict(nucleated.values)
    for band in plan.observation.bands:
        values[plan.scene[0].amplitude_in(band.band)] /= 1 - share
    depths = special.gammaincinv(2 * values["n"], [(0.5 - share) / (1 - share), 0.5])
    values["r_eff_pix"] *= (depths[0] / depths[1]) ** values["n"]
    modes = plan.scene[0].field.mean.copy()
    modes[structure.CORE] = share
    return Anchor(values, {"": modes})
