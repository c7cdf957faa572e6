"""The recipe of Tanoglidis, Ćiprijanović & Drlica-Wagner (2022), for comparison with ours."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from astrobnn.contract.estimate import Estimate
from astrobnn.contract.priors import Priors, Values
from astrobnn.errors import InputError
from astrobnn.images.observation import Observation
from astrobnn.networks.gaussian import gaussian_loss, head_size, mixture_estimate, unpack
from astrobnn.networks.recipe import Arrays, Recipe
from astrobnn.plugins.lsbg import simulator
from astrobnn.plugins.lsbg.derived import on_the_sky
from astrobnn.plugins.lsbg.recipe import GalaxyTask
from astrobnn.scene.sersic import effective_area

PASSES = 400
#: The five outputs: the paper's ranges, and its position angle, which runs from +y.
_RANGES = np.array([*simulator.PAPER_RANGES.values(), (0, 180)])
_MIDDLE, _SPREAD = _RANGES.mean(1), np.ptp(_RANGES, axis=1) / 12**0.5


def _inputs(observation: Observation) -> Arrays:
    image = ((observation.data - simulator.PAPER_SKY) / simulator.PAPER_SKY**0.5).astype("f4")
    return {"image": image[..., None] * ~observation.mask[..., None]}


def _values(points: np.ndarray) -> Values:
    r_eff, n, ellip, mu_eff, angle = (points * _SPREAD + _MIDDLE).T
    values = {"r_eff_pix": r_eff / simulator.SCALE, "n": np.maximum(n, 0.1), "ellip": ellip}
    intensity = 10 ** (0.4 * (simulator.ZEROPOINT - mu_eff)) * simulator.SCALE**2
    known = {"x_0": 31.0, "y_0": 31.0, "sky": simulator.PAPER_SKY}
    values |= {"theta": (angle + 90) % 180, "flux": intensity * effective_area(values)}
    return values | {name: np.full(np.shape(n), value) for name, value in known.items()}


@dataclass(frozen=True)
class TanoglidisRecipe(Recipe[GalaxyTask]):
    """Five Flipout convolutions, a dense layer and a 5-D Gaussian, for the paper's mocks alone."""

    #: 150 epochs of 150,000 images.
    steps: int = 351_600
    batch: int = 64
    learning_rate: float = 0.2
    reuse: int = 16

    def build(self, task: GalaxyTask, seed: int) -> Any:
        """The network of the authors' notebook."""
        from astrobnn.networks.backend import keras
        from astrobnn.networks.layers import Layers

        make = Layers(seed, prior_sigma=1.0)
        image = x = keras.Input((64, 64, 1), name="image")
        for units in (4, 8, 16, 32, 64):
            x = keras.layers.MaxPooling2D()(make.conv(units, "relu")(x))
        x = make.dense(1024, "relu")(keras.layers.Flatten()(x))
        return keras.Model({"image": image}, make.dense(head_size(5), gain=1e-3)(x))

    def optimizer(self) -> Any:
        """Adadelta."""
        from astrobnn.networks.backend import keras

        return keras.optimizers.Adadelta()

    def rate(self, step: int) -> float:
        """A constant."""
        return self.learning_rate

    def divergence_weight(self, step: int) -> float:
        """One over the size of the paper's training set."""
        return 1 / 150_000

    def examples(self, task: GalaxyTask, rng: np.random.Generator, count: int) -> Arrays:
        """The paper's mocks, whatever the task's ranges."""
        images, targets = [], []
        for observation, truth in simulator.paper_mocks(rng, count, simulator.QUICK):
            truth |= on_the_sky(truth, observation)
            images.append(_inputs(observation)["image"])
            targets.append(
                [*(truth[name] for name in simulator.PAPER_RANGES), (truth["theta"] + 90) % 180]
            )
        return {"image": np.array(images), "target": ((targets - _MIDDLE) / _SPREAD).astype("f4")}

    def loss(self, outputs: Any, batch: Arrays) -> Arrays:
        """The negative log density of the truth."""
        return gaussian_loss(outputs, batch["target"])

    def encode(self, task: GalaxyTask, observation: Observation) -> Arrays:
        """The raw counts, for each of 400 passes."""
        sky = np.percentile(observation.data, 25)
        if observation.data.shape != (64, 64) or not 0.7 < sky / simulator.PAPER_SKY < 1.3:
            raise InputError("this model takes 64 x 64 images of counts on the paper's sky of 88.7")
        return {"image": np.repeat(_inputs(observation)["image"][None], PASSES, 0)}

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
        """The mixture of the passes' Gaussians."""
        means, whiteners = unpack(outputs)
        trained, _ = type(task)(ranges=simulator.PAPER).training_priors(observation)
        return mixture_estimate(
            means, np.linalg.inv(whiteners), _values, priors, trained, draws, rng
        )
