"""Integrating out the modes, which have Gaussian priors, by Woodbury's identity."""

from __future__ import annotations

import itertools
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from scipy import linalg

from astrobnn.contract.likelihood import Block, Modes
from astrobnn.contract.scene import Variance

#: A direction in which the prior allows less than this share of the noise's power is left out.
WEAKEST = 0.005


def prior_covariance(strengths: Mapping[Variance, float], size: int) -> np.ndarray:
    """The covariance of `size` modes, under terms of these strengths."""
    total = np.zeros((size, size))
    for term, strength in strengths.items():
        if strength:
            total[term.modes, term.modes] += strength * term.shape
    return total


def _pivoted_root(matrix: np.ndarray, least: float) -> np.ndarray:
    """Few columns whose outer products add up to a positive matrix, but for `least`."""
    if not matrix.size or matrix.diagonal().max() <= least:
        return matrix[:, :0]
    factor, order, rank, _ = linalg.lapack.dpstrf(matrix, tol=least, lower=True)
    return np.tril(factor[:, :rank])[np.argsort(order)]


@dataclass(frozen=True, eq=False)
class Marginal:
    """The noise with the modes in it. A residual r has the chi² ``r @ r - |explain @ r|²``."""

    #: Takes a residual to what the modes can explain of it, as (direction, datum).
    explain: np.ndarray
    #: Takes that to the modes' best values. It is also a root of their posterior covariance.
    to_modes: np.ndarray
    #: A root of the prior covariance in the directions that the data cannot see.
    unseen: np.ndarray

    @classmethod
    def of(cls, modes: Modes, strengths: Mapping[str, float]) -> Marginal:
        """For these strengths of the priors. A term with none yet has its typical one."""
        terms = {term: strengths.get(term.name, term.typical) for term in modes.variances}
        covariance = prior_covariance(terms, len(modes.columns))
        active = np.flatnonzero(covariance.diagonal() > 0)
        widths = np.sqrt(covariance.diagonal()[active])
        correlation = covariance[np.ix_(active, active)] / np.outer(widths, widths)
        root = widths[:, None] * _pivoted_root(correlation, 1e-9)
        power = root.T @ modes.gram[np.ix_(active, active)] @ root
        strong = _pivoted_root(power, WEAKEST)
        axes, rank = np.linalg.qr(strong, "complete")[0], strong.shape[1]
        seen = axes[:, :rank]
        precision = np.eye(rank) + seen.T @ power @ seen
        seen = linalg.solve_triangular(np.linalg.cholesky(precision), seen.T, lower=True).T
        to_modes = np.zeros((len(covariance), root.shape[1]))
        to_modes[active] = root @ np.hstack([seen, axes[:, rank:]])
        explain = modes.combined(to_modes[:, :rank].T)
        return cls(explain, to_modes[:, :rank], to_modes[:, rank:])

    def products(self, rows: np.ndarray) -> np.ndarray:
        """The products of rows of data with each other, under the inverse covariance."""
        explained = rows @ self.explain.T
        return rows @ rows.T - explained @ explained.T

    def block_products(self, blocks: list[Block]) -> tuple[np.ndarray, np.ndarray]:
        """For each shape: the same for blocks, and what the modes explain of each block."""
        count = max(len(block.rows) for block in blocks)
        gram = np.zeros((count, len(blocks), len(blocks)))
        explained = np.empty((count, len(blocks), len(self.explain)))
        for i, (where, rows) in enumerate(blocks):
            for j, other in enumerate(blocks[: i + 1]):
                if other.where == where:
                    gram[:, i, j] = gram[:, j, i] = np.vecdot(rows, other.rows)
                elif other.where == slice(None):
                    gram[:, i, j] = gram[:, j, i] = np.vecdot(rows, other.rows[:, where])
        # Reading `explain` is what takes the time, so blocks on the same data go through together.
        for where, group in itertools.groupby(enumerate(blocks), lambda pair: pair[1].where):
            indices, rows = zip(*((i, block.rows) for i, block in group), strict=True)
            product = np.vstack(rows) @ self.explain[:, where].T
            ends = np.cumsum([len(each) for each in rows])
            for i, part in zip(indices, np.split(product, ends[:-1]), strict=True):
                explained[:, i] = part
        return gram - explained @ explained.swapaxes(1, 2), explained

    def draw(
        self, explained: np.ndarray, where: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        """Draws of some modes from their posterior, for rows of what they explain."""
        seen, unseen = self.to_modes[where], self.unseen[where]
        root = _pivoted_root(seen @ seen.T + unseen @ unseen.T, 1e-14)
        return explained @ seen.T + rng.standard_normal((len(explained), root.shape[1])) @ root.T
