"""Running chunks of a catalogue with Dask, on this machine or on a cluster."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from astropy import units as u

from astrobnn import flags
from astrobnn.results.summary import summary_row
from astrobnn.running.job import Job
from astrobnn.running.workers import workers
from astrobnn.survey.catalog.duplicates import landing
from astrobnn.survey.catalog.journal import Fits
from astrobnn.survey.catalog.objects import fit_object
from astrobnn.survey.catalog.posteriors import path_of
from astrobnn.survey.catalog.sheet import thumbnail
from astrobnn.survey.catalog.tiles import Tile, first_band

#: The most chunks in one Dask graph, which takes 5 kB for each. Cores idle only at a graph's end.
GRAPH = 4096


@dataclass(frozen=True)
class Chunk:
    """Rows of the catalogue that lie on one tile, and what to keep of their fits."""

    number: int
    rows: np.ndarray
    #: For each row: x and y on the tile, the stamp's side or NaN, and the FWHM in pixels or NaN.
    objects: np.ndarray
    posteriors: Path | None
    thumbnails: bool


def fit_chunk(job: Job, tile: Tile, chunk: Chunk) -> tuple[int, Fits]:
    """Read a chunk's pixels and fit them. This is all that a worker does."""
    if tile.psf is not None:
        job = job.with_psf(tile.psf)
    results, landings, retry = [], [], False
    with job.running(), tile.opened() as images:
        wcs = first_band(images, job).wcs
        for row, (x, y, side, fwhm) in zip(chunk.rows.tolist(), chunk.objects, strict=True):
            posterior = fit_object(
                job if np.isnan(fwhm) else job.with_psf(fwhm * u.pix), images, x, y, side, row
            )
            if chunk.posteriors:
                posterior.write(path_of(chunk.posteriors, row), overwrite=True)
            results.append(summary_row(posterior))
            landings.append(landing(job, results[-1]["percentiles"], x, y, wcs))
            retry |= bool(posterior.meta.get("retry"))
            if chunk.thumbnails and posterior.flags and flags.FAILED not in posterior.flags:
                results[-1]["thumbnail"] = thumbnail(posterior)
    return chunk.number, Fits(results, landings, retry)


def run_locally(
    job: Job,
    work: Iterator[tuple[Tile, Chunk]],
    count: int,
    most: int | None,
    keep: Callable[[int, Fits], None],
) -> None:
    """Fit chunks with this machine's cores, or at `most` so many, as suits `count` rows.

    `keep` is called in this thread with each chunk, as it finishes.
    """
    from dask.local import get_async

    def finished(key: tuple[str, int], result: Any, *_: Any) -> None:
        if key[0] == "fit":
            keep(*result)

    with workers(job, count, most) as crew:
        while part := list(itertools.islice(work, GRAPH)):
            # Dask holds every result that is asked for, so it is asked only for their lengths.
            graph: dict[Any, Any] = {}
            for tile, chunk in part:
                graph["fit", chunk.number] = (partial(fit_chunk, job, tile, chunk),)
                graph["drop", chunk.number] = len, ("fit", chunk.number)
            ends, hooks = (
                [key for key in graph if key[0] == "drop"],
                (None, None, None, finished, None),
            )
            get_async(crew.submit, crew.places, graph, ends, callbacks=[hooks], chunksize=1)


def run_on_cluster(
    job: Job, work: Iterator[tuple[Tile, Chunk]], client: Any, keep: Callable[[int, Fits], None]
) -> None:
    """Fit chunks on a Dask client's cluster, and call `keep` as `run_locally` does."""
    from dask import delayed
    from distributed import as_completed

    # Tiles are tasks rather than scattered data, which would be lost with the worker that held it.
    shared: dict[int, Any] = {}

    def submit(tile: Tile, chunk: Chunk) -> Any:
        if id(tile) not in shared:
            shared.clear()
            shared[id(tile)] = client.compute(delayed(tile, traverse=False, pure=False))
        return client.submit(fit_chunk, job, shared[id(tile)], chunk, pure=False)

    def room() -> int:
        return max(4 * sum(client.nthreads().values()), 16)

    running = as_completed([submit(*item) for item in itertools.islice(work, room())])
    for future in running:
        keep(*future.result())
        for item in itertools.islice(work, max(room() - running.count(), 0)):
            running.add(submit(*item))
