"""Coordinates for a galaxy's shape that stay smooth as it becomes round."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from astrobnn.contract.chart import Chart
from astrobnn.contract.parameters import Values
from astrobnn.contract.priors import Priors, Uniform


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

    def __init__(self, priors: Priors, start: Values, periods: Mapping[str, float]) -> None:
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
