"""A rough fit of the target together with its neighbours, and the image without them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from astrobnn.contract.likelihood import Anchor
from astrobnn.contract.parameters import Values
from astrobnn.contract.plan import Plan
from astrobnn.contract.scene import Component, Noise, Scene
from astrobnn.images.observation import Observation
from astrobnn.plugins.lsbg.centre import fwhm
from astrobnn.plugins.lsbg.masks import under_masks_of
from astrobnn.plugins.lsbg.neighbours import Neighbour, with_neighbours
from astrobnn.plugins.lsbg.pointing import log_odds_of_rival
from astrobnn.plugins.lsbg.profile import NEIGHBOUR_NAMES, Galaxy
from astrobnn.plugins.lsbg.structure_prior import Doubt, structure_field
from astrobnn.running.fitting import rough_optimum
from astrobnn.scene.profiles import Point
from astrobnn.scene.rendering import model_images

#: The share of a neighbour's light that its profile is expected to miss. The joint fit allows for
#: that, so that it follows the wings, and so does the search for other sources on top of it.
UNEVEN = 0.1
#: A neighbour whose circular radius is under this many FWHMs is taken for a star.
STELLAR = 0.2
#: A neighbour this significant has structure of its own, and one under the second is dropped.
STRUCTURED_SNR, FAINTEST_SNR = 100, 5
#: Where neighbours are brighter than the target and than so many times the noise, up to so many
#: times their light is taken for their own bulges and arms, and is not masked.
BODY, WILDEST = 2.0, 3.0
#: Nodes for the light that is subtracted.
NODES = 72


@dataclass(frozen=True, eq=False)
class Blend:
    """A rough fit of the target together with its neighbours."""

    #: The image, with none of our masks.
    observation: Observation
    neighbours: tuple[Neighbour, ...] = ()
    #: The parameters and amplitudes of all.
    values: Values = field(default_factory=dict)

    @classmethod
    def fit(cls, plan: Plan, neighbours: Sequence[Neighbour], whole: Observation) -> Blend:
        """Fit them with a plan's target, under its mask. `whole` is the image without that mask."""
        joint = with_neighbours(replace(plan, noise=Noise(uneven=UNEVEN)), neighbours)
        values = rough_optimum(joint).values
        shapes = [component.own(values) for component in joint.scene if component.neighbor]
        fitted = tuple(_refitted(*pair, whole) for pair in zip(neighbours, shapes, strict=True))
        return cls(whole, fitted, values)

    def flux(self, component: Component) -> float:
        """A component's flux in units of the noise, summed over the bands. It is never zero."""
        bands = self.observation.bands
        return (
            sum(self.values[component.amplitude_in(b.band)] / b.sigma.min() for b in bands) + 1e-9
        )

    def retargeted(self, plan: Plan, least: float = 0.0) -> Blend:
        """With a neighbour as the target, if that is a galaxy in a likelier place.

        The log of the odds for that must be over `least`.
        """
        target, odds = plan.scene[0], [-np.inf] * len(self.neighbours)
        for i, (neighbour, snr) in enumerate(zip(self.neighbours, self.significances, strict=True)):
            if snr > FAINTEST_SNR and not _is_stellar(neighbour, plan):
                ratio = self.flux(self.scene[i]) / self.flux(target)
                odds[i] = log_odds_of_rival(self.observation, neighbour.shape, self.values, ratio)
        if max(odds) <= least:
            return self
        index, values = int(np.argmax(odds)), dict(self.values)
        for one, other in (target, self.scene[index]), (self.scene[index], target):
            values |= {one.columns[name]: value for name, value in other.own(self.values).items()}
            for band in self.observation.bands:
                values[one.amplitude_in(band.band)] = self.values[other.amplitude_in(band.band)]
        neighbours = list(self.neighbours)
        neighbours[index] = Neighbour(
            target.own(self.values), seen=max(self.values["r_eff_pix"], 1)
        )
        return replace(self, neighbours=tuple(neighbours), values=values)

    def tidied(self, plan: Plan) -> Blend:
        """Fitted again, if some neighbours have turned out to be nothing, or to be stars."""
        pairs = zip(self.neighbours, self.significances, strict=True)
        kept = [
            Neighbour({name: each.shape[name] for name in Point.parameters})
            if _is_stellar(each, plan)
            else each
            for each, snr in pairs
            if snr > FAINTEST_SNR
        ]
        if [each.is_star for each in kept] == [each.is_star for each in self.neighbours]:
            return self
        return Blend.fit(replace(plan, start=Anchor(self.values)), kept, self.observation)

    @cached_property
    def scene(self) -> Scene:
        """The neighbours' components."""
        pairs = zip(self.neighbours, NEIGHBOUR_NAMES, strict=False)
        return tuple(neighbour.component(name) for neighbour, name in pairs)

    @cached_property
    def _images(self) -> list[list[np.ndarray]]:
        """Each neighbour in each band."""
        return [model_images((c,), self.values, self.observation, nodes=NODES) for c in self.scene]

    @cached_property
    def significances(self) -> list[float]:
        """Each neighbour's signal-to-noise ratio, over all bands."""
        bands = self.observation.bands
        return [
            float(np.sqrt(sum(np.vdot(b.weight, i**2) for b, i in zip(bands, images, strict=True))))
            for images in self._images
        ]

    @cached_property
    def light(self) -> dict[str, np.ndarray]:
        """That of all the neighbours, by band."""
        return {
            band.band: sum((images[i] for images in self._images), np.zeros(band.data.shape))
            for i, band in enumerate(self.observation.bands)
        }

    @cached_property
    def rest(self) -> Observation:
        """The image without them. Its errors allow for what their profiles miss."""
        if not self.neighbours:
            return self.observation
        bands = [
            replace(
                band, data=band.data - light, sigma=np.hypot(band.sigma, UNEVEN * light), gain=None
            )
            for band, light in zip(self.observation.bands, self.light.values(), strict=True)
        ]
        return self.observation.with_bands(bands)

    def body(self, band: Observation, residual: np.ndarray, target: np.ndarray) -> np.ndarray:
        """The pixels of a band whose residual is the neighbours' own structure."""
        light = self.light[band.band]
        return (light > np.maximum(target, BODY * band.sigma)) & (residual < WILDEST * light)

    def added_to(self, plan: Plan, structure: bool) -> Plan:
        """A plan that was made for `rest`, for the whole image and with the neighbours in it."""
        if not self.neighbours:
            return plan
        whole = replace(plan, observation=under_masks_of(plan.observation, self.observation))
        joint = with_neighbours(whole, self.neighbours)
        dressed = [
            _with_structure(component, neighbour)
            if structure and snr > STRUCTURED_SNR and not neighbour.is_star
            else component
            for component, neighbour, snr in zip(
                self.scene, self.neighbours, self.significances, strict=True
            )
        ]
        start = replace(joint.start, values=self.values | joint.start.values)
        return replace(joint, scene=(*plan.scene, *dressed), start=start)


def _refitted(neighbour: Neighbour, shape: Values, observation: Observation) -> Neighbour:
    """With a new shape. One that was only a guess is known now, unless it is off the stamp."""
    height, width = observation.data.shape
    inside = 1 < shape["x_0"] < width - 2 and 1 < shape["y_0"] < height - 2
    if neighbour.loose and inside:
        return Neighbour(shape, seen=max(shape.get("r_eff_pix", 0), 1))
    return neighbour._replace(shape=shape)


def _is_stellar(neighbour: Neighbour, plan: Plan) -> bool:
    if neighbour.is_star:
        return True
    radius = neighbour.shape["r_eff_pix"] * (1 - neighbour.shape["ellip"]) ** 0.5
    return bool(radius < STELLAR * fwhm(plan))


def _with_structure(component: Component, neighbour: Neighbour) -> Component:
    own = structure_field(neighbour.shape["r_eff_pix"], neighbour.shape["n"], Doubt())
    return replace(component, profile=Galaxy(detailed=True), field=replace(own, departures=()))
