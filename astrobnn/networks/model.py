"""A trained network, which runs without Keras once it has been compiled."""

from __future__ import annotations

import hashlib
import tempfile
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from astrobnn.errors import InputError
from astrobnn.networks.recipe import Arrays, Recipe
from astrobnn.version import __version__

WEIGHTS = "model.weights.h5"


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
