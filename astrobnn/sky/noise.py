"""The noise of the sky: its level, and structure on any scale, measured from a fit's residual.

The covariance is the stated one times a factor, plus Gaussian random fields with correlation
lengths an octave apart, plus a slope. The fields are held in a few dozen smooth modes, which are
finest on the object. Their strengths maximise the restricted likelihood (Patterson & Thompson
1971), which allows for the power that the fit has absorbed.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy import linalg, special

#: Smooth modes along each axis.
MODES = 13
#: The shortest correlation length, in pixels.
SHORTEST = 1.5
#: The chance that white noise is taken for structured, in each of the tests.
FALSE_ALARM = 0.004
#: Degrees of freedom that each field is granted beforehand, once the sky has structure. A field
#: that is too weak to be measured still disturbs a fit, so its strength must not fall to zero.
GRANTED = 0.25
#: The same for the two shortest fields. They also stand for faint sources on top of the target,
#: which the fit absorbs, so that they are neither masked nor seen in the residual.
GRANTED_SHORT = 2.0


def pixel_scatter(image: np.ndarray, mask: np.ndarray) -> float:
    """The standard deviation of a pixel, unmoved by sources and by correlation over two pixels."""
    step = 1 + image.size // 40000
    curvatures = []
    for values, bad in ((image[::step], mask[::step]), (image.T[::step], mask.T[::step])):
        second = values[:, :-6] - 2 * values[:, 3:-3] + values[:, 6:]
        curvatures.append(second[~(bad[:, :-6] | bad[:, 3:-3] | bad[:, 6:])])
    squares = np.concatenate(curvatures) ** 2 / 6 if min(image.shape) > 6 else np.empty(0)
    if not squares.size:
        return 0.0
    squares.sort()

    def mean_below(limit: float) -> float:
        return squares[: squares.searchsorted(limit, "right")].mean()

    variance = mean_below(20 * squares[len(squares) // 2]) or squares.mean()
    # Clipping a Gaussian at three sigma leaves 0.9733 of its variance.
    return float(np.sqrt(mean_below(9 * variance) / 0.9733))


def fit_plane(image: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """The plane that fits an image best."""
    y, x = (np.vander(np.linspace(-1, 1, side), 3, True) for side in image.shape)
    i, j = np.array([0, 1, 0]), np.array([0, 0, 1])
    gram = (y.T @ weight @ x)[i + i[:, None], j + j[:, None]]
    level, down, across = np.linalg.lstsq(gram, (y.T @ (weight * image) @ x)[i, j])[0]
    return level + down * y[:, 1:2] + across * x[:, 1]


@dataclass(frozen=True, eq=False)
class Noise:
    """A covariance for binned pixels that are already divided by their stated errors."""

    #: The true error over the stated one.
    scale: float = 1.0
    #: The structured part: rows which take a residual to what that part explains of it.
    correction: np.ndarray | None = None
    #: The rms of the sky's structure in image units, by correlation length, and of its slope.
    structure: dict[str, float] = field(default_factory=dict)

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

    def whiten(self, rows: np.ndarray) -> np.ndarray:
        """Vectors v for which ``v**2 @ signs`` is chi², by the Woodbury identity."""
        if self.correction is not None:
            rows = np.hstack([rows, rows @ self.correction.T])
        return rows if self.scale == 1 else rows / self.scale

    def signs(self, size: int) -> np.ndarray:
        """Plus one for each of `size` bins, then minus one for each row of the correction."""
        return np.repeat(
            [1.0, -1.0], [size, 0 if self.correction is None else len(self.correction)]
        )

    def report(self) -> dict[str, Any]:
        """Diagnostics."""
        return {"noise_correlated": self.correlated, "sky_structure": self.structure}


def _axis_modes(
    edges: np.ndarray, lengths: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Modes on one axis's bins and, in them, each field's covariance, a level and a slope."""
    widths = np.diff(edges)
    used = widths > 0
    index, count = np.cumsum(used) - 0.5, used.sum()
    line = (edges[:-1] + edges[1:]) / edges[-1] - 1
    waves = np.cos(np.pi * np.outer(index / count, np.arange(min(MODES - 1, count // 2))))
    root = np.sqrt(widths)[:, None]
    q = np.linalg.qr(root * np.column_stack([line, waves]))[0]
    modes = np.divide(q, root, out=np.zeros_like(q), where=root > 0)
    # A Gaussian kernel's double integral over pairs of bins.
    t = (edges[:, None] - edges) / (2**0.5 * lengths[:, None, None])
    twice = lengths[:, None, None] ** 2 * (np.pi**0.5 * t * special.erf(t) + np.exp(-(t**2)))
    sums = -np.diff(np.diff(twice, axis=1), axis=2)
    return modes, modes.T @ sums @ modes, (np.array([used, line]) * widths) @ modes


def _orthonormal(rows: np.ndarray) -> np.ndarray:
    sizes = np.linalg.norm(rows, axis=1, keepdims=True)
    return linalg.orth((rows / np.where(sizes > 0, sizes, 1)).T, 1e-4).T


def _strengths(
    z: np.ndarray, gram: np.ndarray, fields: np.ndarray, lengths: np.ndarray, crowded: bool
) -> np.ndarray:
    """The variance of each field, from mode amplitudes `z` whose white covariance is `gram`."""
    # A score test for each field, with Satterthwaite's chi² for its distribution.
    products = fields.astype("f4") @ gram.astype("f4")
    expected, squares = np.einsum("sii->s", products), np.einsum("sij,sji->s", products, products)
    seen = fields @ z @ z
    if (
        not crowded
        and special.chdtrc(expected**2 / squares, seen * expected / squares).min() > FALSE_ALARM
    ):
        return np.zeros(len(fields))
    strengths = np.maximum(seen - expected, 0.3 * np.sqrt(squares)) / squares / 2
    granted = np.where(lengths < 3 * SHORTEST, GRANTED_SHORT, GRANTED)
    for _ in range(10):
        solved = np.linalg.solve(
            np.eye(len(z)) + gram @ np.tensordot(strengths, fields, 1), np.column_stack([z, gram])
        )
        found, available = (
            fields @ solved[:, 0] @ solved[:, 0],
            np.tensordot(fields, solved[:, 1:], 2),
        )
        ratio = (strengths * found + granted) / (strengths * available + granted / 4)
        strengths *= ratio**0.8
        if np.abs(np.log(ratio)).max() < 0.15:
            break
    return strengths


def measure_noise(
    residual: np.ndarray,
    absorbed: np.ndarray,
    weight: np.ndarray,
    edges: tuple[np.ndarray, np.ndarray],
    crowded: bool = False,
) -> Noise:
    """Measure the noise from a residual over bins, divided by its stated error.

    `absorbed` has a row for each way in which the fit could move the model, likewise divided.
    `weight` is the bins' inverse variance, as (y, x), and `edges` are their edges in pixels.
    Unless the sky is `crowded`, it is taken to be white until the residual shows otherwise.
    """
    side = max(edge[-1] for edge in edges)
    lengths = SHORTEST * 2.0 ** np.arange(max(int(np.log2(side / SHORTEST)), 1))
    (down, fields_y, plane_y), (across, fields_x, plane_x) = (
        _axis_modes(e, lengths) for e in edges
    )
    typical = weight.sum() / np.outer(*map(np.diff, edges))[weight > 0].sum()
    root = np.sqrt(weight / typical)
    my, mx = down.shape[1], across.shape[1]

    def project(rows: np.ndarray) -> np.ndarray:
        return (down.T @ (rows.reshape(-1, *root.shape) * root) @ across).reshape(-1, my * mx)

    pairs_y, pairs_x = ((m[:, :, None] * m[:, None]).reshape(len(m), -1) for m in (down, across))
    full = (
        (pairs_y.T @ root**2 @ pairs_x).reshape(my, my, mx, mx).swapaxes(1, 2).reshape(my * mx, -1)
    )
    fitted = _orthonormal(absorbed.reshape(-1, residual.size))
    residual = residual - (fitted @ residual) @ fitted
    # The slope is measured first, or the fields would take a share of it.
    slopes = np.array([np.outer(plane_y[0], plane_x[1]), np.outer(plane_y[1], plane_x[0])])
    tilts = (down @ slopes @ across.T * root).reshape(2, -1)
    tilts -= tilts @ fitted.T @ fitted
    tilt = np.linalg.lstsq(tilts.T, residual)[0]
    sloping = np.sum((tilt @ tilts) ** 2)
    residual, fitted = residual - tilt @ tilts, np.vstack([fitted, _orthonormal(tilts)])
    lost, z, eye = project(fitted), project(residual)[0], np.eye(my * mx)
    gram = full - lost.T @ lost

    # What the modes cannot hold is white.
    factor = linalg.cho_factor(full + 1e-6 * eye, check_finite=False)
    rank = np.sum(np.diag(factor[0]) ** 2 > 1e-4)
    freedom = np.count_nonzero(weight) - len(fitted) - rank
    level = (residual @ residual - z @ linalg.cho_solve(factor, z, check_finite=False)) / max(
        freedom, 1
    )
    if freedom < 20 or level <= 0:
        return Noise()

    fields = (fields_y[:, :, None, :, None] * fields_x[:, None, :, None]).reshape(
        len(lengths), *eye.shape
    )
    strengths = _strengths(z / level**0.5, gram, fields, lengths, crowded)
    if not strengths.any() and special.chdtrc(2, sloping / level) > FALSE_ALARM:
        return Noise(float(level**0.5))

    # A slope that is there at all is left nearly free.
    covariance = np.tensordot(strengths, fields, 1)
    covariance += (
        (1 + 100 * (tilt @ tilt) / level) * slopes.reshape(2, -1).T @ slopes.reshape(2, -1)
    )
    half = np.linalg.cholesky(covariance + 1e-10 * covariance.max() * eye)
    power, axes = np.linalg.eigh(half.T @ full @ half)
    strong = power > 0.03
    mixes = (half @ axes[:, strong] / np.sqrt(1 + power[strong])).T.reshape(-1, my, mx)
    rms = np.sqrt(np.append(strengths * level, tilt @ tilt / 3) / typical)
    names = [f"{length:g} pix" for length in lengths] + ["slope"]
    correction = (down @ mixes @ across.T * root).reshape(len(mixes), root.size)
    return Noise(float(level**0.5), correction, dict(zip(names, rms.tolist(), strict=True)))
