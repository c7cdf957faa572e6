"""A backend's answer."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from astrobnn.contract.parameters import Values


@dataclass(frozen=True, eq=False)
class BandFit:
    """What the best fit looks like in one band."""

    #: The whole model, and the target's part of it, on the band's pixels.
    model: np.ndarray
    target: np.ndarray
    #: The true error of the sky over that of the planned observation.
    noise_scale: float = 1.0
    #: The sky's slope, which is part of the model, and its broad structure, which is not.
    sky_slope: Any = 0.0
    sky_structure: Any = 0.0
    #: The part of the model that is other objects'.
    neighbors: Any = 0.0


@dataclass(frozen=True)
class Estimate:
    """A backend's answer for one image, without units. The core makes a `Posterior` of it."""

    #: Equally weighted draws of every parameter that has a prior.
    draws: Values
    #: Numbers, text, and lists or dicts of them. They are for the user, and decide nothing.
    diagnostics: Mapping[str, Any] = field(default_factory=dict)
    flags: frozenset[str] = frozenset()
    #: Sentences for the user.
    notes: tuple[str, ...] = ()
    #: Named arrays to keep with the posterior.
    arrays: Mapping[str, np.ndarray] = field(default_factory=dict)
    #: Facts about how the answer was made, for the posterior's ``meta``.
    meta: Mapping[str, Any] = field(default_factory=dict)
    #: A row of modes for each draw, by the name of their component, if its field was fitted.
    modes: Mapping[str, np.ndarray] = field(default_factory=dict)
    #: The best fit in each band, by the band's name, if the backend has made one.
    fits: Mapping[str, BandFit] = field(default_factory=dict)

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
