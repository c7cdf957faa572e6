"""What to infer: the abstract `Task`, and the protocols through which backends use one."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Protocol, runtime_checkable

import numpy as np

from astrobnn.contract.chart import Chart
from astrobnn.contract.priors import Priors, Values

if TYPE_CHECKING:
    from astrobnn.contract.estimator import Estimate
    from astrobnn.images.observation import Observation
    from astrobnn.scene.canvas import Grid

#: The version of the plugin contract, which a plugin repeats in its ``contract`` attribute.
CONTRACT = 1


@dataclass(frozen=True)
class Parameter:
    """A column of a posterior, sampled or derived."""

    name: str
    #: An Astropy unit as text, or ``"image"`` for the unit of the pixels.
    unit: str = ""
    description: str = ""
    #: The values that the model can take. No prior may reach beyond them.
    limits: tuple[float, float] = (-math.inf, math.inf)
    #: The period of an angle. Its draws are unwrapped around their mean.
    period: float | None = None
    #: The band whose image unit applies, in a fit of several.
    band: str = ""
    #: 0 for an x on the image and 1 for a y, which a catalogue moves from the stamp to the tile.
    axis: int | None = None


@dataclass(frozen=True)
class Task(ABC):
    """What to infer. A subclass is a frozen dataclass whose fields are its options."""

    #: The version of the contract that the plugin was written for.
    contract: ClassVar[int]
    #: Every column of the posterior.
    parameters: ClassVar[tuple[Parameter, ...]]
    #: Whether several bands can be fitted together. Such a task may have the options ``bands``
    #: and ``reference_band``, which the core obeys when it reads them.
    multiband: ClassVar[bool] = False
    #: Whether a posterior that is pressed against a default bound is a reason for doubt.
    flags_bounds: ClassVar[bool] = True
    #: The folder of the trained models that ship with the task, such as ``default.zip``.
    models: ClassVar[Path | None] = None

    @abstractmethod
    def default_priors(self, observation: Observation) -> Priors:
        """A prior for each parameter of the model."""

    def priors(self, observation: Observation, given: Priors) -> Priors:
        """The defaults, with the user's priors in their place."""
        return self.default_priors(observation) | given

    def columns(self, observation: Observation) -> tuple[Parameter, ...]:
        """The columns for this image, if they differ from `parameters`."""
        return self.parameters

    def prepare(self, observation: Observation, given: Priors, exact: bool) -> Observation:
        """Mask the image, or find its target. `exact` says whether a likelihood will be used."""
        return observation

    def derive(self, draws: Values, observation: Observation) -> Values:
        """More columns, computed from the draws. One that cannot be known is left out."""
        return {}

    def complete(self, values: Values, observation: Observation) -> Values:
        """One set of values, such as a mock's truth, with its derived columns."""
        derived = self.derive(
            {name: np.array([value]) for name, value in values.items()}, observation
        )
        return values | {name: float(column[0]) for name, column in derived.items()}

    def review(self, estimate: Estimate, observation: Observation) -> Estimate:
        """Add the task's own flags and diagnostics. The draws include the derived columns."""
        return estimate

    def chart(self, priors: Priors, start: Values) -> Chart:
        """Coordinates in which the posterior of these parameters is nearly Gaussian."""
        return Chart(priors, start, {p.name: p.period for p in self.parameters if p.period})


class Focus(NamedTuple):
    """Where a scene has detail, in pixels, so that the core can spend its effort there."""

    x: float
    y: float
    #: The smallest scale on which the scene changes, at (x, y).
    core: float
    #: The scale of its bright part, within which pixels are not binned.
    radius: float
    #: Its half-light radius along its longest axis, from which a catalogue sizes its stamps.
    reach: float


@runtime_checkable
class Renders(Protocol):
    """A task with a forward model, of which the core makes a likelihood."""

    def render(self, parameters: Mapping[str, Any], grid: Grid) -> Mapping[str, Any]:
        """The scene before the PSF, in JAX, as components named by their amplitudes.

        The image is the sum of each amplitude times its component, convolved with the PSF and
        integrated over pixels. A component is a brightness for each pixel of area at
        ``grid.x, grid.y``, or a plain number if it is flat. One with no prior is left out.
        """

    def guess(self, observation: Observation) -> Values:
        """Rough values of the parameters that are not amplitudes."""

    def focus(self, parameters: Values) -> Focus:
        """Where the scene has detail."""


@runtime_checkable
class Simulates(Protocol):
    """A task with a simulator, with which the core trains networks and checks calibration."""

    def simulate(
        self, rng: np.random.Generator, count: int
    ) -> Iterator[tuple[Observation, Values]]:
        """Mock observations, each with its true parameters."""


@runtime_checkable
class Injects(Protocol):
    """A task that can put a mock object into a real image."""

    def inject(self, rng: np.random.Generator, sky: Observation) -> tuple[Observation, Values]:
        """The stamp with an object added near its centre, and that object's parameters."""


class ImfitFunction(NamedTuple):
    """One of Imfit's image functions, with its parameters in Imfit's order."""

    name: str
    #: For each of Imfit's names, the task's parameter that it stands for.
    sources: dict[str, str]


@runtime_checkable
class HasImfitModel(Renders, Protocol):
    """A task whose model can be written as Imfit functions with one centre, X0 and Y0."""

    def imfit_functions(self, priors: Priors) -> list[ImfitFunction]:
        """The functions. The first also names the sources of X0 and Y0."""

    def to_imfit(self, values: Values) -> Values:
        """Imfit's value for each of the task's parameters, under the task's names."""

    def from_imfit(self, values: Values) -> Values:
        """The inverse of `to_imfit`."""
