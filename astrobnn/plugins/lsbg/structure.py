"""A galaxy's departures from its Sérsic profile: bulges, arms, bars, lumps and envelopes.

    light = exp(-b radius^(1/n) + field(radius, angle))

The radius is elliptical and in units of r_eff, and the angle is measured in the same stretched
frame. The field is a sum of harmonics in angle on overlapping rings. As in a Sérsic profile, b and
the normalisation are such that r_eff holds half of a unit flux, whatever the field is. So flux
and r_eff describe the galaxy with its structure.
"""

from __future__ import annotations

from functools import cache
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from scipy import linalg

from astrobnn.contract.scene import Field, Variance
from astrobnn.scene.sersic import sersic_b

#: The first modes are shares of the flux that are not in the profile: an unresolved core, and
#: light inside and outside r_eff that is the galaxy's though masked. That is negative for light
#: that was left in and is a neighbour's.
CORE, HIDDEN_INSIDE, HIDDEN_OUTSIDE = range(3)
#: The next is a constant: the log of the radius, in pixels, by which the rings are placed. If they
#: moved with r_eff, a fit could use it to line them up with arms, and would then misjudge its error.
FRAME, FIRST_RING = 3, 4

#: The rings are cubic B-splines in the log of the radius, from 0.04 to 5 effective radii.
INNERMOST, SPACING, RINGS = -3.3, 0.55, 11
#: For each harmonic, the rings that have it. Near the centre the PSF hides the higher ones.
HARMONICS = {
    0: range(RINGS),
    1: range(3, 10),
    2: range(2, 10),
    3: range(4, 9),
    4: range(4, 9),
    5: range(5, 9),
    6: range(5, 9),
}
#: Each ring mode's harmonic, its ring, and whether it is the sine.
TERMS = [
    (m, ring, sine)
    for m, rings in HARMONICS.items()
    for sine in ((False, True) if m else (False,))
    for ring in rings
]

#: The usual rms of the radial and of the angular modes, and how many modes each belief is worth.
#: The data raise these tenfold for a bright spiral, and lower them for a smooth dwarf.
RADIAL, RADIAL_FIRMNESS = 0.05, 1.0
ANGULAR, ANGULAR_FIRMNESS = 0.05, 1.0
#: The greatest rms. Beyond it the profile would no longer matter, and could wander anywhere.
WILDEST = 0.6
#: An undetected nucleus, as a share of the flux: those of dwarf galaxies hold a few percent.
CORE_MEAN, CORE_WIDTH, CORE_FIRMNESS = 0.005, 0.02, 2.0


class Doubt(NamedTuple):
    """The light that a mask may have given to the wrong owner, inside and outside r_eff.

    Both are shares of the galaxy's flux.
    """

    mean: np.ndarray = np.zeros(2)
    width: np.ndarray = np.zeros(2)


def field_prior(structure: bool, core: bool, doubt: Doubt, radius: float, n: float) -> Field:
    """The prior on the modes, with or without structure and an unresolved core."""
    if not (structure or core):
        return Field()
    mean = np.zeros(FIRST_RING + structure * len(TERMS))
    variances = []
    if core:
        mean[CORE] = CORE_MEAN
        variances.append(Variance("core", CORE, np.eye(1), CORE_WIDTH**2, CORE_FIRMNESS))
    if structure:
        mean[HIDDEN_INSIDE:FIRST_RING] = *doubt.mean, np.log(radius)
        steep = max(n / STEEP, 1) ** STEEP_POWER
        variances += [
            Variance.fixed("hidden", HIDDEN_INSIDE, doubt.width),
            Variance(
                "bulge",
                FIRST_RING,
                _bulge(),
                (steep * BULGE) ** 2,
                BULGE_FIRMNESS,
                most=WILDEST**2,
                positive=True,
            ),
            Variance(
                "radial",
                FIRST_RING,
                _radial(),
                (steep * RADIAL) ** 2,
                RADIAL_FIRMNESS,
                most=WILDEST**2,
            ),
            Variance(
                "angular",
                HIDDEN_INSIDE,
                linalg.block_diag(np.diag(np.square(UNSEEN)), 0, M0 * _radial(), _angular()),
                ANGULAR**2,
                ANGULAR_FIRMNESS,
                most=WILDEST**2,
            ),
        ]
    return Field(mean, tuple(variances))


