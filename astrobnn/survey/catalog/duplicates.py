"""Finding the rows of a catalogue whose fits landed on one object."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from astrobnn.images.coordinates import to_icrs
from astrobnn.running.job import Job

#: Two centres coincide within the largest of these. Pixels: sources so close are not resolved.
#: Errors: three of the difference of two equal ones. A share of the half-light radius: stamps with
#: other masks move the centre of an irregular galaxy by more than its error.
PIXELS, ERRORS, SHARE = 1.5, 3 * 2**0.5, 0.2
#: A landing's numbers: where the fit is, where it was asked for, and how near another must be.
_FITTED, _ASKED, _REACH, WIDTH = slice(0, 3), slice(3, 6), 6, 7
_NOWHERE = [np.nan] * WIDTH


def landing(
    job: Job, percentiles: Mapping[str, list[float]], x: float, y: float, wcs: Any
) -> list[float]:
    """Where the fit that was asked for at (x, y) landed, as `WIDTH` numbers.

    With a WCS, places are points on the unit sphere, so that tiles can be compared. Without one
    they are (x, y, NaN). All is NaN if the fit failed, or if the task has no centre.
    """
    task = job.task
    names = [next((p.name for p in task.parameters if p.axis == axis), "") for axis in (0, 1)]
    median, low, high = np.transpose([percentiles.get(name, [np.nan] * 3) for name in names])
    if not np.isfinite(median).all():
        return _NOWHERE
    radius = next((percentiles[p.name][0] for p in task.parameters if p.size), 0)
    reach = float(max(PIXELS, ERRORS * max(high - low) / 2, SHARE * np.nan_to_num(radius)))
    if wcs is None:
        return [*median.tolist(), np.nan, float(x), float(y), np.nan, reach]
    ra, dec = np.radians(to_icrs(wcs, [median[0], x, median[0] + reach], [median[1], y, median[1]]))
    fitted, asked, rim = np.transpose(
        [np.cos(dec) * np.cos(ra), np.cos(dec) * np.sin(ra), np.sin(dec)]
    )
    return [*fitted.tolist(), *asked.tolist(), float(np.linalg.norm(rim - fitted))]


def find_duplicates(landings: np.ndarray, tiles: np.ndarray) -> np.ndarray:
    """For each row, the other row that has its object, or -1. `tiles` numbers each row's tile.

    Of the rows on one object, the one that was asked for nearest to its centre keeps it.
    """
    from scipy.spatial import KDTree

    owners = np.full(len(landings), -1)
    rows = np.flatnonzero(np.isfinite(landings[:, _REACH]))
    fitted, asked, reach = (landings[rows, part] for part in (_FITTED, _ASKED, _REACH))
    # Each tile without a WCS is a plane of its own, far from the sphere and from the others.
    unplaced = np.isnan(fitted[:, 2])
    fitted[unplaced, 2] = asked[unplaced, 2] = (
        2 * (1 + reach.max(initial=0)) * (1 + tiles[rows[unplaced]])
    )
    tree = KDTree(fitted)
    crowded = np.flatnonzero(tree.query(fitted, [2])[0][:, 0] <= reach)
    settled = np.zeros(len(rows), bool)
    # The best measured go first, and so their reach counts: a vague fit claims nothing around it.
    for seed in crowded[np.argsort(reach[crowded], kind="stable")]:
        if not settled[seed]:
            near = np.array(tree.query_ball_point(fitted[seed], reach[seed], return_sorted=True))
            group = near[~settled[near] & (reach[near] >= reach[seed])]
            keeper = group[np.linalg.norm(asked[group] - fitted[seed], axis=1).argmin()]
            settled[group] = True
            owners[rows[group[group != keeper]]] = rows[keeper]
    return owners
