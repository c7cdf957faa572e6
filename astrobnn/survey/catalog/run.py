"""`fit_catalog`: running a plan, and putting its table together."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from astropy.coordinates import SkyCoord
from astropy.table import Column, QTable, Table

from astrobnn.atomic import writable
from astrobnn.errors import InputError
from astrobnn.images.conventions import PLANE_KEYWORDS
from astrobnn.results.summary import summary_row, tabulate
from astrobnn.results.table_file import result_format, write_results
from astrobnn.results.tables import read_table
from astrobnn.running.job import Job
from astrobnn.survey.catalog import sheet
from astrobnn.survey.catalog.journal import Journal, fingerprint
from astrobnn.survey.catalog.plan import Plan, make_plan
from astrobnn.survey.catalog.positions import HEADINGS
from astrobnn.survey.catalog.tiles import absolute
from astrobnn.survey.catalog.workers import Chunk, run_chunks


def fit_catalog(
    image: Any,
    catalog: Any,
    task: Any = "lsbg",
    backend: Any = "bnn",
    *,
    output: str | os.PathLike[str] | None = None,
    client: Any = None,
    size: Any = None,
    overwrite: bool = False,
    posteriors: str | os.PathLike[str] | None = None,
    contact_sheet: str | os.PathLike[str] | None = None,
    progress: Callable[[int, int], None] = lambda done, total: None,
    **keywords: Any,
) -> QTable:
    """Fit every object of a catalogue, and return a row for each, in order.

    Parameters
    ----------
    image
        A tile: a path, an image, or a dict of those by band. Or a list of tiles, of which each
        object uses the one that holds it best. Or the name of a column of paths.
    catalog
        A table or its path, with ``ra`` and ``dec``, or ``x`` and ``y``, under any usual name.
    task, backend
        As for `fit`.
    output
        A FITS, ECSV or CSV file. Until that is written, results are kept in a folder beside it,
        from which the same call resumes.
    client
        A `dask.distributed.Client`. The default is this machine's cores.
    size
        The stamps' side, in pixels or as an angle, or the name of a column of them. The default
        follows each object's size.
    overwrite
        Whether to replace an existing result, or an unfinished run with other settings.
    posteriors
        A folder in which to keep each object's whole posterior, as ``ROW.fits``.
    contact_sheet
        An image file in which to show the flagged fits.
    progress
        Called with the rows done and the rows in all.
    **keywords
        Those of `fit`, and ``hdu``, ``band``, ``error``, ``weight`` and ``mask`` of `read`.
        ``psf`` may also be a list with one for each tile, or the name of a column of FWHMs.
    """
    planes = {
        name: value for name in PLANE_KEYWORDS if (value := keywords.pop(name, None)) is not None
    }
    psf = keywords.pop("psf", None)
    job = Job.configure(task, backend, **keywords)
    path = writable(output, overwrite) if output else None
    if path:
        result_format(path)
    table, base = _catalog(catalog)
    plan = make_plan(job, image, table, base, planes, psf, size)
    inputs = [absolute(catalog), *(each for tile in plan.tiles for each in tile.sources.values())]
    if (
        path
        and path.exists()
        and any(isinstance(each, Path) and path.samefile(each) for each in inputs)
    ):
        raise InputError(f"{path} is an input of this run. Choose another output")
    unfinished = path and path.with_name(path.name + ".unfinished")
    ours = overwrite or bool(unfinished and unfinished.exists())
    sheet_path = writable(contact_sheet, ours) if contact_sheet else None
    folder = absolute(posteriors) if posteriors else None
    if folder and not ours and any(folder.glob("*.fits")):
        raise InputError(
            f"{folder} already holds posteriors. Choose another folder, "
            "or pass overwrite (--overwrite)"
        )

    model = absolute(getattr(job.backend, "model", None), if_file=True)
    settings = job.meta, job.keywords, job.priors, model, plan.sizes, str(folder), bool(sheet_path)
    identity = {
        "settings": fingerprint(settings),
        "catalogue": fingerprint(table),
        "images": fingerprint(plan.tiles),
    }
    chunks = [
        Chunk(number, rows, plan.objects[rows], folder, bool(sheet_path))
        for number, rows in enumerate(plan.chunks())
    ]
    with tempfile.TemporaryDirectory() as scratch:
        journal = Journal(unfinished or Path(scratch), identity, overwrite)
        if folder:
            folder.mkdir(parents=True, exist_ok=True)
        waiting = [chunk for chunk in chunks if not journal.has(chunk.number)]
        done = len(table) - sum(len(chunk.rows) for chunk in waiting)
        progress(done, len(table))

        def keep(number: int, rows: list[dict[str, Any]]) -> None:
            nonlocal done
            journal.put(number, rows)
            progress(done := done + len(rows), len(table))

        work = [(plan.tiles[plan.homes[chunk.rows[0]]], chunk) for chunk in waiting]
        run_chunks(job, work, client, keep)
        result = _beside(table, _results(job, plan, chunks, journal, sheet_path))
        if path:
            write_results(result, path, overwrite)
        journal.discard()
    return result


def _catalog(catalog: Any) -> tuple[Table, Path]:
    """The table, and the folder from which relative paths in it count."""
    if isinstance(catalog, str | os.PathLike):
        return read_table(catalog, HEADINGS), absolute(catalog).parent
    try:
        if isinstance(catalog, SkyCoord):
            catalog = {"ra": catalog.icrs.ra, "dec": catalog.icrs.dec}
        if hasattr(catalog, "isna"):
            catalog = Table.from_pandas(catalog)
        return Table(catalog, copy=False), Path.cwd()
    except (TypeError, ValueError) as error:
        raise InputError(
            f"the catalogue is a {type(catalog).__name__}. Give a table, or its path"
        ) from error


def _results(
    job: Job, plan: Plan, chunks: list[Chunk], journal: Journal, sheet_path: Path | None
) -> QTable:
    """Every row's result, from the journal. The contact sheet is drawn on the way."""
    flagged: list[tuple[int, str, dict[str, Any]]] = []
    off, unknown = (
        summary_row(job.failure(reason, 0))
        for reason in (
            "the position is off the image",
            "the row's position or tile is missing, or cannot be read",
        )
    )

    def rows() -> Iterator[tuple[int, dict[str, Any]]]:
        for chunk in chunks:
            for row, entry in zip(chunk.rows.tolist(), journal.get(chunk.number), strict=True):
                if "thumbnail" in entry and len(flagged) < sheet.MOST:
                    flagged.append((row, entry["flags"], entry["thumbnail"]))
                yield row, entry
        for row in np.flatnonzero(plan.homes < 0).tolist():
            yield row, off if plan.readable[row] else unknown

    found = tabulate(rows(), len(plan.homes))
    if sheet_path:
        doubted = int(np.sum((found["flags"] != "") & (found["flags"] != "failed")))
        sheet.write_sheet(sheet_path, flagged, doubted)
    names = [
        ", ".join(
            dict.fromkeys(
                s.name if isinstance(s, Path) else f"image {i}" for s in tile.sources.values()
            )
        )
        for i, tile in enumerate(plan.tiles)
    ]
    found["tile"] = np.array([*names, ""])[plan.homes]
    return found


def _beside(table: Table, found: QTable) -> QTable:
    """The input's columns, then the results, which give way if names clash in any case."""
    result = QTable(meta={**found.meta, "catalog": {str(k): str(v) for k, v in table.meta.items()}})
    for name, column in table.columns.items():
        if isinstance(column, Column) and column.dtype.kind in "iu" and np.any(abs(column) > 2**53):
            column = column.copy()
            column.unit = None  # as a quantity, such an identifier would be rounded to a float
        result.add_column(column, name=name)
    taken = {name.lower() for name in table.colnames}
    for name, column in found.columns.items():
        stem, ending = (name[:-3], name[-3:]) if name.endswith(("_lo", "_hi")) else (name, "")
        while any((stem + end).lower() in taken for end in ("", "_lo", "_hi")):
            stem += "_fit"
        result.add_column(column, name=stem + ending, copy=False)
    return result
