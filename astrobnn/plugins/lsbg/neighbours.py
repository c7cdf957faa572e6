"""The objects that are fitted beside the target: their components and priors."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from astrobnn.contract.parameters import Key, Values
from astrobnn.contract.plan import Plan
from astrobnn.contract.priors import LogUniform, Priors, Uniform, unwrap
from astrobnn.contract.scene import Component
from astrobnn.images.observation import Observation
from astrobnn.plugins.lsbg.profile import NEIGHBOUR_NAMES, Galaxy
from astrobnn.scene.profiles import Point

#: A neighbour's index, which wings alone would let run off, and its greatest ellipticity.
INDICES, FLATTEST = (0.4, 6.0), 0.9
#: Its centre may move by this share of its radius, or by so many pixels. Its radius may be this
#: many times what it first seemed. With more freedom it could turn into the sky.
MOVE_SHARE, MOVE_PIXELS, GROWTH = 0.7, 3.0, 5.0
#: The greatest index and growth of one that is much fainter than the target. It would otherwise
#: grow wings to take the target's own lumps.
MINOR_INDEX, MINOR_GROWTH = 2.5, 1.6
#: The least radius of a galaxy, in pixels.
SMALLEST = 0.2


class Neighbour(NamedTuple):
    """Another object, as far as it is known."""

    #: A Sérsic profile's parameters, or only the centre of a star.
    shape: Values
    #: Whether its centre and size are only a guess, as when the stamp's edge cuts it.
    loose: bool = False
    #: The radius that it first seemed to have, in pixels, and whether it is a faint one.
    seen: float = 1.0
    minor: bool = False

    @classmethod
    def at(cls, x: float, y: float, radius: float, loose: bool = False) -> Neighbour:
        """A round galaxy, as a start."""
        shape = {"x_0": x, "y_0": y, "r_eff_pix": radius, "n": 1.5, "ellip": 0.05, "theta": 0.0}
        return cls(shape, loose, max(radius, 1))

    @property
    def is_star(self) -> bool:
        """Whether it is a point source."""
        return "r_eff_pix" not in self.shape

    def component(self, name: str) -> Component:
        """Its part of a scene."""
        return Component(Point() if self.is_star else Galaxy(), name, neighbor=True)

    def priors(self, observation: Observation) -> Priors:
        """On its shape, around what is known."""
        radius, side = self.shape.get("r_eff_pix", 0), max(observation.data.shape)
        reach = side if self.loose else max(MOVE_SHARE * radius, MOVE_PIXELS)
        centre: Priors = {
            name: Uniform(self.shape[name] - reach, self.shape[name] + reach)
            for name in Point.parameters
        }
        if self.is_star:
            return centre
        steepest, growth = (MINOR_INDEX, MINOR_GROWTH) if self.minor else (INDICES[1], GROWTH)
        return centre | {
            "r_eff_pix": LogUniform(SMALLEST, growth * (side if self.loose else self.seen)),
            "n": LogUniform(INDICES[0], steepest),
            "ellip": Uniform(0, FLATTEST),
            "theta": Uniform(0, 180),
        }


def with_neighbours(plan: Plan, neighbours: Sequence[Neighbour]) -> Plan:
    """A plan with these in its scene. Its start gains their shapes."""
    scene, priors, start = list(plan.scene), dict(plan.priors), dict(plan.start.values)
    periods = dict(plan.periods)
    for name, neighbour in zip(NEIGHBOUR_NAMES, neighbours, strict=False):
        scene.append(component := neighbour.component(name))
        periods[Key("theta", name).column] = 180
        for parameter, prior in neighbour.priors(plan.observation).items():
            column = component.columns[parameter]
            priors[column], start[column] = prior, neighbour.shape[parameter]
        for band in plan.observation.bands:
            # Beyond the stamp, a giant may have far more light than is on it.
            most = 1e4 * band.data.size * (np.ptp(band.data[~band.mask]) + band.sigma.min())
            priors[component.amplitude_in(band.band)] = Uniform(0, most)
    start_anchor = replace(plan.start, values=start)
    return replace(plan, scene=tuple(scene), priors=priors, start=start_anchor, periods=periods)


def listing(plan: Plan, draws: Values) -> list[dict[str, Any]]:
    """For each fitted neighbour: its kind, and the median and error of what was measured of it."""
    listed = []
    for component in (c for c in plan.scene if c.neighbor):
        own = component.own(draws)
        if "theta" in own:
            own["theta"] = unwrap(own["theta"], 180)
        for band in plan.observation.bands:
            own["flux" + band.suffix] = flux = draws[component.amplitude_in(band.band)]
            if band.zeropoint is not None and np.percentile(flux, 16) > 0:
                own["mag" + band.suffix] = band.zeropoint - 2.5 * np.log10(np.maximum(flux, 1e-300))
        row: dict[str, Any] = {"kind": "star" if isinstance(component.profile, Point) else "galaxy"}
        middle, low, high = np.percentile(list(own.values()), [50, 16, 84], axis=1)
        for name, value, error in zip(own, middle, (high - low) / 2, strict=True):
            row |= {name: value, name + "_err": error}
        listed.append(row)
    return listed
