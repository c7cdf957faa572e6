"""The free-form source: Gaussian blobs on ever finer lattices, where the arcs call for them."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy import ndimage

from astrobnn.plugins.lens.modelling.frame import Frame

#: In Einstein radii: the coarsest lattice's spacing.
COARSEST = 0.2
#: Lattices halve their spacing down to this share of the PSF's standard deviation.
FINEST, MOST_LATTICES = 0.45, 5
#: A blob's width over its lattice's spacing. At this, equal blobs add up flat to 0.3%.
OVERLAP = 0.6
#: A finer blob is expected to hold this share of the brightness around it.
DETAIL = 0.2
#: A blob is worth having if its prior allows it this signal-to-noise ratio.
FAINTEST = 0.7
#: Blobs share what they learn of their priors over this many spacings. Over fewer, they fit noise.
POOL = 2
#: The variance of the Gaussian that stands for a pixel, in pixels².
PIXEL_VARIANCE = 1 / 10


def footprints(frame: Frame, landings: np.ndarray) -> np.ndarray:
    """The covariance of each pixel's image on the source plane, as its xx, xy and yy."""
    (xy, yy), (xx, yx) = np.reshape(np.gradient(frame.square(landings), axis=(1, 2)), (2, 2, -1))
    return PIXEL_VARIANCE * np.array([xx**2 + xy**2, xx * yx + xy * yy, yx**2 + yy**2])


@dataclass(frozen=True, eq=False)
class Blobs:
    """Round Gaussians with a peak of one, in order of falling size."""

    #: As (2, blob), in arcsec on the source plane.
    centres: np.ndarray
    sizes: np.ndarray
    #: The standard deviation of each one's prior.
    widths: np.ndarray

    @classmethod
    def seeded(
        cls,
        frame: Frame,
        landings: np.ndarray,
        arcs: np.ndarray,
        weights: np.ndarray,
        radius: float,
        centre: np.ndarray,
        most: int,
        reach: float,
    ) -> Blobs:
        """At most `most` blobs, from the arcs as they look when traced back to the source plane."""
        spacings = COARSEST * radius / 2.0 ** np.arange(MOST_LATTICES)
        finest = min(FINEST * frame.scale * min(max(frame.resolution, 1), 2), spacings[1])
        rows = []
        for spacing in spacings[spacings >= finest]:
            offsets, brightness, error = _traced(
                landings.T - centre, arcs, weights, spacing, reach * radius
            )
            if spacing == spacings[0]:
                width = np.hypot(np.maximum(brightness, 0) / 2, 1.5 * error)
                worth = np.where(error < 20 * error.min(), np.inf, 0)
            else:
                width = DETAIL * np.maximum(brightness - error, 0)
                worth = 3 * width / error
            size = np.full(len(width), OVERLAP * spacing)
            rows.append(np.array([*(offsets + centre[:, None]), size, width, worth]))
        x, y, sizes, widths, worth = np.hstack(rows)
        kept = np.sort(np.argsort(-worth, kind="stable")[: min(most, np.sum(worth > FAINTEST))])
        return cls(np.array([x, y]), sizes, widths).only(kept)

    def only(self, kept: np.ndarray) -> Blobs:
        """Some of the blobs."""
        return replace(
            self, centres=self.centres[:, kept], sizes=self.sizes[kept], widths=self.widths[kept]
        )

    def _lattices(self, footprint: np.ndarray) -> Iterator[tuple[slice, float, np.ndarray]]:
        """Each lattice's blobs, their variance, and their precision under a pixel's blur."""
        sizes, firsts, counts = np.unique(self.sizes, return_index=True, return_counts=True)
        for size, first, count in zip(sizes.tolist(), firsts, counts, strict=True):
            xx, xy, yy = footprint[0] + size**2, footprint[1], footprint[2] + size**2
            determinant = np.maximum(xx * yy - xy**2, size**4)
            yield slice(first, first + count), size**2, np.array([yy, -xy, xx]) / determinant

    def images(self, landings: np.ndarray, footprint: np.ndarray) -> np.ndarray:
        """Each blob's mean over each pixel, before the PSF.

        The exponent is a quadratic in the blob's centre, so one product of matrices gives them all.
        """
        (x, y), (u, v) = landings, self.centres
        powers = np.array([np.ones_like(u), u, v, u * u / -2, -u * v, v * v / -2], "f4").T
        exponents = np.empty((len(u), len(x)), "f4")
        for own, variance, (xx, xy, yy) in self._lattices(footprint):
            along_x, along_y = xx * x + xy * y, xy * x + yy * y
            peak = np.log(np.maximum(variance**2 * (xx * yy - xy**2), 1e-20))
            terms = [(peak - x * along_x - y * along_y) / 2, along_x, along_y, xx, xy, yy]
            np.matmul(powers[own], np.array(terms, "f4"), out=exponents[own])
        # Smaller numbers would be subnormal once they are multiplied, and very slow.
        return np.exp(np.clip(exponents, -25, 0, out=exponents), out=exponents)

    def gradient(
        self, images: np.ndarray, amounts: np.ndarray, landings: np.ndarray, footprint: np.ndarray
    ) -> np.ndarray:
        """The gradient of ``amounts @ images`` by where each pixel lands, as (2, pixel)."""
        moments = (np.vstack([np.ones_like(amounts), self.centres]) * amounts).astype("f4")
        total = np.zeros_like(landings)
        for own, _, (xx, xy, yy) in self._lattices(footprint):
            sums = moments[:, own] @ images[own]
            x, y = sums[1:] - sums[0] * landings
            total += [xx * x + xy * y, xy * x + yy * y]
        return total

    def picture(self, amounts: np.ndarray, xs: np.ndarray, ys: np.ndarray) -> np.ndarray:
        """The source on a grid."""
        variances = self.sizes[:, None] ** 2
        across, down = (
            np.exp(-((axis - centres[:, None]) ** 2) / (2 * variances))
            for axis, centres in zip((xs, ys), self.centres, strict=True)
        )
        return (down.T * amounts) @ across

    def neighbours(self) -> np.ndarray:
        """How much each blob learns from each other one about its prior's width."""
        squares = np.sum((self.centres[:, :, None] - self.centres[:, None]) ** 2, 0)
        return np.exp(-squares * (OVERLAP / POOL / self.sizes) ** 2 / 2) * (
            self.sizes == self.sizes[:, None]
        )


def _traced(
    landings: np.ndarray, arcs: np.ndarray, weights: np.ndarray, spacing: float, reach: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A lattice's nodes, the mean brightness of the pixels that land near each, and its error."""
    half = int(reach / spacing) + 2
    side = 2 * half + 1
    column, row = np.rint(landings / spacing).clip(-half - 1, half + 1).astype(int).T + half + 1
    sums = [
        np.bincount(row * (side + 2) + column, each, (side + 2) ** 2).reshape(side + 2, -1)
        for each in (weights**2, arcs * weights**2)
    ]
    weight, total = ndimage.gaussian_filter(np.array(sums)[:, 1:-1, 1:-1], (0, 0.7, 0.7))
    nodes = spacing * (np.indices((side, side))[::-1] - half)
    near = np.hypot(*nodes) < reach
    weight = weight[near] + 1e-12
    # The smoothing averages over six nodes.
    return nodes[:, near], total[near] / weight, (6 * weight) ** -0.5
