"""How to infer: the abstract `Estimator`."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from astrobnn.contract.estimate import Estimate
from astrobnn.contract.plan import Plan
from astrobnn.contract.task import Task


@dataclass(frozen=True)
class Estimator(ABC):
    """How to infer. A subclass is a frozen dataclass whose fields are its options."""

    #: The version of the contract that the plugin was written for.
    contract: ClassVar[int]
    #: The protocols that a task must offer, such as `Renders`.
    requires: ClassVar[tuple[type, ...]] = ()
    #: Whether several images may be estimated at once, in threads.
    threadsafe: ClassVar[bool] = False

    @property
    def exact(self) -> bool:
        """Whether the answer rests on the task's likelihood."""
        return True

    def check(self, task: Task) -> None:  # noqa: B027
        """Raise `InputError` now for anything that would make every image fail."""

    @abstractmethod
    def estimate(self, task: Task, plan: Plan, draws: int, rng: np.random.Generator) -> Estimate:
        """Draw from the posterior of one image, with `rng` as the only source of chance."""
