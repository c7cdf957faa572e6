"""Trained models: making one, its file, and running it without Keras."""

from __future__ import annotations

import hashlib
import json
import os
import tempfile
import zipfile
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from astrobnn import registry
from astrobnn.errors import InputError
from astrobnn.io.atomic import replacing, writable
from astrobnn.networks.recipe import Arrays, Recipe
from astrobnn.task import Simulates
from astrobnn.version import __version__

FORMAT = 1
WEIGHTS, CARD = "model.weights.h5", "card.json"
MAX_BYTES = 1 << 30
#: Fresh examples on which a finished network is scored.
VALIDATION = 2048


@dataclass(frozen=True, eq=False)
class Model:
    """A trained network: its card, and the bytes of its Keras weights."""

    card: dict[str, Any]
    weights: bytes
    #: The task as it was trained, and the recipe.
    task: Any
    recipe: Recipe

    def network(self) -> Any:
        """The `keras.Model`, with its weights."""
        network = self.recipe.build(self.task, self.card["seed"])
        with tempfile.TemporaryDirectory() as folder:
            (path := Path(folder) / WEIGHTS).write_bytes(self.weights)
            try:
                network.load_weights(path)
            except (OSError, ValueError) as error:
                raise InputError(
                    "the model's weights do not fit its recipe. Train it again"
                ) from error
        return network

    @cached_property
    def digest(self) -> str:
        """A fingerprint of the weights."""
        return hashlib.sha256(self.weights).hexdigest()[:16]

    @cached_property
    def _programs(self) -> dict[Any, Any]:
        return {}

    def __call__(self, encoded: Arrays) -> np.ndarray:
        """The outputs of every pass. Their weights are drawn once, and are always the same."""
        from astrobnn import programs

        inputs = {name: np.asarray(encoded[name], np.float32) for name in self.card["inputs"]}
        shapes = tuple(array.shape for array in inputs.values())
        with programs.LOCK:
            if shapes not in self._programs:
                key = repr((self.digest, self.card, shapes, __version__))
                self._programs[shapes] = programs.program(
                    "network", lambda: self._lower(inputs), (inputs,), key
                )
        return np.asarray(self._programs[shapes](inputs)[0], float)

    def _lower(self, inputs: Arrays) -> Any:
        import jax

        network = self.network()
        state = [
            [v.value for v in group]
            for group in (network.trainable_variables, network.non_trainable_variables)
        ]

        def forward(inputs: Arrays) -> list[Any]:
            with jax.ensure_compile_time_eval():
                return [network.stateless_call(*state, inputs)[0]]

        with jax.default_matmul_precision("highest"):
            return jax.jit(forward).lower(inputs)

    def familiar(self, encoded: Arrays) -> bool:
        """Whether an image's conditions lie within those of training."""
        if "conditions" not in self.card:
            return True
        low, high = np.array(self.card["conditions"])
        margin, conditions = 0.05 * (high - low) + 1e-3, encoded["conditions"][0]
        return bool(np.all((conditions >= low - margin) & (conditions <= high + margin)))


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
    if name not in task.recipes():
        raise InputError(f"unknown recipe {name!r}. This task has: {', '.join(task.recipes())}")
    return task.recipes()[name](**settings)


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
