"""The fit of one object of a catalogue, on a stamp that suits it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from astrobnn import flags
from astrobnn.contract.plan import Plan
from astrobnn.errors import InputError
from astrobnn.images.inputs import MAX_SIDE, MIN_SIDE
from astrobnn.images.stamps import Image
from astrobnn.results.posterior import Posterior
from astrobnn.running.job import Job
from astrobnn.scene.rendering import model_images
from astrobnn.survey.catalog.tiles import first_band, stamp_at

#: The sides from which a stamp's is chosen, and how many of the object's radii it must span.
SIDES, RADII = (64, 96, 128, 192, 256, 384, 512, 768, 1024), 7
#: An object nearer to the tile's edge than this share of its stamp is flagged.
EDGE_SHARE = 0.15
#: The least side of a stamp that cuts through a fitted neighbour, whose fit needs room too. It
#: does if the neighbour is so many times the noise at the edge, as rendered on so many nodes.
BESIDE_A_GIANT, GIANT_SIGMAS, NODES = 128, 1.0, 72


def _sides(job: Job, side: float) -> tuple[int, ...]:
    """The sides of the stamps to try in turn."""
    if np.isnan(side):
        return SIDES if job.renders else SIDES[2:3]
    if not MIN_SIDE <= side <= MAX_SIDE:
        raise InputError(
            f"the stamp's size is {side:.0f} pixels. It must be from {MIN_SIDE} to {MAX_SIDE}"
        )
    return (round(side),)


def _cuts_a_giant(plan: Plan) -> bool:
    """Whether a fitted neighbour is still above the noise at the stamp's edge."""
    band = plan.observation
    if plan.whole:
        light = plan.whole.data - band.data
    else:
        neighbours = tuple(component for component in plan.scene if component.neighbor)
        light = model_images(neighbours, plan.start.values, replace(band, others=()), nodes=NODES)[
            0
        ]
    bright = light > GIANT_SIGMAS * band.sigma
    return bool(bright[[0, -1]].any() or bright[:, [0, -1]].any())


def fit_object(
    job: Job, images: Mapping[str, Image], x: float, y: float, side: float, row: int
) -> Posterior:
    """Fit the object at a pixel of a tile. If `side` is NaN, the stamp grows to suit the object."""
    shape, corner = first_band(images, job).science.shape, [0, 0]

    def plan() -> Plan:
        sides = _sides(job, side)
        radius = 0.0
        for size in sides:
            if size < min(RADII * radius, sides[-1]):
                continue
            observation, corner[:] = stamp_at(job, images, x, y, size)
            planned = job.plan(observation)
            if len(sides) > 1 and planned.focus:
                # One step at a time: on a stamp that is too small, the size is a poor guess.
                radius = min(planned.focus.reach, 2 * size / RADII)
            if len(sides) > 1 and _cuts_a_giant(planned):
                radius = max(radius, BESIDE_A_GIANT // RADII)
            if RADII * radius <= size or size >= max(shape):
                break
        margin = min(x + 0.5, y + 0.5, shape[1] - x - 0.5, shape[0] - y - 0.5)
        return planned.adding([flags.EDGE] if margin < EDGE_SHARE * size else [], stamp_size=size)

    posterior = job.attempt(plan, row)
    moved = {
        p.name: posterior.draws[p.name] + corner[p.axis]
        for p in job.task.parameters
        if p.axis is not None and p.name in posterior
    }
    return replace(
        posterior,
        draws={**posterior.draws, **moved},
        meta={**posterior.meta, "stamp_corner": list(corner)},
    )
