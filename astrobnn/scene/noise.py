"""The noise of one band's bins, as a sum of terms whose strengths are measured.

- ``sky``: the stated variance, which may be wrong by a factor.
- ``photons``: in proportion to the target's light, for errors that leave out its own shot noise.
- ``fine``: in proportion to that light squared, for structure too fine for the model.
- ``neighbor photons`` and ``neighbor misfit``: the same for fitted neighbours. A bright star or a
  giant is wrong over whole bins at once, so the second does not average down within a bin.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from astrobnn.contract.parameters import Key
from astrobnn.scene.band import BinnedBand

TERMS = "sky", "photons", "fine", "neighbor photons", "neighbor misfit"
#: The strengths before they are measured. A neighbour is doubted by a fifth of its light until it
#: has been seen to fit, or it could drag the target anywhere.
FIRST = 1.0, 0.0, 0.0, 0.0, 0.2**2
#: The gain in chi² that calls for noise that follows the light. Chance gives it to 1% of fits.
SIGNIFICANT = 7.0
#: With fewer degrees of freedom than this, the stated errors stand.
FEWEST = 20
#: Steps of the search for the strengths, which then move by under a percent.
STEPS = 12


@dataclass(frozen=True, eq=False)
class BinNoise:
    """The variances of a band's bins."""

    binned: BinnedBand

    @cached_property
    def names(self) -> list[str]:
        """The names of the terms' strengths."""
        return [Key(term, "noise", self.binned.band.band).column for term in TERMS]

    @cached_property
    def _terms(self) -> np.ndarray:
        """Each term at unit strength, over the stated variance, as (term, bin)."""
        binned = self.binned
        weight = binned.weight / np.maximum(binned.pixels, 1)
        own, others = binned.light_of(binned.own), binned.light_of(binned.neighbours)
        return np.array(
            [
                np.ones_like(own),
                weight * own,
                weight * own**2,
                weight * others,
                binned.weight * others**2,
            ]
        )

    def strengths(self, known: Mapping[str, float]) -> np.ndarray:
        """The terms' strengths, out of all that are known."""
        return np.array([known.get(*pair) for pair in zip(self.names, FIRST, strict=True)])

    def factor(self, known: Mapping[str, float]) -> np.ndarray:
        """Each bin's variance over its stated one."""
        return self.strengths(known) @ self._terms

    def measure(self, residual: np.ndarray, leverage: np.ndarray) -> dict[str, float]:
        """The most likely strengths, for a residual in units of the anchor's errors.

        A fit absorbs the share `leverage` of each bin's noise, so the bin counts for that much
        less: this is the restricted likelihood of Patterson & Thompson (1971).
        """
        used = self.binned.weight > 0
        squares = (residual**2 * self.factor(self.binned.anchor.strengths))[used]
        freedom = np.clip(1 - leverage[used], 0, 1)
        if freedom.sum() < FEWEST or not squares.any():
            return {}
        plain = np.eye(len(TERMS))[0] * squares.sum() / freedom.sum()
        terms = self._terms[:, used]
        full = _most_likely(terms, squares, freedom, plain[0])

        def chi2(strengths: np.ndarray) -> float:
            variance = strengths @ terms
            return float(np.sum(squares / variance + freedom * np.log(variance)))

        chosen = full if chi2(plain) - chi2(full) > SIGNIFICANT else plain
        return dict(zip(self.names, chosen.tolist(), strict=True))


def _most_likely(
    terms: np.ndarray, squares: np.ndarray, freedom: np.ndarray, level: float
) -> np.ndarray:
    """Non-negative strengths for the terms, by the multiplicative updates of MacKay (1992)."""
    if not terms[1:].any():
        return np.eye(len(terms))[0] * level
    # Each term begins as large as the sky's in the tenth of the bins where it is largest.
    bright = np.sort(terms, 1)[:, -max(terms.shape[1] // 10, 1) :].mean(1)
    strengths = level / 2 / np.where(bright > 0, bright, np.inf)
    for _ in range(STEPS):
        inverse = 1 / (strengths @ terms)
        ratio = terms @ (squares * inverse**2) / (terms @ (freedom * inverse) + 1e-300)
        strengths = strengths * ratio
    return strengths
