"""The profiles of the lsbg task, and the scenes that are made of them."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import jax.numpy as jnp
import numpy as np

from astrobnn.contract.grid import Grid
from astrobnn.contract.parameters import Values
from astrobnn.contract.scene import Component, Focus, Profile
from astrobnn.plugins.lsbg import structure
from astrobnn.scene.profiles import SKY, Point
from astrobnn.scene.sersic import FAINTEST, log_central_brightness, sersic_b

#: A cusp is held flat within this share of the distance between nodes, which stands for its mean
#: over the central cell.
FLAT_CUSP = 0.3
#: The nodes crowd on a scale of r_eff times this over n to this power, which follows the cusp
#: that GalSim draws to 0.2% for n up to 8, and at most on this share of r_eff.
CUSP_SCALE, CUSP_POWER, WIDEST_CORE = 0.3, 1.7, 0.8
#: In pixels: the radius to which a steep profile's pixels stay unbinned, and the least for any.
UNBINNED, LEAST_UNBINNED = 16, 2
#: A galaxy that may have a bulge or a nucleus has detail on the scale of the PSF, however large it
#: is. This is the most, in pixels, that its core and its unbinned radius may then be.
DETAILED_CORE, DETAILED_RADIUS = 2.0, 10.0


def stretched(values: Mapping[str, Any], dx: Any, dy: Any, xp: Any = jnp) -> tuple[Any, Any]:
    """Offsets from the centre, in the frame where the ellipse of r_eff is the unit circle.

    The frame is stretched along the minor axis and not turned, so a round galaxy's angle does not
    matter to it.
    """
    angle = values["theta"] * (np.pi / 180)
    cos, sin = xp.cos(angle), xp.sin(angle)
    extra = (cos * dy - sin * dx) * (values["ellip"] / (1 - values["ellip"]))
    return (dx - sin * extra) / values["r_eff_pix"], (dy + cos * extra) / values["r_eff_pix"]


@dataclass(frozen=True)
class Galaxy(Profile):
    """A Sérsic profile. With modes, it has the structure of `astrobnn.plugins.lsbg.structure`."""

    #: Whether to resolve its centre on the scale of the PSF, even if its index is low.
    detailed: bool = False

    parameters: ClassVar[tuple[str, ...]] = ("x_0", "y_0", "r_eff_pix", "n", "ellip", "theta")

    def brightness(self, values: Mapping[str, Any], modes: Any, grid: Grid) -> Any:
        """The light of a galaxy of unit flux."""
        if len(modes):
            values = {**values, "r_eff_pix": values["r_eff_pix"] * jnp.exp(modes[structure.SIZE])}
        centre, r_eff, n = (values["x_0"], values["y_0"]), values["r_eff_pix"], values["n"]
        x, y = stretched(values, grid.x - centre[0], grid.y - centre[1])
        q, flat = 1 - values["ellip"], FLAT_CUSP * grid.spacing(*centre) / r_eff
        radius2 = jnp.maximum(x**2 + y**2, flat**2 / q)
        log_radius = jnp.log(radius2) / 2
        b, gain = structure.balance(r_eff, n, modes)[:2] if len(modes) else (sersic_b(n), 1.0)
        level = log_central_brightness(r_eff, n, q) + jnp.log(gain) - b * jnp.exp(log_radius / n)
        if len(modes) > structure.FIRST_RING:
            cos, sin = x * radius2**-0.5, y * radius2**-0.5
            level += structure.ring_field(modes, log_radius + jnp.log(r_eff), cos, sin)
        light = jnp.exp(jnp.maximum(level, FAINTEST))
        return light + modes[structure.CORE] * grid.point(*centre) if len(modes) else light

    def focus(self, values: Values) -> Focus:
        """A steeper profile has detail on smaller scales."""
        n, q = values["n"], 1 - values["ellip"]
        radius = values["r_eff_pix"] * q**0.5
        core = radius * min(WIDEST_CORE, CUSP_SCALE / n**CUSP_POWER)
        bright = min(radius / max(n, 1) ** 0.5, max(4 * core, UNBINNED))
        if self.detailed:
            core, bright = min(core, DETAILED_CORE), min(bright, DETAILED_RADIUS)
        bright = max(bright, LEAST_UNBINNED)
        return Focus(values["x_0"], values["y_0"], core, bright, values["r_eff_pix"], q)


@dataclass(frozen=True)
class Unresolved(Point):
    """A round Gaussian that is much smaller than the PSF."""

    parameters: ClassVar[tuple[str, ...]] = ("x_0", "y_0", "r_eff_pix")

    def brightness(self, values: Mapping[str, Any], modes: Any, grid: Grid) -> Any:
        """Nine points with its moments up to the fifth, by Gauss-Hermite quadrature."""
        step = values["r_eff_pix"] * (3 / (2 * np.log(2))) ** 0.5
        nodes = (-step, 1 / 6), (0, 2 / 3), (step, 1 / 6)
        return sum(
            across * down * grid.point(values["x_0"] + dx, values["y_0"] + dy)
            for dx, across in nodes
            for dy, down in nodes
        )


#: A Sérsic galaxy on a flat sky.
PLAIN_SCENE = Component(Galaxy()), SKY
#: The components of the neighbours that are fitted. Any more are masked, so that a crowded stamp
#: takes a bounded time.
NEIGHBOUR_NAMES = tuple(f"neighbor{number}" for number in range(1, 7))
#: The parts that a target may have, which share its centre.
_CENTRED = {"x_0": "", "y_0": ""}
NUCLEUS = Component(Point(), "nucleus", borrowed=_CENTRED)
BULGE, DISC = (Component(Galaxy(), name, borrowed=_CENTRED) for name in ("bulge", "disc"))
