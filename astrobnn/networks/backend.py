"""Keras, on its JAX backend. Everything in astrobnn imports Keras from here."""

import os
import sys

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

__all__ = ["keras"]
