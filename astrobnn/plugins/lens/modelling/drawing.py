"""From the linearised fit to draws of the smooth model, with the field marginalised."""

from __future__ import annotations

import numpy as np
from scipy import ndimage

from astrobnn.contract.parameters import Values
from astrobnn.contract.priors import Priors, log_prior
from astrobnn.errors import InputError
from astrobnn.inference.importance import resample
from astrobnn.plugins.lens import field
from astrobnn.plugins.lens.grid import CELLS, draw_from_grid
from astrobnn.plugins.lens.modelling import mass
from astrobnn.plugins.lens.modelling.substructure import Linearised

#: The evidence's own error in log_variance and beta. It comes from taking the model as linear in
#: the field, and from choosing the source's priors once.
SPECTRUM_ERRORS = 0.45, 0.5
#: Draws that are made beyond those kept, and the fewest that the user's priors must allow.
SPARE, FEWEST = 1500, 20
#: The ellipticity below which the prior stops rising, so that no draw gets a huge weight.
ROUNDEST = 0.005
#: Draws in memory at once.
CHUNK = 5000


def spectrum_grid(linear: Linearised) -> np.ndarray:
    """The likelihood of log_variance and beta, allowing for the evidence's error."""
    grid = np.exp(linear.log_evidence - linear.log_evidence.max())
    cells = np.multiply(SPECTRUM_ERRORS, CELLS) / np.ptp(list(field.RANGES.values()), axis=1)
    grid = ndimage.gaussian_filter(grid, cells, truncate=8) + 1e-100
    return grid / grid.sum()


def magnifications(linear: Linearised, points: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The arcs' flux over the source's, for rows of points with or without their fields.

    The arcs are given, so it falls with the source's area, and has the error of the blobs' sum.
    """
    solution, count = linear.solution, len(linear.solution.images)
    rays, frame = solution.system.rays, solution.pixels.frame
    lensed = solution.images.sum(1) * frame.scale**2
    own = 2 * np.pi * solution.system.blobs.sizes**2 / solution.traced.warp.zoom**2
    totals = np.maximum([lensed @ solution.amounts, own @ solution.amounts], 1e-30)
    slopes = lensed / totals[0] - own / totals[1]
    error = min(float(slopes @ solution.fit.covariance[:count, :count] @ slopes), 1) ** 0.5
    rates = [rays.growth(rays.slopes(solution.point)), np.zeros(4), rays.growth(rays.modes)]
    width = points.shape[1]
    growth = (points - solution.point[:width]) @ np.concatenate(rates)[:width]
    scatter = error * rng.standard_normal(len(points))
    return totals[0] / totals[1] * np.exp(scatter) / np.maximum(1 + growth, 0.2) ** 2


def columns(linear: Linearised, points: np.ndarray, rng: np.random.Generator) -> Values:
    """A posterior's columns for the smooth model."""
    return mass.smooth_columns(points) | {"magnification": magnifications(linear, points, rng)}


def evenly_in_q(draws: Values) -> np.ndarray:
    """Log weights that make a prior which is flat in the ellipticity's components flat in q."""
    return -np.log((1 - draws["q"]) / (1 + draws["q"]) + ROUNDEST)


def resampled(
    draws: Values, log_weights: np.ndarray, count: int, rng: np.random.Generator
) -> Values:
    """Equally weighted draws, from weighted ones."""
    rows = resample(np.exp(log_weights - log_weights.max()), count, rng)
    return {name: column[rows] for name, column in draws.items()}


def draw_smooth(
    linear: Linearised, grid: np.ndarray, priors: Priors, count: int, rng: np.random.Generator
) -> Values:
    """Each draw has a spectrum from `grid`, under which the linearised posterior is a Gaussian."""
    total = count + SPARE
    spectra, parts = draw_from_grid(grid, priors, total, rng), []
    for start in range(0, total, CHUNK):
        log_variance, beta = (spectra[name][start : start + CHUNK] for name in field.RANGES)
        parts.append(columns(linear, linear.draw(log_variance, beta, rng), rng))
    draws = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    # The fit had a Gaussian in the place of each of the user's priors.
    own = {name: priors[name] for name in mass.SMOOTH if name in priors}
    log_weights = log_prior(own, draws) + evenly_in_q(draws)
    for name, prior in own.items():
        index = mass.SMOOTH.index(name)
        if prior.fixed:
            draws[name][:] = prior.bounds({})[0]
        else:
            log_weights += ((draws[name] - linear.mean[index]) / linear.widths[index]) ** 2 / 2
    if np.isfinite(log_weights).sum() < FEWEST:
        raise InputError(f"the arcs rule out the prior on {' or '.join(own)}. Widen it, or fix it")
    return resampled(draws, log_weights, count, rng)
