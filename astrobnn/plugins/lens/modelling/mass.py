"""The lens's mass: a power law, and terms whose deflections are linear in their strengths."""

from __future__ import annotations

from typing import Any

import numpy as np

from astrobnn.contract.parameters import Values
from astrobnn.plugins.lens.deflection import curvature, dipole, multipole, power_law, shear
from astrobnn.plugins.lens.modelling.frame import PSF_MEAN, PSF_WIDTHS
from astrobnn.plugins.lens.modelling.light import Light

#: A point of the fit holds these parameters, then the multipoles, the curvature, the PSF's errors
#: and any modes of the field. Ellipticity and shear are vectors, whose posterior is near Gaussian.
SMOOTH = "einstein_radius", "slope", "e1", "e2", "x", "y", "shear1", "shear2"
RADIUS, SLOPE, ELLIPTICITY, CENTRE, SHEAR = 0, 1, slice(2, 4), slice(4, 6), slice(6, 8)
POWER_LAW, LINEAR, PSF_ERROR, FIELD = slice(0, 6), slice(6, 15), slice(15, 19), slice(19, None)

#: The mean and scatter of the slopes of early-type lenses.
USUAL_SLOPE, SLOPE_WIDTH = 2.07, 0.2
#: The scatter of each component of the mass's ellipticity about the light's, or about zero if there
#: is no light; of its centre likewise, in Einstein radii; and of the shear.
ELLIPTICITY_WIDTH, DARK_ELLIPTICITY_WIDTH = 0.07, 0.15
CENTRE_WIDTH, DARK_CENTRE_WIDTH = 0.025, 0.3
SHEAR_WIDTH = 0.05
#: The same for the multipoles of each order, as shares of the convergence.
MULTIPOLE_WIDTHS = {1: 0.02, 3: 0.007, 4: 0.007}
#: Stars and dark matter add up to a power law only roughly, and the arcs measure the slope through
#: the profile's curvature. This much of it mimics a change of 0.1 in the slope.
CURVATURE_WIDTH = 0.1
#: The power law is evaluated within these limits of its slope and of its ellipticity.
SLOPES, FLATTEST = (1.1, 2.9), 0.7
#: The step of a finite difference, in single precision.
STEP = 2e-3


def axis_ratio(e1: Any, e2: Any) -> Any:
    """q, from the components of the ellipticity."""
    size = np.minimum(np.hypot(e1, e2), FLATTEST)
    return (1 - size) / (1 + size)


def steepness(slope: Any) -> Any:
    """The factor on the shear and the multipoles, which a point holds for a usual slope.

    The arcs show these only in proportion to 1 - κ on the ring, which goes as slope - 1. Without
    the factor, a best fit would run to shallow slopes, where weak terms do the work of strong ones.
    """
    return (np.clip(slope, *SLOPES) - 1) / (USUAL_SLOPE - 1)


def power_law_at(positions: np.ndarray, shapes: np.ndarray) -> np.ndarray:
    """Deflections as (shape, 2, position), for rows of the power law's six parameters."""
    radius, slope, e1, e2, x, y = shapes.T[:, :, None].astype("f4")
    q, angle = axis_ratio(e1, e2), np.arctan2(e2, e1) / 2
    size = np.maximum(radius, 1e-3) * q**0.5
    bends = power_law(positions[0] - x, positions[1] - y, size, q, angle, slope.clip(*SLOPES))
    return np.stack(bends, 1)


def power_law_slopes(positions: np.ndarray, shape: np.ndarray) -> np.ndarray:
    """The derivatives of its deflection by each of its parameters."""
    bends = power_law_at(positions, shape + STEP * np.eye(len(shape) + 1, len(shape), -1))
    return (bends[1:] - bends[0]) / np.float32(STEP)


def linear_terms(positions: np.ndarray, point: np.ndarray) -> np.ndarray:
    """The deflections of a unit of each component of the shear and multipoles, and of curvature."""
    (x, y), radius = positions - point[CENTRE, None].astype("f4"), float(point[RADIUS])
    units = (radius, 0), (0, radius)
    terms = [shear(x, y, 1, angle) for angle in np.array([0, np.pi / 4], "f4")]
    terms += [dipole(x, y, radius, *unit) for unit in units]
    terms += [multipole(x, y, order, *unit) for order in (3, 4) for unit in units]
    return np.array([*terms, curvature(x, y, radius)], "f4")


def usual_lens(radius: float, light: Light) -> tuple[np.ndarray, np.ndarray]:
    """The mean and the widths of the Gaussian prior on a point, for a lens of about this radius."""
    lit = light.present
    mean = [radius, USUAL_SLOPE, *light.shape[2:], *light.shape[:2], *np.zeros(9), *PSF_MEAN]
    widths = [
        radius / 2,
        SLOPE_WIDTH,
        *[ELLIPTICITY_WIDTH if lit else DARK_ELLIPTICITY_WIDTH] * 2,
        *[radius * (CENTRE_WIDTH if lit else DARK_CENTRE_WIDTH)] * 2,
        *np.repeat([SHEAR_WIDTH, *MULTIPOLE_WIDTHS.values()], 2),
        CURVATURE_WIDTH,
        *PSF_WIDTHS,
    ]
    return np.array(mean), np.array(widths)


def smooth_columns(points: np.ndarray) -> Values:
    """A posterior's columns, for rows of the `SMOOTH` parameters."""
    (e1, e2), (shear1, shear2) = points[:, ELLIPTICITY].T, points[:, SHEAR].T
    return {
        "einstein_radius": points[:, RADIUS],
        "slope": points[:, SLOPE],
        "q": axis_ratio(e1, e2),
        "theta": np.degrees(np.arctan2(e2, e1)) / 2 % 180,
        "shear": np.hypot(shear1, shear2) * steepness(points[:, SLOPE]),
        "shear_angle": np.degrees(np.arctan2(shear2, shear1)) / 2 % 180,
    }
