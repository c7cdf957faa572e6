"""A quick look at every lens of isothermal form, for those that trace the arcs back to one source.

A lens's rays scale with its Einstein radius. So they are traced once, in those units, and the image
is sampled afresh for each radius and centre.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy import ndimage, sparse

from astrobnn.plugins.lens.deflection import shear
from astrobnn.plugins.lens.modelling import mass
from astrobnn.plugins.lens.modelling.frame import Frame

#: In Einstein radii: the distance between rays, the side of a cell of the source plane, and the
#: source's reach.
RAY_STEP, CELL, REACH = 0.06, 0.11, 0.8
#: The step between radii, in their logarithm, and the shears that are tried. Those stand for any
#: difference between the mass's shape and the light's, too.
RADIUS_STEP = 0.035
_grid = np.mgrid[-4:5, -4:5].reshape(2, -1).T * 0.04
SHEARS = _grid[np.hypot(*_grid.T) < 0.17]
#: Brightness counts in its logarithm above this many times the noise. So a faint counter-image has
#: a say beside a bright companion, and a rough model is not punished for its details.
KNEE = 2.0
#: What a lit cell costs in log evidence.
CELL_COST = 1.5
#: The share of its evidence that a lone image earns, and that it loses at most if its counter-image
#: is missing. That is small, since it may be a companion.
LONE_CREDIT, CONTRADICTION = 0.1, 0.05

_rays = np.mgrid[-33:34, -33:34].reshape(2, -1).astype("f4") * np.float32(RAY_STEP)
_RAYS = _rays[:, (np.hypot(*_rays) > 0.15) & (np.hypot(*_rays) < 2)]
_HALF = int(REACH / CELL + 0.5)
_CELLS = CELL * np.mgrid[-_HALF : _HALF + 1, -_HALF : _HALF + 1].reshape(2, -1)


class Candidate(NamedTuple):
    """A lens that may explain the arcs."""

    score: float
    radius: float
    centre: np.ndarray
    shear: np.ndarray


def _tracer(ellipticity: np.ndarray) -> sparse.csr_array:
    """The matrix that sums rays over the cells where they land, for each shear in turn."""
    bend = mass.power_law_at(_RAYS, np.array([[1, 2, *ellipticity, 0, 0]]))[0]
    units = np.array([shear(_RAYS[0], _RAYS[1], 1, angle) for angle in (0, np.pi / 4)])
    landings = _RAYS - bend - np.tensordot(SHEARS, units, 1)
    shears, rays = np.nonzero(np.hypot(*landings.swapaxes(0, 1)) < REACH)
    column, row = np.rint(landings[shears, :, rays] / CELL).astype(int).T + _HALF
    cells = shears * _CELLS.shape[1] + column * (2 * _HALF + 1) + row
    shape = len(SHEARS) * _CELLS.shape[1], _RAYS.shape[1]
    return sparse.csr_array((np.ones(len(rays), "f4"), (cells, rays)), shape)


def _log_evidence(total: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """That a cell is lit, from the weighted sum of its rays and their weight."""
    gain = np.maximum(total, 0) ** 2 / (weight + KNEE**-2) - np.log1p(weight * KNEE**2)
    return np.maximum(gain / 2 - CELL_COST, 0)


def _scores(tracer: sparse.csr_array, totals: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """How far the images outside the ring and those inside bear each other out, as (shear, radius).

    Either kind alone can be explained by any lens.
    """
    outside = np.hypot(*_RAYS)[:, None] > 1
    outer, inner = (
        np.array([tracer @ (each * side) for each in (totals, weights)])
        for side in (outside, ~outside)
    )
    alone = np.maximum(_log_evidence(*outer), _log_evidence(*inner))
    gain = _log_evidence(*(outer + inner)) - (1 - LONE_CREDIT) * alone
    return np.maximum(gain, -CONTRADICTION * alone).reshape(len(SHEARS), -1, totals.shape[1]).sum(1)


def scan(
    frame: Frame,
    arcs: np.ndarray,
    weights: np.ndarray,
    ellipticity: np.ndarray,
    centres: np.ndarray,
    radii: tuple[float, float],
) -> list[Candidate]:
    """The best lens of each radius in a range, about any of `centres`.

    `arcs` is the image without the lens's light, and `weights` are one over its errors.
    """
    noise = 1 / np.percentile(weights[weights > 0], 75)
    compressed = KNEE * np.arcsinh(arcs / (KNEE * noise))
    trust = np.minimum(
        (weights * noise) ** 2 * (1 + (arcs.clip(0) / (KNEE * noise)) ** 2) ** 0.5, 1
    )
    ladder = np.geomspace(*radii, int(np.log(radii[1] / radii[0]) / RADIUS_STEP) + 1)
    areas = ((RAY_STEP * ladder / frame.scale) ** 2).astype("f4")
    tracer = _tracer(ellipticity)
    scores = []
    for centre in centres:
        where = frame.pixels(_RAYS[:, :, None] * ladder + centre[:, None, None])[::-1]
        totals, sums = (
            ndimage.map_coordinates(frame.square(each), where, "f4", order=1) * areas
            for each in (compressed * trust, trust)
        )
        scores.append(_scores(tracer, totals, sums))
    table = np.reshape(scores, (-1, len(ladder)))
    return [
        Candidate(
            float(table[row, i]), ladder[i], centres[row // len(SHEARS)], SHEARS[row % len(SHEARS)]
        )
        for i, row in enumerate(table.argmax(0))
    ]
