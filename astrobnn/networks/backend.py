"""Keras, on its JAX backend. Everything in astrobnn imports Keras from here."""

import os
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import jax

from astrobnn.errors import InputError

# Keras reads this variable once, on its first import, and would otherwise ask for TensorFlow.
_chosen = os.environ.get("KERAS_BACKEND") or "jax"
if "keras" in sys.modules:
    _chosen = sys.modules["keras"].backend.backend()
if _chosen != "jax":
    raise InputError(
        f"Keras is set to its {_chosen!r} backend, and astrobnn needs 'jax' to train a network or "
        "to compile one for its first use. Run this once with KERAS_BACKEND=jax: the compiled "
        "network is cached, and later fits do not import Keras."
    )
_unset = "KERAS_BACKEND" not in os.environ
os.environ["KERAS_BACKEND"] = "jax"
import keras  # noqa: E402

if _unset:
    os.environ.pop("KERAS_BACKEND", None)

__all__ = ["keras", "standard_jax", "standard_keras"]

#: Keras's own defaults for what ``keras.json`` or a user's script may change. The policy is first,
#: as Keras derives it from floatx when it is first read.
STANDARD = {
    "dtype_policy": "float32",
    "floatx": "float32",
    "epsilon": 1e-7,
    "image_data_format": "channels_last",
}
_CHANGING = threading.RLock()


@contextmanager
def standard_keras() -> Iterator[None]:
    """A context to build or trace a network in. The user's settings come back after it."""
    with _CHANGING, ExitStack() as stack:
        for name, value in STANDARD.items():
            change = getattr(keras.config, f"set_{name}")
            stack.callback(change, getattr(keras.config, name)())
            change(value)
        yield


@contextmanager
def standard_jax() -> Iterator[None]:
    """A context in which a network draws the same weights, and multiplies at full precision."""
    with (
        jax.enable_x64(False),
        jax.default_prng_impl("threefry2x32"),
        jax.threefry_partitionable(True),
        jax.default_matmul_precision("highest"),
    ):
        yield
