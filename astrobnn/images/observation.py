"""One image, checked and free of units, as tasks and backends see it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from typing import TYPE_CHECKING, Any

import numpy as np
from astropy import units as u

if TYPE_CHECKING:
    from astropy.wcs import WCS

    from astrobnn.images.psf import PSF


@dataclass(frozen=True, eq=False)
class Observation:
    """Finite arrays of one shape, and what is known about them."""

    data: np.ndarray
    #: The standard deviation of each pixel. It is positive, also under the mask.
    sigma: np.ndarray
    #: True for the pixels to leave out.
    mask: np.ndarray
    psf: PSF | None = None
    #: Arcseconds per pixel.
    pixel_scale: float | None = None
    #: The AB magnitude of a flux of one.
    zeropoint: float | None = None
    wcs: WCS | None = None
    unit: u.UnitBase = u.dimensionless_unscaled
    #: Photons for each image unit, if the pixels are Poisson counts.
    gain: float | None = None
    #: The factor by which a task has changed `sigma` from what was stated.
    error_scale: float = 1.0
    #: The header cards from which the zero point and the pixel scale were read, with their values.
    cards: Mapping[str, Any] = field(default_factory=dict)

    #: The (x, y) that was asked for, if any. Otherwise the target is looked for near the centre.
    position: tuple[float, float] | None = None

    #: This band's name, in a fit of several.
    band: str = ""
    #: The other bands. Positions and shapes refer to the pixels of this one.
    others: tuple[Observation, ...] = ()
    #: The names of all bands, in the order in which the user gave them.
    band_order: tuple[str, ...] = ()
    #: The matrix that takes (x, y, 1) on this band to (x, y) on the first.
    to_first: np.ndarray = field(default_factory=lambda: np.eye(2, 3))
    #: If false, this band gives its amplitudes and has no say in the other parameters.
    informs_shape: bool = True

    #: Flags and notes from reading the image, which the posterior takes over.
    flags: frozenset[str] = frozenset()
    notes: tuple[str, ...] = ()

    @property
    def bands(self) -> tuple[Observation, ...]:
        """This band, and the others."""
        return self, *self.others

    @property
    def suffix(self) -> str:
        """What follows the name of anything that belongs to this band."""
        return f"_{self.band}" if self.band else ""

    @cached_property
    def weight(self) -> np.ndarray:
        """The inverse variance, which is zero under the mask."""
        return np.where(self.mask, 0, self.sigma**-2)

    @cached_property
    def pixel_size(self) -> float:
        """The side of one of this band's pixels, in those of the first."""
        (a, b, _), (c, d, _) = self.to_first
        return float(abs(a * d - b * c) ** 0.5)

    def with_bands(self, bands: list[Observation]) -> Observation:
        """The first of `bands`, with the rest as its others."""
        return replace(bands[0], others=tuple(bands[1:]))

    def from_first(self, x: Any, y: Any) -> tuple[Any, Any]:
        """Where a position on the first band falls on this one."""
        (a, b, x0), (c, d, y0) = self.to_first
        x, y = (x - x0) / (a * d - b * c), (y - y0) / (a * d - b * c)
        return d * x - b * y, a * y - c * x

    def distance2(self, x: Any, y: Any) -> np.ndarray:
        """The squared distance from where the target is expected.

        With no `position`, that is the centre of the stamp or of its unmasked part.
        """
        return reduce(np.minimum, ((x - x0) ** 2 + (y - y0) ** 2 for x0, y0 in self.expected))

    @cached_property
    def expected(self) -> set[tuple[float, float]]:
        """The places where the target is expected."""
        if self.position is not None:
            return {self.position}
        rows, columns = (np.flatnonzero(~self.mask.all(axis)) for axis in (1, 0))
        height, width = self.mask.shape
        middle = (columns[0] + columns[-1]) / 2, (rows[0] + rows[-1]) / 2
        return {((width - 1) / 2, (height - 1) / 2), middle}
