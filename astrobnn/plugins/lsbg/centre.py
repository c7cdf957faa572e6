"""What is at a target's centre: nothing special, a bulge, a nucleus, or all of it."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from scipy import special

from astrobnn.contract.likelihood import Anchor
from astrobnn.contract.plan import Plan
from astrobnn.contract.priors import Priors, Uniform
from astrobnn.contract.scene import Component
from astrobnn.flags import declare
from astrobnn.inference.optimum import Optimum
from astrobnn.plugins.lsbg import structure
from astrobnn.plugins.lsbg.priors import default_priors
from astrobnn.plugins.lsbg.profile import NUCLEUS, Galaxy, Unresolved
from astrobnn.running.fitting import probe, rough_optimum
from astrobnn.scene.profiles import SKY, Point

POINT_SOURCE = declare(
    "lsbg.point_source",
    "The target is a star, or too small to resolve. Its magnitude holds, its size is an upper "
    "limit, and n, ellip and theta were not fitted.",
)

#: The gain in chi² that calls for a nucleus. By chance, 0.7% of galaxies reach it. Each further
#: band is one more way to gain by chance, and adds this much.
NUCLEUS_CHI2, PER_BAND = 6.0, 1.6
#: Bulges are tried with this index, and these radii in FWHMs of the PSF.
BULGE_INDEX, BULGE_RADII = 3.0, (0.4, 1.2)
#: Beside a clear point, a bulge must have this many times its flux for that to be the bulge's own
#: cusp. An error of 5% in the PSF's width makes one with a third.
BULGE_SHARE = 2.0
#: The largest share of the flux that the galaxy's own unresolved core can stand for.
LARGEST_CORE = 0.4

#: A target is tried as a star if its circular radius is under this many FWHMs.
STAR_RADIUS = 0.6
#: It is a star if it is so significant, and if a galaxy gains less than this chi² over a point.
STAR_SNR, STAR_CHI2 = 15, 8.0
#: A bright star also shows the errors of its PSF, which leave up to this share of its
#: signal-to-noise ratio unexplained, and let a galaxy's fit have this many times its flux.
PSF_ERROR, STAR_FLUX = 0.06, 1.25
_SHAPE = frozenset(["r_eff_pix", "n", "ellip", "theta"])


def fwhm(plan: Plan) -> float:
    """That of the sharpest band, in pixels of the first."""
    return min(band.psf.fwhm * band.pixel_size for band in plan.observation.bands if band.psf)


def needed_gain(plan: Plan) -> float:
    """The gain in chi² that calls for a nucleus."""
    return NUCLEUS_CHI2 + PER_BAND * len(plan.observation.others)


def _gain(flux: np.ndarray, covariance: np.ndarray) -> float:
    """The chi² that would be lost without a component, which cannot be negative."""
    return float(np.maximum(flux, 0) @ np.linalg.solve(covariance, np.maximum(flux, 0)))


def nucleus_gain(best: Optimum) -> float:
    """The gain in chi² that a fit has from its nucleus, or would have from one."""
    return _gain(*probe(best, (NUCLEUS, best.values)))


def with_nucleus(plan: Plan, given: Priors) -> Plan:
    """The plan with a point source at the centre."""
    defaults = default_priors(plan.observation, nucleus=True)
    priors = {name: given.get(name, prior) for name, prior in defaults.items()} | plan.priors
    return replace(plan, scene=(*plan.scene, NUCLEUS), priors=priors)


def fluxes(plan: Plan, best: Optimum, component: Component) -> np.ndarray:
    """A component's flux in each band."""
    return np.array([best.values[component.amplitude_in(b.band)] for b in plan.observation.bands])


def is_bulge(plan: Plan, nucleated: Optimum) -> bool:
    """Whether a bulge explains the centre better than the point source that a fit has put there."""
    count = len(plan.observation.bands)
    point, bulge = slice(count), slice(count, None)
    for radius in BULGE_RADII:
        shape = {
            "r_eff_pix": radius * fwhm(plan),
            "n": BULGE_INDEX,
            "ellip": nucleated.values["ellip"] / 2,
        }
        trials = (NUCLEUS, nucleated.values), (Component(Galaxy()), nucleated.values | shape)
        flux, covariance = probe(nucleated, *trials)
        as_point, as_bulge = (_gain(flux[part], covariance[part, part]) for part in (point, bulge))
        if as_bulge > as_point or (
            as_bulge > needed_gain(plan) and flux[bulge][0] > BULGE_SHARE * flux[0]
        ):
            return True
    return False


def nucleus_share(plan: Plan, nucleated: Optimum) -> float:
    """The nucleus's share of all the light, on average over the bands."""
    nucleus, galaxy = (fluxes(plan, nucleated, c) for c in (NUCLEUS, plan.scene[0]))
    return float(np.mean(nucleus / np.maximum(nucleus + galaxy, 1e-300)))


def as_core(plan: Plan, nucleated: Optimum) -> Anchor:
    """A start for a plan with no nucleus, in which a fitted nucleus is the galaxy's own core."""
    share, values = min(nucleus_share(plan, nucleated), LARGEST_CORE), dict(nucleated.values)
    for band in plan.observation.bands:
        values[plan.scene[0].amplitude_in(band.band)] /= 1 - share
    depths = special.gammaincinv(2 * values["n"], [(0.5 - share) / (1 - share), 0.5])
    values["r_eff_pix"] *= (depths[0] / depths[1]) ** values["n"]
    modes = plan.scene[0].field.mean.copy()
    modes[structure.CORE] = share
    return Anchor(values, {"": modes})


def as_star(plan: Plan, galaxies: list[Optimum]) -> Plan | None:
    """The plan for a point source, unless one of these fits of a galaxy is clearly better."""
    values = galaxies[0].values
    compact = values["r_eff_pix"] * (1 - values["ellip"]) ** 0.5 < STAR_RADIUS * fwhm(plan)
    if plan.chosen & _SHAPE or not (
        compact or (galaxies[1:] and nucleus_share(plan, galaxies[1]) > 0.5)
    ):
        return None
    priors = {name: prior for name, prior in plan.priors.items() if name not in _SHAPE}
    point = rough_optimum(replace(plan, scene=(Component(Point()), SKY), priors=priors))
    best = min(galaxies, key=lambda fit: fit.cost)
    flux, gain = fluxes(plan, point, plan.scene[0]), point.cost - best.cost
    whole = fluxes(plan, best, plan.scene[0]) + (
        0 if best is galaxies[0] else fluxes(plan, best, NUCLEUS)
    )
    # A point's position is known to the width of the PSF over its signal-to-noise ratio.
    snr2 = (
        np.sum(point.residuals[1:] ** 2) * (fwhm(plan) / 2.355) ** 2
        if len(point.point) == 2
        else np.inf
    )
    bright = gain < PSF_ERROR**2 * snr2 and whole[0] < STAR_FLUX * flux[0]
    if snr2 < STAR_SNR**2 or not (gain < STAR_CHI2 or bright):
        return None
    # A Gaussian is a Sérsic profile with an index of a half.
    shape = {"n": Uniform(0.5, 0.5), "ellip": Uniform(0, 0), "theta": Uniform(0, 0)}
    shape["r_eff_pix"] = Uniform(0, STAR_RADIUS * fwhm(plan))
    start = Anchor(point.values | {"r_eff_pix": 0.1 * fwhm(plan), "n": 0.5, "ellip": 0, "theta": 0})
    scene = Component(Unresolved()), SKY
    return replace(plan, scene=scene, priors=plan.priors | shape, start=start).adding(
        [POINT_SOURCE]
    )