RING_LOG = INNERMOST + SPACING * np.arange(RINGS)
PIN, PIN_N, BULGE_EDGE, OUTER, PINPOW, MPOW = 0.1, 0.1, -0.3, 0.25, 1.0, 1.0
STEEP, STEEP_POWER = 1.5, 1.0
M1POW = 0
AOUTER, M0, UNSEEN = 0.1, 1.0, (0.01, 0.015)
BULGE, BULGE_FIRMNESS = 0.05, 0.3


def _pinned(covariance, weights, left):
    pull = covariance @ weights
    return covariance - (1 - left) * np.outer(pull, pull) / (weights @ pull)


def _ring_light():
    r = np.exp(RING_LOG)
    return r**2 * np.exp(-1.678 * r * PINPOW)


@cache
def _bulge() -> np.ndarray:
    steps = np.clip((BULGE_EDGE - RING_LOG) / SPACING, 0, None)
    return np.minimum(steps, steps[:, None]) * (1 + np.sqrt(np.outer(steps, steps))) / 2


@cache
def _radial() -> np.ndarray:
    r, w = np.exp(RING_LOG), _ring_light()
    others = np.array([np.ones(RINGS), r]).T
    t = r * RING_LOG
    t = t - others @ np.linalg.lstsq(others * w[:, None] ** 0.5, t * w**0.5)[0]
    return _pinned(np.diag(1 + OUTER * np.minimum(r, 6) ** 2), w * t, PIN_N)


@cache
def _angular() -> np.ndarray:
    harmonic, ring, sine = np.array(TERMS[RINGS:]).T
    r = np.exp(RING_LOG)[ring]
    covariance = np.diag((2 / np.maximum(harmonic, 2)) ** MPOW * (1 + AOUTER * r**2))
    for m, tangent in (1, r**M1POW), (2, r):
        for s in 0, 1:
            covariance = _pinned(
                covariance, _ring_light()[ring] * tangent * (harmonic == m) * (sine == s), PIN
            )
    return covariance


def _rings(log_radius: Any, xp: Any) -> list[Any]:
    """Each ring's height. The first and the last carry on to the centre and to infinity."""
    place = (log_radius - INNERMOST) / SPACING

    def spline(offset: Any) -> Any:
        near, far = (xp.maximum(reach - xp.abs(offset), 0) for reach in (1, 2))
        return (far * far * far - 4 * near * near * near) / 6

    def plateau(offset: Any) -> Any:
        offset = xp.maximum(offset, -1)
        return spline(offset) + spline(offset + 1) + spline(offset + 2)

    inner = [spline(place - ring) for ring in range(1, RINGS - 1)]
    return [plateau(place), *inner, plateau(RINGS - 1 - place)]


def ring_field(modes: Any, log_radius: Any, cos: Any, sin: Any, xp: Any = jnp) -> Any:
    """The field of the ring modes, at the log of a radius and in the direction (cos, sin)."""
    rings, profiles = _rings(log_radius, xp), {}
    for index, (m, ring, sine) in enumerate(TERMS):
        profiles[m, sine] = profiles.get((m, sine), 0) + modes[index] * rings[ring]
    total, (real, imaginary) = profiles[0, False], (cos, sin)
    for m in range(1, len(HARMONICS)):
        total = total + profiles[m, False] * real + profiles[m, True] * imaginary
        real, imaginary = real * cos - imaginary * sin, real * sin + imaginary * cos
    return total


