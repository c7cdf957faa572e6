"""What the training loop and the ``bnn`` backend need to know about a network."""

from __future__ import annotations

import time
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Generic, Protocol, TypeVar, runtime_checkable

import numpy as np

from astrobnn.errors import InputError

if TYPE_CHECKING:
    from astrobnn.contract.estimate import Estimate
    from astrobnn.contract.priors import Priors, Values
    from astrobnn.images.observation import Observation

Arrays = dict[str, Any]
#: The task that a recipe is for, or a protocol with what the recipe uses of it.
T = TypeVar("T")
#: No recipe was imported before this time, so a file that is older holds the code that is running.
IMPORTED = time.time()


@dataclass(frozen=True)
class Recipe(ABC, Generic[T]):
    """A network, its training examples, its loss, and the way from its outputs to draws.

    The fields are JSON values. They are stored on a model's card, and ``astrobnn train --set``
    changes them. A subclass may name its task for a type checker: ``Recipe[Star]``.
    """

    #: Optimiser steps in a full run.
    steps: int = 2000
    #: Examples in a step.
    batch: int = 64
    #: The peak learning rate.
    learning_rate: float = 3e-3
    #: How often a simulated example is used, on average. Each use is augmented afresh.
    reuse: int = 1

    def __post_init__(self) -> None:
        for name in ("steps", "batch", "reuse", "learning_rate"):
            value = getattr(self, name)
            if (
                not isinstance(value, int | (float if name == "learning_rate" else int))
                or value <= 0
            ):
                raise InputError(f"{name} is {value!r}. Give a number above zero")

    @abstractmethod
    def build(self, task: T, seed: int) -> Any:
        """A `keras.Model` from a dict of named inputs to one array."""

    @abstractmethod
    def examples(self, task: T, rng: np.random.Generator, count: int) -> Arrays:
        """Simulate `count` examples: the network's inputs, and whatever `loss` needs."""

    @abstractmethod
    def loss(self, outputs: Any, batch: Arrays) -> Arrays:
        """Scores for each example, in JAX. The one named ``"loss"`` is minimised."""

    @abstractmethod
    def encode(self, task: T, observation: Observation) -> Arrays:
        """The network's inputs for one image, with a row for each pass, and notes for `decode`.

        An input named ``"conditions"`` is compared with its range in training.
        """

    @abstractmethod
    def decode(
        self,
        task: T,
        outputs: np.ndarray,
        encoded: Arrays,
        observation: Observation,
        priors: Priors,
        draws: int,
        rng: np.random.Generator,
    ) -> Estimate:
        """The network's posterior, from the outputs of all passes. `task` is as it was trained."""

    def propose(self, task: T, outputs: np.ndarray, encoded: Arrays) -> Values:
        """The network's best guess, from which the likelihood is explored."""
        return {}

    def augment(self, batch: Arrays, rng: np.random.Generator) -> Arrays:
        """Apply a random symmetry to a batch of examples."""
        return batch

    def optimizer(self) -> Any:
        """A Keras optimiser."""
        from astrobnn.networks.backend import keras

        return keras.optimizers.Muon(weight_decay=0.03, adam_weight_decay=0, global_clipnorm=2.0)

    def rate(self, step: int) -> float:
        """The learning rate: a short warm-up, a plateau, and a linear fall over the last 40%."""
        return self.learning_rate * min((step + 1) / 50, 1, (1 - step / self.steps) / 0.4)

    def divergence_weight(self, step: int) -> float:
        """The weight of the KL term: one over the number of distinct examples, as in the ELBO."""
        return self.reuse / (self.steps * self.batch)


@runtime_checkable
class HasRecipes(Protocol):
    """A task with networks of its own. Any other gets a small one for its stamps."""

    def recipes(self) -> Mapping[str, type[Recipe[Any]]]:
        """The ways to train a network for this task, by name. One is ``"default"``."""
