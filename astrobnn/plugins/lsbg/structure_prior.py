"""How much structure a galaxy is expected to have.

There are four terms, whose strengths the data choose: an unresolved core, a bulge, rings and
envelopes, and unevenness of every kind. The numbers were set on mocks of smooth, irregular, spiral
and two-component galaxies, so that the intervals of all of them hold.
"""

from __future__ import annotations

from functools import cache, partial
from typing import NamedTuple

import numpy as np
from scipy import linalg

from astrobnn.contract.scene import Field, Variance
from astrobnn.plugins.lsbg import structure as modes

#: Each term's usual rms, and how many well-measured modes that belief is worth. The data raise
#: them tenfold for a bright spiral, and lower them for a smooth dwarf.
CORE, CORE_FIRMNESS = 0.005, 1.0
BULGE, BULGE_FIRMNESS = 0.03, 0.3
RADIAL, RADIAL_FIRMNESS = 0.05, 1.0
UNEVEN, UNEVEN_FIRMNESS = 0.1, 1.0
#: The greatest rms. Beyond it the profile would no longer matter, and could wander anywhere.
WILDEST = 0.6
#: The mean share of the flux in a nucleus that is too faint to detect.
CORE_MEAN = 0.003
#: A first fit with an index above this is usually of a bulge and a disc, and its wings are an
#: extrapolation. So the usual rms of the bulge and of the rings grows with the index from there.
STEEP = 1.5
#: The log of the radius, in r_eff, at which a bulge begins to rise above its disc.
BULGE_EDGE = -0.3
#: A bulge's wings reach beyond its disc, where the field cannot tell them from the sky. For a unit
#: rms, they change the light outside r_eff by this share.
BULGE_WINGS = 0.02
#: Outskirts are less regular than centres. A ring's variance grows by these times the square of its
#: radius in r_eff, for the radial and the uneven term, out to so many r_eff.
RADIAL_GROWTH, UNEVEN_GROWTH, GROWTH_END = 0.4, 0.05, 6
#: Modes that would change the centre, the ellipse or the index keep this share of their variance,
#: so that those remain the galaxy's own light-weighted values.
PINNED = 0.1
#: An uneven galaxy also has knots too fine or too faint for the field. For a unit rms, they change
#: the light inside and outside r_eff by these shares, and move this share from one to the other.
KNOTS_INSIDE, KNOTS_OUTSIDE, KNOTS_ACROSS = 0.01, 0.015, 0.025
#: In a fit of several bands, the usual rms by which each departs from their mean: in the log of its
#: size, in the terms above, and in its core. A spiral of the Legacy Surveys is 6% larger in g than
#: in r. These beliefs are weak, as a bright spiral's arms are far bluer than its bulge.
BAND_SIZE, BAND_BULGE, BAND_RADIAL, BAND_UNEVEN, BAND_CORE = 0.05, 0.01, 0.015, 0.025, 0.002
BAND_FIRMNESS = 0.5

_LOG_RADII = modes.INNERMOST + modes.SPACING * np.arange(modes.RINGS)
_RADII = np.exp(_LOG_RADII)
#: The light of an exponential disc in each ring.
_LIGHT = _RADII**2 * np.exp(-1.678 * _RADII)


class Doubt(NamedTuple):
    """The light that a mask may have given to the wrong owner, inside and outside r_eff.

    Both are shares of the galaxy's flux.
    """

    mean: np.ndarray = np.zeros(2)
    width: np.ndarray = np.zeros(2)


def with_core(field: Field) -> Field:
    """A field whose galaxy may also have an unresolved core."""
    mean = field.mean.copy() if field.mean.size else np.zeros(modes.FIRST_RING)
    mean[modes.CORE] = CORE_MEAN
    core = Variance("core", modes.CORE, np.eye(1), CORE**2, CORE_FIRMNESS, positive=True)
    departure = Variance("core", modes.CORE, np.eye(1), BAND_CORE**2, BAND_FIRMNESS)
    return Field(mean, (core, *field.variances), (departure, *field.departures))


