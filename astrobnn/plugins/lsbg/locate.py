"""Finding the target, and its rough size, with Gaussian matched filters."""

from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from astrobnn.contract.parameters import Values
from astrobnn.images.observation import Observation
from astrobnn.images.psf import gaussian_powers

#: An exponential disc's half-light radius, in widths of the Gaussian that matches it best.
RADIUS_PER_WIDTH = 1.4
#: Noisy moments overstate an ellipticity, and a fit recovers more easily from too round a start.
FLATTEST_GUESS = 0.6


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
    step = 1 if observation.mask[::step, ::step].all() else step
    valid = ~observation.mask[::step, ::step]
    rows, columns = (
        np.arange(len(n)) - n @ np.arange(len(n)) / n.sum() for n in (valid.sum(1), valid.sum(0))
    )
    distance = np.sqrt(rows[:, None] ** 2 + columns**2)[valid]
    outer = observation.data[::step, ::step][valid][distance >= 0.999 * distance.mean()]
    outer.partition(middle := len(outer) // 2)
    return float(outer[middle] + outer[: (len(outer) + 1) // 2].max()) / 2


def _within(value: float, low: float, high: float) -> float:
    return min(max(value, low), high)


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
        score = np.arcsinh(snr / 3) - observation.distance2(xs, ys[:, None]) / (
            2 * (reach**2 + width**2)
        )
        i, j = divmod(int(score.argmax()), len(xs))
        best, width = max(best, (score[i, j], xs[j], ys[i], width)), 2 * width

    _, x, y, width = map(float, best)
    for _ in range(4):
        dy, dx = (
            gaussian_powers((np.arange(n) - c) / width, 1, 5).astype("f4")
            for n, c in zip(signal.shape, (y, x), strict=True)
        )
        m, norm = dy @ signal @ dx.T, float(dy[0] ** 2 @ weight @ dx[0] ** 2) + 1e-3
        snr = float(m[0, 0]) / norm**0.5
        (_, mx, mxx, _, mx4), (my, mxy, *_), (myy, _, mxxyy, *_), _, (my4, *_) = (
            m / (max(snr, 5) * norm**0.5)
        ).tolist()
        peak, error = max(snr, 3) / norm**0.5 * sigma, sigma * (np.pi * width**2 / norm) ** 0.5
        blob = Blob(x, y, width, peak, sky, snr, error, mxx - myy, 2 * mxy, mx4 + 2 * mxxyy + my4)
        x = _within(x + width * _within(1.5 * mx, -0.7, 0.7), 0, signal.shape[1] - 1)
        y = _within(y + width * _within(1.5 * my, -0.7, 0.7), 0, signal.shape[0] - 1)
        width = _within(width * _within(mxx + myy, 0.6, 1.5) ** 0.8, 0.8, side / 3)
    return blob


def clearest(observation: Observation) -> Observation:
    """The band in which the target is most significant, by itself."""
    if not observation.others:
        return observation
    position = observation.position
    alone = [
        replace(band, others=(), position=position and band.from_first(*position))
        for band in observation.bands
        if band.informs_shape
    ]
    return max(alone, key=lambda band: locate(band).snr)


def guess(observation: Observation) -> Values:
    """An exponential disc with the moments of the image."""
    band = clearest(observation)
    blob, linear = locate(band), band.to_first[:, :2]
    seeing = np.trace(band.psf.covariance) / 2 if band.psf else 0
    ellip = min(np.hypot(blob.e1, blob.e2), FLATTEST_GUESS)
    width2 = max(blob.width**2 - seeing, 0.1 * blob.width**2)
    angle = np.arctan2(blob.e2, blob.e1) / 2
    x, y = band.to_first @ (blob.x, blob.y, 1)
    dx, dy = linear @ (np.cos(angle), np.sin(angle))
    return {
        "x_0": x,
        "y_0": y,
        "r_eff_pix": RADIUS_PER_WIDTH * np.sqrt(width2 / (1 - ellip)) * np.hypot(dx, dy),
        "n": 1.0,
        "ellip": ellip,
        "theta": np.degrees(np.arctan2(dy, dx)) % 180,
    }
