"""From a scene on a grid of nodes to pixels: integration, the PSF and binning, as matrices.

The nodes crowd towards the object's centre, so a cusp is resolved with a few dozen of them on a
stamp of any size. The scene between them is a cubic. The PSF is a short sum of separable terms,
so the whole operation is ``sum(rows[k] @ scene @ columns[k].T)``.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from astrobnn import programs
from astrobnn.contract.priors import Values
from astrobnn.contract.task import Focus, Renders
from astrobnn.images.observation import Observation
from astrobnn.images.psf import CELLS

#: Nodes a side for a render that counts as exact.
EXACT_NODES = 128
#: Draws that go through the renderer at once: for an optimiser's step, and for a sampler.
BATCHES = 8, 32


class Grid(NamedTuple):
    """The places at which a task evaluates its scene."""

    #: The nodes along each axis, in this band's pixels.
    columns: Any
    rows: Any
    #: Takes (x, y, 1) on this band to (x, y) on the first.
    to_first: Any

    @property
    def x(self) -> Any:
        """The x of each node, in pixels from 0."""
        a, b, offset = self.to_first[0]
        return a * self.columns + (b * self.rows + offset)[:, None]

    @property
    def y(self) -> Any:
        """The y of each node."""
        a, b, offset = self.to_first[1]
        return a * self.columns + (b * self.rows + offset)[:, None]

    def _shares(self, x: Any, y: Any) -> tuple[list[tuple[Any, Any]], Any]:
        """For each axis, the nodes' shares of a point and their widths; and a pixel's area."""
        (a, b, x0), (c, d, y0) = self.to_first
        det, x, y = a * d - b * c, x - x0, y - y0
        axes = []
        for nodes, at in (
            (self.rows, (a * y - c * x) / det),
            (self.columns, (d * x - b * y) / det),
        ):
            gaps = jnp.diff(nodes)
            before, after = jnp.append(gaps[0], gaps), jnp.append(gaps, gaps[-1])
            share = jnp.maximum(1 + jnp.minimum((at - nodes) / before, (nodes - at) / after), 0)
            # Nodes lie on a sinh curve, whose slope this is to fourth order.
            width = (before + after) / 2
            axes.append((share, width - jnp.pad(jnp.diff(width, 2), 1, "edge") / 6))
        return axes, jnp.abs(det)

    def spacing(self, x: Any, y: Any) -> Any:
        """The distance between nodes near (x, y). A cusp should be flattened within it."""
        axes, area = self._shares(x, y)
        return jnp.sqrt(area * math.prod(share @ width for share, width in axes))

    def point(self, x: Any, y: Any) -> Any:
        """A point source of unit flux at (x, y)."""
        axes, area = self._shares(x, y)
        return jnp.outer(*(share / width for share, width in axes)) / area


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
    """A grid, and the matrices that take a scene on it to pixels, or to bins of pixels."""

    grid: Grid
    rows: np.ndarray
    columns: np.ndarray

    @classmethod
    def around(
        cls, band: Observation, focus: Focus, nodes: int = EXACT_NODES, terms: int | None = None
    ) -> Canvas:
        """A canvas for a band's pixels, with all of the PSF or with its first `terms`."""
        taps: Any = None, None
        if band.psf is not None:
            taps = band.psf.factors
            if terms is not None:
                taps = [
                    np.pad(f[:, :terms], ((0, 0), (0, max(terms - f.shape[1], 0)))) for f in taps
                ]
        area = abs(np.linalg.det(band.to_first[:, :2]))
        x, y = band.from_first(focus.x, focus.y)
        (ys, rows), (xs, columns) = (
            _axis(side, centre, focus.core / area**0.5, nodes, factor)
            for side, centre, factor in zip(band.data.shape, (y, x), taps, strict=True)
        )
        grid = Grid(*(np.asarray(array, np.float32) for array in (xs, ys, band.to_first)))
        return cls(grid, rows * np.float32(area), columns)

    def binned(self, rows: np.ndarray, columns: np.ndarray) -> Canvas:
        """The canvas of the pixels' means, under two averaging matrices."""
        return Canvas(self.grid, rows.astype("f4") @ self.rows, columns.astype("f4") @ self.columns)

    def image(self, task: Renders, shape: Values, amplitudes: Values) -> np.ndarray:
        """The model for one set of values."""
        table = np.array([list(shape.values())], np.float32)
        scenes = _program(task, tuple(shape), tuple(amplitudes), 1, len(self.grid.rows))(
            table, self.grid
        )
        image = np.zeros((self.rows.shape[1], self.columns.shape[1]))
        for amplitude, scene in zip(amplitudes.values(), map(np.asarray, scenes), strict=True):
            part = scene if scene.ndim == 1 else project(scene, self.rows, self.columns)[:, 0]
            image += amplitude * part.astype(float)
        return image

    @cached_property
    def _on_device(self) -> Any:
        return jax.device_put((self.grid, self.rows, self.columns))

    def components(self, task: Renders, shapes: Values, names: tuple[str, ...]) -> list[np.ndarray]:
        """Each named component for many draws: (draw, y, x), or (draw,) if it is flat."""
        table = np.column_stack(list(shapes.values())).astype(np.float32)
        batch = BATCHES[len(table) > BATCHES[0]]
        layout = self.rows.shape[:2], self.columns.shape[1]
        run = _program(task, tuple(shapes), names, batch, len(self.grid.rows), layout)
        pieces = np.resize(table, (-(-len(table) // batch), batch, table.shape[1]))
        results = [run(piece, *self._on_device) for piece in pieces]
        return [np.concatenate(parts)[: len(table)] for parts in zip(*results, strict=True)]


def _program(task: Any, *signature: Any) -> Any:
    with programs.LOCK:
        return _compile(task, *signature)


@lru_cache(maxsize=256)
def _compile(
    task: Renders,
    shape_names: tuple[str, ...],
    names: tuple[str, ...],
    batch: int,
    nodes: int,
    layout: Any = None,
) -> Any:
    """The task's renderer for a batch. With a `layout`, it also projects to that many bins."""

    def render(table: Any, grid: Grid, *matrices: Any) -> list[Any]:
        def scene(row: Any) -> list[Any]:
            parts = task.render(dict(zip(shape_names, row, strict=True)), grid)
            return [jnp.asarray(parts[name], jnp.float32) for name in names]

        results = []
        for part in jax.vmap(scene)(table):
            if part.ndim > 1 and matrices:
                part = project(part.swapaxes(0, 1), *matrices).swapaxes(0, 1)
            results.append(part)
        return results

    def array(*shape: int) -> Any:
        return jax.ShapeDtypeStruct(shape, np.float32)

    example = array(batch, len(shape_names)), Grid(array(nodes), array(nodes), array(2, 3))
    if layout:
        (terms, height), width = layout
        example += array(terms, height, nodes), array(terms, width, nodes)  # type: ignore[assignment]

    def lower() -> Any:
        # A GPU would otherwise multiply matrices with ten bits of precision.
        with jax.default_matmul_precision("highest"):
            return jax.jit(render).lower(*example)

    return programs.program("render", lower, example)


@lru_cache(maxsize=64)
def component_names(task: Renders, parameters: tuple[str, ...]) -> tuple[str, ...]:
    """The names of the amplitudes in a task's model."""
    axis = np.arange(8, dtype=np.float32)
    names: list[str] = []
    jax.eval_shape(
        lambda values, grid: names.extend(task.render(values, grid)),
        dict.fromkeys(parameters, np.float32(1)),
        Grid(axis, axis, np.eye(2, 3, dtype=np.float32)),
    )
    return tuple(names)


def split(
    task: Any, values: Mapping[str, Any], observation: Observation
) -> tuple[Values, list[Values]]:
    """Part values, or priors, into the shape and each band's amplitudes, without suffixes."""
    names = component_names(task, tuple(values))
    amplitudes = [
        {name: values[name + band.suffix] for name in names if name + band.suffix in values}
        for band in observation.bands
    ]
    taken = {name + band.suffix for name in names for band in observation.bands}
    return {name: value for name, value in values.items() if name not in taken}, amplitudes


def model_images(
    task: Any, values: Values, observation: Observation, nodes: int = EXACT_NODES
) -> list[np.ndarray]:
    """The model in each band, on that band's pixels."""
    shape, amplitudes = split(task, values, observation)
    return [
        Canvas.around(band, task.focus(values), nodes).image(task, shape, own)
        for band, own in zip(observation.bands, amplitudes, strict=True)
    ]
