"""The ``bnn`` backend: a Bayesian network proposes, and the exact likelihood decides."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from astrobnn import flags
from astrobnn.contract.estimator import Estimate, Estimator
from astrobnn.contract.priors import Priors
from astrobnn.contract.task import Renders, Simulates
from astrobnn.errors import InputError
from astrobnn.images.observation import Observation
from astrobnn.inference.importance import WORST_K, importance_sample, resample
from astrobnn.inference.mcmc import WALKERS, sample_optimum
from astrobnn.inference.optimum import Optimum, optimize
from astrobnn.networks.model import Model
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

    contract: ClassVar[int] = 1
    requires: ClassVar[tuple[type, ...]] = (Simulates,)
    threadsafe: ClassVar[bool] = True

    @property
    def exact(self) -> bool:
        """Whether the likelihood has the last word."""
        return self.refine

    def _model(self, task: Any) -> Model:
        return load_model(find_model(self.model, task), task)

    def check(self, task: Any) -> None:
        """The model must exist, and be for this task."""
        if self.refine not in (True, False):
            raise InputError(f"refine is {self.refine!r}. Give True or False")
        self._model(task)

    def estimate(
        self,
        task: Any,
        observation: Observation,
        priors: Priors,
        draws: int,
        rng: np.random.Generator,
    ) -> Estimate:
        """Run the network, then refine its answer or decode it."""
        model = self._model(task)
        # The network sees the first band alone, whose pixels are those of the parameters.
        encoded = model.recipe.encode(model.task, observation)
        outputs = model(encoded)
        if self.refine and isinstance(task, Renders):
            start = model.recipe.propose(model.task, outputs, encoded)
            estimate = refine(optimize(task, observation, priors, start), draws, rng)
        else:
            estimate = model.recipe.decode(
                model.task, outputs, encoded, observation, priors, draws, rng
            )
            estimate = estimate.adding(
                [] if model.familiar(encoded) else [flags.OUTSIDE_TRAINING], sampler="network"
            )
        return replace(estimate, meta={**estimate.meta, "model": model.digest})


def refine(best: Optimum, draws: int, rng: np.random.Generator) -> Estimate:
    """Importance sampling around the best fit, and MCMC if its weights cannot be trusted."""
    wanted = max(EFFECTIVE_SHARE * draws, FEWEST)
    sample = importance_sample(best, wanted, rng)
    if sample.ess >= wanted and sample.pareto_k < WORST_K:
        rows = resample(sample.weights, draws, rng)
        estimate = best.estimate({name: column[rows] for name, column in sample.values.items()})
        return estimate.adding(ess=sample.ess, pareto_k=sample.pareto_k, sampler="importance")
    start = None
    if np.count_nonzero(sample.weights) > 2 * WALKERS:
        start = sample.points[rng.choice(len(sample.points), WALKERS, False, sample.weights)]
    return sample_optimum(best, draws, FALLBACK_STEPS, rng, start)
