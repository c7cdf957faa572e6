"""Telling a point source from a galaxy."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from astrobnn.contract.likelihood import Anchor
from astrobnn.contract.plan import Plan
from astrobnn.contract.priors import Uniform
from astrobnn.contract.scene import Component
from astrobnn.flags import declare
from astrobnn.inference.optimum import Optimum
from astrobnn.plugins.lsbg.centre import fluxes, fwhm, gain_from, nucleus_share, strict_fit
from astrobnn.plugins.lsbg.profile import NUCLEUS, Unresolved
from astrobnn.scene.profiles import SKY, Point

POINT_SOURCE = declare(
    "lsbg.point_source",
    "The target is a star, or too small to resolve. Its magnitude holds, its size is an upper "
    "limit, and n, ellip and theta were not fitted.",
)

#: A target is tried as a star if its circular radius is under this many FWHMs.
LARGEST = 0.6
#: It is a star if it is so significant, and if a galaxy gains less than this chi² over a point.
LEAST_SNR, GALAXY_CHI2 = 15, 8.0
#: A bright star also shows the errors of its PSF, which leave up to this share of its
#: signal-to-noise ratio unexplained, and let a galaxy's fit have this many times its flux.
PSF_ERROR, MOST_FLUX = 0.06, 1.25

#: A Gaussian is a Sérsic profile with an index of a half.
_GAUSSIAN = {"n": 0.5, "ellip": 0.0, "theta": 0.0}
_SHAPE = frozenset([*_GAUSSIAN, "r_eff_pix"])


def as_star(galaxies: Sequence[tuple[Plan, Optimum]]) -> Plan | None:
    """The plan for a point source, unless the target is resolved.

    `galaxies` are rough fits with their plans: a Sérsic profile, and perhaps one with a nucleus.
    """
    (plan, plain), (_, last) = galaxies[0], galaxies[-1]
    radius = plain.values["r_eff_pix"] * (1 - plain.values["ellip"]) ** 0.5
    if plan.chosen & _SHAPE or (radius > LARGEST * fwhm(plan) and nucleus_share(plan, last) < 0.5):
        return None
    priors = {name: prior for name, prior in plan.priors.items() if name not in _SHAPE}
    source = Component(Point())
    point = strict_fit(replace(plan, scene=(source, SKY), priors=priors), plain, plain)
    best = min((strict_fit(*pair, plain) for pair in galaxies), key=lambda fit: fit.cost)
    gain, snr2 = point.cost - best.cost, gain_from(point, source)
    whole = fluxes(plan, best, source) + fluxes(plan, best, NUCLEUS)
    bright = gain < PSF_ERROR**2 * snr2 and whole[0] < MOST_FLUX * fluxes(plan, point, source)[0]
    if snr2 < LEAST_SNR**2 or not (gain < GALAXY_CHI2 or bright):
        return None
    priors |= {name: Uniform(value, value) for name, value in _GAUSSIAN.items()}
    priors["r_eff_pix"] = Uniform(0, LARGEST * fwhm(plan))
    start = Anchor(point.values | _GAUSSIAN | {"r_eff_pix": LARGEST * fwhm(plan) / 6})
    star = replace(plan, scene=(Component(Unresolved()), SKY), priors=priors, start=start)
    return star.adding([POINT_SOURCE])
