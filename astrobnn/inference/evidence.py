"""The strengths of the modes' priors, chosen by the evidence (MacKay 1992).

The sampled parameters are projected out first, so that the power which they absorb is allowed for.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import linalg, special

from astrobnn.contract.likelihood import Modes
from astrobnn.contract.scene import Variance
from astrobnn.inference.marginal import prior_covariance

#: The chance that noise alone calls for an optional term, in each term's test.
FALSE_ALARM = 0.004
#: While the background is measured, the other terms have this many times their typical strength.
BENEFIT = 16
#: A term that is granted freedom settles where the data say this many times as much of it.
GRANT_RATIO = 4
#: The search ends when no strength changes by more than this in its logarithm, or after so many
#: steps. A step is shortened by this power, as terms that overlap would otherwise overshoot.
SETTLED, STEPS, DAMPING = 0.15, 12, 0.85

Strengths = dict[str, float]


def tune(
    modes: Modes, residual: np.ndarray, tangents: np.ndarray, start: Mapping[str, float]
) -> Strengths:
    """The most probable strength of each term, searching from those in `start`.

    `residual` is the data less the model without its modes, and `tangents` has a row for each way
    in which the sampled parameters could change that model.

    The background is measured first, where the foreground is faint and with the foreground's modes
    given the benefit of every doubt. So it cannot grow by explaining the foreground.
    """
    fixed = {term: term.typical for term in modes.variances if np.isinf(term.firmness)}
    back = [term for term in modes.variances if term.background and term not in fixed]
    fore = [term for term in modes.variances if not term.background and term not in fixed]
    found: Strengths = {}
    if back:
        seen = _Seen.of(modes, residual, tangents, modes.clearness + np.zeros(residual.size))
        generous = {term: max(BENEFIT * term.typical, start.get(term.name, 0)) for term in fore}
        found = seen.without(fixed | generous).strengths(back, start)
    if fore:
        seen = _Seen.of(modes, residual, tangents, None)
        others = {term: found[term.name] for term in back if found[term.name]}
        found |= seen.without(fixed | others).strengths(fore, start)
    return found


def _inverse(matrix: np.ndarray) -> np.ndarray:
    """Of a positive definite matrix."""
    scale = matrix.diagonal() ** -0.5
    unit = matrix * scale * scale[:, None] + 1e-11 * np.eye(len(matrix))
    root = linalg.lapack.dtrtri(np.linalg.cholesky(unit), lower=True)[0] * scale
    return root.T @ root


def _power(term: Variance, pull: np.ndarray) -> float:
    """The power in a term's best modes, over its strength squared."""
    modes = term.shape @ pull
    return 0.0 if term.positive and modes.sum() < 0 else float(pull @ modes)


@dataclass(frozen=True, eq=False)
class _Seen:
    """What the data say of the modes: their products with each other, and with the residual."""

    gram: np.ndarray
    overlap: np.ndarray
    #: Added to the diagonal, for modes that the data cannot see or cannot tell apart.
    ridge: np.ndarray

    @classmethod
    def of(
        cls, modes: Modes, residual: np.ndarray, tangents: np.ndarray, weights: np.ndarray | None
    ) -> _Seen:
        """With `weights`, each datum counts for that share of what its error allows."""
        gram, each = (modes.gram, 1.0) if weights is None else (modes.gram_under(weights), weights)
        residual, tangents = residual * each, tangents * each
        sizes = np.linalg.norm(tangents, axis=1, keepdims=True)
        fitted = linalg.orth((tangents / np.where(sizes > 0, sizes, 1)).T, 1e-4)
        lost = modes.columns @ (fitted.T * each).T
        overlap = modes.columns @ (residual * each) - lost @ (residual @ fitted)
        return cls(gram - lost @ lost.T, overlap, 1e-9 * gram.diagonal())

    def without(self, strengths: Mapping[Variance, float]) -> _Seen:
        """The same, once terms of these strengths are counted as noise."""
        prior = prior_covariance(strengths, len(self.gram))
        used = np.flatnonzero(prior.diagonal())
        prior, gram = prior[np.ix_(used, used)], self.gram[used]
        posterior = np.linalg.solve(np.eye(len(used)) + prior @ gram[:, used], prior)
        taken = gram.T @ posterior
        return _Seen(
            self.gram - taken @ gram, self.overlap - taken @ self.overlap[used], self.ridge
        )

    def _score(self, term: Variance) -> tuple[float, float, float]:
        """The power that a term sees, and that power's mean and half its variance under noise."""
        own, product = self.overlap[term.modes], term.shape @ self.gram[term.modes, term.modes]
        return own @ term.shape @ own, np.trace(product), np.vdot(product, product.T) + 1e-300

    def _called_for(self, term: Variance) -> bool:
        """A score test, with Satterthwaite's chi² for its distribution."""
        seen, expected, squares = self._score(term)
        return bool(special.chdtrc(expected**2 / squares, seen * expected / squares) < FALSE_ALARM)

    def _first_strength(self, term: Variance) -> float:
        """Half of the strength that the excess power suggests, as other terms will claim some."""
        seen, expected, squares = self._score(term)
        return max(seen - expected, 0.3 * np.sqrt(squares)) / squares / 2

    def strengths(self, terms: Sequence[Variance], start: Mapping[str, float]) -> Strengths:
        """Iterate until each term's modes have the power that it predicts."""
        names = [term.name for term in terms]
        if all(term.optional for term in terms) and not any(map(self._called_for, terms)):
            return dict.fromkeys(names, 0.0)
        span = slice(min(term.first for term in terms), max(term.modes.stop for term in terms))
        own = [slice(t.modes.start - span.start, t.modes.stop - span.start) for t in terms]
        typical, firmness, granted, most = np.array(
            [(term.typical, term.firmness, term.granted, term.most) for term in terms]
        ).T
        now = np.array([start.get(t.name) or t.typical or self._first_strength(t) for t in terms])
        widest = (
            prior_covariance(dict(zip(terms, now, strict=True)), span.stop).diagonal()[span] * 1e7
        )
        ridge = self.ridge[span] + 1 / np.where(widest > 0, widest, 1)
        noise = _inverse(self.gram[span, span] + np.diag(ridge))
        measured = noise @ self.overlap[span]
        for _ in range(STEPS):
            prior = prior_covariance(dict(zip(terms, now, strict=True)), span.stop)[span, span]
            precision = _inverse(noise + prior)
            pull, pairs = precision @ measured, list(zip(terms, own, strict=True))
            power = now * [_power(term, pull[at]) for term, at in pairs]
            freedom = now * [np.vdot(term.shape, precision[at, at]) for term, at in pairs]
            ratio = (power + granted + firmness * typical / now) / (
                freedom + granted / GRANT_RATIO + firmness
            )
            before, now = now, np.minimum(now * ratio**DAMPING, most)
            if np.abs(np.log(now / before)).max() < SETTLED:
                break
        return dict(zip(names, now.tolist(), strict=True))
