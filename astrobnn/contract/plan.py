"""What a task decides about one image before a backend samples it."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from astrobnn.contract.chart import Chart
from astrobnn.contract.likelihood import Anchor
from astrobnn.contract.priors import Priors
from astrobnn.contract.scene import Focus, Noise, Scene
from astrobnn.images.observation import Observation


@dataclass(frozen=True, eq=False)
class Plan:
    """The pixels to use, the model to fit to them, and where to begin."""

    #: The image, with the task's mask and errors.
    observation: Observation
    #: A prior for every parameter that is sampled, and the names of those that the user set.
    priors: Priors
    chosen: frozenset[str] = frozenset()

    #: The image as it was, if neighbours were subtracted for a backend that cannot fit them.
    whole: Observation | None = None

    #: The model, if the task `Renders`.
    scene: Scene = ()
    noise: Noise = field(default_factory=Noise)
    start: Anchor = field(default_factory=Anchor)
    #: The coordinates in which to explore the parameters, and the period of each angle.
    chart: type[Chart] = Chart
    periods: Mapping[str, float] = field(default_factory=dict)

    #: What the task has to report so far, which the posterior takes over.
    flags: frozenset[str] = frozenset()
    notes: tuple[str, ...] = ()
    diagnostics: Mapping[str, Any] = field(default_factory=dict)

    @property
    def focus(self) -> Focus | None:
        """Where the target is at the start, if there is a scene."""
        return self.scene[0].focus(self.start.values) if self.scene else None

    def adding(self, flags: Iterable[str] = (), notes: Iterable[str] = (), **found: Any) -> Plan:
        """A copy with more flags, notes and diagnostics."""
        return replace(
            self,
            flags=self.flags.union(flags),
            notes=(*self.notes, *notes),
            diagnostics={**self.diagnostics, **found},
        )

    def without_neighbors(self) -> Plan:
        """The plan without its neighbours' components and priors. The image is the same."""
        bands = [band.band for band in self.observation.bands]
        others = {
            name
            for component in self.scene
            if component.neighbor
            for name in (*component.columns.values(), *map(component.amplitude_in, bands))
        }
        priors = {name: prior for name, prior in self.priors.items() if name not in others}
        return replace(self, scene=tuple(c for c in self.scene if not c.neighbor), priors=priors)

    def only(self, band: Observation) -> Plan:
        """The plan for one band, without the others or their amplitudes."""
        others = {
            component.amplitude_in(other.band)
            for component in self.scene
            for other in self.observation.bands
            if other.band != band.band
        }
        priors = {name: prior for name, prior in self.priors.items() if name not in others}
        return replace(self, observation=replace(band, others=()), priors=priors)
