"""The Gaussian or Poisson likelihood of a task's model, at a cost that no stamp size changes.

The model is rendered exactly at one set of values, the anchor. Only the small difference that
other values make is rendered on a coarse canvas, in bins that widen away from the object.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import special

from astrobnn.contract.chart import Chart
from astrobnn.contract.priors import Priors, Uniform, Values, log_prior
from astrobnn.images.observation import Observation
from astrobnn.inference.amplitudes import solve_amplitudes
from astrobnn.scene.canvas import Canvas, split
from astrobnn.scene.covariance import Noise
from astrobnn.scene.noise import fit_plane

#: (nodes, bins, PSF terms) of the coarse canvas, from the quickest to the finest.
LEVELS = (40, 32, 3), (72, 56, 4), (128, 80, 8)
#: The longest side for the quickest level.
SMALL = 128
#: Draws in memory at once.
CHUNK = 256


def bin_edges(pixels: int, centre: float, radius: float, count: int) -> np.ndarray:
    """Edges of `count` bins, in whole pixels, that widen with distance beyond `radius`."""
    if pixels <= count:
        return np.minimum(np.arange(count + 1), pixels)
    density = 1 / np.hypot(np.arange(pixels) - centre, radius)
    for _ in range(6):  # no bin is narrower than a pixel, so the rest share what that saves
        full = density >= 1
        density = np.minimum(density * (count - full.sum()) / density[~full].sum(), 1)
    cumulative = np.append(0, np.cumsum(density))
    steps = np.linspace(0, cumulative[-1], count + 1)
    return np.round(np.interp(steps, cumulative, np.arange(pixels + 1))).astype(int)


def _members(edges: np.ndarray) -> np.ndarray:
    pixel = np.arange(edges[-1])
    return 1.0 * ((pixel >= edges[:-1, None]) & (pixel < edges[1:, None]))


@dataclass(frozen=True, eq=False)
class BinnedBand:
    """One band's data, in bins."""

    band: Observation
    canvas: Canvas
    #: The bins' edges, along y and x.
    edges: tuple[np.ndarray, np.ndarray]
    #: What the coarse model should match, and its inverse variance, as (y, x).
    target: np.ndarray
    weight: np.ndarray
    noise: Noise
    #: The exact model at the anchor, and how far the coarse one is from it, as a share of it.
    model: np.ndarray | None = None
    coarseness: float = 0.0
    #: The coarse model at the anchor.
    anchor: Any = 0.0
    #: For Poisson data: the photons in each bin, and the photons for a unit of the model.
    counts: np.ndarray | None = None
    exposure: np.ndarray | None = None

    @classmethod
    def of(
        cls, task: Any, band: Observation, shape: Values, amplitudes: Values, level: int
    ) -> BinnedBand:
        """Bin a band around the object. With `amplitudes`, anchor it to the exact model too."""
        nodes, count, terms = LEVELS[level]
        focus = task.focus(shape | amplitudes)
        x, y = band.from_first(focus.x, focus.y)
        radius = focus.radius / abs(np.linalg.det(band.to_first[:, :2])) ** 0.5
        height, width = band.data.shape
        edges = bin_edges(height, y, radius, count), bin_edges(width, x, radius, count)
        rows, columns = map(_members, edges)
        down, across = (m / np.maximum(m.sum(1, keepdims=True), 1) for m in (rows, columns))
        canvas = Canvas.around(band, focus, nodes, terms).binned(down, across)

        weight, residual, model, coarse = band.weight, band.data, None, np.zeros((count, count))
        extras: dict[str, Any] = {}
        if amplitudes:
            # A finer grid can afford to crowd more closely on the cusp.
            exact = Canvas.around(band, focus._replace(core=focus.core / 4))
            model = exact.image(task, shape, amplitudes)
            parts = canvas.components(task, {k: [v] for k, v in shape.items()}, tuple(amplitudes))
            coarse += sum(
                a * p[0].astype(float) for a, p in zip(amplitudes.values(), parts, strict=True)
            )
            residual, extras["anchor"] = band.data - model, coarse.reshape(1, -1)
            binned, area = down @ model @ across.T, np.outer(*map(np.diff, edges))
            signal = np.sum(area * (binned - np.median(model[::4, ::4])) ** 2)
            extras["coarseness"] = (
                np.sum(area * (binned - coarse) ** 2) / (signal or np.inf)
            ) ** 0.5
            if band.gain:
                weight = ~band.mask * 1.0
                extras["counts"] = band.gain * rows @ (weight * band.data) @ columns.T
                extras["exposure"] = band.gain * rows @ weight @ columns.T
        if not band.white:
            # A slope's mean over a bin must not depend on which of its pixels are masked.
            slope = fit_plane(residual, weight)
            residual, coarse = residual - slope, coarse + down @ slope @ across.T
        total = rows @ weight @ columns.T
        target = coarse + rows @ (weight * residual) @ columns.T / np.where(total > 0, total, 1)
        if band.gain and model is not None:
            total = extras["exposure"] ** 2 / np.maximum(extras["exposure"] * binned, 0.5)
        noise = Noise() if band.white or amplitudes else Noise.with_free_slope(total, edges)
        return cls(band, canvas, edges, target, total, noise, model, **extras)

    @cached_property
    def _root(self) -> np.ndarray:
        return np.sqrt(self.weight).ravel()

    def whitened(self, images: np.ndarray) -> np.ndarray:
        """Rows whose products, under `Noise.signs`, are those of the inverse covariance."""
        return self.noise.whiten(images.reshape(len(images), -1), self._root)

    @cached_property
    def _constants(self) -> np.ndarray:
        return self.whitened(np.array([self.target, np.ones_like(self.target)]))

    def products(self, parts: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        """For the target and then each component, for each draw: their products under the
        band's own inverse covariance, and their overlap with the structure that bands share.
        """
        count, size, shared = len(parts[0]), len(parts) + 1, self.noise.shared
        (target, flat), bins = self._constants, self._root.size
        own = len(target) - shared
        vectors = [target, *(flat if part.ndim == 1 else self.whitened(part) for part in parts)]
        gram, common = np.empty((count, size, size)), np.empty((count, size, shared))
        scales = np.ones((count, size, 1))
        for i, vector in enumerate(vectors):
            for j, other in enumerate(vectors[: i + 1]):
                white = np.vecdot(vector[..., :bins], other[..., :bins])
                explained = np.vecdot(vector[..., bins:own], other[..., bins:own])
                gram[:, i, j] = gram[:, j, i] = white - explained
            common[:, i] = vector[..., own:]
            if vector is flat:
                scales[:, i, 0] = parts[i - 1]
        return gram * scales * scales.swapaxes(1, 2), common * scales

    def residuals(self, models: Any) -> np.ndarray:
        """Whitened residuals, for rows of coarse models."""
        difference = self.target.ravel() - models
        if self.counts is None or self.exposure is None:
            return self.whitened(difference)
        # Deviance residuals, whose squares add up to -2 times the Poisson log likelihood.
        seen = np.maximum(self.counts.ravel(), 0)
        mean = np.maximum(self.counts.ravel() - self.exposure.ravel() * difference, 1e-10)
        deviance = 2 * special.kl_div(seen, mean)
        return self.noise.whiten(np.sign(seen - mean) * np.sqrt(np.abs(deviance)))


def solve(
    task: Any, group: Mapping[BinnedBand, Priors], shapes: Values, rng: np.random.Generator | None
) -> tuple[Values, np.ndarray, dict[BinnedBand, np.ndarray]]:
    """For each shape: amplitudes, their log posterior over their proposal density, and residuals.

    `group` is one band, or all that share their noise, with their amplitudes' priors. With no
    `rng` the amplitudes are the best ones. With one, they are drawn, and there are no residuals.
    """
    parts = {b: b.canvas.components(task, shapes, tuple(own)) for b, own in group.items()}
    priors = {k + b.band.suffix: prior for b, own in group.items() for k, prior in own.items()}
    first, size = next(iter(group)), len(priors) + 1
    gram = np.zeros((count := len(parts[first][0]), size, size))
    common, places, start = np.zeros((count, size, first.noise.shared)), {}, 1
    for binned, own in parts.items():
        places[binned] = place = np.arange(start, start := start + len(own))
        place = np.append(0, place)
        products, overlaps = binned.products(own)
        gram[:, place[:, None], place] += products
        common[:, place] += overlaps
    gram -= common @ common.swapaxes(1, 2)
    amplitudes, log_proposal = solve_amplitudes(
        gram[:, 1:, 1:], gram[:, 0, 1:], priors, shapes, rng
    )
    values = dict(zip(priors, amplitudes.T, strict=True))
    mix, residuals = np.column_stack([np.full(count, -1), amplitudes]), {}
    if rng is None or first.counts is not None:
        for binned, own in parts.items():
            terms = (
                mix[:, [i]] * p.reshape(count, -1) for i, p in zip(places[binned], own, strict=True)
            )
            residuals[binned] = binned.residuals(sum(terms))
    if rng is None:
        return values, log_proposal, residuals
    if first.counts is None:
        chi2 = np.einsum("bi,bij,bj->b", mix, gram, mix)
    else:
        chi2 = residuals[first] ** 2 @ first.noise.signs(first.target.size)
    return values, log_prior(priors, shapes | values) - chi2 / 2 - log_proposal, {}


@dataclass(frozen=True, eq=False)
class Problem:
    """A posterior to explore: a task, its priors, and an image binned around an anchor.

    Samplers move in the `chart`, which holds the parameters that are not amplitudes.
    """

    task: Any
    observation: Observation
    priors: Priors
    chart: Chart
    bands: tuple[BinnedBand, ...]
    level: int

    @classmethod
    def around(
        cls,
        task: Any,
        observation: Observation,
        priors: Priors,
        anchor: Values,
        level: int = 0,
        exact: bool = True,
    ) -> Problem:
        """Set up the likelihood near `anchor`, which needs amplitudes only if `exact`."""
        shape_priors, own_priors = split(task, priors, observation)
        if all(prior.fixed for prior in shape_priors.values()):
            # Forced photometry. Samplers need a coordinate, so they get one that does nothing.
            shape_priors["idle"] = Uniform(-1, 1)
            priors = priors | shape_priors
        chart = task.chart(shape_priors, anchor)
        inside = chart.inside(anchor)
        shape = {name: inside[name] for name in shape_priors}
        level = max(level, max(max(band.data.shape) for band in observation.bands) > SMALL)
        bands = tuple(
            BinnedBand.of(
                task, band, shape, {k: anchor[k + band.suffix] for k in own if exact}, level
            )
            for band, own in zip(observation.bands, own_priors, strict=True)
        )
        return cls(task, observation, priors, chart, bands, level)

    @cached_property
    def _groups(self) -> tuple[Priors, list[dict[BinnedBand, Priors]]]:
        """The shape's priors, and the sets of bands whose noise is independent of the rest."""
        shape, amplitudes = split(self.task, self.priors, self.observation)
        groups: dict[Any, dict[BinnedBand, Priors]] = {}
        for binned, priors in zip(self.bands, amplitudes, strict=True):
            groups.setdefault(binned.noise.shared or binned, {})[binned] = priors
        return shape, list(groups.values())

    def with_noise(self, noises: list[Noise]) -> Problem:
        """The same problem, with a noise model for each band."""
        pairs = zip(self.bands, noises, strict=True)
        return replace(self, bands=tuple(replace(band, noise=noise) for band, noise in pairs))

    def best(self, points: np.ndarray) -> tuple[Values, list[np.ndarray]]:
        """For rows of coordinates: all values at their best amplitudes, and residuals by band."""
        values, _ = self.chart.decode(points)
        shapes = {name: values[name] for name in self._groups[0]}
        residuals: dict[BinnedBand, np.ndarray] = {}
        for group in self._groups[1]:
            amplitudes, _, found = solve(self.task, group, shapes, None)
            values, residuals = values | amplitudes, residuals | found
        return values, [residuals[binned] for binned in self.bands]

    def log_prior(self, points: np.ndarray) -> np.ndarray:
        """The log prior density in the chart."""
        values, log_volume = self.chart.decode(points)
        return log_prior(self.chart.priors, values) + log_volume

    def sample(self, points: np.ndarray, rng: np.random.Generator) -> tuple[Values, np.ndarray]:
        """For rows of coordinates: all values, with amplitudes drawn, and the log posterior.

        The posterior is divided by the amplitudes' proposal density. So it is an unbiased
        estimate of the marginal in the chart, which keeps importance sampling and MCMC exact.
        """
        values, _ = self.chart.decode(points)
        total = self.log_prior(points)
        values |= {name: np.full(len(points), np.nan) for name in self.priors if name not in values}
        allowed = np.flatnonzero(np.isfinite(total))
        for start in range(0, len(allowed), CHUNK):
            rows = allowed[start : start + CHUNK]
            shapes = {name: values[name][rows] for name in self._groups[0]}
            for group in self._groups[1]:
                with np.errstate(all="ignore"):
                    amplitudes, log_weight, _ = solve(self.task, group, shapes, rng)
                for name, drawn in amplitudes.items():
                    values[name][rows] = drawn
                if next(iter(group)).band.informs_shape:
                    total[rows] += log_weight
        return values, np.where(np.isfinite(total), total, -np.inf)
