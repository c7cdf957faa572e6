"""A trained network, which runs without Keras once it has been compiled."""

from __future__ import annotations

import hashlib
import sys
import tempfile
from dataclasses import dataclass
from functools import cached_property
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

from astrobnn.contract.task import Task
from astrobnn.errors import InputError
from astrobnn.networks.recipe import IMPORTED, Arrays, Recipe

WEIGHTS = "model.weights.h5"
MISFIT = "the model's weights are damaged, or do not fit its recipe. Copy it or train it again"


def _source_digest(recipe: Recipe[Any]) -> str | None:
    """A fingerprint of the code that builds a recipe's network, if all of that code is known.

    It is known for astrobnn's own recipes, unless a file has changed since it was imported.
    Anyone else's recipe may call anything.
    """
    module = type(recipe).__module__
    if not module.startswith("astrobnn."):
        return None
    folders = Path(__file__).parent, Path(str(sys.modules[module].__file__)).parent
    files = [file for folder in dict.fromkeys(folders) for file in sorted(folder.glob("*.py"))]
    if not files or any(file.stat().st_mtime > IMPORTED for file in files):
        return None
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()


@dataclass(frozen=True, eq=False)
class Model:
    """A trained network: its card, and the bytes of its Keras weights."""

    card: dict[str, Any]
    weights: bytes
    #: The task as it was trained, and the recipe.
    task: Task
    recipe: Recipe[Any]

    def network(self) -> Any:
        """The `keras.Model`, with its weights."""
        from astrobnn.networks.backend import standard_keras

        with standard_keras(), tempfile.TemporaryDirectory() as folder:
            network = self.recipe.build(self.task, self.card["seed"])
            (path := Path(folder) / WEIGHTS).write_bytes(self.weights)
            try:
                network.load_weights(path)
            except Exception as error:  # HDF5 reports damage with errors of many types
                raise InputError(MISFIT) from error
        if set(network.input) != set(self.card["inputs"]) or not all(
            np.isfinite(array).all() for array in network.get_weights()
        ):
            raise InputError(MISFIT)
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

        if not encoded.keys() >= set(self.card["inputs"]):
            raise InputError(MISFIT)
        inputs = {name: np.asarray(encoded[name], np.float32) for name in self.card["inputs"]}
        shapes = tuple(array.shape for array in inputs.values())
        with programs.LOCK:
            if shapes not in self._programs:
                self._programs[shapes] = programs.program(
                    "network", lambda: self._lower(inputs), (inputs,), self._key(shapes)
                )
        return np.asarray(self._programs[shapes](inputs)[0], float)

    def _key(self, shapes: tuple[Any, ...]) -> str:
        """All that decides the program. With no key, the network is built to see what it is."""
        if (source := _source_digest(self.recipe)) is None:
            return ""
        parameters = [parameter.name for parameter in self.task.parameters]
        recipe = type(self.recipe), source, version("keras")
        return repr((self.digest, self.card, shapes, parameters, recipe))

    def _lower(self, inputs: Arrays) -> Any:
        import jax

        from astrobnn.networks.backend import standard_jax, standard_keras

        with standard_keras(), standard_jax():
            network = self.network()
            state = [
                [v.value for v in group]
                for group in (network.trainable_variables, network.non_trainable_variables)
            ]

            def forward(inputs: Arrays) -> list[Any]:
                with jax.ensure_compile_time_eval():
                    return [network.stateless_call(*state, inputs)[0]]

            return jax.jit(forward).lower(inputs)

    def familiar(self, encoded: Arrays) -> bool:
        """Whether an image's conditions lie within those of training."""
        if "conditions" not in self.card:
            return True
        low, high = np.array(self.card["conditions"])
        margin, conditions = 0.05 * (high - low) + 1e-3, encoded["conditions"][0]
        return bool(np.all((conditions >= low - margin) & (conditions <= high + margin)))
