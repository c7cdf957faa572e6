"""Finding the target, and its rough size, with Gaussian matched filters."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from astrobnn.observation import Observation


class Blob(NamedTuple):
    """A round Gaussian that matches the target, in pixels and image units."""

    x: float
    y: float
    width: float
    peak: float
    sky: float
    #: The signal-to-noise ratio of the match, and the error of one pixel there.
    snr: float
    sigma: float
    #: The weighted second moments' two components of ellipticity, and the fourth radial moment.
    e1: float
    e2: float
    kurtosis: float


def sky_level(observation: Observation) -> float:
    """The median of the outer half of the unmasked pixels."""
    step = 1 + max(observation.data.shape) // 128
    rows, columns = np.nonzero(~observation.mask[::step, ::step])
    if not rows.size:
        step, (rows, columns) = 1, np.nonzero(~observation.mask)
    distance = np.hypot(rows - rows.mean(), columns - columns.mean())
    outer = distance >= 0.999 * distance.mean()
    return float(np.median(observation.data[step * rows[outer], step * columns[outer]]))


@lru_cache(maxsize=1024)
def _filters(pixels: int, width: float) -> tuple[np.ndarray, np.ndarray]:
    """Gaussians spaced by their width, symmetric about the middle of an axis."""
    centres = np.linspace(0, pixels - 1, 2 * int(pixels / width / 2) + 1)
    offsets = np.minimum(np.abs(np.arange(pixels) - centres[:, None]) / width, 8)
    return centres, np.exp(-0.5 * offsets.astype("f4") ** 2)


def locate(observation: Observation) -> Blob:
    """The most significant blob, discounted by its distance from where the target is expected."""
    sky, side = sky_level(observation), max(observation.data.shape)
    sigma = float(observation.sigma[:: 1 + side // 16, :: 1 + side // 16].min())
    weight = (observation.weight * sigma**2).astype("f4")
    signal = ((observation.data - sky) / sigma).astype("f4") * weight
    reach = 2.0 if observation.position is not None else 0.2 * min(observation.data.shape)
    best, width = (-np.inf, 0.0, 0.0, 0.0), max(1.5, side / 128)
    while width < max(side / 3, 4):
        (ys, rows), (xs, columns) = (_filters(pixels, width) for pixels in signal.shape)
        snr = rows @ signal @ columns.T / np.sqrt(rows**2 @ weight @ columns.T**2 + 1e-3)
        # The logarithm keeps a bright neighbour from outbidding a faint target in the right place.
        score = np.arcsinh(snr / 3) - observation.distance2(xs, ys[:, None]) / (2 * (reach**2 + width**2))
        i, j = np.unravel_index(score.argmax(), score.shape)
        best, width = max(best, (score[i, j], xs[j], ys[i], width)), 2 * width

    _, x, y, width = best
    for _ in range(4):
        dy, dx = (np.vander((np.arange(n) - c) / width, 5, True) for n, c in zip(signal.shape, (y, x), strict=True))
        dy, dx = ((d * np.exp(-np.minimum(d[:, 2:3], 64) / 2)).astype("f4") for d in (dy, dx))
        m, expected = dy.T @ signal @ dx, dy.T[:3] ** 2 @ weight @ dx[:, :3] ** 2
        norm = float(expected[0, 0]) + 1e-3
        snr = float(m[0, 0]) / norm**0.5
        m = m.astype(float) / (max(snr, 5) * norm**0.5)
        blob = Blob(
            float(x), float(y), float(width), max(snr, 3) / norm**0.5 * sigma, sky, snr,
            sigma * (np.pi * width**2 / norm) ** 0.5,
            m[0, 2] - m[2, 0], 2 * m[1, 1], m[0, 4] + 2 * m[2, 2] + m[4, 0],
        )  # fmt: skip
        x = np.clip(x + width * np.clip(1.5 * m[0, 1], -0.7, 0.7), 0, signal.shape[1] - 1)
        y = np.clip(y + width * np.clip(1.5 * m[1, 0], -0.7, 0.7), 0, signal.shape[0] - 1)
        width = np.clip(width * np.clip(m[0, 2] + m[2, 0], 0.6, 1.5) ** 0.8, 0.8, side / 3)
    return blob
