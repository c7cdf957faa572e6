"""The search for single subhaloes: each is one more column of the linearised model."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import ndimage, special

from astrobnn.inference.separable import Quadratic
from astrobnn.plugins.lens.deflection import pseudo_jaffe, tidal_radius
from astrobnn.plugins.lens.modelling import mass
from astrobnn.plugins.lens.modelling.noise import smoothed
from astrobnn.plugins.lens.modelling.substructure import POWERS, Linearised

#: Haloes are tried this many Einstein radii apart, at no more than so many places near the arcs.
STEP, MOST_PLACES = 0.09, 300
#: The strength in Einstein radii that sets the tidal radius of the first pass, and those of the
#: second, which looks closely at the strongest peaks.
USUAL_STRENGTH, STRENGTHS = 0.03, (0.008, 0.03, 0.07)
#: Peaks are kept above this significance, up to so many, and the strongest always is.
LEAST_SIGNIFICANCE, MOST_CANDIDATES, LOOKED_AT = 2.5, 10, 2
#: Every so many of the field's powers are tried.
POWER_STEP = 3
#: The arcs are where the signal-to-noise ratio has this share of its peak.
ON_ARCS = 0.2
#: The strongest candidate is fitted, and then fitted again, if it is this significant. It is held
#: at a strength within this range.
WORTH_REFITTING, HELD_STRENGTHS = (3.2, 4.2), (0.005, 0.1)

#: Makes the fit again, with a halo of a given deflection.
Refit = Callable[[np.ndarray], Linearised]


class Haloes(NamedTuple):
    """What the data say of a halo at each of some places. Lengths are in arcsec."""

    x: np.ndarray
    y: np.ndarray
    significance: np.ndarray
    strength: np.ndarray
    error: np.ndarray


def measure(linear: Linearised, places: np.ndarray, cuts: np.ndarray) -> Haloes:
    """Haloes at rows of (x, y), with these tidal radii, each on its own.

    The significance compares a field and a halo with a field alone, each with whatever spectrum
    suits it. So a rough lens does not pass for a halo, nor does a halo hide in the field.
    """
    solution, smooth, first = linear.solution, linear.smooth, len(linear.mean)
    x, y = solution.pixels.frame.positions[:, None] - places.T[:, :, None].astype("f4")
    bends = np.stack(pseudo_jaffe(x, y, 1, cuts[:, None].astype("f4")), 1)
    rows, pull = solution.response(bends), solution.pull_on(bends)
    pull = pull + rows @ linear.held
    cross = (rows @ linear.rows.T).astype(float)
    pull = pull + cross @ (solution.point - np.pad(smooth.mean, (0, len(solution.point) - first)))
    lost = np.sum((cross[:, :first] @ smooth.root.T) ** 2, 1)
    own = np.einsum("ij,ij->i", rows, rows)
    alone = Quadratic(own - lost, pull)
    cross = cross[:, first:] + cross[:, :first] @ smooth.slopes.T
    costs = [spectrum.beside(POWERS[::POWER_STEP], cross, alone) for spectrum in linear.spectra]
    precision, pull = (np.vstack(each) for each in zip(*costs, strict=True))
    precision = np.maximum(precision, 1e-5 * own + 1e-12)
    without = linear.table[:, ::POWER_STEP].reshape(-1, 1)
    with_halo = without + np.maximum(pull, 0) ** 2 / precision / 2
    gain = special.logsumexp(with_halo, 0) - special.logsumexp(without)
    shares = special.softmax(with_halo, 0)
    strength = np.sum(shares * pull / precision, 0)
    error = np.sum(shares * (1 / precision + (pull / precision - strength) ** 2), 0) ** 0.5
    return Haloes(places[:, 0], places[:, 1], np.sqrt(2 * gain.clip(0)), strength, error)


def _closer(linear: Linearised, place: np.ndarray, radius: float) -> np.ndarray:
    """The best halo about a place, of several sizes, as a row of `Haloes`."""
    offsets = STEP * radius / 2 * np.mgrid[-1:2, -1:2].reshape(2, -1).T
    places = np.repeat(place + offsets, len(STRENGTHS), 0)
    found = measure(linear, places, tidal_radius(np.tile(STRENGTHS, 9) * radius, radius))
    return np.transpose(found)[found.significance.argmax()]


def _refitted(row: np.ndarray, refit: Refit, positions: np.ndarray, radius: float) -> np.ndarray:
    """A candidate, measured on a fit that holds it.

    A source that was laid out without a halo has bent to hide some of it.
    """
    strength = float(np.clip(row[3], *np.multiply(HELD_STRENGTHS, radius)))
    x, y = positions - row[:2, None].astype("f4")
    linear = refit(np.array(pseudo_jaffe(x, y, strength, tidal_radius(strength, radius))))
    return _closer(linear, row[:2], radius)


def survey(linear: Linearised, refit: Refit) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Candidates as rows of `Haloes`, strongest first, and maps of the significance and the error.

    The maps are on the frame, and NaN where no halo was tried. Candidates are taken on the arcs
    alone: beside them, a halo cannot be told from any other flaw of the smooth model.
    """
    solution, frame = linear.solution, linear.solution.pixels.frame
    radius = float(abs(solution.point[mass.RADIUS]))
    stride = max(round(STEP * radius / frame.scale), 1)
    seen = smoothed(frame, solution.arcs.clip(0) * solution.pixels.weights, stride)
    seen = frame.square(seen)[::stride, ::stride]
    tried = seen >= np.sort(seen, axis=None)[-min(MOST_PLACES, seen.size // 2)]
    places = frame.square(frame.positions)[:, ::stride, ::stride][:, tried].T
    cut = tidal_radius(USUAL_STRENGTH * radius, radius)
    found = measure(linear, places, np.full(len(places), cut))
    maps = np.full((2, *tried.shape), np.nan)
    maps[:, tried] = found.significance, found.error

    on_arcs = np.where(tried & (seen >= ON_ARCS * seen.max()), maps[0], -1)
    rows = np.transpose(found)[(maps[0] == ndimage.maximum_filter(on_arcs, 5))[tried]]
    rows = rows[np.argsort(-rows[:, 2])][:MOST_CANDIDATES]
    rows = rows[(rows[:, 2] > LEAST_SIGNIFICANCE) | (np.arange(len(rows)) == 0)]
    for row in rows[:LOOKED_AT]:
        row[:] = _closer(linear, row[:2], radius)
    best = rows[:, 2].argmax()
    for least in WORTH_REFITTING:
        if rows[best, 2] > least:
            rows[best] = _refitted(rows[best], refit, frame.positions, radius)
    nearest = np.minimum((np.arange(frame.side) + stride // 2) // stride, len(tried) - 1)
    significance, error = maps[:, nearest][:, :, nearest]
    return rows[np.argsort(-rows[:, 2])], significance, error
