"""How wrong a model is, measured from its residuals: as errors for the next fit, and as a cost."""

from __future__ import annotations

import numpy as np
from scipy import ndimage

from astrobnn.plugins.lens.modelling.frame import Frame
from astrobnn.plugins.lens.modelling.noise import smoothed
from astrobnn.plugins.lens.modelling.spikes import sharpness
from astrobnn.plugins.lens.modelling.system import Solution

#: The shares of the arcs' brightness by which a model may be wrong in a pixel. Even the best is
#: wrong by the first. A larger one must lower the cost by so much.
SLACKS, CLEAR_GAIN = np.geomspace(0.015, 1, 30), 4
#: What is left of white noise's variance by a Gaussian of one pixel, and by taking that away.
BROAD_NOISE, FINE_NOISE = 0.0796, 0.761
#: A misfit counts for this many times its size, as it is not independent from pixel to pixel.
COHERENCE = 3
#: A pixel loses weight if it is this many sigmas from the median of its neighbours.
LONE = 2.8
#: The galaxy's own misfit is measured on circles this many pixels apart, and is the variance above
#: this multiple of the noise's.
CIRCLE_STEP, EXCESS = 1.5, 1.3
#: The log odds against a wavelet's holding more than noise, and the scale of those that do.
RARE, WAVELET_SCALE = 3.5, 3
#: Light that is broader than this many pixels is a neighbour's. Above so many sigmas, any counts in
#: its logarithm.
BROAD, BRIGHT = 2.5, 5


def _slack(solution: Solution, squares: np.ndarray, noise: float) -> float:
    """The least of `SLACKS` that accounts for squared residuals, with a share of the noise."""
    pixels, frame, arcs = solution.pixels, solution.pixels.frame, solution.arcs.clip(0)
    used = (pixels.weights > 0) & (arcs > frame.sigma / 2)
    usual = (pixels.noise.white * frame.sigma[used]) ** 2 + pixels.light.slack(frame)[used] ** 2
    variances = noise * usual + (SLACKS[:, None] * arcs[used]) ** 2
    costs = np.sum(squares[used] / pixels.weights[used] ** 2 / variances + np.log(variances), 1)
    return float(SLACKS[np.argmax(costs < costs.min() + CLEAR_GAIN)])


def whole_slack(solution: Solution) -> float:
    """The share of the arcs' brightness by which a solution is wrong in a pixel."""
    return _slack(solution, solution.fit.residual**2, 1)


def fine_slack(solution: Solution) -> float:
    """The part of that which is finer than any lensed light, such as the marks of drizzling."""
    residual = solution.fit.residual
    fine = residual - smoothed(solution.pixels.frame, residual, 1)
    return _slack(solution, fine**2 / FINE_NOISE, 1)


def broad_slack(solution: Solution) -> float:
    """The part that is not, and so is the model's own fault."""
    broad = smoothed(solution.pixels.frame, solution.fit.residual, 1)
    return _slack(solution, broad**2, BROAD_NOISE)


def lone_misfit(frame: Frame, residual: np.ndarray, sigma: np.ndarray) -> np.ndarray:
    """An error for the pixels that stand apart from their neighbours, as no lensed light can."""
    near = ndimage.median_filter(frame.square(residual), 3).ravel()
    allowed = LONE * sigma + sharpness(frame.psf.fwhm) * near.clip(0) * (residual > near)
    return COHERENCE * (np.abs(residual - near) - allowed).clip(0)


def central_misfit(
    frame: Frame, residual: np.ndarray, sigma: np.ndarray, centre: np.ndarray, reach: float
) -> np.ndarray:
    """The model's error within `reach` of the galaxy's centre, from its residuals on circles.

    Dust, a nucleus and the marks of drizzling would otherwise be taken for inner images. The error
    only falls outwards, so that a counter-image which is not yet fitted keeps its weight.
    """
    radius = np.hypot(*(frame.positions - centre[:, None]))
    inner, circles = (
        (radius < reach) & frame.usable,
        (radius / frame.scale / CIRCLE_STEP).astype(int),
    )
    totals, counts = (
        np.convolve(np.bincount(circles, each * inner), [1, 1])[1:]
        for each in (residual**2 - EXCESS * sigma**2, 1.0)
    )
    variances = np.minimum.accumulate((totals / (counts + 1e-9)).clip(0))
    return (COHERENCE * variances[circles] ** 0.5).astype("f4")


def description(frame: Frame, residual: np.ndarray) -> float:
    """A cost like chi² for a residual in sigmas, in which a companion that is left over is cheap.

    It is -2 log probability under a sparse prior on Haar wavelets, over a few shifts of their grid.
    Light that a model predicts and the data lack is no companion, and costs its chi² besides.
    """
    compact = residual - smoothed(frame, residual, BROAD).clip(0) * frame.usable
    image, costs = frame.square(BRIGHT * np.arcsinh(compact / BRIGHT)), []
    for shift in 0, 1, 2, 5:
        level, details = np.pad(image, (shift, -(len(image) + shift) % 16)), []
        for _ in range(4):
            a, b, c, d = (level[i::2, j::2] / 2 for i in (0, 1) for j in (0, 1))
            level = a + b + c + d
            details += [a + b - c - d, a - b + c - d, a - b - c + d]
        squares = np.concatenate([each.ravel() for each in (*details, level)]).astype(float) ** 2
        odds = np.logaddexp(-squares / 2, -RARE - np.log1p(squares / WAVELET_SCALE**2))
        costs.append(-2 * odds.sum())
    missing = np.minimum(smoothed(frame, residual, 1) + 2 * BROAD_NOISE**0.5, 0)
    return float(np.mean(costs) + 2 * np.sum(missing**2))
