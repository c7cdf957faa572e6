"""Running chunks of a catalogue with Dask, on this machine or on a cluster."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from astropy import units as u

from astrobnn import flags
from astrobnn.results.posterior import Posterior
from astrobnn.results.summary import summary_row
from astrobnn.running.job import Job
from astrobnn.running.workers import Crew, WorkerDied, workers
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
    with job.running(), tile.opened() as images:
        posteriors = (
            fit_object(
                job if np.isnan(fwhm) else job.with_psf(fwhm * u.pix), images, x, y, side, row
            )
            for row, (x, y, side, fwhm) in zip(chunk.rows.tolist(), chunk.objects, strict=True)
        )
        return chunk.number, _kept(job, chunk, posteriors, first_band(images, job).wcs)


def _kept(job: Job, chunk: Chunk, posteriors: Iterable[Posterior], wcs: Any) -> Fits:
    """Write a chunk's posteriors if they are wanted, and return what the journal keeps of them."""
    results, landings, retry = [], [], False
    for row, (x, y, *_), posterior in zip(
        chunk.rows.tolist(), chunk.objects, posteriors, strict=True
    ):
        if chunk.posteriors:
            posterior.write(path_of(chunk.posteriors, row), overwrite=True)
        results.append(summary_row(posterior))
        landings.append(landing(job, results[-1]["percentiles"], x, y, wcs))
        retry |= bool(posterior.meta.get("retry"))
        if chunk.thumbnails and posterior.flags and flags.FAILED not in posterior.flags:
            results[-1]["thumbnail"] = thumbnail(posterior)
    return Fits(results, landings, retry)


def _fit_or_fail(crew: Crew, job: Job, tile: Tile, chunk: Chunk) -> tuple[int, Fits]:
    """Have the crew fit a chunk. If that kills its workers, its rows fail until a run resumes."""
    try:
        return crew.run(partial(fit_chunk, job, tile, chunk))
    except WorkerDied as error:
        failures = [job.failure(str(error), row) for row in chunk.rows.tolist()]
        return chunk.number, _kept(job, chunk, failures, None)._replace(retry=True)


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
                graph["fit", chunk.number] = (partial(_fit_or_fail, crew, job, tile, chunk),)
                graph["drop", chunk.number] = len, ("fit", chunk.number)
            ends, hooks = (
                [key for key in graph if key[0] == "drop"],
                (None, None, None, finished, None),
            )
            get_async(crew.submit_here, crew.places, graph, ends, callbacks=[hooks], chunksize=1)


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
