"""The recipe of Fagin et al. (2024), for comparison with ours."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from astrobnn.contract.estimate import Estimate
from astrobnn.contract.priors import Priors
from astrobnn.images.observation import Observation
from astrobnn.networks.recipe import Arrays, Recipe
from astrobnn.plugins.lens.field import RANGES, SIZE
from astrobnn.plugins.lens.grid import draw_from_grid
from astrobnn.plugins.lens.recipe import LensOptions
from astrobnn.plugins.lens.simulator import simulate

BINS, PASSES = 100, 200
#: The weight of the Jensen-Shannon term against the entropy (eq. 7).
BALANCE = 0.975


def binomial_labels(position: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Flat targets of random width around the truth (eq. 6), given as shares of the ranges."""
    p = 0.4 * 2.0 ** (-position[:, 0] * (1 - position[:, 1] / 2))
    below, above = rng.binomial(int(0.9 * BINS), p[:, None, None], (2, len(p), 2, 1))
    offset = np.arange(BINS) - np.minimum(position * BINS, BINS - 1).astype(int)[..., None]
    inside = (offset >= -below) & (offset <= above)
    return (inside / inside.sum(-1, keepdims=True)).astype("f4")


def _turned(images: np.ndarray, index: int) -> np.ndarray:
    return np.rot90(images, index, (1, 2))[:, :: 1 if index % 8 < 4 else -1]


@dataclass(frozen=True)
class FaginRecipe(Recipe[LensOptions]):
    """A Flipout SE-ResNet-18 with two heads of 100 bins, on the paper's tidy lenses."""

    #: 2,000 epochs of 230,000 images.
    steps: int = 1_840_000
    batch: int = 250
    learning_rate: float = 1e-3
    reuse: int = 4

    def build(self, task: LensOptions, seed: int) -> Any:
        """The network."""
        from astrobnn.plugins.lens.network import se_resnet18

        return se_resnet18(seed, SIZE, BINS)

    def optimizer(self) -> Any:
        """Adam."""
        from astrobnn.networks.backend import keras

        return keras.optimizers.Adam()

    def rate(self, step: int) -> float:
        """An exponential fall to a tenth."""
        return self.learning_rate * 0.1 ** (step / self.steps)

    def divergence_weight(self, step: int) -> float:
        """Brought in over the first 5% of the run, up to one over the paper's images seen."""
        return min(step / (0.05 * self.steps), 1) / (2000 * 230_000)

    def examples(self, task: LensOptions, rng: np.random.Generator, count: int) -> Arrays:
        """Images with their peak at one."""
        mocks = list(simulate(rng, count, task.sources, task.psfs, task.resolution, untidy=False))
        position = [
            [(m.truth[name] - low) / (high - low) for name, (low, high) in RANGES.items()]
            for m in mocks
        ]
        images = np.array([mock.image / mock.image.max() for mock in mocks], "f4")
        return self.augment({"image": images[..., None], "position": np.array(position, "f4")}, rng)

    def augment(self, batch: Arrays, rng: np.random.Generator) -> Arrays:
        """A flip or a turn, and new labels."""
        return batch | {
            "image": _turned(batch["image"], int(rng.integers(8))),
            "labels": binomial_labels(batch["position"], rng),
        }

    def loss(self, outputs: Any, batch: Arrays) -> Arrays:
        """The Jensen-Shannon divergence from the labels, and a little of the entropy."""
        import jax
        import jax.numpy as jnp

        def entropy(density: Any) -> Any:
            return -jnp.sum(density * jnp.log(density + 1e-12), (1, 2))

        found, labels = jax.nn.softmax(outputs.reshape(-1, 2, BINS)), batch["labels"]
        divergence = entropy((found + labels) / 2) - (entropy(found) + entropy(labels)) / 2
        squares = (found @ ((jnp.arange(BINS) + 0.5) / BINS) - batch["position"]) ** 2
        loss = BALANCE * divergence + (1 - BALANCE) * entropy(found)
        return {"loss": loss, "mse_log_variance": squares[:, 0], "mse_beta": squares[:, 1]}

    def encode(self, task: LensOptions, observation: Observation) -> Arrays:
        """The eight views, 25 times each."""
        image = np.where(observation.mask, 0, observation.data)[None, ..., None]
        return {
            "image": np.concatenate(
                [_turned(image / image.max(), index) for index in range(PASSES)]
            )
        }

    def decode(
        self,
        task: LensOptions,
        outputs: np.ndarray,
        encoded: Arrays,
        observation: Observation,
        priors: Priors,
        draws: int,
        rng: np.random.Generator,
    ) -> Estimate:
        """The mean of the passes, with the two parameters independent."""
        grid = np.outer(*special.softmax(outputs.reshape(-1, 2, BINS), -1).mean(0))
        return Estimate(draw_from_grid(grid, priors, draws, rng), arrays={"grid": grid})
