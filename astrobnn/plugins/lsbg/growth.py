"""The radius of the circle that holds half of a galaxy's light."""

from __future__ import annotations

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from astrobnn.contract.parameters import Values
from astrobnn.contract.scene import Profile
from astrobnn.plugins.lsbg import structure
from astrobnn.plugins.lsbg.profile import Galaxy
from astrobnn.scene.rendering import run_compiled

#: Draws in one call of the compiled program.
BATCH = 250
#: The log of the radius, in r_eff, is found by bisection between these ends, and then by a secant.
ENDS, HALVINGS = (-6.0, 0.5), 7


def half_light_radius(draws: Values, modes: np.ndarray | None, nucleus: Any) -> np.ndarray:
    """In pixels, for each draw. `nucleus` is the share of all the light that is in a point."""
    count = len(draws["n"])
    modes = np.zeros((count, structure.FIRST_RING)) if modes is None else modes
    shape = [
        draws["r_eff_pix"],
        draws["n"],
        draws["ellip"],
        draws["theta"],
        nucleus + np.zeros(count),
    ]
    table = np.column_stack([*shape, modes]).astype("f4")
    pieces = np.resize(table, (-(-count // BATCH), BATCH, table.shape[1]))
    ratios = np.concatenate([run_compiled(_ratios, Galaxy(), piece) for piece in pieces])
    return draws["r_eff_pix"] * ratios[:count]


def _ratios(profile: Profile, table: Any) -> Any:
    return jax.vmap(lambda row: _ratio(row[0], row[1], row[2], row[3], row[4], row[5:]))(table)


def _ratio(r_eff: Any, n: Any, ellip: Any, theta: Any, nucleus: Any, modes: Any) -> Any:
    """The circle's radius over r_eff, from the curve of growth along each direction."""
    n = structure.base_index(n, modes)
    cells = structure.balance(r_eff, n, modes).light.reshape(-1, 1) * structure.texture(
        r_eff, modes
    )
    # Light that the mask hid is spread like the rest of its half.
    halves = cells.reshape(2, structure.CELLS // 2, -1)
    core = jnp.minimum(modes[structure.CORE], 0.5)
    halves *= (jnp.array([0.5 - core, 0.5]) / halves.mean(2).sum(1))[:, None, None]
    cells = halves.reshape(structure.CELLS, -1)
    # On the sky, a unit radius of the stretched frame is this long in each direction.
    squeeze = jnp.sin(structure.DIRECTIONS - jnp.radians(theta)) ** 2 * ellip * (2 - ellip)
    log_lengths = jnp.log1p(-squeeze) / 2
    edges = structure.LOG_EDGES.astype("f4")[:, None]

    def excess(log_radius: Any) -> Any:
        inside = jnp.clip((log_radius - log_lengths - edges[:-1]) / np.diff(edges, axis=0), 0, 1)
        return nucleus + (1 - nucleus) * (core + jnp.sum(inside * cells) / structure.ANGLES) - 0.5

    def halve(_: int, ends: tuple[Any, Any]) -> tuple[Any, Any]:
        middle = (ends[0] + ends[1]) / 2
        beyond = excess(middle) > 0
        return jnp.where(beyond, ends[0], middle), jnp.where(beyond, middle, ends[1])

    low, high = jax.lax.fori_loop(0, HALVINGS, halve, tuple(map(jnp.float32, ENDS)))
    below, above = excess(low), excess(high)
    return jnp.where(below > 0, 0, jnp.exp(low + (high - low) * below / (below - above)))
