"""The profiles that nearly every scene needs."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

from astrobnn.contract.grid import Grid
from astrobnn.contract.parameters import Values
from astrobnn.contract.scene import Component, Focus, Profile


@dataclass(frozen=True)
class Flat(Profile):
    """The same in every pixel."""

    def brightness(self, values: Mapping[str, Any], modes: Any, grid: Grid) -> Any:
        """One."""
        return 1.0

    def focus(self, values: Values) -> None:
        """It has no detail."""
        return None


@dataclass(frozen=True)
class Point(Profile):
    """A point source."""

    parameters: ClassVar[tuple[str, ...]] = ("x_0", "y_0")

    def brightness(self, values: Mapping[str, Any], modes: Any, grid: Grid) -> Any:
        """All of the light, on the nearest nodes."""
        return grid.point(values["x_0"], values["y_0"])

    def focus(self, values: Values) -> Focus:
        """Nodes a quarter of a pixel apart, and single pixels across any well-sampled PSF."""
        return Focus(values["x_0"], values["y_0"], core=1.0, radius=8.0, reach=1.0)


#: A flat sky, whose level is the column ``sky``.
SKY = Component(Flat(), amplitude="sky")
