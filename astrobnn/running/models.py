"""Model files: training one, finding it and opening it for a task."""

from __future__ import annotations

import json
import os
import tempfile
import zipfile
from collections.abc import Callable
from dataclasses import asdict, dataclass
from functools import lru_cache
from pathlib import Path
from types import CodeType
from typing import Any

import numpy as np

from astrobnn.atomic import keep_apart, replacing, writable
from astrobnn.contract.protocols import Simulates
from astrobnn.contract.task import Task
from astrobnn.errors import InputError
from astrobnn.networks.caching import KEPT, cached_by_value
from astrobnn.networks.card import as_trained, check_card, recorded_options
from astrobnn.networks.model import WEIGHTS, Model
from astrobnn.networks.recipe import HasRecipes, Recipe
from astrobnn.networks.stamp import StampRecipe
from astrobnn.running import registry
from astrobnn.version import __version__

FORMAT = 1
CARD = "card.json"
MAX_BYTES = 1 << 30
#: Fresh examples on which a finished network is scored.
VALIDATION = 2048


@lru_cache
def _shipped(folder: Path | None) -> dict[str, Path]:
    return {path.stem: path for path in folder.glob("*.zip")} if folder else {}


def find_model(model: str | os.PathLike[str], task: Task) -> Path:
    """A model's file, from its path or from the name of one that ships with the task."""
    shipped = _shipped(task.models)
    path = shipped.get(str(model)) or Path(model).expanduser()
    if not path.is_file():
        raise InputError(
            f"there is no model {str(model)!r}. This task ships with: "
            f"{', '.join(sorted(shipped)) or 'none'}. "
            "Make one with `astrobnn train`, and pass its path as model="
        )
    return path


def load_model(path: Path, task: Task) -> Model:
    """Read a model file for a task. It holds numbers and names, and no code."""
    status = path.stat()
    file = _read(path.absolute(), status.st_mtime_ns, status.st_size)
    if (trained_for := file.card["task"]) != (name := registry.name_of("task", task)):
        raise InputError(f"{path} was trained for the task {trained_for!r}, not for {name!r}")
    recipe = _recipe(task, file.card["recipe"])
    return _model(file, task, recipe, getattr(recipe.build, "__code__", None))


@dataclass(frozen=True, eq=False)
class _File:
    path: Path
    card: dict[str, Any]
    weights: bytes


@lru_cache(KEPT)
def _read(path: Path, modified: int, size: int) -> _File:
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(item.file_size for item in archive.infolist()) > MAX_BYTES:
                raise ValueError("it unpacks to over 1 GB")
            card = json.loads(archive.read(CARD))
            if card["format"] <= FORMAT:
                check_card(card)
                return _File(path, card, archive.read(WEIGHTS))
    except Exception as error:  # zipfile reports damage with errors of many types
        raise InputError(
            f"{path} is damaged, or is not a model made by `astrobnn train`: {error}"
        ) from error
    raise InputError(f"{path} has model format {card['format']}. Upgrade astrobnn to read it")


@cached_by_value
def _model(file: _File, task: Task, recipe: type[Recipe[Any]], build: CodeType | None) -> Model:
    """`build` is in the key because a notebook's autoreload changes a class in place."""
    card = file.card
    try:
        trained, plan = as_trained(task, card["options"]), recipe(**card["settings"])
    except (TypeError, ValueError) as error:
        raise InputError(
            f"{file.path} is damaged, or is for another version of its task: {error}"
        ) from error
    return Model(card, file.weights, trained, plan)


def _recipe(task: Task, name: str) -> type[Recipe[Any]]:
    recipes = task.recipes() if isinstance(task, HasRecipes) else {"default": StampRecipe}
    if name not in recipes:
        raise InputError(f"unknown recipe {name!r}. This task has: {', '.join(recipes)}")
    return recipes[name]


def train(
    task: str | Task | type[Task],
    output: str | os.PathLike[str],
    *,
    recipe: str = "default",
    seed: int = 0,
    overwrite: bool = False,
    progress: Callable[[int, int, str], None] = lambda done, total, status: None,
    **options: Any,
) -> Path:
    """Train a network on a task's simulator, and write a file to pass as ``model=``.

    A checkpoint is kept beside the output, and the same call resumes from it.

    Parameters
    ----------
    task
        A task, or its name.
    output
        The model file.
    recipe
        The name of one of the task's recipes.
    seed
        Seeds the weights and the simulations.
    overwrite
        Whether to replace an existing model.
    progress
        Called with the steps done, the steps in all and a status line.
    **options
        Fields of the task, such as ``ranges``, or of the recipe, such as ``steps``.
    """
    loaded = registry.load("task", task)
    loaded, plan = registry.with_options(options, loaded, _recipe(loaded, recipe)())
    simulates = isinstance(loaded, Simulates)
    if not simulates:
        raise InputError(
            f"the task {registry.name_of('task', loaded)!r} has no simulator to train on"
        )
    output = writable(output, overwrite)
    keep_apart([output], loaded)
    recorded_options(loaded)  # so that what cannot be recorded is refused before the work
    from astrobnn.networks.training import fit_network

    checkpoint = output.with_name(output.name + ".checkpoint.npz")
    network, history = fit_network(
        loaded, plan, seed, checkpoint, lambda done, status: progress(done, plan.steps, status)
    )
    save_model(output, loaded, recipe, plan, seed, network, history)
    checkpoint.unlink()
    return output


def save_model(
    output: Path,
    task: Task,
    name: str,
    recipe: Recipe[Any],
    seed: int,
    network: Any,
    history: list[Any],
) -> None:
    """Score a network on fresh examples, and write it with its card."""
    import jax

    from astrobnn.networks.backend import standard_keras

    rng = np.random.default_rng([seed, 0, 1])
    count = max(min(VALIDATION, recipe.steps * recipe.batch) // recipe.batch, 1)
    batches = [recipe.examples(task, rng, recipe.batch) for _ in range(count)]
    forward = jax.jit(
        lambda batch: network.stateless_call(
            network.trainable_variables,
            network.non_trainable_variables,
            {key: batch[key].astype("float32") for key in network.input},
        )[0]
    )
    with standard_keras():
        scores = [recipe.loss(forward(batch), batch) for batch in batches]
    card = {
        "format": FORMAT,
        "astrobnn": __version__,
        "task": registry.name_of("task", task),
        "options": recorded_options(task),
        "recipe": name,
        "settings": asdict(recipe),
        "seed": seed,
        "inputs": list(network.input),
        "scores": {key: float(np.mean([row[key] for row in scores])) for key in scores[0]},
        "history": history,
    }
    if "conditions" in network.input:
        seen = np.vstack([batch["conditions"] for batch in batches])
        card["conditions"] = [seen.min(0).tolist(), seen.max(0).tolist()]
    with tempfile.TemporaryDirectory() as folder, replacing(output) as partial:
        network.save_weights(Path(folder) / WEIGHTS)
        with zipfile.ZipFile(partial, "w", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr(CARD, json.dumps(card, indent=1))
            archive.write(Path(folder) / WEIGHTS, WEIGHTS)
