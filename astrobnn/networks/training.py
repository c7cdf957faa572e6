"""The one training loop: simulation on the fly, checkpoints, and resuming."""

from __future__ import annotations

import json
import time
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from astrobnn.atomic import replacing
from astrobnn.errors import InputError
from astrobnn.networks.backend import standard_keras
from astrobnn.networks.recipe import Arrays, Recipe, T

#: Steps between new simulations. Each round has its own seed, so a resumed run repeats nothing.
ROUND = 8
#: Rounds of simulated examples kept for reuse.
MEMORY = 400
#: Steps between entries in the history.
LOG_STEPS = 200
CHECKPOINT_SECONDS = 60


def fit_network(
    task: T, recipe: Recipe[T], seed: int, checkpoint: Path, advance: Callable[[int, str], None]
) -> tuple[Any, list[dict[str, float]]]:
    """Train a recipe's network, going on from `checkpoint` if that exists.

    Returns the Keras model, and the history of its scores on the training batches.
    """
    with standard_keras():
        model, optimizer = recipe.build(task, seed), recipe.optimizer()
        optimizer.build(model.trainable_variables)
    groups = model.trainable_variables, model.non_trainable_variables, optimizer.variables
    state = tuple([variable.value for variable in group] for group in groups)
    # A run may be resumed with more steps, but with nothing else changed.
    settings = repr((type(recipe).__name__, asdict(recipe) | {"steps": 0}, seed, task))
    log: dict[str, Any] = {"settings": settings, "step": 0, "seconds": 0.0, "history": []}
    if checkpoint.exists():
        state, log = _restore(checkpoint, state, settings)

    update = jax.jit(lambda *args: _update(model, optimizer, recipe, *args))
    memory: list[Arrays] = []
    recent, saved = [], time.monotonic()
    while log["step"] < recipe.steps:
        started = time.process_time()
        rng = np.random.default_rng([seed, log["step"]])
        fresh = recipe.examples(task, rng, -(-ROUND * recipe.batch // recipe.reuse))
        memory = [*memory[-MEMORY:], fresh]
        for step in range(log["step"], min(log["step"] + ROUND, recipe.steps)):
            batch = recipe.augment(_batch(memory, recipe, step, rng), rng)
            state, scores = update(state, batch, recipe.rate(step), recipe.divergence_weight(step))
            recent.append(jax.device_get(scores))
        log["step"] = step + 1
        log["seconds"] += time.process_time() - started
        means = {name: float(np.mean([row[name] for row in recent])) for name in recent[0]}
        if not np.isfinite(means["loss"]):
            raise InputError(f"training diverged at step {step}. Lower the learning_rate")
        if len(recent) >= LOG_STEPS or log["step"] == recipe.steps:
            log["history"].append({"step": log["step"], "seconds": log["seconds"], **means})
            recent = []
        advance(log["step"], f"loss {means['loss']:.3f}")
        if time.monotonic() - saved > CHECKPOINT_SECONDS:
            _save(checkpoint, state, log)
            saved = time.monotonic()
    _save(checkpoint, state, log)
    for variable, value in zip(model.trainable_variables, state[0], strict=True):
        variable.assign(value)
    return model, log["history"]


def _batch(
    memory: list[Arrays], recipe: Recipe[Any], step: int, rng: np.random.Generator
) -> Arrays:
    """This step's share of the newest examples, filled up with older ones."""
    size = len(next(iter(memory[-1].values())))
    new = [(-1, row) for row in range(step % ROUND, size, ROUND)]
    old = rng.integers((len(memory), size), size=(recipe.batch - len(new), 2)).tolist()
    return {name: np.stack([memory[i][name][j] for i, j in new + old]) for name in memory[-1]}


@standard_keras()
def _update(
    model: Any,
    optimizer: Any,
    recipe: Recipe[Any],
    state: Any,
    batch: Arrays,
    rate: float,
    kl: float,
) -> tuple[Any, Arrays]:
    weights, seeds, moments = state

    def objective(weights: Any) -> tuple[Any, Any]:
        inputs = {name: batch[name].astype("float32") for name in model.input}
        outputs, new_seeds, divergences = model.stateless_call(
            weights, seeds, inputs, training=True, return_losses=True
        )
        scores = jax.tree.map(jnp.mean, recipe.loss(outputs, batch))
        return scores["loss"] + kl * sum(divergences), (new_seeds, scores)

    gradient, (seeds, scores) = jax.grad(objective, has_aux=True)(weights)
    moments = [
        jnp.asarray(rate, value.dtype) if variable is optimizer.learning_rate else value
        for variable, value in zip(optimizer.variables, moments, strict=True)
    ]
    weights, moments = optimizer.stateless_apply(moments, gradient, weights)
    return (weights, seeds, moments), scores


def _save(checkpoint: Path, state: Any, log: dict[str, Any]) -> None:
    with replacing(checkpoint) as partial:
        np.savez(partial, *jax.tree.leaves(state), log=json.dumps(log))


def _restore(checkpoint: Path, state: Any, settings: str) -> tuple[Any, dict[str, Any]]:
    leaves, tree = jax.tree.flatten(state)
    try:
        with np.load(checkpoint) as stored:
            log = json.loads(str(stored["log"]))
            arrays = [stored[f"arr_{i}"] for i in range(len(stored) - 1)]
        stored_settings = log["settings"]
    except Exception as error:  # zipfile reports damage with errors of many types
        raise InputError(f"{checkpoint} is damaged. Delete it to start again") from error
    if stored_settings != settings:
        raise InputError(
            f"{checkpoint} is from a run with other settings, {stored_settings}. "
            "Repeat those, or choose another output"
        )
    if [array.shape for array in arrays] != [leaf.shape for leaf in leaves]:
        raise InputError(f"{checkpoint} is from another network. Delete it to start again")
    return jax.tree.unflatten(tree, arrays), log
