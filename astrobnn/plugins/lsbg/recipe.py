"""The default lsbg recipe: a Gaussian over eight parameters, from the image in its own frame."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from astrobnn import flags
from astrobnn.contract.estimate import Estimate
from astrobnn.contract.priors import Priors, Values
from astrobnn.images.observation import Observation
from astrobnn.networks.gaussian import gaussian_loss, head_size, mixture_estimate, unpack
from astrobnn.networks.recipe import Arrays, Recipe
from astrobnn.plugins.lsbg import frame
from astrobnn.plugins.lsbg.locate import locate
from astrobnn.plugins.lsbg.review import DETECTED, NO_GALAXY

_SYMMETRIES = np.array([frame.symmetry(index) for index in range(8)])


class GalaxyTask(Protocol):
    """What the recipes use of the lsbg task, whose module imports them."""

    def __init__(self, *, ranges: Any) -> None: ...

    def simulate(
        self, rng: np.random.Generator, count: int, quick: bool = False
    ) -> Iterator[tuple[Observation, Values]]: ...

    def training_priors(self, observation: Observation) -> tuple[Priors, Mapping[str, Any]]: ...


@dataclass(frozen=True)
class FrameRecipe(Recipe[GalaxyTask]):
    """A small convolutional trunk and Flipout dense layers. A pass is one of eight views."""

    steps: int = 6000
    batch: int = 128
    learning_rate: float = 2.5e-3
    reuse: int = 5

    def build(self, task: GalaxyTask, seed: int) -> Any:
        """The network."""
        from astrobnn.networks.backend import keras
        from astrobnn.networks.layers import Layers

        make, ops = Layers(seed, log_sigma=-7.0), keras.ops
        image = keras.Input((frame.CELLS, frame.CELLS, frame.CHANNELS), name="image")
        conditions = keras.Input((frame.CONDITIONS,), name="conditions")
        x = make.conv(24, size=(4, 4), strides=(4, 4), bayesian=False)(image)
        x = ops.silu(x + make.dense(24, bayesian=False, gain=0.2)(conditions)[:, None, None])
        x = make.conv(48, "silu", strides=(2, 2), bayesian=False)(x)
        x = make.dense(160, bayesian=False, gain=1.0)(keras.layers.Flatten()(x))
        x = x + make.dense(160, gain=1.0)(conditions)
        for _ in range(3):
            x = x + make.dense(160, gain=0.3, bayesian=False)(make.dense(160, "silu")(x))
        outputs = make.dense(head_size(frame.OUTPUTS), gain=0.01)(x)
        return keras.Model({"image": image, "conditions": conditions}, outputs)

    def examples(self, task: GalaxyTask, rng: np.random.Generator, count: int) -> Arrays:
        """Mocks, through the same steps as a real image."""
        rows = []
        for observation, truth in task.simulate(rng, count, quick=True):
            blob = locate(observation)
            target = frame.to_frame(truth, blob).astype("f4")
            rows.append(frame.frame_inputs(observation, blob) | {"target": target})
        return {name: np.stack([row[name] for row in rows]) for name in rows[0]}

    def augment(self, batch: Arrays, rng: np.random.Generator) -> Arrays:
        """One of the eight symmetries for each eighth of the batch."""
        parts = []
        for index, rows in enumerate(np.array_split(rng.permutation(len(batch["target"])), 8)):
            part = {name: array[rows] for name, array in batch.items()}
            target = part["target"] @ _SYMMETRIES[index].T.astype("f4")
            parts.append(frame.turned(part, index) | {"target": target})
        return {name: np.concatenate([part[name] for part in parts]) for name in batch}

    def loss(self, outputs: Any, batch: Arrays) -> Arrays:
        """The negative log density of the truth."""
        return gaussian_loss(outputs, batch["target"])

    def encode(self, task: GalaxyTask, observation: Observation) -> Arrays:
        """The eight views."""
        blob = locate(observation)
        inputs = {
            name: array[None] for name, array in frame.frame_inputs(observation, blob).items()
        }
        views = [frame.turned(inputs, index) for index in range(8)]
        return {name: np.concatenate([view[name] for view in views]) for name in inputs} | {
            "blob": blob
        }

    def propose(self, task: GalaxyTask, outputs: np.ndarray, encoded: Arrays) -> Values:
        """The shape that the views give on average."""
        mean = np.einsum("pji,pj->i", _SYMMETRIES, outputs[:, : frame.OUTPUTS]) / 8
        return frame.from_frame(mean, encoded["blob"])

    def decode(
        self,
        task: GalaxyTask,
        outputs: np.ndarray,
        encoded: Arrays,
        observation: Observation,
        priors: Priors,
        draws: int,
        rng: np.random.Generator,
    ) -> Estimate:
        """The mixture of the views' Gaussians, each turned back."""
        means, whiteners = unpack(outputs)
        means, roots = (
            np.einsum("pji,pj->pi", _SYMMETRIES, means),
            np.linalg.inv(whiteners @ _SYMMETRIES),
        )

        def decode(points: np.ndarray) -> Values:
            values = frame.from_frame(points, encoded["blob"])
            middle = priors["theta"].spread({})[0]
            return values | {"theta": (values["theta"] - middle + 90) % 180 + middle - 90}

        trained, ranges = task.training_priors(observation)
        estimate = mixture_estimate(means, roots, decode, priors, trained, draws, rng)
        guess = self.propose(task, outputs, encoded)
        outside = any(not low <= guess[name] <= high for name, (low, high) in ranges.items())
        snr = encoded["blob"].snr
        doubts = [flags.OUTSIDE_TRAINING] * outside + [NO_GALAXY] * (snr < DETECTED)
        return estimate.adding(doubts, snr=snr)
