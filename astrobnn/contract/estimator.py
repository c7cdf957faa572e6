"""How to infer: the abstract `Estimator`, and the plain `Estimate` that it returns."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

if TYPE_CHECKING:
    from astrobnn.contract.priors import Priors, Values
    from astrobnn.images.observation import Observation


@dataclass(frozen=True)
class Estimate:
    """A backend's answer for one image, without units. The core makes a `Posterior` of it."""

    #: Equally weighted draws of every parameter that has a prior.
    draws: Values
    #: Numbers, text, and lists or dicts of them.
    diagnostics: Mapping[str, Any] = field(default_factory=dict)
    flags: frozenset[str] = frozenset()
    #: Sentences for the user.
    notes: tuple[str, ...] = ()
    #: Named arrays to keep with the posterior, such as ``"model"``.
    arrays: Mapping[str, np.ndarray] = field(default_factory=dict)
    #: Facts about how the answer was made, for the posterior's ``meta``.
    meta: Mapping[str, Any] = field(default_factory=dict)

    def adding(
        self, flags: Iterable[str] = (), notes: Iterable[str] = (), **found: Any
    ) -> Estimate:
        """A copy with more flags, notes and diagnostics."""
        return replace(
            self,
            flags=self.flags.union(flags),
            notes=(*self.notes, *notes),
            diagnostics={**self.diagnostics, **found},
        )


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

    def check(self, task: Any) -> None:  # noqa: B027
        """Raise `InputError` now for anything that would make every image fail."""

    @abstractmethod
    def estimate(
        self,
        task: Any,
        observation: Observation,
        priors: Priors,
        draws: int,
        rng: np.random.Generator,
    ) -> Estimate:
        """Draw from the posterior of one image, with `rng` as the only source of chance."""
