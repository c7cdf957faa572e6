"""Tasks whose likelihood is not that of a scene, and which search for its best fit themselves."""

from __future__ import annotations

from abc import ABC
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Protocol, runtime_checkable

import numpy as np

from astrobnn.contract.estimate import Estimate
from astrobnn.contract.plan import Plan
from astrobnn.contract.protocols import Renders
from astrobnn.inference.optimum import Optimum

#: Draws from the posterior of a problem, made from its best fit.
Sampler = Callable[[Optimum], Estimate]


@dataclass(frozen=True)
class Solved(Estimate):
    """An estimate, with the plan as it ended: a fit may crop, mask and rescale as it learns."""

    plan: Plan = field(kw_only=True)


@runtime_checkable
class Solves(Protocol):
    """A task that fits its own likelihood, with whatever a backend has to offer."""

    def solve(
        self,
        plan: Plan,
        draws: int,
        rng: np.random.Generator,
        network: Estimate | None = None,
        sampler: Sampler | None = None,
    ) -> Solved:
        """The posterior. ``bnn`` offers the answer of its `network`, and ``emcee`` a `sampler`."""


class RendersOrSolves(ABC):  # noqa: B024
    """What a backend requires if any likelihood will do."""

    @classmethod
    def __subclasshook__(cls, other: type) -> bool:
        return issubclass(other, Renders | Solves)
