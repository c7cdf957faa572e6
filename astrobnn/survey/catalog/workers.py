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
from astrobnn.survey.catalog.objects import fit_object
from astrobnn.survey.catalog.sheet import thumbnail
from astrobnn.survey.catalog.tiles import Tile


@dataclass(frozen=True)
class Chunk:
    """Rows of the catalogue that lie on one tile, and what to keep of their fits."""

    number: int
    rows: np.ndarray
    #: For each row: x and y on the tile, the stamp's side or NaN, and the FWHM in pixels or NaN.
    objects: np.ndarray
    posteriors: Path | None
    thumbnails: bool


def fit_chunk(job: Job, tile: Tile, chunk: Chunk) -> tuple[int, list[dict[str, Any]]]:
    """Read a chunk's pixels and fit them. This is all that a worker does."""
    if tile.psf is not None:
        job = job.with_psf(tile.psf)
    results = []
    with job.running(), tile.opened() as images:
        for row, (x, y, side, fwhm) in zip(chunk.rows.tolist(), chunk.objects, strict=True):
            posterior = fit_object(
                job if np.isnan(fwhm) else job.with_psf(fwhm * u.pix), images, x, y, side, row
            )
            if chunk.posteriors:
                posterior.write(chunk.posteriors / f"{row}.fits", overwrite=True)
            results.append(summary_row(posterior))
            if chunk.thumbnails and posterior.flags and flags.FAILED not in posterior.flags:
                results[-1]["thumbnail"] = thumbnail(posterior)
    return chunk.number, results


def run_chunks(
    job: Job,
    work: list[tuple[Tile, Chunk]],
    client: Any,
    keep: Callable[[int, list[dict[str, Any]]], None],
) -> None:
    """Fit the chunks, and call `keep` in this thread with each as it finishes."""
    if client is None:
        _locally(job, work, keep)
    else:
        _on_cluster(job, iter(work), client, keep)


def _locally(job: Job, work: list[tuple[Tile, Chunk]], keep: Callable[..., None]) -> None:
    from dask.local import get_async

    def finished(key: tuple[str, int], result: Any, *_: Any) -> None:
        if key[0] == "fit":
            keep(*result)

    # Dask holds every result that is asked for, so it is asked only for their lengths.
    graph: dict[Any, Any] = {}
    for tile, chunk in work:
        graph["fit", chunk.number] = (partial(fit_chunk, job, tile, chunk),)
        graph["drop", chunk.number] = len, ("fit", chunk.number)
    # A tile in memory would have to be copied to a process for every chunk.
    on_disk = all(isinstance(each, Path) for tile, _ in work for each in tile.sources.values())
    with workers(job, on_disk * sum(len(chunk.rows) for _, chunk in work)) as crew:
        ends, hooks = [key for key in graph if key[0] == "drop"], (None, None, None, finished, None)
        get_async(crew.submit, crew.places, graph, ends, callbacks=[hooks], chunksize=1)


def _on_cluster(
    job: Job, work: Iterator[tuple[Tile, Chunk]], client: Any, keep: Callable[..., None]
) -> None:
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
