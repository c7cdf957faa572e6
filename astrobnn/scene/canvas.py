"""From a profile on a grid of nodes to pixels: integration, the PSF and binning, as matrices.

The nodes crowd towards the object's centre, so a cusp is resolved with a few dozen of them on a
stamp of any size. The profile between them is a cubic. The PSF is a short sum of separable terms,
so the whole operation is ``sum(rows[k] @ scene @ columns[k].T)``.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import jax
import numpy as np

from astrobnn.contract.grid import Grid
from astrobnn.contract.scene import Focus
from astrobnn.images.observation import Observation
from astrobnn.images.psf import CELLS


def _cubic(position: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Indices and weights of four-point Lagrange interpolation at fractional indices."""
    base = np.clip(position.astype(int), 1, count - 3)
    t = position - base
    low, high = t * (t + 1), (t - 1) * (t - 2)
    weights = np.array([-t * high / 6, (t + 1) * high / 2, -low * (t - 2) / 2, low * (t - 1) / 6])
    return base + np.arange(-1, 3)[:, None], weights


def _axis(
    pixels: int, centre: float, core: float, count: int, taps: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    """One axis: its nodes, and matrices (term, pixel, node) from their values to pixels."""
    if taps is None:
        edges = np.arange(pixels + 1) - 0.5
    else:
        # Light from further away than this is too faint and too smooth to tell from the sky.
        reach = min(len(taps) // 2, CELLS * max(pixels, 32))
        taps = taps[len(taps) // 2 - reach : len(taps) // 2 + reach + 1]
        edges = np.arange(-reach, CELLS * (pixels - 1) + reach + 1) / CELLS
    first, last = np.arcsinh((edges[[0, -1]] - centre) / core)
    nodes = centre + core * np.sinh(np.linspace(first, last, count))

    # Two-point Gauss quadrature, on pieces within which every factor is smooth.
    breaks = np.sort(np.concatenate([edges, nodes[1:-1]]))
    half = np.diff(breaks) / 2
    points = (breaks[:-1] + half + np.outer([-1, 1], half) / 3**0.5).ravel()
    index = (np.arcsinh((points - centre) / core) - first) * (count - 1) / (last - first)
    node, weight = _cubic(index, count)
    weight *= np.tile(half, 2)
    if taps is None:
        cell = np.clip((points + 0.5).astype(int), 0, pixels - 1)
        matrix = np.bincount((cell * count + node).ravel(), weight.ravel(), pixels * count)
        return nodes, matrix.reshape(1, pixels, count).astype(np.float32)
    cell, share = _cubic((points - edges[0]) * CELLS, len(edges))
    slots, amounts = cell[:, None] * count + node, share[:, None] * weight
    light = np.bincount(slots.ravel(), amounts.ravel(), len(edges) * count).astype(np.float32)
    windows = np.lib.stride_tricks.sliding_window_view(light.reshape(-1, count), len(taps), axis=0)
    kernel = np.ascontiguousarray(taps[::-1].T, np.float32)
    return nodes, (kernel @ windows[::CELLS].swapaxes(1, 2)).swapaxes(0, 1)


def project(scenes: Any, rows: Any, columns: Any) -> Any:
    """Apply the separable terms to scenes laid out as (node y, draw, node x), in NumPy or JAX."""
    terms, width, nodes = columns.shape
    across = scenes.reshape(-1, nodes) @ columns.swapaxes(1, 2)
    down = rows.swapaxes(0, 1).reshape(-1, terms * nodes) @ across.reshape(terms * nodes, -1)
    return down.reshape(rows.shape[1], -1, width)


@dataclass(frozen=True, eq=False)
class Canvas:
    """A grid, and the matrices that take a profile on it to pixels, or to bins of pixels."""

    grid: Grid
    rows: np.ndarray
    columns: np.ndarray

    @classmethod
    def around(
        cls, band: Observation, focus: Focus, nodes: int, terms: int | None = None
    ) -> Canvas:
        """A canvas for a band's pixels, with all of the PSF or with its first `terms`."""
        taps: Any = None, None
        if band.psf is not None:
            taps = band.psf.factors
            if terms is not None:
                taps = [first_terms(terms, factor) for factor in taps]
        return cls.with_taps(band, focus, nodes, taps)

    @classmethod
    def with_taps(cls, band: Observation, focus: Focus, nodes: int, taps: Any) -> Canvas:
        """A canvas for any separable kernels, which are laid out as `PSF.factors` are."""
        x, y = band.from_first(focus.x, focus.y)
        (ys, rows), (xs, columns) = (
            _axis(side, centre, focus.core / band.pixel_size, nodes, factor)
            for side, centre, factor in zip(band.data.shape, (y, x), taps, strict=True)
        )
        grid = Grid(*(np.asarray(array, np.float32) for array in (xs, ys, band.to_first)))
        return cls(grid, rows * np.float32(band.pixel_size**2), columns)

    def binned(self, down: np.ndarray, across: np.ndarray) -> Canvas:
        """The canvas of the pixels' means, under two averaging matrices."""
        return Canvas(self.grid, down.astype("f4") @ self.rows, across.astype("f4") @ self.columns)

    @cached_property
    def on_device(self) -> Any:
        """The grid and the matrices, as the arguments of a compiled program."""
        return jax.device_put((self.grid, self.rows, self.columns))


def first_terms(terms: int, factor: np.ndarray) -> np.ndarray:
    """The first columns of a matrix, padded with zeros, so that all PSFs share one program."""
    result = np.zeros((len(factor), terms))
    result[:, : factor.shape[1]] = factor[:, :terms]
    return result
