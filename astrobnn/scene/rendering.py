"""Images of components, made by programs that are compiled once for each profile and size."""

from __future__ import annotations

import pickle
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from astrobnn import programs
from astrobnn.contract.grid import Grid
from astrobnn.contract.parameters import Values
from astrobnn.contract.scene import Component, Profile, Scene
from astrobnn.images.observation import Observation
from astrobnn.scene.canvas import Canvas, project

#: Nodes a side for a render that counts as exact, and for that of a profile thinner than `THIN`,
#: which would fall between the nodes far from its centre.
EXACT_NODES, THIN_NODES, THIN = 128, 384, 0.14
#: So many nodes can afford to crowd this much more closely on a cusp than a coarse grid's.
EXACT_CROWDING = 4
#: Shapes that go through the renderer at once: for an optimiser's step, and for a sampler.
BATCHES = 8, 32

_PROGRAMS: dict[Any, Any] = {}


def run_compiled(function: Callable[..., Any], profile: Profile, *arguments: Any) -> np.ndarray:
    """``function(profile, *arguments)`` in JAX, for arguments that are float32 arrays or grids."""
    shapes = tuple(leaf.shape for leaf in jax.tree.leaves(arguments))
    # Pickled, a profile's fields can be a key even if they are lists or arrays.
    key = function, type(profile), pickle.dumps(vars(profile)), shapes
    if key not in _PROGRAMS:
        with programs.LOCK:
            if key not in _PROGRAMS:
                lower = partial(_lower, partial(function, profile), arguments)
                _PROGRAMS[key] = programs.program("render", lower, arguments)
    return np.asarray(_PROGRAMS[key](*arguments)[0])


def _lower(function: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
    # A GPU would otherwise multiply matrices with ten bits of precision.
    with jax.default_matmul_precision("highest"):
        return jax.jit(lambda *given: [function(*given)], keep_unused=True).lower(*arguments)


def _on_nodes(profile: Profile, row: Any, modes: Any, grid: Grid) -> Any:
    values = dict(zip(profile.parameters, row, strict=True))
    return jnp.asarray(profile.brightness(values, modes, grid), jnp.float32)


def _projected(scenes: Any, rows: Any, columns: Any) -> Any:
    return project(scenes.swapaxes(0, 1), rows, columns).swapaxes(0, 1).reshape(len(scenes), -1)


def _batch(profile: Profile, table: Any, modes: Any, grid: Grid, *matrices: Any) -> Any:
    each = jax.vmap(partial(_on_nodes, profile), (0, 0 if modes.ndim > 1 else None, None))
    return _projected(each(table, modes, grid), *matrices)


def _slopes(profile: Profile, row: Any, modes: Any, grid: Grid, *matrices: Any) -> Any:
    change = jax.linearize(lambda modes: _on_nodes(profile, row, modes, grid), modes)[1]
    return _projected(jax.vmap(change)(jnp.eye(len(modes), dtype="f4")), *matrices)


def _table(component: Component, values: Values) -> np.ndarray:
    """Its parameters along the last axis."""
    return np.ascontiguousarray(np.array(list(component.own(values).values()), "f4").T)


def render(component: Component, shapes: Values, modes: np.ndarray, canvas: Canvas) -> np.ndarray:
    """A flattened image of unit amplitude for each of many shapes. With no parameters, just one.

    `modes` is a vector for all of them, or has a row for each.
    """
    table, modes = np.atleast_2d(_table(component, shapes)), modes.astype("f4")
    # An optimiser moves one parameter at a time, so most rows of a large scene repeat the first.
    new = (table != table[0]).any(1)
    new[0] = True
    if modes.ndim == 1 and len(table) > BATCHES[0] and not new.all():
        return _rendered(component, table[new], modes, canvas)[(np.cumsum(new) - 1) * new]
    return _rendered(component, table, modes, canvas)


def _rendered(
    component: Component, table: np.ndarray, modes: np.ndarray, canvas: Canvas
) -> np.ndarray:
    size, pieces = BATCHES[len(table) > BATCHES[0]], []
    for start in range(0, len(table), size):
        rows = np.arange(start, start + size) % len(table)
        arguments = table[rows], modes[rows] if modes.ndim > 1 else modes, *canvas.on_device
        pieces.append(run_compiled(_batch, component.profile, *arguments))
    return np.concatenate(pieces)[: len(table)]


def mode_images(
    component: Component, values: Values, modes: np.ndarray, canvas: Canvas
) -> np.ndarray:
    """The derivative of a component's image with respect to each of its modes."""
    row = _table(component, values)
    return run_compiled(_slopes, component.profile, row, modes.astype("f4"), *canvas.on_device)


def exact_canvas(
    component: Component, values: Values, band: Observation, nodes: int | None = None
) -> Canvas | None:
    """A canvas for all of a band's pixels and PSF. Fewer `nodes` are quicker and rougher."""
    if (focus := component.focus(values)) is None:
        return None
    if nodes is None:
        nodes = THIN_NODES if focus.axis_ratio < THIN else EXACT_NODES
        focus = focus._replace(core=focus.core / EXACT_CROWDING)
    return Canvas.around(band, focus, nodes)


def exact_image(
    component: Component,
    values: Values,
    modes: np.ndarray,
    canvas: Canvas | None,
    band: Observation,
) -> np.ndarray:
    """A component of unit amplitude on a band's pixels."""
    if canvas is None:
        return np.ones(band.data.shape)
    scene = on_nodes(component, values, modes, canvas.grid)
    return project(scene, canvas.rows, canvas.columns)[:, 0].astype(float)


def on_nodes(component: Component, values: Values, modes: np.ndarray, grid: Grid) -> np.ndarray:
    """A component of unit amplitude on a grid's nodes, before the PSF."""
    row = _table(component, values)
    return run_compiled(_on_nodes, component.profile, row, modes.astype("f4"), grid)


def model_images(
    scene: Scene,
    values: Values,
    observation: Observation,
    modes: Mapping[str, np.ndarray] | None = None,
    nodes: int | None = None,
) -> list[np.ndarray]:
    """A scene in each band, on that band's pixels.

    A component with no amplitude among the `values` is left out, and one with no `modes` has
    their prior mean. Fewer `nodes` than the default are quicker and rougher.
    """
    images = []
    for band in observation.bands:
        image = np.zeros(band.data.shape)
        for component in scene:
            if amplitude := values.get(component.amplitude_in(band.band)):
                own = modes_of(component, modes or {}, band.band)
                canvas = exact_canvas(component, values, band, nodes)
                image += amplitude * exact_image(component, values, own, canvas, band)
        images.append(image)
    return images


def modes_of(component: Component, modes: Mapping[str, np.ndarray], band: str) -> np.ndarray:
    """A component's modes in a band, out of a whole scene's, or else their prior mean."""
    mean = component.field.mean
    if not mean.size:
        return mean
    return modes.get(component.name, mean) + modes.get(component.departures_in(band), 0)
