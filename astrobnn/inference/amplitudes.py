"""The linear parameters, such as flux and sky, which are Gaussian once the shape is known."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import special

from astrobnn.contract.priors import Priors, Values

#: A bound does not matter to an amplitude that is this many sigmas inside it.
WELL_INSIDE = 3.0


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


def _order(mean: np.ndarray, covariance: np.ndarray, priors: Priors, shapes: Values) -> np.ndarray:
    """The fixed amplitudes first, and then those that are furthest beyond their bounds.

    The rest can then adjust to them. The first shape decides for all.
    """
    first = {name: np.ravel(column)[:1] for name, column in shapes.items()}
    beyond = np.full(len(priors), np.inf)
    for i, prior in enumerate(priors.values()):
        if not prior.fixed:
            low, high = prior.bounds(first)
            distance = np.max([low - mean[0, i], mean[0, i] - high])
            beyond[i] = max(distance / np.sqrt(covariance[0, i, i]), -WELL_INSIDE)
    return np.argsort(-beyond, kind="stable")


def _in_turn(
    gram: np.ndarray, priors: Priors, shapes: Values, choose: Callable[..., np.ndarray]
) -> np.ndarray:
    """`choose` each amplitude that is not fixed from its Gaussian, given those before it."""
    mean, covariance = _gaussian(gram, priors, shapes)
    result, listed = np.empty_like(mean), list(priors.values())
    for i in _order(mean, covariance, priors, shapes):
        (low, high), variance = listed[i].bounds(shapes), covariance[:, i, i]
        value = low if listed[i].fixed else choose(mean[:, i], np.sqrt(variance), low, high)
        result[:, i] = np.minimum(np.maximum(value, low), high)
        slope = covariance[:, :, i] / variance[:, None]
        mean = mean + slope * (result[:, i] - mean[:, i])[:, None]
        covariance = covariance - slope[:, :, None] * covariance[:, None, i]
    return result
