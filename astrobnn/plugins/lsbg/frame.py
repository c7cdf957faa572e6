"""The network's frame: 32² cells around the target, in units of its own size and brightness.

This is why one network serves any pixel scale, depth and size of stamp.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from astrobnn.contract.priors import Values
from astrobnn.images.observation import Observation
from astrobnn.plugins.lsbg.locate import Blob
from astrobnn.plugins.lsbg.shear import from_shear, to_shear

CELLS, CHANNELS, CONDITIONS, OUTPUTS = 32, 3, 12, 8
#: The cells' edges in widths of the target. They are finest on its centre and reach to ten.
_edges = 0.8 * np.sinh(np.linspace(-1, 1, CELLS + 1) * np.arcsinh(10 / 0.8))
_areas = np.outer(np.diff(_edges), np.diff(_edges))
_middles = (_edges[1:] + _edges[:-1]) / 2
_gaussian = np.exp(-(_middles[:, None] ** 2 + _middles**2) / 2)
#: Outputs are scaled so that their posteriors have like widths: x, y, size, g1, g2, n, flux, sky.
_UNITS = np.array([0.3, 0.3, 0.7, 0.4, 0.4, 1.0, 0.7, 0.1])


def _overlap(pixels: int, centre: float, width: float) -> np.ndarray:
    return np.diff(
        np.clip(centre + width * _edges[:, None] + 0.5 - np.arange(pixels), 0, 1), axis=0
    )


def frame_inputs(observation: Observation, blob: Blob) -> dict[str, np.ndarray]:
    """The image and its weights in the frame, and what the network must know besides."""
    height, width = observation.data.shape
    rows, columns = _overlap(height, blob.y, blob.width), _overlap(width, blob.x, blob.width)
    weight = observation.weight * blob.sigma**2
    total = rows @ weight @ columns.T
    mean = (
        rows
        @ (weight * (observation.data - blob.sky))
        @ columns.T
        / (blob.peak * total + 1e-3 * blob.peak)
    )
    cover = total / (_areas * blob.width**2)
    error = blob.sigma / blob.peak / np.sqrt(np.maximum(total, 1e-3))
    planes = [
        np.arcsinh(mean / np.hypot(0.1, error)),
        np.arcsinh(3 * (mean - _gaussian) * (cover > 0.01) / np.hypot(1, 3 * error)),
        np.sqrt(np.minimum(cover, 4)) - 1,
    ]
    (xx, xy), (_, yy) = np.zeros((2, 2)) if observation.psf is None else observation.psf.covariance
    seeing = min(max(xx + yy, 0) / 2 / blob.width**2, 1.5)
    wings = (
        0.0
        if observation.psf is None
        else np.sum(observation.psf.samples**2) * observation.psf.oversampling**2
    )
    conditions = [
        np.arcsinh(blob.snr / 3) - 3,
        np.log(min(blob.width, 32)) - 1.5,
        np.arcsinh(blob.peak / blob.sigma * max(blob.width / 32, 1)) - 1,
        3 * seeing - 1,
        np.sqrt(seeing) * 2 - 1,
        3 * min(max(wings * 2 * np.pi * (xx + yy), 0), 1.3) - 2,
        min(max(blob.kurtosis - 2, -2), 2),
        min(3 * np.hypot(blob.e1, blob.e2) - 1, 3),
        *np.clip(
            [3 * blob.e1, 5 * (xx - yy) / blob.width**2, 3 * blob.e2, 10 * xy / blob.width**2],
            -4,
            4,
        ),
    ]
    return {"image": np.stack(planes, -1).astype("f4"), "conditions": np.array(conditions, "f4")}


def to_frame(values: Values, blob: Blob) -> np.ndarray:
    """A galaxy's parameters in the network's coordinates."""
    log_radius, g1, g2 = to_shear(values)
    plain = [
        (values["x_0"] - blob.x) / blob.width,
        (values["y_0"] - blob.y) / blob.width,
        log_radius - np.log(blob.width),
        g1,
        g2,
        np.log(values["n"]),
        np.log(values["flux"] / (2 * np.pi * blob.width**2 * blob.peak)),
        (values["sky"] - blob.sky) / blob.peak,
    ]
    return np.array(plain) / _UNITS


def from_frame(points: np.ndarray, blob: Blob) -> Values:
    """The inverse of `to_frame`, for rows of coordinates."""
    x, y, log_radius, g1, g2, log_n, log_flux, sky = (points * _UNITS).T
    return from_shear(log_radius + np.log(blob.width), g1, g2) | {
        "x_0": blob.x + x * blob.width,
        "y_0": blob.y + y * blob.width,
        "n": np.exp(log_n),
        "flux": np.exp(log_flux) * 2 * np.pi * blob.width**2 * blob.peak,
        "sky": blob.sky + sky * blob.peak,
    }


def symmetry(index: int) -> np.ndarray:
    """What one of the square's eight symmetries does to the network's coordinates."""
    flip_x, flip_y, swap = (-1) ** (index & 1), (-1) ** (index >> 1 & 1), index >> 2
    matrix = np.diag([flip_x, flip_y, 1, (-1) ** swap, flip_x * flip_y, 1, 1, 1.0])
    return matrix[[swap, 1 - swap, *range(2, OUTPUTS)]]


#: The last four conditions are components of ellipticity, and change their signs as those do.
_SIGNS = np.array(
    [np.diag(symmetry(index))[[2] * (CONDITIONS - 4) + [3, 3, 4, 4]] for index in range(8)], "f4"
)


def turned(inputs: dict[str, Any], index: int) -> dict[str, np.ndarray]:
    """A batch of inputs under that symmetry."""
    image = inputs["image"][:, :: (-1) ** (index >> 1 & 1), :: (-1) ** (index & 1)]
    return {
        "image": image.swapaxes(1, 2) if index >> 2 else image,
        "conditions": inputs["conditions"] * _SIGNS[index],
    }
