"""Densities on a grid over log_variance and beta."""

from __future__ import annotations

import numpy as np

from astrobnn.contract.priors import Priors, Values
from astrobnn.errors import InputError
from astrobnn.inference.importance import resample
from astrobnn.plugins.lens.field import RANGES

#: Cells a side of a posterior's grid.
CELLS = 100


def cell_centres(cells: int = CELLS) -> list[np.ndarray]:
    """log_variance (down the rows) and beta, over the ranges that the networks know."""
    steps = (np.arange(cells) + 0.5) / cells
    return list(np.meshgrid(*(a + steps * (b - a) for a, b in RANGES.values()), indexing="ij"))


def draw_from_grid(
    likelihood: np.ndarray, priors: Priors, count: int, rng: np.random.Generator
) -> Values:
    """Draws from a grid times the priors, spread evenly within their cells."""
    cells = []
    for name, (least, most) in RANGES.items():
        prior, edges = priors[name], np.linspace(least, most, len(likelihood) + 1)
        low, high = prior.bounds({})
        start, stop = np.clip(edges[:-1], low, high), np.clip(edges[1:], low, high)
        share = (
            stop - start if not prior.fixed else 1.0 * ((edges[:-1] <= low) & (low <= edges[1:]))
        )
        density = np.where(share > 0, prior.log_density((start + stop) / 2, {}), -np.inf)
        if not np.isfinite(density.max()):
            raise InputError(
                f"the prior on {name} leaves nothing of the range {least} to {most}. Widen it"
            )
        cells.append((start, stop, share * np.exp(density - density.max())))
    weights = likelihood * np.outer(cells[0][2], cells[1][2])
    chosen = np.unravel_index(resample(weights.ravel(), count, rng), weights.shape)
    return {
        name: rng.uniform(start[index], stop[index])
        for name, (start, stop, _), index in zip(RANGES, cells, chosen, strict=True)
    }


def moments(grid: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The means and the variances of the two parameters, for grids along the last two axes."""
    centres = np.array(cell_centres(grid.shape[-1]))
    weights = grid / grid.sum((-2, -1), keepdims=True)
    mean, square = (np.tensordot(weights, centres**power, ((-2, -1), (1, 2))) for power in (1, 2))
    return mean, square - mean**2
