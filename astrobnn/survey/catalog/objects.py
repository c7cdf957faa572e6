"""The fit of one object of a catalogue, on a stamp that suits it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from astrobnn import flags
from astrobnn.errors import InputError
from astrobnn.images.inputs import MAX_SIDE, MIN_SIDE
from astrobnn.images.observation import Observation
from astrobnn.images.stamps import Image
from astrobnn.results.posterior import Posterior
from astrobnn.running.job import Job
from astrobnn.survey.catalog.tiles import first_band, stamp_at

#: The sides from which a stamp's is chosen, and how many of the object's radii it must span.
SIDES, RADII = (64, 96, 128, 192, 256, 384, 512, 768, 1024), 7
#: An object nearer to the tile's edge than this share of its stamp is flagged.
EDGE_SHARE = 0.15


def fit_object(
    job: Job, images: Mapping[str, Image], x: float, y: float, side: float, row: int
) -> Posterior:
    """Fit the object at a pixel of a tile. If `side` is NaN, the stamp grows to suit the object."""
    shape, corner = first_band(images, job).science.shape, [0, 0]
    task: Any = job.task

    def observe() -> Observation:
        if np.isnan(side):
            sides = SIDES if job.renders else SIDES[2:3]
        elif MIN_SIDE <= side <= MAX_SIDE:
            sides = (round(side),)
        else:
            raise InputError(
                f"the stamp's size is {side:.0f} pixels. It must be from {MIN_SIDE} to {MAX_SIDE}"
            )
        radius = 0.0
        for size in sides:
            if size < min(RADII * radius, sides[-1]):
                continue
            observation, corner[:] = stamp_at(job, images, x, y, size)
            observation = job.prepare(observation)
            if len(sides) > 1:
                # One step at a time: on a stamp that is too small, the size is a poor guess.
                radius = min(
                    task.focus(observation.start or task.guess(observation)).reach, 2 * size / RADII
                )
            if RADII * radius <= size or size >= max(shape):
                break
        doubts = set(observation.flags)
        if min(x + 0.5, y + 0.5, shape[1] - x - 0.5, shape[0] - y - 0.5) < EDGE_SHARE * size:
            doubts.add(flags.EDGE)
        return replace(
            observation,
            flags=frozenset(doubts),
            diagnostics={**observation.diagnostics, "stamp_size": size},
        )

    posterior = job.attempt(observe, row, prepared=True)
    moved = {
        p.name: posterior.draws[p.name] + corner[p.axis]
        for p in task.parameters
        if p.axis is not None and p.name in posterior
    }
    return replace(
        posterior,
        draws={**posterior.draws, **moved},
        meta={**posterior.meta, "stamp_corner": list(corner)},
    )
