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
from astrobnn.api import threads_for
from astrobnn.catalog.sheet import thumbnail
from astrobnn.catalog.tiles import Tile, fit_object
from astrobnn.job import Job
from astrobnn.summary import summary_row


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
    work: Iterable[tuple[Tile, Chunk]],
    client: Any,
    keep: Callable[[int, list[dict[str, Any]]], None],
) -> None:
    """Fit the chunks, and call `keep` in this thread with each as it finishes."""
    if client is None:
        _locally(job, iter(work), keep)
    else:
        _on_cluster(job, iter(work), client, keep)


def _locally(job: Job, work: Iterator[tuple[Tile, Chunk]], keep: Callable[..., None]) -> None:
    from dask import threaded
    from dask.callbacks import Callback

    def task(tile: Tile, chunk: Chunk, done: list[Any]) -> None:
        done.append(fit_chunk(job, tile, chunk))

    def drain(*_: Any) -> None:
        while done:
            keep(*done.pop())

    # Results go through a list, as Dask would hold every one until its graph is finished.
    done: list[Any] = []
    graph = {("chunk", chunk.number): (partial(task, tile, chunk, done),) for tile, chunk in work}
    with job.running():
        hooks = [Callback(posttask=drain)._callback]
        threaded.get(graph, list(graph), num_workers=threads_for(job), callbacks=hooks)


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
