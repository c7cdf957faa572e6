"""What is in the image and is not the lens: cosmic rays and companions."""

from __future__ import annotations

import numpy as np
from scipy import ndimage

from astrobnn.inference.separable import inverse_root
from astrobnn.plugins.lens.modelling.companions import Companion
from astrobnn.plugins.lens.modelling.frame import Frame
from astrobnn.plugins.lens.modelling.noise import grown, smoothed
from astrobnn.plugins.lens.modelling.system import Solution

#: A cosmic ray stands this many sigmas above the pixels around it.
SPIKE = 4.5
#: A companion's peak is this significant, and it is masked out to the second level.
PEAK, SKIRT = 4.5, 1.5
#: The widths in the PSF's own at which companions are looked for.
SCALES = 1.2, 3.0
#: Light is not the arcs' if it exceeds this share of their model. Less may be a subhalo's work.
FOREIGN = 0.6
#: A cosmic ray on the arcs also exceeds this share of them.
SPIKE_SHARE = 0.15
#: Companions are tried with these multiples of the PSF's width, at so many peaks of each kind.
COMPANION_WIDTHS, TRIED, MOST_COMPANIONS = (1.3, 2.6), 16, 6
#: One must have this share of the light at its place, which is more than a subhalo would bring.
OWN_SHARE = 0.3
#: The log odds against a wavelet's holding more than noise, and the scale of those that do.
RARE, WAVELET_SCALE = 3.5, 3


def description(frame: Frame, residual: np.ndarray) -> float:
    """A cost like chi² for a residual in sigmas, in which a companion that is left over is cheap.

    It is -2 log probability under a sparse prior on Haar wavelets. Light that a model predicts and
    the data lack is no companion, and costs its chi² besides.
    """
    image, costs = frame.square(5 * np.arcsinh(residual / 5)), []
    for shift in 0, 1, 2, 5:
        level, details = np.pad(image, (shift, -(len(image) + shift) % 16)), []
        for _ in range(4):
            a, b, c, d = (level[i::2, j::2] / 2 for i in (0, 1) for j in (0, 1))
            level = a + b + c + d
            details += [a + b - c - d, a - b + c - d, a - b - c + d]
        squares = np.concatenate([each.ravel() for each in (*details, level)]).astype(float) ** 2
        odds = np.logaddexp(-squares / 2, -RARE - np.log1p(squares / WAVELET_SCALE**2))
        costs.append(-2 * odds.sum())
    return float(
        np.mean(costs) + 2 * np.sum(np.minimum(smoothed(frame, residual, 1) + 0.5, 0) ** 2)
    )


def without_spikes(
    data: np.ndarray, sigma: np.ndarray, mask: np.ndarray, fwhm: float
) -> tuple[np.ndarray, np.ndarray]:
    """An image with its cosmic rays replaced, and where they were, before there is any model.

    As in van Dokkum (2001), a hit stands further above its neighbours than they do above theirs.
    """
    data = np.where(mask, 0, data).astype("f4")
    near = ndimage.median_filter(data, 3)
    around = ndimage.grey_opening(near, 7)
    # The peak of a star stands above the median of its nine pixels by this share of that median.
    star = np.expm1(4 * np.log(2) / fwhm**2)
    spikes = (data - near > SPIKE * sigma + star * (near - around)) & ~mask
    return np.where(spikes, near, data), spikes


def _peaks(frame: Frame, significance: np.ndarray, least: float) -> np.ndarray:
    """The pixels of the highest maxima."""
    highest = ndimage.maximum_filter(frame.square(significance), 5).ravel()
    found = np.flatnonzero((significance == highest) & (significance > least) & frame.usable)
    return found[np.argsort(-significance[found])][:TRIED]


