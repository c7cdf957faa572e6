"""The linear parameters, such as flux and sky, which are Gaussian once the shape is known."""

import numpy as np
from scipy import special

from astrobnn.contract.priors import Priors, Values


def truncated_normal(
    low: np.ndarray, high: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Standard normal draws between bounds, and their log density up to a constant."""
    sign = np.where(low > 0, -1, 1)  # the CDF is precise in the lower tail alone
    below, above = np.sort(special.log_ndtr([sign * low, sign * high]), axis=0)
    mass = -np.expm1(below - above)
    z = sign * special.ndtri_exp(above + np.log1p(-rng.random(len(low)) * mass))
    return z, -0.5 * z**2 - above - np.log(mass)


def solve_amplitudes(
    gram: np.ndarray,
    overlap: np.ndarray,
    priors: Priors,
    shapes: Values,
    rng: np.random.Generator | None,
) -> tuple[np.ndarray, np.ndarray]:
    """Draw amplitudes for each shape, or with no `rng` take the best that the priors allow.

    The log likelihood is ``overlap @ a - a @ gram @ a / 2``. Each amplitude is drawn within its
    bounds, given those before it (the GHK sampler). Returns them and their log proposal density.
    """
    precision, pull = gram.copy(), overlap.copy()
    for i, prior in enumerate(priors.values()):
        precision[:, i, i] *= 1 + 1e-10
        if prior.fixed:
            precision[:, i, i] += 1e-100
        else:
            middle, width = prior.spread(shapes)
            precision[:, i, i] += width**-2.0
            pull[:, i] += middle / width**2
    covariance = np.linalg.inv(precision)
    mean = np.einsum("bij,bj->bi", covariance, pull)
    result, log_density = np.empty_like(mean), np.zeros(len(mean))
    for i, prior in sorted(enumerate(priors.values()), key=lambda item: not item[1].fixed):
        low, high = prior.bounds(shapes)
        value, variance = mean[:, i], covariance[:, i, i]
        if rng is not None and not prior.fixed:
            sigma = np.sqrt(variance)
            z, log_z = truncated_normal((low - value) / sigma, (high - value) / sigma, rng)
            value = value + z * sigma
            log_density += log_z - np.log(sigma)
        result[:, i] = np.minimum(np.maximum(value, low), high)
        slope = covariance[:, :, i] / variance[:, None]
        mean = mean + slope * (result[:, i] - mean[:, i])[:, None]
        covariance = covariance - slope[:, :, None] * covariance[:, None, i]
    return result, log_density
