"""The galaxy's model, and the photometry that follows from its parameters."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from astrobnn.contract.chart import Chart
from astrobnn.contract.priors import Priors, Uniform, Values
from astrobnn.contract.task import Focus
from astrobnn.scene.canvas import Grid
from astrobnn.scene.sersic import sersic


@dataclass(frozen=True)
class Profile:
    """A Sérsic galaxy with a nucleus, on a flat sky."""

    def render(self, parameters: Mapping[str, Any], grid: Grid) -> dict[str, Any]:
        """The components, each for a unit amplitude."""
        p, centre = parameters, (parameters["x_0"], parameters["y_0"])
        shape = p["r_eff_pix"], p["n"], 1 - p["ellip"], p["theta"] * (np.pi / 180)
        galaxy = sersic(grid.x - centre[0], grid.y - centre[1], *shape, 0.3 * grid.spacing(*centre))
        point = grid.point(*centre)
        if "hidden_nucleus" in p:
            galaxy += p["hidden_nucleus"].clip(0) * point
        return {"flux": galaxy, "flux_nucleus": point, "sky": 1.0}

    def focus(self, parameters: Values) -> Focus:
        """A steeper profile has detail on smaller scales, and a nucleus on that of the pixels."""
        p, n = parameters, parameters["n"]
        radius = p["r_eff_pix"] * (1 - p["ellip"]) ** 0.5
        core = radius * min(0.8, 0.3 / n**1.7)
        bright = min(radius / max(n, 1) ** 0.5, max(4 * core, 16))
        if any(name.startswith("flux_nucleus") for name in p):
            core, bright = min(core, 3), min(bright, 8)
        return Focus(p["x_0"], p["y_0"], core, max(bright, 2), p["r_eff_pix"])


def to_shear(values: Values) -> list[Any]:
    """The log circularised radius, and two components of ellipticity."""
    size, angle = -np.log1p(-values["ellip"]) / 2, np.radians(2 * values["theta"])
    return [np.log(values["r_eff_pix"]) - size, size * np.cos(angle), size * np.sin(angle)]


def from_shear(log_radius: Any, g1: Any, g2: Any) -> Values:
    """The inverse of `to_shear`."""
    size = np.minimum(np.hypot(g1, g2), 3)
    return {
        "r_eff_pix": np.exp(np.clip(log_radius + size, -20, 20)),
        "ellip": -np.expm1(-2 * size),
        "theta": np.degrees(np.arctan2(g2, g1)) / 2 % 180,
    }


class ShearChart(Chart):
    """Coordinates that are smooth through a round galaxy, where its angle means nothing."""

    NAMES = "r_eff_pix", "ellip", "theta"

    def __init__(self, priors: Priors, start: Values, periods: dict[str, float]) -> None:
        super().__init__(priors, start, periods)
        self.polar = set(self.NAMES) <= set(self.free) and "theta" in self.circular
        if self.polar:
            self.slots = [self.free.index(name) for name in self.NAMES]
            self.priors["theta"] = Uniform(-1e4, 1e4)
            self._bounds[self.slots[2]] = -1e4, 1e4
            radii = np.clip(priors["r_eff_pix"].bounds({}), 0.1, 1e4)
            self.centre[self.slots] = np.log(radii).mean(), 0, 0
            self.width[self.slots] = np.ptp(np.log(radii)) / 2 + 0.1, 0.7, 0.7

    def encode(self, values: Values) -> np.ndarray:
        """Coordinates, along the last axis."""
        points = super().encode(values)
        if self.polar:
            points[..., self.slots] = np.stack(to_shear(values), -1)
        return points

    def decode(self, points: np.ndarray) -> tuple[Values, np.ndarray]:
        """Values for rows of coordinates, and the log of the volume that a unit there holds."""
        if not self.polar:
            return super().decode(points)
        others = points.copy()
        others[:, self.slots] = 0
        values, log_volume = super().decode(others)
        log_radius, g1, g2 = points[:, self.slots].T
        size = np.hypot(g1, g2) + 1e-12
        log_volume += log_radius - size - np.log(size)
        return values | from_shear(log_radius, g1, g2), log_volume
