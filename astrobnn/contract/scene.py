"""What an image is made of: components, each a profile with an amplitude and perhaps a field.

    image = PSF * sum(amplitude x profile(parameters, modes)) + noise

Parameters are few, have any priors, and are sampled. Modes may be many. They have Gaussian priors
whose strengths the data choose, and are marginalised.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import numpy as np

from astrobnn.contract.parameters import Key, Values

if TYPE_CHECKING:
    from astrobnn.contract.grid import Grid


class Focus(NamedTuple):
    """Where a profile has detail, in pixels, so that the renderer can spend its effort there."""

    x: float
    y: float
    #: The smallest scale on which the profile changes, at (x, y).
    core: float
    #: The scale of its bright part, within which pixels are not binned.
    radius: float
    #: Its half-light radius along its longest axis, from which a catalogue sizes its stamps.
    reach: float
    #: Its width over its length. A thin profile has detail far from its centre.
    axis_ratio: float = 1.0


@dataclass(frozen=True)
class Profile(ABC):
    """A distribution of light. A subclass is a frozen dataclass, and is compiled once for each
    set of its fields, so nothing that differs from image to image belongs in them.
    """

    #: The names of its parameters.
    parameters: ClassVar[tuple[str, ...]] = ()

    @abstractmethod
    def brightness(self, values: Mapping[str, Any], modes: Any, grid: Grid) -> Any:
        """The light in a pixel of area at ``grid.x, grid.y``, for a unit amplitude, in JAX.

        It is before the PSF. `modes` is a vector, which is empty if the component has no field.
        """

    @abstractmethod
    def focus(self, values: Values) -> Focus | None:
        """Where the profile has detail, or None if it is one everywhere."""


@dataclass(frozen=True, eq=False)
class Variance:
    """One term of the Gaussian prior on some modes. Its covariance is a strength times `shape`.

    The strength is the one that the data and its own prior make most probable.
    """

    name: str
    #: The index of the first mode that it applies to.
    first: int
    shape: np.ndarray
    #: The strength that is expected, and how many well-measured modes that belief is worth.
    #: With an infinite firmness the strength is fixed.
    typical: float = 0.0
    firmness: float = 0.0
    #: Degrees of freedom that the term gets beforehand. For a term with no typical strength, this
    #: keeps it near the level that the data can just not rule out, instead of at zero.
    granted: float = 0.0
    #: The greatest strength.
    most: float = math.inf
    #: Whether it only adds light. If its modes are negative on the whole, it is not called for.
    positive: bool = False
    #: Whether it belongs to the background, which is measured apart from the sources in front.
    background: bool = False
    #: If all the background's terms are optional, they are left out unless the data call for one.
    optional: bool = False

    @classmethod
    def fixed(cls, name: str, first: int, widths: Any) -> Variance:
        """Independent modes with these standard deviations, whatever the data say."""
        return cls(name, first, np.diag(np.square(widths)), 1.0, math.inf)

    @property
    def modes(self) -> slice:
        """The modes that it applies to."""
        return slice(self.first, self.first + len(self.shape))


@dataclass(frozen=True, eq=False)
class Field:
    """The prior on a component's modes."""

    mean: np.ndarray = field(default_factory=lambda: np.zeros(0))
    #: A mode that none of these applies to stays at its mean.
    variances: tuple[Variance, ...] = ()
    #: In a fit of several bands, the prior on each band's departure from the modes that they share.
    #: Those are the bands' mean, in which each counts by its signal-to-noise ratio squared.
    departures: tuple[Variance, ...] = ()


@dataclass(frozen=True, eq=False)
class Component:
    """One source of light in a scene. All bands share its shape, and each has its amplitude."""

    profile: Profile
    #: What follows the names of its columns. The target's is empty.
    name: str = ""
    amplitude: str = "flux"
    #: The parameters that it takes from another component, with that component's name. Its
    #: amplitude may be one of them.
    borrowed: Mapping[str, str] = field(default_factory=dict)
    field: Field = Field()
    #: Whether it is another object than the target. Its parameters and amplitudes are optimised
    #: with the target's, and then integrated out as Gaussians. They need priors, but no columns.
    neighbor: bool = False

    @property
    def columns(self) -> dict[str, str]:
        """For each parameter of its profile, the column that holds it."""
        return {
            name: Key(name, self.borrowed.get(name, self.name)).column
            for name in self.profile.parameters
        }

    def amplitude_in(self, band: str) -> str:
        """The column of its amplitude in a band."""
        return Key(self.amplitude, self.borrowed.get(self.amplitude, self.name), band).column

    def departures_in(self, band: str) -> str:
        """The name under which a band's departures from its modes are kept."""
        return Key("departures", self.name, band).column

    def own(self, values: Values) -> Values:
        """Its parameters, under its profile's names, out of those of a whole scene."""
        return {name: values[column] for name, column in self.columns.items()}

    def focus(self, values: Values) -> Focus | None:
        """Its profile's focus, for the values of a whole scene."""
        return self.profile.focus(self.own(values))


#: The components of an image, with the target first.
Scene = tuple[Component, ...]


@dataclass(frozen=True)
class Noise:
    """How far the stated errors and the PSF are trusted."""

    #: If true, the sky may slope and have structure, the errors' level is measured, and bands may
    #: be slightly out of register.
    measured: bool = False
    #: Whether other sources were found. Fainter ones then count as noise, measurable or not.
    crowded: bool = False
    #: Whether the flat sky has a prior of the user's. If not, it is the sky's level at the target.
    known_level: bool = False
    #: The share of the light that a rough fit, which has no fields, should expect to miss.
    uneven: float = 0.0
    #: The rms relative error of the PSF's width. Its shape and its wings are uncertain in step.
    psf_error: float = 0.0
