"""The ``bnn`` backend: a Bayesian network proposes, and the exact likelihood decides."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from astrobnn import flags
from astrobnn.contract.estimate import Estimate
from astrobnn.contract.estimator import Estimator
from astrobnn.contract.plan import Plan
from astrobnn.contract.protocols import Simulates
from astrobnn.contract.task import Task
from astrobnn.errors import InputError
from astrobnn.inference.importance import WORST_K, importance_sample, resample
from astrobnn.inference.mcmc import sample_optimum, walkers_among
from astrobnn.inference.optimum import Optimum
from astrobnn.inference.solving import Solves
from astrobnn.networks.model import Model
from astrobnn.running.fitting import optimize
from astrobnn.running.models import find_model, load_model

#: Effective draws for each draw returned, and the fewest that are ever accepted.
EFFECTIVE_SHARE, FEWEST = 0.4, 100
#: Steps of the MCMC that takes over if importance sampling fails. This bounds a fit's time.
FALLBACK_STEPS = 1000


@dataclass(frozen=True)
class Bnn(Estimator):
    """A Flipout network, refined by importance sampling if the task has a likelihood."""

    #: If false, the posterior is the network's own.
    refine: bool = True
    #: A file made by ``astrobnn train``, or the name of a shipped model.
    model: Any = "default"

    contract: ClassVar[int] = 2
    requires: ClassVar[tuple[type, ...]] = (Simulates,)
    threadsafe: ClassVar[bool] = True

    @property
    def exact(self) -> bool:
        """Whether the likelihood has the last word."""
        return self.refine

    def _model(self, task: Task) -> Model:
        return load_model(find_model(self.model, task), task)

    def check(self, task: Task) -> None:
        """The model must exist, and be for this task."""
        if self.refine not in (True, False):
            raise InputError(f"refine is {self.refine!r}. Give True or False")
        self._model(task)

    def estimate(self, task: Task, plan: Plan, draws: int, rng: np.random.Generator) -> Estimate:
        """Run the network, then refine its answer or decode it."""
        model = self._model(task)
        # The network sees the first band alone, whose pixels are those of the parameters.
        encoded = model.recipe.encode(model.task, plan.observation)
        outputs = model(encoded)
        if self.refine and plan.scene:
            proposed = model.recipe.propose(model.task, outputs, encoded)
            estimate = refine(optimize(plan, proposed), draws, rng)
        else:
            estimate = model.recipe.decode(
                model.task, outputs, encoded, plan.observation, plan.priors, draws, rng
            )
            estimate = estimate.adding(
                [] if model.familiar(encoded) else [flags.OUTSIDE_TRAINING], sampler="network"
            )
            if self.refine and isinstance(task, Solves):
                estimate = task.solve(plan, draws, rng, network=estimate)
        return replace(estimate, meta={**estimate.meta, "model": model.digest})


def refine(best: Optimum, draws: int, rng: np.random.Generator) -> Estimate:
    """Importance sampling around the best fit, and MCMC if its weights cannot be trusted."""
    wanted = max(EFFECTIVE_SHARE * draws, FEWEST)
    found = importance_sample(best, wanted, rng)
    if found.ess >= wanted and found.pareto_k < WORST_K:
        rows = resample(found.weights, draws, rng)
        values = {name: column[rows] for name, column in found.sample.values.items()}
        estimate = best.estimate(values, rng, found.sample.explained[rows])
        return estimate.adding(ess=found.ess, pareto_k=found.pareto_k, sampler="importance")
    return sample_optimum(best, walkers_among(found, best, rng), draws, FALLBACK_STEPS, rng)
