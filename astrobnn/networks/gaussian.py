"""An output head that is a Gaussian with full covariance, and draws from a mixture of them."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from astrobnn import flags
from astrobnn.contract.estimate import Estimate
from astrobnn.contract.priors import Priors, Values, log_prior
from astrobnn.errors import InputError
from astrobnn.inference.importance import resample
from astrobnn.inference.proposals import effective

#: Fewer effective draws than this, after reweighting to the user's priors, earn a flag.
FEWEST = 100


def head_size(dimensions: int) -> int:
    """Outputs for a mean and a triangular matrix."""
    return dimensions * (dimensions + 3) // 2


def unpack(outputs: Any, xp: Any = np) -> tuple[Any, Any]:
    """The mean, and the lower-triangular matrix that whitens a deviation from it."""
    size = (math.isqrt(9 + 8 * outputs.shape[1]) - 3) // 2
    rows, columns = np.tril_indices(size, -1)
    below = np.eye(size * size, dtype="f4")[rows * size + columns]
    unit = (outputs[:, 2 * size :] @ below).reshape(-1, size, size) + np.eye(size, dtype="f4")
    return outputs[:, :size], xp.exp(outputs[:, size : 2 * size])[:, :, None] * unit


def gaussian_loss(outputs: Any, target: Any) -> dict[str, Any]:
    """The negative log density of each target, in JAX."""
    import jax.numpy as jnp

    mean, whitener = unpack(outputs, jnp)
    z = jnp.einsum("bij,bj->bi", whitener, target - mean)
    size = mean.shape[1]
    # Beyond five sigma the loss grows linearly, so that one confused example cannot steer a step.
    squares = jnp.where(jnp.abs(z) < 5, z**2, 10 * jnp.abs(z) - 25)
    return {"loss": jnp.sum(squares / 2 - outputs[:, size : 2 * size], -1)}


def mixture_estimate(
    means: np.ndarray,
    roots: np.ndarray,
    decode: Callable[[np.ndarray], Values],
    priors: Priors,
    trained: Priors,
    draws: int,
    rng: np.random.Generator,
) -> Estimate:
    """Draws from the passes' Gaussians, conditioned and reweighted to the user's priors.

    `roots` are the square roots of the covariances, `decode` turns rows of the network's
    coordinates into values, and `trained` are the priors that the network's answer stands for.
    """
    changed = {k: prior for k, prior in priors.items() if not prior.fixed and prior != trained[k]}
    for factor in (1.25, 8, 40):
        z = rng.standard_normal(
            (len(means), math.ceil(factor * max(draws, 256) / len(means)), means.shape[1])
        )
        points = (means[:, None] + z @ roots.swapaxes(1, 2)).reshape(-1, means.shape[1])
        values, shift = _condition(points, decode, priors)
        with np.errstate(invalid="ignore", divide="ignore"):
            log_weights = log_prior(changed, values) if changed else np.zeros(len(points))
            for name, prior in priors.items():
                low, high = prior.bounds(values)
                log_weights[~((values[name] >= low) & (values[name] <= high))] = -np.inf
                if name in changed:
                    log_weights -= np.nan_to_num(trained[name].log_density(values[name], values))
        weights = np.exp(log_weights - max(log_weights.max(), -1e300))
        ess = effective(weights) if weights.any() else 0.0
        if ess >= 0.5 * max(draws, 256):
            break
    if not ess:
        raise InputError("none of the network's draws is within the priors. Leave refine on")
    rows = resample(weights, draws, rng)
    within, between = np.mean(np.sum(roots**2, -1), 0), np.var(means, 0)
    share = float(np.mean(between / (within + between)))
    return Estimate(
        {name: values[name][rows] for name in priors},
        {"ess": float(ess), "aleatoric_share": 1 - share, "epistemic_share": share},
        frozenset([flags.FEW_DRAWS] if ess < FEWEST or shift > 4 else []),
    )


def _condition(
    points: np.ndarray, decode: Callable[[np.ndarray], Values], priors: Priors
) -> tuple[Values, float]:
    """Move draws onto the fixed values by regression, which is exact for a linear function.

    Also returns how many sigmas the farthest fixed value is from the network's answer.
    """
    values, shift = decode(points), 0.0
    fixed = {name: prior for name, prior in priors.items() if prior.fixed}
    for name, prior in fixed.items():
        miss = values[name] - prior.bounds(values)[0]
        if np.ptp(miss) > 0:
            shift = max(shift, abs(miss.mean()) / miss.std())
            slope = (miss - miss.mean()) @ points / (len(miss) * miss.var())
            points = points - np.outer(miss, slope)
            values = decode(points)
    # A fixed value may be a function of the others, so those that are plain numbers come first.
    for name in sorted(fixed, key=lambda name: np.ndim(fixed[name].bounds(values)[0])):
        values[name] = np.broadcast_to(fixed[name].bounds(values)[0], len(points))
    return values, shift
