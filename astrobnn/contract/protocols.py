"""What a task may offer, beyond its parameters and priors. Each unlocks more of astrobnn."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple, Protocol, runtime_checkable

import numpy as np

from astrobnn.contract.parameters import Values
from astrobnn.contract.scene import Scene
from astrobnn.images.observation import Observation


@runtime_checkable
class Renders(Protocol):
    """A task with a forward model, of which the core makes a likelihood."""

    def scene(self, observation: Observation) -> Scene:
        """The components of the image, with the target first."""

    def guess(self, observation: Observation) -> Values:
        """Rough values of the parameters that are not amplitudes."""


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
    """A task whose model can be written as Imfit functions.

    Imfit fits one band, so amplitudes are named here as they are in a fit of one.
    """

    def imfit_functions(self, scene: Scene) -> list[ImfitFunction]:
        """The functions. The first, and any with a new centre, name the sources of X0 and Y0."""

    def to_imfit(self, values: Values) -> Values:
        """Imfit's value for each of the task's parameters, under the task's names."""

    def from_imfit(self, values: Values) -> Values:
        """The inverse of `to_imfit`."""
