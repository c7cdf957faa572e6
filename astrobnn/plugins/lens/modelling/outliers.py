"""Finding what is in the image and is not the lens. Companions are fitted, and the rest masked."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
from scipy import ndimage

from astrobnn.inference.separable import inverse_root
from astrobnn.plugins.lens.modelling.companions import Companion
from astrobnn.plugins.lens.modelling.frame import Frame
from astrobnn.plugins.lens.modelling.noise import smoothed
from astrobnn.plugins.lens.modelling.spikes import spikes_in_residual
from astrobnn.plugins.lens.modelling.system import Solution

#: An object's peak is this significant, and it is masked out to the second level.
PEAK, SKIRT = 4.5, 1.5
#: The widths, in the PSF's own, at which objects are looked for to be masked.
MASK_WIDTHS = 1.2, 3.0
#: Light is not the model's if it exceeds this share of it. Less may be a subhalo's work. A cosmic
#: ray, being sharp, need only exceed the second.
FOREIGN, SPIKE_SHARE = 0.6, 0.05
#: Companions are tried with these multiples of the PSF's width, at so many peaks of each kind.
COMPANION_WIDTHS, TRIED, MOST_COMPANIONS = (1.3, 2.6), 16, 6
#: One must have this share of the light at its place, which is more than a subhalo would bring.
OWN_SHARE = 0.3
#: Two are at least this many times the sum of their widths apart.
APART = 1.2
#: The PSF's width in pixels counts as no less than this, as a model PSF may be too sharp.
SHARPEST = 0.75


def _objects(solution: Solution) -> np.ndarray:
    """The model of all but the lens galaxy."""
    return (solution.arcs + solution.companions.sum(0)).clip(0)


def _despiked(solution: Solution) -> tuple[np.ndarray, np.ndarray]:
    """The residual without its cosmic rays, and where those are."""
    pixels, frame = solution.pixels, solution.pixels.frame
    sigma = np.hypot(pixels.noise.level * frame.sigma, pixels.light.slack(frame))
    planes = solution.residual, sigma, SPIKE_SHARE * _objects(solution)
    residual, sigma, allowed = map(frame.square, planes)
    residual, spikes = spikes_in_residual(residual, sigma, allowed, frame.psf.fwhm)
    return residual.ravel() * frame.inside, spikes.ravel()


def _peaks(frame: Frame, significance: np.ndarray) -> list[int]:
    """The pixels of the highest maxima."""
    highest = ndimage.maximum_filter(frame.square(significance), 5).ravel()
    found = np.flatnonzero((significance == highest) & (significance > PEAK) & frame.usable)
    return found[np.argsort(-significance[found])][:TRIED].tolist()


def _trials(solution: Solution) -> Iterator[tuple[Companion, float, float]]:
    """A companion with all the light of each peak, and the residual's significance and peak there.

    The peaks are those of the residual, and those of the arcs, which may have absorbed one.
    """
    noise, frame = solution.pixels.noise, solution.pixels.frame
    residual, slack = _despiked(solution)[0], solution.pixels.light.slack(frame)
    images = residual, residual + solution.arcs
    for width in np.multiply(COMPANION_WIDTHS, max(frame.resolution, SHARPEST)):
        left, total = (noise.significance(frame, each, width, slack) for each in images)
        # Smoothing with its own width halves a Gaussian's peak.
        excess, whole = (2 * smoothed(frame, each, width) for each in images)
        for pixel in sorted({*_peaks(frame, left), *_peaks(frame, total)}):
            x, y = frame.positions[:, pixel].tolist()
            yield Companion(x, y, width * frame.scale, whole[pixel]), left[pixel], excess[pixel]


def _score_test(solution: Solution, trials: list[Companion], widths: np.ndarray) -> np.ndarray:
    """Rows of each trial's significance and best peak, if the source and the mass may adjust."""
    pixels, frame = solution.pixels, solution.pixels.frame
    images = np.array([each.gaussian(frame) for each in trials])
    images = pixels.noise.filtered(frame, images) * pixels.weights
    rows = solution.fit.unexplained(images)
    lost = rows @ solution.rows.T @ inverse_root(solution.precision, widths)[0].T
    least = 1e-3 * np.sum(images**2, 1) + 1e-12
    precision = np.maximum(np.sum(rows**2, 1) - np.sum(lost**2, 1), least)
    pull = images @ solution.fit.residual
    return np.array([pull / precision**0.5, pull / precision])


def confirmed_companions(solution: Solution) -> list[Companion]:
    """Those of a solution that kept their light, with the peaks that they were found to have."""
    pixels, frame = solution.pixels, solution.pixels.frame
    errors = pixels.noise.white * frame.sigma + pixels.light.slack(frame)
    return [
        each._replace(peak=float(image.max()))
        for each, image in zip(pixels.companions, solution.companions, strict=True)
        if image.max() > 0 and np.linalg.norm(frame.inside * image / errors) > PEAK
    ]


def new_companions(
    solution: Solution, known: list[Companion], widths: np.ndarray
) -> list[Companion]:
    """More that would improve a solution. `widths` are those of the prior on its point."""
    if not (found := list(_trials(solution))):
        return []
    trials, *plain = (list(each) for each in zip(*found, strict=True))
    significance, peak = np.maximum(plain, _score_test(solution, trials, widths))
    chosen = list(known)
    for i in np.argsort(-significance):
        new = trials[i]
        gaps = [np.hypot(new.x - c.x, new.y - c.y) / (new.width + c.width) for c in chosen]
        wanted = significance[i] > PEAK and peak[i] > OWN_SHARE * new.peak > 0
        if wanted and min(gaps, default=np.inf) > APART and len(chosen) < MOST_COMPANIONS:
            chosen.append(new._replace(peak=float(min(peak[i], new.peak))))
    return chosen[len(known) :]


def outliers(solution: Solution, new: list[Companion]) -> np.ndarray:
    """The pixels with light that neither a model nor its `new` companions will explain.

    They are found afresh from each model, so a counter-image returns once a model predicts it.
    """
    frame, noise = solution.pixels.frame, solution.pixels.noise
    slack, allowed = solution.pixels.light.slack(frame), FOREIGN * _objects(solution)
    residual, mask = _despiked(solution)
    for each in new:
        residual = np.where(np.hypot(*each.offsets(frame)) < 3.5, 0, residual)
    for width in np.multiply(MASK_WIDTHS, max(frame.resolution, SHARPEST)):
        significance = noise.significance(frame, residual, width, slack)
        foreign = (smoothed(frame, residual - allowed, width) > 0) & frame.inside
        labels = ndimage.label(frame.square((significance > SKIRT) & foreign))[0].ravel()
        found = np.isin(labels, labels[(significance > PEAK) & (labels > 0)])
        mask, residual = mask | found, np.where(found, 0, residual)
    return mask
