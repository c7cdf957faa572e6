"""The places at which a profile is evaluated."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import jax.numpy as jnp


class Grid(NamedTuple):
    """A rectangular grid of nodes, which crowd towards a component's centre."""

    #: The nodes along each axis, in this band's pixels.
    columns: Any
    rows: Any
    #: Takes (x, y, 1) on this band to (x, y) on the first.
    to_first: Any

    @property
    def x(self) -> Any:
        """The x of each node, in pixels from 0."""
        a, b, offset = self.to_first[0]
        return a * self.columns + (b * self.rows + offset)[:, None]

    @property
    def y(self) -> Any:
        """The y of each node."""
        a, b, offset = self.to_first[1]
        return a * self.columns + (b * self.rows + offset)[:, None]

    def _shares(self, x: Any, y: Any) -> tuple[list[tuple[Any, Any]], Any]:
        """For each axis, the nodes' shares of a point and their widths; and a pixel's area."""
        (a, b, x0), (c, d, y0) = self.to_first
        det, x, y = a * d - b * c, x - x0, y - y0
        axes = []
        for nodes, at in (
            (self.rows, (a * y - c * x) / det),
            (self.columns, (d * x - b * y) / det),
        ):
            gaps = jnp.diff(nodes)
            before, after = jnp.append(gaps[0], gaps), jnp.append(gaps, gaps[-1])
            share = jnp.maximum(1 + jnp.minimum((at - nodes) / before, (nodes - at) / after), 0)
            # Nodes lie on a sinh curve, whose slope this is to fourth order.
            width = (before + after) / 2
            axes.append((share, width - jnp.pad(jnp.diff(width, 2), 1, "edge") / 6))
        return axes, jnp.abs(det)

    def spacing(self, x: Any, y: Any) -> Any:
        """The distance between nodes near (x, y). A cusp should be flattened within it."""
        axes, area = self._shares(x, y)
        return jnp.sqrt(area * math.prod(share @ width for share, width in axes))

    def point(self, x: Any, y: Any) -> Any:
        """A point source of unit flux at (x, y)."""
        axes, area = self._shares(x, y)
        return jnp.outer(*(share / width for share, width in axes)) / area
