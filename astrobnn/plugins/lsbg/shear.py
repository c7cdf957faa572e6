"""Coordinates for a galaxy's shape that stay smooth as it becomes round."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from astrobnn.contract.chart import Chart
from astrobnn.contract.parameters import Key, Values
from astrobnn.contract.priors import Priors, Uniform
from astrobnn.plugins.lsbg.profile import BULGE, DISC, NEIGHBOUR_NAMES

ELLIPSE = "r_eff_pix", "ellip", "theta"
#: Those columns for each component that can be a galaxy.
_ELLIPSES = [
    tuple(Key(name, component).column for name in ELLIPSE)
    for component in ("", BULGE.name, DISC.name, *NEIGHBOUR_NAMES)
]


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

    def __init__(self, priors: Priors, start: Values, periods: Mapping[str, float]) -> None:
        super().__init__(priors, start, periods)
        #: For each galaxy whose ellipse is free: its three columns, and their coordinates.
        self.ellipses = {
            columns: [self.free.index(name) for name in columns]
            for columns in _ELLIPSES
            if columns[2] in self.circular and set(columns) <= set(self.free)
        }
        for (radius, _, angle), slots in self.ellipses.items():
            self.priors[angle] = Uniform(-1e4, 1e4)
            self._bounds[slots[2]] = -1e4, 1e4
            radii = np.clip(priors[radius].bounds({}), 0.1, 1e4)
            self.centre[slots] = np.log(radii).mean(), 0, 0
            self.width[slots] = np.ptp(np.log(radii)) / 2 + 0.1, 0.7, 0.7

    def encode(self, values: Values) -> np.ndarray:
        """Coordinates, along the last axis."""
        points = super().encode(values)
        for columns, slots in self.ellipses.items():
            own = {name: values[column] for name, column in zip(ELLIPSE, columns, strict=True)}
            points[..., slots] = np.stack(to_shear(own), -1)
        return points

    def decode(self, points: np.ndarray) -> tuple[Values, np.ndarray]:
        """Values for rows of coordinates, and the log of the volume that a unit there holds."""
        others = points.copy()
        for slots in self.ellipses.values():
            others[:, slots] = 0
        values, log_volume = super().decode(others)
        for columns, slots in self.ellipses.items():
            log_radius, g1, g2 = points[:, slots].T
            size = np.hypot(g1, g2) + 1e-12
            log_volume += log_radius - size - np.log(size)
            values.update(zip(columns, from_shear(log_radius, g1, g2).values(), strict=True))
        return values, log_volume
