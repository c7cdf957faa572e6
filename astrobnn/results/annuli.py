"""Elliptical annuli, as weights on the pixels of an image."""

from __future__ import annotations

import numpy as np
from scipy import sparse

from astrobnn.results.bands import Ellipses

#: An annulus is a pixel wide, or this share of its inner radius if that is more. The area then
#: grows as the light fades, and a stamp of any size has a few dozen.
WIDTH = 0.15
#: Pixels are shared between annuli out to a semi-minor axis of this many pixels. Beyond that, so
#: many lie on each boundary that their errors cancel.
SHARED_WITHIN = 20
#: The points on a side of a pixel by which it is shared.
SUBPIXELS = 8
#: The annuli end when less than this share of their outer boundary is on the image.
LEAST_ON_IMAGE = 0.5
#: But they reach at least this share of its shorter side, for a target in a corner.
LEAST_REACH = 0.4


def annulus_edges(ellipses: Ellipses, shape: tuple[int, ...], pixel: float) -> np.ndarray:
    """The radii between annuli, from zero. `pixel` is a pixel's side, in the unit of the radii."""
    edges, ends = [0.0], np.array(shape[::-1])[:, None] - 0.5
    least = pixel * max(LEAST_REACH * min(shape), 1)
    while True:
        radius = edges[-1] + max(pixel, WIDTH * edges[-1])
        outline = ellipses.outline(radius)
        on_image = np.all((outline >= -0.5) & (outline <= ends), axis=0).mean()
        if on_image < LEAST_ON_IMAGE and radius > least:
            return np.array(edges)
        edges.append(radius)


def annulus_weights(
    ellipses: Ellipses, edges: np.ndarray, shape: tuple[int, ...]
) -> sparse.csr_array:
    """The share of each pixel that is in each annulus, as (annulus, flattened pixel)."""
    y, x = np.indices(shape).reshape(2, -1)
    semi_minor = ellipses.radius(x, y) * np.linalg.svd(ellipses.axes, compute_uv=False).min()
    near = semi_minor < SHARED_WITHIN

    def weights(pixels: np.ndarray, side: int) -> sparse.csr_array:
        dy, dx = (np.indices((side, side)).reshape(2, -1, 1) + 0.5) / side - 0.5
        annulus = np.searchsorted(edges[1:], ellipses.radius(x[pixels] + dx, y[pixels] + dy))
        where = annulus.ravel(), np.tile(pixels, side**2)
        shares = np.full(annulus.size, 1 / side**2)
        return sparse.csr_array((shares, where), shape=(len(edges), x.size))

    # The last row has what lies beyond the annuli.
    return (weights(np.flatnonzero(near), SUBPIXELS) + weights(np.flatnonzero(~near), 1))[:-1]
