"""What to infer: the abstract `Task`."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from pathlib import Path
from typing import ClassVar

import numpy as np

from astrobnn.contract.estimate import Estimate
from astrobnn.contract.likelihood import Anchor
from astrobnn.contract.parameters import Parameter, Values
from astrobnn.contract.plan import Plan
from astrobnn.contract.priors import Priors
from astrobnn.contract.protocols import Renders
from astrobnn.images.observation import Observation

#: The version of the plugin contract, which a plugin repeats in its ``contract`` attribute.
CONTRACT = 2


@dataclass(frozen=True)
class Task(ABC):
    """What to infer. A subclass is a frozen dataclass whose fields are its options."""

    #: The version of the contract that the plugin was written for.
    contract: ClassVar[int]
    #: Every column of the posterior.
    parameters: ClassVar[tuple[Parameter, ...]]
    #: Whether several bands can be fitted together. Such a task may have the options ``bands``
    #: and ``reference_band``, which the core obeys when it reads them.
    multiband: ClassVar[bool] = False
    #: Whether a posterior that is pressed against a default bound is a reason for doubt.
    flags_bounds: ClassVar[bool] = True
    #: The folder of the trained models that ship with the task, such as ``default.zip``.
    models: ClassVar[Path | None] = None

    @abstractmethod
    def default_priors(self, observation: Observation) -> Priors:
        """A prior for each parameter of the model."""

    def columns(self, observation: Observation) -> tuple[Parameter, ...]:
        """The columns for this image, if they differ from `parameters`."""
        return self.parameters

    def plan(self, observation: Observation, given: Priors, exact: bool) -> Plan:
        """Decide what to fit. A task that masks, crops or chooses its components does so here.

        `given` are the user's priors, and `exact` says whether a likelihood will be used.
        """
        periods = {p.name: p.period for p in self.parameters if p.period}
        priors = self.default_priors(observation) | given
        plan = Plan(observation, priors, frozenset(given), periods=periods)
        if isinstance(self, Renders):
            start = Anchor(self.guess(observation))
            return replace(plan, scene=self.scene(observation), start=start)
        return plan

    def derive(self, estimate: Estimate, observation: Observation) -> Values:
        """More columns, computed from the draws. One that cannot be known is left out."""
        return {}

    def review(self, estimate: Estimate, plan: Plan) -> Estimate:
        """Add the task's own flags and diagnostics. The draws include the derived columns."""
        return estimate

    def complete(self, values: Values, observation: Observation) -> Values:
        """One set of values, such as a mock's truth, with its derived columns."""
        single = Estimate({name: np.array([value]) for name, value in values.items()})
        derived = self.derive(single, observation)
        return values | {name: float(column[0]) for name, column in derived.items()}
