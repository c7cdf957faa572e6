"""The lens galaxy's light: concentric Gaussians, and departures from them."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy import linalg, optimize

from astrobnn.plugins.lens.modelling.frame import Frame
from astrobnn.plugins.lens.modelling.noise import PixelNoise, smoothed

#: The Gaussians' widths in arcsec, as far as a frame has use for them.
WIDTHS = 0.02 * 1.6 ** np.arange(16)
#: The most by which the centre, in pixels, and the ellipticity move in a step.
LONGEST_STEP = np.array([1, 1, 0.1, 0.1])
FLATTEST = 0.6
#: The share of the light by which a galaxy departs from ellipses, while the arcs are unknown.
ROUGHNESS = 0.03
#: The prior width of each harmonic of the departures, as a share of the light. Isophotes twist
#: (m = 2) and are boxy (m = 4) far more than they are lopsided.
HARMONICS = {0: 0.08, 1: 0.015, 2: 0.04, 3: 0.005, 4: 0.012}
#: The departures are on rings this far apart in ln r, from the first radius in arcsec.
RING_STEP, FIRST_RING = 0.45, 0.15
#: The share of the light that no model follows pixel by pixel: anywhere, and in the cusp, which
#: shows every error of the PSF.
GRAIN, CUSP_GRAIN = 0.003, 0.06


class Terms(NamedTuple):
    """Linear terms: their images, the widths of their priors, and the groups that share one."""

    images: np.ndarray
    widths: np.ndarray
    groups: np.ndarray


def stretched(offsets: np.ndarray, e1: float, e2: float) -> np.ndarray:
    """Offsets in which an ellipse is a circle. The size of (e1, e2) is (1 - q) / (1 + q)."""
    matrix = np.array([[1 - e1, -e2], [-e2, 1 + e1]]) / (1 - e1**2 - e2**2) ** 0.5
    return matrix.astype("f4") @ offsets


@dataclass(frozen=True, eq=False)
class Light:
    """Gaussians of one centre and shape, none of them negative, so that they cannot make a ring."""

    #: x, y, e1 and e2.
    shape: np.ndarray
    #: The central brightness of each of `WIDTHS`, before the PSF. With no galaxy, all are zero.
    peaks: np.ndarray
    sky: float = 0.0
    present: bool = True

    @classmethod
    def guess(cls, centre: np.ndarray, present: bool = True) -> Light:
        """A round galaxy that has yet to be fitted."""
        return cls(np.array([*centre, 0.0, 0.0]), np.zeros(len(WIDTHS)), 0.0, present)

    def _offsets(self, frame: Frame) -> np.ndarray:
        return stretched(frame.positions - self.shape[:2, None].astype("f4"), *self.shape[2:])

    def _gaussians(self, frame: Frame) -> np.ndarray:
        """Before the PSF. Each is widened by a part of a pixel, so that it cannot slip between."""
        variances = (WIDTHS**2 + (frame.scale / 2) ** 2)[:, None].astype("f4")
        exponents = np.sum(self._offsets(frame) ** 2, 0) / (-2 * variances)
        return np.exp(np.maximum(exponents, -30)) * (WIDTHS[:, None] ** 2 / variances).astype("f4")

    def galaxy(self, frame: Frame) -> np.ndarray:
        """Its image, without the sky."""
        return np.maximum(frame.blur(self.peaks.astype("f4") @ self._gaussians(frame)), 0)

    def slack(self, frame: Frame) -> np.ndarray:
        """The error of the light's model in each pixel, even with its departures."""
        radius = np.hypot(*self._offsets(frame)) / (frame.scale * frame.resolution)
        return self.galaxy(frame) * (GRAIN + CUSP_GRAIN / (1 + (radius / 2) ** 3))

    def _with_best_peaks(self, frame: Frame, image: np.ndarray, weights: np.ndarray) -> Light:
        useful = (frame.scale / 4 < WIDTHS) & (frame.side * frame.scale / 2 > WIDTHS) & self.present
        gaussians = frame.blur(self._gaussians(frame))[useful]
        columns = (
            np.vstack([gaussians, np.ones_like(image), -np.ones_like(image)]) * weights
        ).astype(float)
        sizes = np.linalg.norm(columns, axis=1) + 1e-30
        columns /= sizes[:, None]
        root = linalg.cholesky(columns @ columns.T + 1e-9 * np.eye(len(columns)))
        target = linalg.solve_triangular(root, columns @ (image * weights), trans="T")
        found = optimize.nnls(root, target, maxiter=1000)[0] / sizes
        peaks = np.zeros(len(WIDTHS))
        peaks[useful] = found[:-2]
        return replace(self, peaks=peaks, sky=float(found[-2] - found[-1]))

    def _with_better_shape(self, frame: Frame, residual: np.ndarray, weights: np.ndarray) -> Light:
        units, here = LONGEST_STEP * [frame.scale, frame.scale, 1, 1], self.galaxy(frame)
        moved = [replace(self, shape=self.shape + step) for step in np.diag(units / 20)]
        tangents = np.array([each.galaxy(frame) - here for each in moved], float) * 20 * weights
        step = np.linalg.solve(
            tangents @ tangents.T + 4 * np.eye(4), tangents @ (residual * weights)
        )
        shape = self.shape + units * np.clip(step, -1, 1)
        shape[2:] /= max(1, np.hypot(*shape[2:]) / FLATTEST)
        return replace(self, shape=shape)

    def fitted(self, frame: Frame, image: np.ndarray, weights: np.ndarray, rounds: int) -> Light:
        """The light that passes under whatever else is in an image.

        `weights` are one over the errors. Pixels that stand above the model lose theirs.
        """
        light = self
        for turn in range(rounds):
            galaxy = light.galaxy(frame) if light.peaks.any() else np.maximum(image, 0)
            robust = weights / np.hypot(1, weights * (ROUGHNESS * galaxy + light.slack(frame)))
            if turn:
                residual = image - galaxy - light.sky
                robust = robust * beneath(frame, residual * robust)
                light = light._with_better_shape(frame, residual, robust)
            light = light._with_best_peaks(frame, image, robust)
        return light

    def refitted(self, frame: Frame, image: np.ndarray, weights: np.ndarray) -> Light:
        """The same shape with new brightnesses, for an image that holds nothing else."""
        galaxy = self.galaxy(frame)
        weights = weights / np.hypot(1, weights * (ROUGHNESS * galaxy + self.slack(frame)))
        return self._with_best_peaks(frame, image, weights)

    def departures(self, frame: Frame) -> Terms:
        """A sloping sky, and harmonics on rings. A group is an order, or -1 for the sky."""
        reach = frame.side * frame.scale / 2
        plane = [np.ones_like(frame.data), *(frame.positions / reach)]
        images, widths, orders = plane, [1.0, 0.2, 0.2], [-1] * 3
        if self.peaks.any():
            x, y = self._offsets(frame)
            rings = np.arange(np.log(max(FIRST_RING, frame.scale)), np.log(reach) + 0.3, RING_STEP)
            distances = (np.log(np.hypot(x, y) + 1e-3) - rings[:, None].astype("f4")) / RING_STEP
            rings = self.galaxy(frame) * np.exp(-np.minimum(distances**2, 30))
            angle = np.arctan2(y, x)
            for order, width in HARMONICS.items():
                for wave in (np.cos, np.sin)[: 1 + bool(order)]:
                    images += list(rings * wave(order * angle))
                    widths += [width] * len(rings)
                    orders += [order] * len(rings)
        return Terms(np.array(images, "f4"), np.array(widths), np.array(orders))


def beneath(frame: Frame, residual: np.ndarray) -> np.ndarray:
    """Factors for the weights of a fit that is to ignore what stands above it.

    `residual` is in units of the errors. Under one pixel's smoothing, its noise is 0.28.
    """
    excess = np.maximum(smoothed(frame, residual, 1) / 0.28 - 0.5, 0)
    return 1 / np.hypot(1, excess / 1.5) / np.hypot(1, residual / 5)


def without_light(frame: Frame, light: Light, noise: PixelNoise) -> np.ndarray:
    """An image less the galaxy and its even harmonics, before anything is known of the arcs."""
    left = frame.data - light.galaxy(frame) - light.sky
    images, widths, orders = light.departures(frame)
    images, widths = images[orders != 0], widths[orders != 0]
    weights, model = noise.weights(frame, frame.bad, 2 * light.slack(frame)), np.zeros_like(left)
    for _ in range(4):
        robust = weights * beneath(frame, (left - model) * weights)
        columns = (images * robust).astype(float)
        precision = columns @ columns.T + np.diag((widths / 2) ** -2)
        model = np.linalg.solve(precision, columns @ (left * robust)).astype("f4") @ images
    return left - model
