"""Model files: training one, finding it and opening it for a task."""

from __future__ import annotations

import json
import os
import tempfile
import zipfile
from collections.abc import Callable
from dataclasses import asdict, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from astrobnn.atomic import replacing, writable
from astrobnn.contract.task import Simulates
from astrobnn.errors import InputError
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


def find_model(model: str | os.PathLike[str], task: Any) -> Path:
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


def load_model(path: Path, task: Any) -> Model:
    """Read a model file for a task. It holds numbers and names, and no code."""
    return _load(path.absolute(), path.stat().st_mtime_ns, task)


@lru_cache(maxsize=8)
def _load(path: Path, modified: int, task: Any) -> Model:
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(item.file_size for item in archive.infolist()) > MAX_BYTES:
                raise ValueError("it unpacks to over 1 GB")
            card, weights = json.loads(archive.read(CARD)), archive.read(WEIGHTS)
        version, trained_for = card["format"], card["task"]
    except (OSError, zipfile.BadZipFile, KeyError, ValueError, TypeError) as error:
        raise InputError(f"{path} is not a model made by `astrobnn train`: {error}") from error
    if version > FORMAT:
        raise InputError(f"{path} has model format {version}. Upgrade astrobnn to read it")
    if trained_for != (name := registry.name_of("task", task)):
        raise InputError(f"{path} was trained for the task {trained_for!r}, not for {name!r}")
    return Model(
        card,
        weights,
        replace(task, **card["options"]),
        _recipe(task, card["recipe"], card["settings"]),
    )


def _recipe(task: Any, name: str, settings: dict[str, Any]) -> Recipe:
    recipes = task.recipes() if isinstance(task, HasRecipes) else {"default": StampRecipe}
    if name not in recipes:
        raise InputError(f"unknown recipe {name!r}. This task has: {', '.join(recipes)}")
    return recipes[name](**settings)


def train(
    task: Any,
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
    task = registry.load("task", task)
    task, plan = registry.with_options(options, task, _recipe(task, recipe, {}))
    if not isinstance(task, Simulates):
        raise InputError(
            f"the task {registry.name_of('task', task)!r} has no simulator to train on"
        )
    output = writable(output, overwrite)
    from astrobnn.networks.training import fit_network

    checkpoint = output.with_name(output.name + ".checkpoint.npz")
    network, history = fit_network(
        task, plan, seed, checkpoint, lambda done, status: progress(done, plan.steps, status)
    )
    save_model(output, task, recipe, plan, seed, network, history)
    checkpoint.unlink()
    return output


def save_model(
    output: Path, task: Any, name: str, recipe: Recipe, seed: int, network: Any, history: list[Any]
) -> None:
    """Score a network on fresh examples, and write it with its card."""
    import jax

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
    scores = [recipe.loss(forward(batch), batch) for batch in batches]
    card = {
        "format": FORMAT,
        "astrobnn": __version__,
        "task": registry.name_of("task", task),
        # A folder's place on the trainer's machine means nothing elsewhere.
        "options": {
            k: Path(v).name if isinstance(v, str | Path) else v for k, v in asdict(task).items()
        },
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
