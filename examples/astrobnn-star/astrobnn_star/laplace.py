"""A backend: the Laplace approximation, for any task with a likelihood."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from astrobnn import Estimate, Estimator, InputError, Observation, Prior, Renders, optimize


@dataclass(frozen=True)
class Laplace(Estimator):
    """A Gaussian at the best fit, cut to the priors' bounds."""

    contract: ClassVar[int] = 1
    requires: ClassVar[tuple[type, ...]] = (Renders,)
    threadsafe: ClassVar[bool] = True

    def estimate(
        self,
        task: Any,
        observation: Observation,
        priors: dict[str, Prior],
        draws: int,
        rng: np.random.Generator,
    ) -> Estimate:
        best = optimize(task, observation, priors)
        # The points are in the task's chart. The problem adds the amplitudes, such as the flux.
        points = rng.multivariate_normal(best.point, best.covariance, 2 * draws)
        values, log_posterior = best.problem.sample(points, rng)
        allowed = np.flatnonzero(np.isfinite(log_posterior))
        if not allowed.size:
            raise InputError("the best fit is outside the priors. Widen them")
        rows = np.resize(allowed, draws)
        return best.estimate({name: values[name][rows] for name in priors})
