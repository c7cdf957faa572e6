"""A backend: the Laplace approximation, for any task with a likelihood."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from astrobnn import Estimate, Estimator, InputError, Plan, Renders, Task, optimize


@dataclass(frozen=True)
class Laplace(Estimator):
    """A Gaussian at the best fit, cut to the priors' bounds."""

    contract: ClassVar[int] = 2
    requires: ClassVar[tuple[type, ...]] = (Renders,)
    threadsafe: ClassVar[bool] = True

    def estimate(self, task: Task, plan: Plan, draws: int, rng: np.random.Generator) -> Estimate:
        best = optimize(plan)
        # The points are in the plan's chart. The problem adds the amplitudes, such as the flux.
        points = rng.multivariate_normal(best.point, best.covariance, 2 * draws)
        sample = best.problem.sample(points, rng)
        allowed = np.flatnonzero(np.isfinite(sample.log_density))
        if not allowed.size:
            raise InputError("the best fit is outside the priors. Widen them")
        rows = np.resize(allowed, draws)
        # This adds draws of any field's modes, and the images of the best fit.
        return best.estimate({name: column[rows] for name, column in sample.values.items()}, rng)
