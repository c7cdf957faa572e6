"""A galaxy's departures from its Sérsic profile: bulges, arms, bars, lumps and envelopes.

    light = exp(-b radius^(1/n) + field(radius, angle))

The radius is elliptical and in units of r_eff, and the angle is measured in the same stretched
frame. The field is a sum of harmonics in angle on overlapping rings. As in a Sérsic profile, b and
the normalisation are such that r_eff holds half of a unit flux, whatever the field is. So flux
and r_eff describe the galaxy with its structure.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from astrobnn.scene.sersic import sersic_b

#: The first mode is the log of a factor on r_eff, by which one band may differ from the others.
SIZE = 0
#: The next are shares of the flux that are not in the profile: an unresolved core, and
#: light inside and outside r_eff that is the galaxy's though the fit does not see it. That is
#: negative for light that it sees and that is a neighbour's.
CORE, HIDDEN_INSIDE, HIDDEN_OUTSIDE = 1, 2, 3
#: The next is a constant: the log of the radius, in pixels, by which the rings are placed. If they
#: moved with r_eff, a fit could use it to line them up with arms, and would misjudge its error.
FRAME, FIRST_RING = 4, 5

#: The rings are cubic B-splines in the log of the radius, from 0.04 to 9 times the frame's.
INNERMOST, SPACING, RINGS = -3.3, 0.55, 11
#: For each harmonic, the rings that have it. Near the centre the PSF hides the higher ones, and far
#: out the noise does.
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

#: Integrals over the galaxy are sums over cells in angle, and in the log of the radius. Those are
#: finest at r_eff, have an edge there, and reach a factor of 9,000 each way, as n = 8 needs.
CELLS, ANGLES = 64, 24
_steps = np.linspace(-3.6, 3.6, 2 * CELLS + 1)
LOG_EDGES, LOG_MIDDLES = 0.5 * np.sinh(_steps[::2]), 0.5 * np.sinh(_steps[1::2])
DIRECTIONS = (np.arange(ANGLES) + 0.5) * 2 * np.pi / ANGLES
_LOG_AREAS = 2 * LOG_MIDDLES + np.log(np.cosh(_steps[1::2]))

#: Newton's steps for b, and the most that one may change its logarithm.
NEWTON_STEPS, NEWTON_REACH = 5, 0.7
#: Each half of the profile keeps at least this share of the flux, whatever the other modes claim.
LEAST_HALF = 0.02


def _spline(offset: Any) -> Any:
    near, far = (jnp.maximum(reach - jnp.abs(offset), 0) for reach in (1, 2))
    return (far * far * far - 4 * near * near * near) / 6


def _plateau(offset: Any) -> Any:
    """The sum of a spline and of all those that would follow it."""
    offset = jnp.maximum(offset, -1)
    return _spline(offset) + _spline(offset + 1) + _spline(offset + 2)


def ring_field(modes: Any, log_pixels: Any, cos: Any, sin: Any) -> Any:
    """The field at the log of an elliptical radius in pixels, and in the direction (cos, sin)."""
    place = (log_pixels - modes[FRAME] - INNERMOST) / SPACING
    between = [_spline(place - ring) for ring in range(1, RINGS - 1)]
    rings = [_plateau(place), *between, _plateau(RINGS - 1 - place)]
    profiles: dict[tuple[int, bool], Any] = {}
    for index, (m, ring, sine) in enumerate(TERMS, FIRST_RING):
        profiles[m, sine] = profiles.get((m, sine), 0) + modes[index] * rings[ring]
    total, (real, imaginary) = profiles[0, False], (cos, sin)
    for m in range(1, len(HARMONICS)):
        total = total + profiles[m, False] * real + profiles[m, True] * imaginary
        real, imaginary = real * cos - imaginary * sin, real * sin + imaginary * cos
    return total


def texture(r_eff: Any, modes: Any) -> Any:
    """The factor by which the field multiplies the light in each cell, as (radius, angle)."""
    if len(modes) <= FIRST_RING:
        return jnp.ones((CELLS, 1))
    log_pixels = jnp.log(r_eff) + LOG_MIDDLES[:, None]
    return jnp.exp(ring_field(modes, log_pixels, jnp.cos(DIRECTIONS), jnp.sin(DIRECTIONS)))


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
    area = jnp.asarray(_LOG_AREAS).reshape(2, -1)
    area -= jax.nn.logsumexp(area - plain * depth, 1, keepdims=True) + np.log(2.0)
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