def structure_field(radius: float, n: float, doubt: Doubt) -> Field:
    """The structure of a galaxy whose first fit has this radius in pixels, and this index."""
    mean = np.zeros(modes.FIRST_RING + len(modes.TERMS))
    mean[modes.HIDDEN_INSIDE : modes.FIRST_RING] = *doubt.mean, np.log(radius)
    steep, term = max(n / STEEP, 1), partial(Variance, most=WILDEST**2)
    hidden, first = modes.HIDDEN_INSIDE, modes.FIRST_RING
    bulge = linalg.block_diag(0, BULGE_WINGS**2, 0, _bulge())
    variances = (
        Variance.fixed("mask", hidden, doubt.width),
        term("bulge", hidden, bulge, (steep * BULGE) ** 2, BULGE_FIRMNESS, positive=True),
        term("radial", first, _radial(RADIAL_GROWTH), (steep * RADIAL) ** 2, RADIAL_FIRMNESS),
        term("uneven", hidden, _uneven(), UNEVEN**2, UNEVEN_FIRMNESS),
    )
    own = partial(term, firmness=BAND_FIRMNESS)
    departures = (
        own("size", modes.SIZE, np.eye(1), BAND_SIZE**2),
        own("bulge", hidden, bulge, BAND_BULGE**2),
        own("radial", first, _radial(RADIAL_GROWTH), BAND_RADIAL**2),
        own("uneven", hidden, _uneven(), BAND_UNEVEN**2),
    )
    return Field(mean, variances, departures)


def disc_field(radius: float, doubt: Doubt) -> Field:
    """The same for a disc whose bulge is a component of its own."""
    whole = structure_field(radius, 1, doubt)
    variances, departures = (
        tuple(term for term in terms if term.name != "bulge")
        for terms in (whole.variances, whole.departures)
    )
    return Field(whole.mean, variances, departures)


def _pinned(covariance: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """A covariance in which one weighted sum of the modes keeps only `PINNED` of its variance."""
    pull = covariance @ weights
    return covariance - (1 - PINNED) * np.outer(pull, pull) / (weights @ pull)


@cache
def _bulge() -> np.ndarray:
    """A random walk inwards from the bulge's edge, whose steps lengthen towards the centre."""
    depth = np.maximum(BULGE_EDGE - _LOG_RADII, 0) / modes.SPACING
    return np.minimum(depth, depth[:, None]) * (1 + np.sqrt(np.outer(depth, depth))) / 2


@cache
def _radial(growth: float) -> np.ndarray:
    """Independent rings, which do little of what a change of the index would."""
    flux_and_size, index = np.array([np.ones(modes.RINGS), _RADII]).T, _RADII * _LOG_RADII
    root = np.sqrt(_LIGHT)
    index -= flux_and_size @ np.linalg.lstsq(flux_and_size * root[:, None], index * root)[0]
    return _pinned(np.diag(1 + growth * np.minimum(_RADII, GROWTH_END) ** 2), _LIGHT * index)


@cache
def _uneven() -> np.ndarray:
    """The knots, the rings, and harmonics whose power falls with their order."""
    harmonic, ring, sine = np.array(modes.TERMS[modes.RINGS :]).T
    radius = _RADII[ring]
    angular = np.diag(2 / np.maximum(harmonic, 2) * (1 + UNEVEN_GROWTH * radius**2))
    # A shift of the centre is a first harmonic. A change of the ellipse is a second that grows.
    for m, change in (1, 1), (2, radius):
        for part in (False, True):
            angular = _pinned(angular, _LIGHT[ring] * change * (harmonic == m) * (sine == part))
    knots = np.diag([KNOTS_INSIDE**2, KNOTS_OUTSIDE**2]) + KNOTS_ACROSS**2 * (2 * np.eye(2) - 1)
    return linalg.block_diag(knots, 0, _radial(UNEVEN_GROWTH), angular)
