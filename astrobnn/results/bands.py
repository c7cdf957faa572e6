"""One band of a posterior: its images, its calibration, and where the target lies on it."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from astropy import units as u

from astrobnn.errors import InputError
from astrobnn.images.coordinates import pixel_map
from astrobnn.results.record import Record


def suffixes(record: Record) -> list[str]:
    """What follows the names of each band's arrays. Positions refer to the first band."""
    return [name.removeprefix("data") for name in record.arrays if name.startswith("data")]


def main_part(record: Record) -> str:
    """What follows the names of the shape that stands for a galaxy: its disc's, if it has one."""
    return "_disc" if "ellip_disc" in record else ""


@dataclass(frozen=True, eq=False)
class Ellipses:
    """Concentric ellipses of one shape on a band's pixels.

    Their radius is the semi-major axis, in the pixels of the first band.
    """

    #: As (x, y).
    centre: np.ndarray
    #: The matrix that takes the unit circle to the ellipse of unit radius.
    axes: np.ndarray

    def radius(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        """The radius of the ellipse through each position."""
        (a, b), (c, d) = np.linalg.inv(self.axes)
        dx, dy = x - self.centre[0], y - self.centre[1]
        return np.hypot(a * dx + b * dy, c * dx + d * dy)

    def outline(self, radius: float, points: int = 181) -> np.ndarray:
        """The x and y of a closed line around one ellipse."""
        angle = np.linspace(0, 2 * np.pi, points)
        return self.centre[:, None] + radius * self.axes @ [np.cos(angle), np.sin(angle)]

    def largest_within(self, shape: tuple[int, ...]) -> float:
        """The radius at which the ellipses first touch an edge of an image."""
        room = np.minimum(self.centre + 0.5, np.array(shape[::-1]) - 0.5 - self.centre)
        return float(np.min(room / np.linalg.norm(self.axes, axis=1)))


@dataclass(frozen=True, eq=False)
class Band:
    """A view of one band of a posterior."""

    record: Record
    suffix: str

    @property
    def name(self) -> str:
        """The band's name, which is empty in a fit of one."""
        return self.suffix.removeprefix("_")

    @property
    def data(self) -> np.ndarray:
        """The pixels, with their sky."""
        return self.record.arrays["data" + self.suffix]

    @property
    def mask(self) -> np.ndarray:
        """True for the pixels that were left out."""
        return self.record.arrays["mask" + self.suffix]

    @property
    def model(self) -> np.ndarray | None:
        """The best model, with its sky."""
        return self.record.arrays.get("model" + self.suffix)

    @cached_property
    def noise(self) -> np.ndarray:
        """Each pixel's standard deviation, as the fit measured it if it did."""
        found, sigma = self.record.diagnostics, self.record.arrays["sigma" + self.suffix]
        if self.suffix and "error_scale" in found:
            return sigma  # version 0.1 rescaled every band, and kept only the first one's factor
        # Both scales refer to the stated errors, and `sigma` has `error_scale` in it already.
        applied = found.get("error_scale" + self.suffix, 1)
        return sigma * (found.get("noise_scale" + self.suffix, applied) / applied)

    @property
    def sky(self) -> Any:
        """All of the model but the target: the median sky level, its slope, and the neighbours."""
        parts = (
            self.record.arrays.get(name + self.suffix, 0) for name in ("sky_plane", "neighbors")
        )
        return np.median(self._sky_draws) + sum(parts)

    @property
    def sky_error(self) -> float:
        """The standard deviation of the sky level."""
        return float(np.std(self._sky_draws))

    @property
    def _sky_draws(self) -> np.ndarray:
        return self.record.draws.get("sky" + self.suffix, np.zeros(1))

    @property
    def unit(self) -> u.UnitBase:
        """The unit of the pixels."""
        return u.Unit(self.record.meta["image_units"][self.suffix], parse_strict="silent")

    @property
    def zeropoint(self) -> float | None:
        """The AB magnitude of a flux of one."""
        known = self.record.meta.get("zeropoint")
        return known.get(self.name) if isinstance(known, dict) else known

    @property
    def mu_zeropoint(self) -> float | None:
        """The surface brightness of a pixel of one, in magnitudes per square arcsecond."""
        if self.zeropoint is None or not self.pixel_scale:
            return None
        return self.zeropoint + 5 * np.log10(self.pixel_scale)

    @property
    def pixel_size(self) -> float:
        """The side of a pixel, in those of the first band."""
        return float(abs(np.linalg.det(self._to_first[:, :2])) ** 0.5)

    @property
    def pixel_scale(self) -> float | None:
        """Arcseconds per pixel."""
        first = self.record.meta.get("pixel_scale")
        return first and first * self.pixel_size

    @cached_property
    def _to_first(self) -> np.ndarray:
        """The matrix that takes (x, y, 1) to the first band, as the fit did."""
        own, first = (self.record.wcs.get(s) for s in (self.suffix, suffixes(self.record)[0]))
        if own is None or first is None or own is first:
            return np.eye(2, 3)
        return pixel_map(own, first, self.data.shape[1] / 2, self.data.shape[0] / 2)

    @cached_property
    def ellipses(self) -> Ellipses | None:
        """Those of the median centre and shape: circles with no shape, and none with no centre."""
        draws, units = self.record.draws, self.record.units
        if not all(name in draws and units[name] in (u.pix, u.one) for name in ("x_0", "y_0")):
            return None
        ellip, angle, part = 0.0, 0.0, main_part(self.record)
        if "ellip" + part in draws and (name := "theta" + part) in draws:
            ellip = np.median(draws["ellip" + part])
            angle = units[name].to(u.rad, np.median(draws[name]), u.dimensionless_angles())
        centre = np.array([np.median(draws["x_0"]), np.median(draws["y_0"])])
        # A catalogue's positions are on its tile.
        return self.ellipses_at(centre - self.record.meta.get("stamp_corner", 0), ellip, angle)

    def ellipses_at(self, centre: Any, ellip: float, angle: float) -> Ellipses:
        """Those of a shape on the first band's stamp. Its angle is in radians."""
        cos, sin, ratio = np.cos(angle), np.sin(angle), 1 - ellip
        axes = np.array([[cos, -ratio * sin], [sin, ratio * cos]])
        from_first = np.linalg.inv(self._to_first[:, :2])
        return Ellipses(from_first @ (centre - self._to_first[:, 2]), from_first @ axes)


def bands_of(record: Record, name: str | None = None) -> list[Band]:
    """Every band, or only the one with a name."""
    bands = [Band(record, suffix) for suffix in suffixes(record)]
    if not bands:
        raise InputError(f"this posterior has no image. {record.message}".strip())
    chosen = [band for band in bands if not name or band.name == name]
    if not chosen:
        known = ", ".join(band.name for band in bands) or "one image, so leave out band="
        raise InputError(f"this posterior has no band {name!r}. It has {known}")
    return chosen