# Integrals over the galaxy are sums over cells in the log of the radius, which are finest at r_eff
# and have an edge there, and in angle.
CELLS, ANGLES = 64, 24
_steps = np.linspace(-3.6, 3.6, 2 * CELLS + 1)
LOG_EDGES, LOG_MIDDLES = 0.5 * np.sinh(_steps[::2]), 0.5 * np.sinh(_steps[1::2])
_WIDTHS = np.cosh(_steps[1::2])
DIRECTIONS = (np.arange(ANGLES) + 0.5) * 2 * np.pi / ANGLES
_COS_SIN = np.array([np.cos(DIRECTIONS), np.sin(DIRECTIONS)], "f4")
#: Newton's steps for b, and the most that one may change its logarithm.
NEWTON_STEPS, NEWTON_REACH = 5, 0.7
#: Each half of the profile keeps at least this share of the flux, whatever the other modes claim.
LEAST_HALF = 0.02


def texture(r_eff: Any, modes: Any) -> Any:
    """The factor by which the field multiplies the light in each cell, as (radius, angle)."""
    if len(modes) <= FIRST_RING:
        return jnp.ones((CELLS, 1))
    log_radius = LOG_MIDDLES.astype("f4")[:, None] + jnp.log(r_eff) - modes[FRAME]
    return jnp.exp(ring_field(modes[FIRST_RING:], log_radius, *_COS_SIN))


def base_index(n: Any, modes: Any) -> Any:
    """The index of the profile under the field, for which the galaxy as a whole has the index n."""
    if len(modes) <= FIRST_RING:
        return n
    curvature = MOST_CURVATURE * jnp.tanh(
        modes[FIRST_RING : FIRST_RING + RINGS] @ _curvature() / MOST_CURVATURE
    )
    return n * jnp.exp(-curvature * n / (1 + n / 4))


MOST_CURVATURE, NPOW, NMIN = 0.5, 1.5, 0.1


@cache
def _curvature() -> np.ndarray:
    r = np.exp(LOG_MIDDLES)
    root = np.sqrt(_WIDTHS * r**2 * np.exp(-1.678 * NPOW * r) * r**2 / (r**2 + NMIN**2))
    terms = np.array([np.ones(CELLS), r, 1.678 * r * LOG_MIDDLES]).T
    return np.linalg.lstsq(
        terms * root[:, None], np.transpose(_rings(LOG_MIDDLES, np)) * root[:, None]
    )[0][2].astype("f4")


class Balance(NamedTuple):
    """What keeps half of a unit flux inside r_eff."""

    b: Any
    #: The factor on the central brightness of the plain Sérsic profile.
    gain: Any
    #: The flux in each ring of cells, before `texture`, as (inside or outside, ring).
    light: Any


def balance(r_eff: Any, n: Any, modes: Any) -> Balance:
    """Solve for b. The sums are divided by those of a plain Sérsic, so that is exact."""
    plain, depth = sersic_b(n), jnp.exp(LOG_MIDDLES / n).reshape(2, -1)
    area = (2 * LOG_MIDDLES + np.log(_WIDTHS)).reshape(2, -1).astype("f4")
    area = area - jax.nn.logsumexp(area - plain * depth, 1, keepdims=True) - np.log(2.0)
    rings = texture(r_eff, modes).mean(1).reshape(2, -1)
    claimed = jnp.array([modes[CORE] + modes[HIDDEN_INSIDE], modes[HIDDEN_OUTSIDE]])
    wanted = jnp.maximum(0.5 - claimed, LEAST_HALF)

    def improved(b: Any) -> Any:
        light = rings * jnp.exp(area - b * depth)
        halves = light.sum(1) + 1e-30
        miss, slope = jnp.log(halves / wanted), b * (light * depth).sum(1) / halves
        step = (miss[1] - miss[0]) / jnp.maximum(slope[1] - slope[0], 1e-3)
        return b * jnp.exp(jnp.clip(step, -NEWTON_REACH, NEWTON_REACH))

    # At the solution, the derivative of one more step is that of the solution itself.
    b = jax.lax.fori_loop(0, NEWTON_STEPS, lambda _, b: jax.lax.stop_gradient(improved(b)), plain)
    b = improved(jax.lax.stop_gradient(b))
    light = jnp.exp(area - b * depth)
    gain = wanted.sum() / jnp.sum(rings * light)
    return Balance(b, gain, gain * light)
