"""The linear parameters, such as flux and sky, which are Gaussian once the shape is known."""

from collections.abc import Callable
from typing import Any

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


def best_amplitudes(gram: np.ndarray, priors: Priors, shapes: Values) -> np.ndarray:
    """For each shape, the amplitudes that fit best within their priors.

    `gram` holds the products of the data and then each amplitude's image with each other.
    """
    return _in_turn(gram, priors, shapes, lambda mean, sigma, low, high: mean)


def draw_amplitudes(
    gram: np.ndarray, priors: Priors, shapes: Values, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """For each shape, draws of the amplitudes within their bounds, and their log density.

    Each is drawn given those before it, which is the GHK sampler.
    """
    log_density = np.zeros(len(gram))

    def draw(mean: np.ndarray, sigma: np.ndarray, low: Any, high: Any) -> np.ndarray:
        z, log_z = truncated_normal((low - mean) / sigma, (high - mean) / sigma, rng)
        log_density[:] += log_z - np.log(sigma)
        return mean + z * sigma

    return _in_turn(gram, priors, shapes, draw), log_density


def _gaussian(gram: np.ndarray, priors: Priors, shapes: Values) -> tuple[np.ndarray, np.ndarray]:
    """The amplitudes' mean and covariance, with a broad Gaussian in the place of each prior."""
    precision, pull = gram[:, 1:, 1:].copy(), gram[:, 0, 1:].copy()
    for i, prior in enumerate(priors.values()):
        precision[:, i, i] = np.abs(precision[:, i, i]) * (1 + 1e-10) + 1e-100
        if not prior.fixed:
            middle, width = prior.spread(shapes)
            precision[:, i, i] += width**-2.0
            pull[:, i] += middle / width**2
    covariance = np.linalg.inv(precision)
    return np.einsum("bij,bj->bi", covariance, pull), covariance


def _in_turn(
    gram: np.ndarray, priors: Priors, shapes: Values, choose: Callable[..., np.ndarray]
) -> np.ndarray:
    """Set the fixed amplitudes, and then `choose` each other one from its conditional Gaussian."""
    mean, covariance = _gaussian(gram, priors, shapes)
    result = np.empty_like(mean)
    for i, prior in sorted(enumerate(priors.values()), key=lambda item: not item[1].fixed):
        (low, high), variance = prior.bounds(shapes), covariance[:, i, i]
        value = low if prior.fixed else choose(mean[:, i], np.sqrt(variance), low, high)
        result[:, i] = np.minimum(np.maximum(value, low), high)
        slope = covariance[:, :, i] / variance[:, None]
        mean = mean + slope * (result[:, i] - mean[:, i])[:, None]
        covariance = covariance - slope[:, :, None] * covariance[:, None, i]
    return result
