"""Between pixels and the sky."""

from __future__ import annotations

import threading
from typing import Any

import numpy as np

#: wcslib keeps working state in its objects, and threads may share one.
_LOCK = threading.Lock()
#: A local matrix within this share of the linear one is that one, whose values are rounder.
UNDISTORTED = 1e-4


def to_icrs(wcs: Any, x: Any, y: Any) -> tuple[np.ndarray, np.ndarray]:
    """Right ascension and declination, in degrees."""
    with _LOCK:
        if wcs.wcs.ctype[0].startswith("RA") and wcs.wcs.radesys == "ICRS":
            return wcs.pixel_to_world_values(x, y)  # ten times quicker than a SkyCoord
        position = wcs.pixel_to_world(x, y).icrs
        return position.ra.deg, position.dec.deg


def sky_coordinates(wcs: Any, x: Any, y: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """ICRS positions, and the matrix from pixel steps to (east, north) in arcsec at their mean."""
    x0, y0 = np.mean(x), np.mean(y)
    ra, dec = to_icrs(wcs, np.append(x, [x0, x0 + 1, x0]), np.append(y, [y0, y0, y0 + 1]))
    east = ((ra[-2:] - ra[-3] + 180) % 360 - 180) * np.cos(np.radians(dec[-3]))
    return ra[:-3], dec[:-3], 3600 * np.array([east, dec[-2:] - dec[-3]])


def local_matrix(wcs: Any, shape: tuple[int, ...] | None) -> np.ndarray:
    """The matrix from pixel steps to degrees on the sky, at the centre of an image."""
    linear = wcs.pixel_scale_matrix
    if shape is None:
        return linear
    y, x = (np.array(shape) - 1) / 2
    with _LOCK:
        world = wcs.pixel_to_world_values([x, x + 1, x], [y, y, y + 1])
    lon, lat = np.radians(world[wcs.wcs.lng]), np.radians(world[wcs.wcs.lat])
    turn = lon[1:] - lon[0]
    east = np.cos(lat[1:]) * np.sin(turn)
    north = np.sin(lat[1:]) * np.cos(lat[0]) - np.cos(lat[1:]) * np.sin(lat[0]) * np.cos(turn)
    matrix = np.degrees([east, north])
    return matrix if np.abs(matrix - linear).max() > UNDISTORTED * np.abs(linear).max() else linear


def pixel_map(source: Any, target: Any, x: float, y: float) -> np.ndarray:
    """The matrix that takes (x, y, 1) in one WCS to (x, y) in another, near a pixel."""
    points = np.array([[x, x + 10, x], [y, y, y + 10], [1, 1, 1]])
    with _LOCK:
        landed = target.world_to_pixel(source.pixel_to_world(*points[:2]))
    return np.array(landed) @ np.linalg.inv(points)
