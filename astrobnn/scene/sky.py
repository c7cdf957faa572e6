"""The sky's slope, and its structure: faint sources, the wings of bright ones, and cirrus.

The structure is a sum of Gaussian random fields with correlation lengths an octave apart. They are
held in smooth modes on the bins, which are finest on the target.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from scipy import special

from astrobnn.scene.bins import Bins

#: Smooth modes along each axis.
MODES = 12
#: The shortest correlation length, in pixels.
SHORTEST = 1.5
#: Degrees of freedom that each field is granted beforehand, once the sky has structure. A field
#: that is too weak to be measured still disturbs a fit, so its strength must not fall to zero.
GRANTED = 0.25
#: The same for the two shortest fields. They also stand for faint sources on top of the target,
#: which the fit absorbs, so that they are neither masked nor seen in the residual.
GRANTED_SHORT = 2.0


def fit_plane(image: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """The plane that fits an image best, for these inverse variances."""
    y, x = (np.vander(np.linspace(-1, 1, side), 3, True) for side in image.shape)
    i, j = np.array([0, 1, 0]), np.array([0, 0, 1])
    gram = (y.T @ weight @ x)[i + i[:, None], j + j[:, None]]
    level, down, across = np.linalg.lstsq(gram, (y.T @ (weight * image) @ x)[i, j])[0]
    return level + down * y[:, 1:2] + across * x[:, 1]


@dataclass(frozen=True, eq=False)
class SkyFields:
    """Random fields of unit variance on some bins."""

    #: The modes, as (mode, bin).
    modes: np.ndarray
    #: Each field's correlation length in pixels, and its covariance among the modes.
    lengths: np.ndarray
    covariances: np.ndarray

    @classmethod
    def on(cls, bins: Bins) -> SkyFields:
        """The fields from `SHORTEST` up to half of the longer side."""
        return _fields(*(tuple(edges.tolist()) for edges in bins.edges))

    @property
    def granted(self) -> np.ndarray:
        """The degrees of freedom that each field is granted."""
        return np.where(self.lengths < 3 * SHORTEST, GRANTED_SHORT, GRANTED)


@lru_cache(maxsize=4)
def _fields(edges_y: tuple[int, ...], edges_x: tuple[int, ...]) -> SkyFields:
    octaves = max(int(np.log2(max(edges_y[-1], edges_x[-1]) / SHORTEST)), 1)
    lengths = SHORTEST * 2.0 ** np.arange(octaves)
    (down, along_y), (across, along_x) = (
        _axis_modes(np.array(edges), lengths) for edges in (edges_y, edges_x)
    )
    size = len(down) * len(across)
    modes = (down[:, None, :, None] * across[:, None]).reshape(size, -1)
    covariances = along_y[:, :, None, :, None] * along_x[:, None, :, None]
    return SkyFields(modes, lengths, covariances.reshape(octaves, size, size))


def _axis_modes(edges: np.ndarray, lengths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Orthonormal modes on one axis's bins, and each field's covariance among them."""
    widths = np.diff(edges)
    count = int(np.count_nonzero(widths))
    place = (np.cumsum(widths > 0) - 0.5) / count
    waves = np.cos(np.pi * np.outer(place, np.arange(min(MODES - 1, count // 2))))
    line = (edges[:-1] + edges[1:]) / edges[-1] - 1
    root = np.sqrt(widths)[:, None]
    basis = np.linalg.qr(root * np.column_stack([line, waves]))[0]
    modes = np.divide(basis, root, out=np.zeros_like(basis), where=root > 0)
    # A Gaussian kernel's double integral over pairs of bins.
    t = (edges[:, None] - edges) / (2**0.5 * lengths[:, None, None])
    twice = lengths[:, None, None] ** 2 * (np.pi**0.5 * t * special.erf(t) + np.exp(-(t**2)))
    sums = -np.diff(np.diff(twice, axis=1), axis=2)
    return modes.T, modes.T @ sums @ modes
