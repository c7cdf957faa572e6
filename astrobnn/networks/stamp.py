"""The recipe that any task with a simulator gets: a small Flipout network on a fixed stamp."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from astrobnn.contract.estimate import Estimate
from astrobnn.contract.priors import Priors, Values
from astrobnn.contract.protocols import Simulates
from astrobnn.errors import InputError
from astrobnn.images.observation import Observation
from astrobnn.networks.caching import cached_by_value
from astrobnn.networks.gaussian import gaussian_loss, head_size, mixture_estimate, unpack
from astrobnn.networks.recipe import Arrays, Recipe

PASSES = 16


class StampTask(Simulates, Protocol):
    """What the recipe uses of a task."""

    def default_priors(self, observation: Observation) -> Priors:
        """As in `Task`."""


@dataclass(frozen=True)
class _Layout:
    """The shape of a task's stamps, and its parameters standardised over its simulator."""

    shape: tuple[int, ...]
    names: list[str]
    logarithmic: np.ndarray
    mean: np.ndarray
    scale: np.ndarray

    def decode(self, points: np.ndarray) -> Values:
        plain = points * self.scale + self.mean
        table = np.where(self.logarithmic, np.exp(np.minimum(plain, 700)), plain)
        return dict(zip(self.names, table.T, strict=True))


def _plain(truths: list[Values], names: list[str], logarithmic: np.ndarray) -> np.ndarray:
    table = np.array([[truth[name] for name in names] for truth in truths], float)
    return np.log(table, where=logarithmic, out=table)


@cached_by_value
def _layout(task: StampTask) -> _Layout:
    observations, truths = zip(*task.simulate(np.random.default_rng(0), 64), strict=True)
    priors = task.default_priors(observations[0])
    logarithmic = np.array([prior.logarithmic for prior in priors.values()])
    table = _plain(list(truths), list(priors), logarithmic)
    return _Layout(
        observations[0].data.shape, list(priors), logarithmic, table.mean(0), table.std(0) + 1e-12
    )


@dataclass(frozen=True)
class StampRecipe(Recipe[StampTask]):
    """A Gaussian over the task's parameters, from stamps of the one shape that it simulates."""

    def build(self, task: StampTask, seed: int) -> Any:
        """Three strided convolutions and two dense layers."""
        from astrobnn.networks.backend import keras
        from astrobnn.networks.layers import Layers

        layout, make = _layout(task), Layers(seed)
        image, conditions = (
            keras.Input((*layout.shape, 2), name="image"),
            keras.Input((3,), name="conditions"),
        )
        x = image
        for units in (16, 32, 32):
            x = make.conv(units, "silu", strides=(2, 2))(x)
        x = make.dense(96, "silu")(
            keras.ops.concatenate([keras.layers.Flatten()(x), conditions], -1)
        )
        outputs = make.dense(head_size(len(layout.names)), gain=0.01)(x)
        return keras.Model({"image": image, "conditions": conditions}, outputs)

    def _inputs(self, observation: Observation) -> Arrays:
        signal = np.where(observation.mask, 0, np.arcsinh(observation.data / observation.sigma / 3))
        fwhm = observation.psf.fwhm if observation.psf else 1.0
        conditions = np.log(np.median(observation.sigma)) / 3, np.log(fwhm), signal.max() / 3
        return {
            "image": np.stack([signal, observation.mask], -1),
            "conditions": np.array(conditions),
        }

    def examples(self, task: StampTask, rng: np.random.Generator, count: int) -> Arrays:
        """The task's own simulations."""
        layout = _layout(task)
        observations, truths = zip(*task.simulate(rng, count), strict=True)
        rows = [self._inputs(observation) for observation in observations]
        target = (
            _plain(list(truths), layout.names, layout.logarithmic) - layout.mean
        ) / layout.scale
        return {name: np.array([row[name] for row in rows], "f4") for name in rows[0]} | {
            "target": target.astype("f4")
        }

    def loss(self, outputs: Any, batch: Arrays) -> Arrays:
        """The negative log density of the truth."""
        return gaussian_loss(outputs, batch["target"])

    def encode(self, task: StampTask, observation: Observation) -> Arrays:
        """The same inputs for every pass."""
        if observation.data.shape != (shape := _layout(task).shape):
            raise InputError(
                f"this model takes stamps of shape {shape}, not {observation.data.shape}"
            )
        return {k: np.repeat(v[None], PASSES, 0) for k, v in self._inputs(observation).items()}

    def propose(self, task: StampTask, outputs: np.ndarray, encoded: Arrays) -> Values:
        """The mean over the passes."""
        return _layout(task).decode(unpack(outputs)[0].mean(0))

    def decode(
        self,
        task: StampTask,
        outputs: np.ndarray,
        encoded: Arrays,
        observation: Observation,
        priors: Priors,
        draws: int,
        rng: np.random.Generator,
    ) -> Estimate:
        """The mixture of the passes' Gaussians."""
        means, whiteners = unpack(outputs)
        trained, decode = task.default_priors(observation), _layout(task).decode
        return mixture_estimate(
            means, np.linalg.inv(whiteners), decode, priors, trained, draws, rng
        )
