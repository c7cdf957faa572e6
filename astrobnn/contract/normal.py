"""A Gaussian prior that needs no other library."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from astrobnn.contract.parameters import Values
from astrobnn.contract.priors import Prior

#: The bounds lie this many standard deviations out, where the density is nothing.
REACH = 10


@dataclass(frozen=True)
class Normal(Prior):
    """A Gaussian, from its mean and its standard deviation."""

    mean: float
    width: float

    def bounds(self, values: Values) -> tuple[Any, Any]:
        """Far out in the tails."""
        return self.mean - REACH * self.width, self.mean + REACH * self.width

    def spread(self, values: Values) -> tuple[Any, Any]:
        """Its own."""
        return self.mean, self.width

    def log_density(self, x: Any, values: Values) -> Any:
        """Minus half the squared distance from the mean, in widths."""
        return -0.5 * ((x - self.mean) / self.width) ** 2

    def describe(self) -> dict[str, Any]:
        """The name, the mean and the width."""
        return {"name": "Normal", "loc": self.mean, "scale": self.width}