def _despiked(solution: Solution) -> tuple[np.ndarray, np.ndarray]:
    """The residual without the pixels that stand out alone, and where those are."""
    frame, residual = solution.pixels.frame, solution.residual
    sigma = np.hypot(solution.pixels.noise.level * frame.sigma, solution.pixels.light.slack(frame))
    allowed = SPIKE_SHARE * np.maximum(solution.arcs + solution.companions.sum(0), 0)
    around = ndimage.median_filter(frame.square(residual), 3).ravel()
    spikes = residual - np.maximum(around, 0) > SPIKE * sigma + allowed
    spikes |= grown(frame, spikes) & (residual > SPIKE / 2 * sigma + allowed)
    return np.where(spikes, around, residual) * frame.inside, spikes


def find_companions(
    solution: Solution, widths: np.ndarray
) -> tuple[list[Companion], list[Companion]]:
    """Those that a solution has found to be real, and new ones that would improve it.

    A new one may be a peak of the residual, or a peak of the arcs that the source has absorbed.
    `widths` are those of the prior on the solution's point.
    """
    pixels, frame, fit = solution.pixels, solution.pixels.frame, solution.fit
    residual, slack = _despiked(solution)[0], pixels.light.slack(frame)
    trials, plain = [], []
    for width in np.multiply(COMPANION_WIDTHS, max(frame.resolution, 0.7)):
        left, total = (
            pixels.noise.significance(frame, each, width, slack)
            for each in (residual, residual + solution.arcs)
        )
        excess, whole = (
            2 * smoothed(frame, each, width) for each in (residual, residual + solution.arcs)
        )
        for pixel in {*_peaks(frame, left, PEAK), *_peaks(frame, total, PEAK)}:
            trials.append(
                Companion(*frame.positions[:, pixel].tolist(), width * frame.scale, whole[pixel])
            )
            plain.append((left[pixel], excess[pixel]))
    kept = [
        each._replace(peak=float(image.max()))
        for each, image in zip(pixels.companions, solution.companions, strict=True)
        if image.max() > 0
        and np.linalg.norm(image / (pixels.noise.white * frame.sigma + slack)) > PEAK
    ]
    if not trials:
        return kept, []
    tangents = (
        pixels.noise.filtered(frame, np.array([each.gaussian(frame) for each in trials]))
        * pixels.weights
    )
    rows, mass_rows = fit.unexplained(tangents), solution.rows
    lost = rows @ mass_rows.T @ inverse_root(solution.precision, widths)[0].T
    precision = np.maximum(
        np.sum(rows**2, 1) - np.sum(lost**2, 1), 1e-3 * np.sum(tangents**2, 1) + 1e-12
    )
    pull = tangents @ fit.residual
    significance, peak = np.maximum(np.transpose(plain), [pull / precision**0.5, pull / precision])
    known = len(kept)
    for i in np.argsort(-significance):
        new = trials[i]
        apart = all(np.hypot(new.x - c.x, new.y - c.y) > 1.2 * (new.width + c.width) for c in kept)
        if (
            significance[i] > PEAK
            and peak[i] > OWN_SHARE * new.peak > 0
            and apart
            and len(kept) < MOST_COMPANIONS
        ):
            kept.append(new._replace(peak=float(min(peak[i], new.peak))))
    return kept[:known], kept[known:]


def outliers(solution: Solution, fitted: list[Companion]) -> np.ndarray:
    """The pixels with light that a model does not explain, and that is too bright to be its error.

    They are found afresh from each model, so a counter-image returns once a model predicts it.
    """
    frame, noise, arcs = solution.pixels.frame, solution.pixels.noise, solution.arcs.clip(0)
    slack = solution.pixels.light.slack(frame)
    residual, spikes = _despiked(solution)
    mask = np.zeros_like(spikes)
    for each in fitted:
        residual = np.where(each.gaussian(frame, 2.5) > 0.4, 0, residual)
    for scale in SCALES:
        width = scale * max(frame.resolution, 0.8)
        significance = noise.significance(frame, residual, width, slack)
        foreign = smoothed(frame, residual - FOREIGN * arcs, width) > 0
        labels, _ = ndimage.label(frame.square((significance > SKIRT) & foreign & frame.inside))
        labels = labels.ravel()
        found = np.isin(labels, labels[(significance > PEAK) & (labels > 0)])
        mask, residual = mask | found, np.where(found, 0, residual)
    return mask | spikes
