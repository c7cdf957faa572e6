"""One band's data and model, in bins.

The scene is rendered exactly at the anchor. Only the small difference that other values make is
rendered on coarse canvases, straight into the bins.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from astrobnn.contract.likelihood import Anchor
from astrobnn.contract.parameters import Values
from astrobnn.contract.scene import Component, Focus, Scene
from astrobnn.images.observation import Observation
from astrobnn.scene.bins import Bins
from astrobnn.scene.canvas import Canvas
from astrobnn.scene.rendering import exact_canvas, exact_image, mode_images, modes_of, render
from astrobnn.scene.sky import fit_plane


class Detail(NamedTuple):
    """How finely a band is binned and coarsely rendered: counts along a side, and PSF terms."""

    nodes: int
    bins: int
    terms: int


#: From the quickest to the finest.
DETAILS = Detail(40, 32, 3), Detail(72, 56, 4), Detail(128, 80, 8)
#: A bin is expected to hold at least this share of the counts of an average one. Without a floor,
#: a first fit with no sky would give its empty bins all the weight.
FEWEST_COUNTS = 0.2


@dataclass(frozen=True, eq=False)
class BinnedBand:
    """A band about an anchor. All that is per bin is a mean over its pixels, in image units."""

    band: Observation
    scene: Scene
    anchor: Anchor
    detail: Detail
    #: If false the anchor needs no amplitudes, and the coarse canvases are all there is.
    exact: bool
    #: Whether the sky may slope.
    sloping: bool
    #: Where to bin most finely, if not on the scene's objects.
    binned_on: tuple[Focus, ...] = ()

    @cached_property
    def foci(self) -> tuple[Focus, ...]:
        """Each object's focus, with the finest radius of the components that share its centre."""
        if self.binned_on:
            return self.binned_on
        objects: dict[tuple[float, float], Focus] = {}
        for focus in filter(None, (c.focus(self.anchor.values) for c in self.scene)):
            first = objects.get((focus.x, focus.y), focus)
            objects[focus.x, focus.y] = first._replace(radius=min(first.radius, focus.radius))
        height, width = self.band.data.shape
        return tuple(objects.values()) or (Focus(width / 2, height / 2, width, width, width),)

    @property
    def focus(self) -> Focus:
        """The target's."""
        return self.foci[0]

    def focus_of(self, component: Component) -> Focus:
        """That of a component which is not flat."""
        focus = component.focus(self.anchor.values)
        assert focus is not None
        return focus

    def modes_of(self, component: Component) -> np.ndarray:
        """A component's modes in this band, at the anchor."""
        return modes_of(component, self.anchor.modes, self.band.band)

    @cached_property
    def bins(self) -> Bins:
        """Its bins."""
        return Bins.around(self.band, self.foci, self.detail.bins)

    def pixel_canvas(self, component: Component) -> Canvas:
        """A coarse canvas with the component's own grid, on the band's pixels."""
        nodes, _, terms = self.detail
        return Canvas.around(self.band, self.focus_of(component), nodes, terms)

    def canvas_for(self, component: Component) -> Canvas | None:
        """The same on the bins. A component that is flat needs none."""
        if component.focus(self.anchor.values) is None:
            return None
        return self.pixel_canvas(component).binned(*self.bins.averagers)

    @cached_property
    def own(self) -> Scene:
        """The target's components: all that are neither flat nor neighbours."""
        return tuple(c for c, canvas in self._canvases.items() if canvas and not c.neighbor)

    @cached_property
    def neighbours(self) -> Scene:
        """The other objects' components."""
        return tuple(c for c in self.scene if c.neighbor)

    @cached_property
    def _canvases(self) -> dict[Component, Canvas | None]:
        return {component: self.canvas_for(component) for component in self.scene}

    def render(self, component: Component, shapes: Values) -> np.ndarray:
        """Rows of a component of unit amplitude, with the anchor's modes."""
        canvas = (
            self._canvases[component] if component in self.scene else self.canvas_for(component)
        )
        if canvas is None:
            return np.ones((1, self.bins.area.size))
        return render(component, shapes, self.modes_of(component), canvas)

    def amplitude(self, component: Component) -> float:
        """A component's amplitude at the anchor."""
        return self.anchor.values[component.amplitude_in(self.band.band)]

    @cached_property
    def _mode_images(self) -> dict[Component, np.ndarray]:
        return {}

    def mode_images(self, component: Component) -> np.ndarray:
        """What a unit of each of a component's modes adds at the anchor, for a unit amplitude."""
        if component not in self._mode_images:
            canvas, modes = self._canvases[component], self.modes_of(component)
            assert canvas is not None
            self._mode_images[component] = mode_images(component, self.anchor.values, modes, canvas)
        return self._mode_images[component]

    def render_shifted(
        self, component: Component, shapes: Values, shifts: np.ndarray
    ) -> np.ndarray:
        """As `render`, plus what rows of shifts of the modes add beyond their first order."""
        canvas, modes = self._canvases[component], self.modes_of(component)
        assert canvas is not None
        linear = shifts.astype("f4") @ self.mode_images(component)
        return render(component, shapes, modes + shifts, canvas) - linear

    @cached_property
    def _exact_canvases(self) -> dict[Component, Canvas | None]:
        return {c: exact_canvas(c, self.anchor.values, self.band) for c in self.scene}

    def images(self, at: Anchor) -> dict[Component, np.ndarray]:
        """Each component exactly, on the band's pixels, at the anchor or near it."""
        name = self.band.band
        return {
            c: at.values[c.amplitude_in(name)]
            * exact_image(c, at.values, modes_of(c, at.modes, name), canvas, self.band)
            for c, canvas in self._exact_canvases.items()
        }

    @cached_property
    def _anchor_images(self) -> dict[Component, np.ndarray]:
        return self.images(self.anchor)

    @cached_property
    def model(self) -> np.ndarray:
        """The whole scene at the anchor."""
        return np.sum(list(self._anchor_images.values()), 0)

    def light_of(self, components: Scene) -> np.ndarray:
        """The light of some components at the anchor, in bins."""
        means = (self.bins.mean(self._anchor_images[c]) for c in components)
        return np.maximum(sum(means, np.zeros(self.bins.area.size)), 0)

    @cached_property
    def light(self) -> np.ndarray:
        """The model without its flat parts, in bins."""
        return self.light_of((*self.own, *self.neighbours))

    @cached_property
    def coarse(self) -> np.ndarray:
        """The model at the anchor, as the coarse canvases have it."""
        parts = [
            self.amplitude(c) * self.render(c, self.anchor.values)[0].astype(float)
            for c in self.scene
        ]
        return np.sum(parts, 0)

    @cached_property
    def coarseness(self) -> float:
        """How far the coarse model is from the exact one, as a share of its light."""
        error, area = self.bins.mean(self.model) - self.coarse, self.bins.area
        return float(np.sqrt(area @ error**2 / (area @ self.light**2 or np.inf)))

    @cached_property
    def _pixel_weight(self) -> np.ndarray:
        return ~self.band.mask * 1.0 if self.exact and self.band.gain else self.band.weight

    @cached_property
    def _total_weight(self) -> np.ndarray:
        return self.bins.total(self._pixel_weight)

    @cached_property
    def pixels(self) -> np.ndarray:
        """The number of unmasked pixels in each bin."""
        return self.bins.total(~self.band.mask * 1.0)

    @cached_property
    def data(self) -> np.ndarray:
        """What the coarse model should match: its anchor, plus the residual of the exact one."""
        residual = self.band.data - self.model if self.exact else self.band.data
        known = self.coarse if self.exact else 0.0
        if self.sloping:
            # A slope's mean over a bin must not depend on which of its pixels are masked.
            plane = fit_plane(residual, self._pixel_weight)
            residual, known = residual - plane, known + self.bins.mean(plane)
        weight = np.where(self._total_weight > 0, self._total_weight, 1)
        return known + self.bins.total(self._pixel_weight * residual) / weight

    @cached_property
    def seen_light(self) -> np.ndarray:
        """The light in each bin as the data have it, above that of the fainter bins."""
        return np.maximum(self.data - np.percentile(self.data[self.pixels > 0], 25), 0)

    @cached_property
    def counts(self) -> np.ndarray:
        """For Poisson data, the photons in each bin."""
        return self.bins.total(self._pixel_weight * self.band.data) * (self.band.gain or 1)

    @cached_property
    def weight(self) -> np.ndarray:
        """The inverse of each bin's stated variance. For Poisson data, that of the model."""
        if not (self.exact and self.band.gain):
            return self._total_weight
        least = FEWEST_COUNTS * self.counts.sum() / self.pixels.sum() / self.band.gain
        level = np.maximum(self.bins.mean(self.model), min(least, 1 / self.band.gain))
        return self.band.gain * self.pixels / level
