"""The columns of a posterior, and the keys that name them."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

#: Numbers, or arrays of draws, by the names of their columns.
Values = dict[str, Any]


class Key(NamedTuple):
    """A quantity of one component in one band. What the target or all bands share is left empty.

    Flat names are made from keys, and never taken apart again.
    """

    name: str
    component: str = ""
    band: str = ""

    @property
    def column(self) -> str:
        """The flat name, such as ``flux_nucleus_g``."""
        return "_".join(filter(None, self))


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
    #: Whether it is the object's radius in pixels, by which a catalogue tells two objects apart.
    size: bool = False
