"""The ``emcee`` backend: ensemble MCMC on the task's likelihood, with no network."""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from astrobnn.contract.estimate import Estimate
from astrobnn.contract.estimator import Estimator
from astrobnn.contract.plan import Plan
from astrobnn.contract.task import Task
from astrobnn.errors import InputError
from astrobnn.inference.mcmc import sample_optimum, walkers_near
from astrobnn.inference.optimum import Optimum
from astrobnn.inference.solving import RendersOrSolves, Solves
from astrobnn.running.fitting import optimize


@dataclass(frozen=True)
class Emcee(Estimator):
    """MCMC from the best fit, until the autocorrelation time says that it has converged."""

    #: A chain that has not converged by this step is flagged.
    max_steps: int = 10_000

    contract: ClassVar[int] = 2
    requires: ClassVar[tuple[type, ...]] = (RendersOrSolves,)
    threadsafe: ClassVar[bool] = True

    def check(self, task: Task) -> None:
        """A chain needs some steps."""
        if not isinstance(self.max_steps, int) or self.max_steps < 10:
            raise InputError(f"max_steps is {self.max_steps!r}. Give a whole number from 10 up")

    def estimate(self, task: Task, plan: Plan, draws: int, rng: np.random.Generator) -> Estimate:
        """Find the best fit, and run the walkers from there."""

        def sample(best: Optimum) -> Estimate:
            return sample_optimum(best, walkers_near(best, rng), draws, self.max_steps, rng)

        if isinstance(task, Solves):
            return task.solve(plan, draws, rng, sampler=sample)
        return sample(optimize(plan))
