"""The ``emcee`` backend: ensemble MCMC on the task's likelihood, with no network."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from astrobnn.contract.estimator import Estimate, Estimator
from astrobnn.contract.priors import Priors
from astrobnn.contract.task import Renders
from astrobnn.errors import InputError
from astrobnn.images.observation import Observation
from astrobnn.inference.mcmc import sample_optimum
from astrobnn.inference.optimum import optimize


@dataclass(frozen=True)
class Emcee(Estimator):
    """MCMC from the best fit, until the autocorrelation time says that it has converged."""

    #: A chain that has not converged by this step is flagged.
    max_steps: int = 10_000

    contract: ClassVar[int] = 1
    requires: ClassVar[tuple[type, ...]] = (Renders,)
    threadsafe: ClassVar[bool] = True

    def check(self, task: Any) -> None:
        """A chain needs some steps."""
        if not isinstance(self.max_steps, int) or self.max_steps < 10:
            raise InputError(f"max_steps is {self.max_steps!r}. Give a whole number from 10 up")

    def estimate(
        self,
        task: Any,
        observation: Observation,
        priors: Priors,
        draws: int,
        rng: np.random.Generator,
    ) -> Estimate:
        """Find the best fit, and run the walkers from there."""
        return sample_optimum(optimize(task, observation, priors), draws, self.max_steps, rng)
