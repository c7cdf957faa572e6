"""Ray tracing: where on the source plane each pixel's light comes from."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from astrobnn.plugins.lens.modelling import mass
from astrobnn.plugins.lens.modelling.frame import Frame
from astrobnn.plugins.lens.modelling.warp import Warp, place


def _combined(amounts: np.ndarray, bends: np.ndarray) -> np.ndarray:
    return np.tensordot(amounts.astype("f4"), bends[: len(amounts)], 1)


@dataclass(frozen=True, eq=False)
class Rays:
    """Landings and deflections are as (2, pixel). A point may have all the field's modes, or none.

    The arcs show the field only in proportion to the source's size. A best fit would therefore
    shrink the source, so that a weak field could do the work of a strong one. To stop that, a
    point's field is scaled with the size of the source, from one at the start.
    """

    frame: Frame
    #: The point about which all is laid out.
    start: np.ndarray
    #: The deflections of the field's modes, as (mode, 2, pixel).
    modes: np.ndarray
    #: Each pixel's share in the arcs.
    shares: np.ndarray
    #: The deflection of a subhalo that is held in place.
    halo: np.ndarray | None = None

    @classmethod
    def of(
        cls,
        frame: Frame,
        start: np.ndarray,
        seen: np.ndarray,
        modes: np.ndarray | None = None,
        halo: np.ndarray | None = None,
    ) -> Rays:
        """For arcs whose signal-to-noise ratio in each pixel is `seen`."""
        shares = (seen - min(seen.max() / 5, 1)).clip(0) + 1e-12
        modes = np.empty((0, *frame.positions.shape), "f4") if modes is None else modes
        return cls(frame, start, modes, (shares / shares.sum()).astype("f4"), halo)

    @cached_property
    def _linear(self) -> np.ndarray:
        return mass.linear_terms(self.frame.positions, self.start)

    def _parts(self, point: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The landings without the field, and the field's deflection before it is scaled."""
        positions, factor = self.frame.positions, float(mass.steepness(point[mass.SLOPE]))
        bend = mass.power_law_at(positions, point[None, mass.POWER_LAW])[0]
        bend += _combined(factor * point[mass.LINEAR], self._linear)
        if self.halo is not None:
            bend += factor * self.halo
        return positions - bend, _combined(point[mass.FIELD], self.modes)

    @cached_property
    def first_landings(self) -> np.ndarray:
        """Those at the start."""
        return np.subtract(*self._parts(self.start))

    @cached_property
    def _growth(self) -> np.ndarray:
        """Its product with a shift of the landings is the share by which the source grows."""
        centre, size = place(self.first_landings, self.shares)
        return ((self.first_landings - centre) * self.shares / size**2).ravel()

    def growth(self, bends: np.ndarray) -> np.ndarray:
        """That share, for each of some deflections."""
        return -bends.reshape(len(bends), -1) @ self._growth

    def trace(self, point: np.ndarray) -> Traced:
        """The rays at a point."""
        smooth, field = self._parts(point)
        own = max(1 + float(field.ravel() @ self._growth), 0.5)
        scale = 1 + float((smooth - field - self.first_landings).ravel() @ self._growth) / own
        scale = float(np.clip(scale, 0.3, 3))
        warp = Warp.between(smooth - scale * field, self.first_landings, self.shares)
        return Traced(warp, scale, field / np.float32(own))

    def slopes(self, point: np.ndarray) -> np.ndarray:
        """The deflection's derivatives by the parameters that come before the PSF's."""
        own = mass.power_law_slopes(self.frame.positions, point[mass.POWER_LAW])
        if mass.SLOPES[0] < point[mass.SLOPE] < mass.SLOPES[1]:
            own[mass.SLOPE] += _combined(point[mass.LINEAR] / (mass.USUAL_SLOPE - 1), self._linear)
            if self.halo is not None:
                own[mass.SLOPE] += self.halo / (mass.USUAL_SLOPE - 1)
        return np.concatenate([own, self._linear * float(mass.steepness(point[mass.SLOPE]))])


@dataclass(frozen=True, eq=False)
class Traced:
    """The rays at one point."""

    warp: Warp
    #: The factor on the point's field.
    scale: float
    #: The deflection that the field gains for each unit of the source's growth.
    follower: np.ndarray
