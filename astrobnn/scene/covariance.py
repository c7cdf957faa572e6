"""The covariance of binned pixels, in one band and between bands, as a low-rank correction."""

from __future__ import annotations

import itertools
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

#: A mode with less than this share of the white noise's power is left out.
WEAKEST = 0.03
#: The correlation of the sky's structure between bands: its prior mean and width, and its most.
#: Faint sources are in every band, though with colours of their own.
CORRELATION, CORRELATION_WIDTH, MOST_CORRELATION = 0.7, 0.3, 0.9


def _strong(power: np.ndarray) -> np.ndarray:
    """Columns that make the inverse of one plus this matrix, where it is not weak."""
    values, axes = np.linalg.eigh(power)
    return axes[:, values > WEAKEST] / np.sqrt(1 + values[values > WEAKEST])


@dataclass(frozen=True, eq=False)
class Structure:
    """The sky's structure in one band, in smooth modes, over the white noise."""

    #: The modes along y and x, the root of the bins' weights, and the modes' weighted products.
    down: np.ndarray
    across: np.ndarray
    root: np.ndarray
    gram: np.ndarray
    #: A Cholesky factor of the fields' covariance, and the slope's covariance.
    half: np.ndarray
    slope: np.ndarray
    #: The residual's product with each mode.
    seen: np.ndarray

    def mixes(self, share: float) -> np.ndarray:
        """The Woodbury correction, in modes, for the slope and this share of the fields."""
        covariance = share * self.half @ self.half.T + self.slope
        half = np.linalg.cholesky(covariance + 1e-10 * covariance.max() * np.eye(len(covariance)))
        return (half @ _strong(half.T @ self.gram @ half)).T

    @cached_property
    def whole(self) -> np.ndarray:
        """`mixes` for all of the fields."""
        return self.mixes(1)

    def rows(self, mixes: np.ndarray) -> np.ndarray:
        """Mixes of modes, on the bins."""
        images = self.down @ mixes.reshape(-1, self.down.shape[1], self.across.shape[1])
        return (images @ self.across.T * self.root).reshape(len(mixes), self.root.size)

    def filtered(self, mixes: np.ndarray) -> np.ndarray:
        """`half`, under the inverse of the covariance that has these `mixes`."""
        return self.half - mixes.T @ (mixes @ self.gram @ self.half)


@dataclass(frozen=True, eq=False)
class Noise:
    """A covariance for binned pixels that are already divided by their stated errors."""

    #: The true error over the stated one.
    scale: float = 1.0
    #: The structured part: rows which take a residual to what that part explains of it.
    correction: np.ndarray | None = None
    #: The rms of the sky's structure in image units, by correlation length, and of its slope.
    rms: dict[str, float] = field(default_factory=dict)
    structure: Structure | None = None
    #: So many last rows of the correction are summed over the bands before they are squared.
    shared: int = 0
    #: The correlation of the structure between those bands.
    correlation: float = 0.0

    @classmethod
    def with_free_slope(cls, weight: np.ndarray, edges: tuple[np.ndarray, np.ndarray]) -> Noise:
        """White noise on a sky of any slope, for a fit that is too rough to measure more."""
        y, x = ((edge[:-1] + edge[1:]) / edge[-1] for edge in edges)
        terms = np.sqrt(weight) * np.array(np.broadcast_arrays(1, y[:, None], x))
        return cls(correction=np.linalg.qr(terms.reshape(3, -1).T)[0].T[1:])

    @property
    def correlated(self) -> bool:
        """Whether there is a structured part."""
        return self.correction is not None

    def whiten(self, rows: np.ndarray, root: Any = 1.0) -> np.ndarray:
        """Vectors v for which ``v**2 @ signs`` is this band's own chi², by Woodbury's identity.

        `rows` times `root` are in units of the stated errors.
        """
        size, extra = rows.shape[1], 0 if self.correction is None else len(self.correction)
        result = np.empty((len(rows), size + extra))
        np.multiply(rows, root / self.scale, out=result[:, :size])
        if self.correction is not None:
            result[:, size:] = result[:, :size] @ self.correction.T
        return result

    def signs(self, size: int) -> np.ndarray:
        """Plus one for each of `size` bins, minus one for the band's own rows, and then zeros."""
        own = 0 if self.correction is None else len(self.correction) - self.shared
        return np.repeat([1.0, -1.0, 0.0], [size, own, self.shared])

    def report(self) -> dict[str, Any]:
        """Diagnostics."""
        between = {"band_correlation": self.correlation} if self.shared else {}
        return {"noise_correlated": self.correlated, "sky_structure": self.rms} | between


def _correlation(structures: list[Structure]) -> float:
    """One scoring step from no correlation, weighed against the prior."""
    fields, visible = [], []
    for structure in structures:
        filtered = structure.filtered(structure.whole)
        fields.append(structure.seen @ filtered)
        visible.append(structure.half.T @ structure.gram @ filtered)
    pairs = list(itertools.combinations(range(len(structures)), 2))
    score = sum(fields[a] @ fields[b] for a, b in pairs)
    information = sum(np.vdot(visible[a], visible[b]) for a, b in pairs)
    # The strengths are granted more than was seen, which must not read as a weak correlation.
    power = np.sum(np.square(fields)) / np.trace(sum(visible))
    prior = CORRELATION_WIDTH**-2
    found = (score / power + prior * CORRELATION) / (information + prior)
    return float(np.clip(found, 0, MOST_CORRELATION))


def share_structure(noises: list[Noise]) -> list[Noise]:
    """Let bands that have the same bins have part of their structure in common."""
    structures = [noise.structure for noise in noises if noise.structure is not None]
    if len(structures) < 2 or not (correlation := _correlation(structures)):
        return noises
    own = [structure.mixes(1 - correlation) for structure in structures]
    filtered = [s.filtered(mixes) for s, mixes in zip(structures, own, strict=True)]
    power = np.sum([s.half.T @ s.gram @ f for s, f in zip(structures, filtered, strict=True)], 0)
    common = correlation**0.5 * _strong(correlation * power)
    corrections = {
        structure: structure.rows(np.vstack([mixes, (each @ common).T]))
        for structure, mixes, each in zip(structures, own, filtered, strict=True)
    }
    shared = {"shared": common.shape[1], "correlation": correlation}
    return [
        replace(n, correction=corrections[n.structure], **shared) if n.structure else n
        for n in noises
    ]
