"""The radius of the circle that holds half of a galaxy's light."""

from __future__ import annotations

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from scipy import special

from astrobnn.contract.parameters import Values
from astrobnn.contract.scene import Profile
from astrobnn.plugins.lsbg import structure
from astrobnn.plugins.lsbg.profile import Galaxy
from astrobnn.plugins.lsbg.shear import to_shear
from astrobnn.scene.rendering import run_compiled
from astrobnn.scene.sersic import sersic_b

#: The log of the radius, in r_eff, is found by bisection between these ends, and then by a secant.
ENDS, HALVINGS = (-6.0, 0.5), 7
#: The log of r_half over the circularised r_eff is about this times the squared shear.
SHEAR_TERM = 0.25
#: For a sum of profiles: the directions along which their growth is summed, in a quarter turn, and
#: Newton's steps for the radius, each of which changes its log by at most so much.
QUARTER, NEWTON_STEPS, NEWTON_REACH = (np.arange(6) + 0.5) * np.pi / 12, 6, 1.0


def half_light_radius(draws: Values, modes: np.ndarray | None, nucleus: Any) -> np.ndarray:
    """In pixels, for each draw. `nucleus` is the share of all the light that is in a point.

    Its ratio to the circularised r_eff is nearly constant. So that is solved for at the mean of the
    draws, and followed to first order from there.
    """
    count = len(draws["n"])
    log_radius, g1, g2 = to_shear(draws | {"r_eff_pix": np.maximum(draws["r_eff_pix"], 1e-30)})
    modes = np.zeros((count, structure.FIRST_RING)) if modes is None else modes
    log_radius = log_radius + modes[:, structure.SIZE]
    table = np.column_stack(
        [log_radius, g1, g2, np.log(draws["n"]), nucleus + np.zeros(count), modes]
    )
    middle = table.mean(0)
    value, *slopes = run_compiled(_with_slopes, Galaxy(), middle.astype("f4"))
    offsets = table - middle
    return np.exp(
        log_radius + value + offsets @ slopes + SHEAR_TERM * np.sum(offsets[:, 1:3] ** 2, 1)
    )


def half_light_radius_of_parts(
    parts: list[Values], fluxes: list[Any], nucleus: Any, modes: np.ndarray | None
) -> np.ndarray:
    """The same for the sum of Sérsic profiles and a point. `modes` are the first profile's."""
    total = np.maximum(sum(fluxes) + nucleus, 1e-300)
    shares, point = [flux / total for flux in fluxes], np.minimum(nucleus / total, 0.499)
    radius = np.exp(
        np.sum([s * np.log(p["r_eff_pix"]) for s, p in zip(shares, parts, strict=True)], 0)
    )
    radius = _solved(parts, shares, point, radius)
    if modes is None:
        return radius
    # Near that radius, the first profile's structure acts as a change of its size.
    inside = np.clip(np.median(_growth(parts[0], radius)[0]), 0.05, 0.7)
    rest = (0.5 - inside) / (1 - inside)
    factor = half_light_radius(parts[0], modes, rest) / half_light_radius(parts[0], None, rest)
    resized = parts[0] | {"r_eff_pix": parts[0]["r_eff_pix"] * factor}
    return _solved([resized, *parts[1:]], shares, point, radius)


def _solved(parts: list[Values], shares: list[Any], point: Any, radius: np.ndarray) -> np.ndarray:
    """The radius that holds half of the light, by Newton's method in its log."""
    for _ in range(NEWTON_STEPS):
        inside, slope = np.sum(
            [s * _growth(p, radius) for s, p in zip(shares, parts, strict=True)], 0
        )
        step = np.clip((0.5 - point - inside) / (slope + 1e-12), -NEWTON_REACH, NEWTON_REACH)
        radius = radius * np.exp(step)
        if np.abs(step).max() < 0.02:  # what is left is about the square of this
            break
    return radius


def _growth(shape: Values, radius: np.ndarray) -> np.ndarray:
    """The share of a Sérsic profile's light in a circle, and its slope with the radius's log."""
    n, ratio = shape["n"], 1 - shape["ellip"]
    major = radius / np.hypot(np.cos(QUARTER)[:, None], ratio * np.sin(QUARTER)[:, None])
    depth = sersic_b(n, np) * (major / shape["r_eff_pix"]) ** (1 / n)
    slope = np.exp(2 * n * np.log(depth) - depth - special.gammaln(2 * n)) / n
    return np.array([special.gammainc(2 * n, depth).mean(0), slope.mean(0)])


def _with_slopes(profile: Profile, row: Any) -> Any:
    return jnp.append(*jax.value_and_grad(_log_ratio)(row))


def _log_ratio(row: Any) -> Any:
    """The log of r_half over the circularised r_eff, from the growth along each direction."""
    (log_radius, g1, g2, log_n, nucleus), modes = row[:5], row[5:]
    shear = jnp.sqrt(g1**2 + g2**2 + 1e-12)
    cells, core = _cells(jnp.exp(log_radius + shear), jnp.exp(log_n), modes)
    # On the sky, a unit radius of the stretched frame is this long in each direction.
    along = g1 * np.cos(2 * structure.DIRECTIONS) + g2 * np.sin(2 * structure.DIRECTIONS)
    log_lengths = jnp.log(jnp.cosh(2 * shear) + along * jnp.sinh(2 * shear) / shear) / 2 - shear
    edges = structure.LOG_EDGES.astype("f4")[:, None]

    def excess(log_circle: Any) -> Any:
        inside = jnp.clip((log_circle - log_lengths - edges[:-1]) / np.diff(edges, axis=0), 0, 1)
        return nucleus + (1 - nucleus) * (core + jnp.sum(inside * cells) / structure.ANGLES) - 0.5

    def halve(_: int, ends: Any) -> Any:
        middle = ends.mean()
        return ends.at[1 * (excess(middle) > 0)].set(middle)

    low, high = jax.lax.stop_gradient(jax.lax.fori_loop(0, HALVINGS, halve, jnp.array(ENDS, "f4")))
    below, above = excess(low), excess(high)
    return shear + low + (high - low) * jnp.maximum(below / jnp.minimum(below - above, -1e-9), 0)


def _cells(r_eff: Any, n: Any, modes: Any) -> tuple[Any, Any]:
    """The share of the light in each cell, times the number of angles; and that in the core."""
    light = structure.balance(r_eff, n, modes).light
    halves = light[..., None] * structure.texture(r_eff, modes).reshape(*light.shape, -1)
    # Light that the mask hid is spread like the rest of its half.
    core = jnp.minimum(modes[structure.CORE], 0.5)
    halves *= (jnp.array([0.5 - core, 0.5]) / halves.mean(2).sum(1))[:, None, None]
    return halves.reshape(structure.CELLS, -1), core
