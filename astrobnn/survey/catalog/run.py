"""`fit_catalog`: checking a run's outputs, running its plan, and writing its table."""

from __future__ import annotations

import os
import tempfile
import warnings
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np
from astropy.coordinates import SkyCoord
from astropy.table import QTable, Table

from astrobnn import flags
from astrobnn.atomic import exclusive, keep_apart, writable, writable_figure, writable_folder
from astrobnn.contract.estimator import Estimator
from astrobnn.contract.task import Task
from astrobnn.errors import AstrobnnWarning, InputError
from astrobnn.images.conventions import PLANE_KEYWORDS
from astrobnn.results.fits_table import holds_image
from astrobnn.results.table_file import check_columns, result_format, write_results
from astrobnn.results.tables import read_table
from astrobnn.running.job import Job
from astrobnn.survey.catalog.changes import Watch, fingerprint
from astrobnn.survey.catalog.journal import Fits, Journal
from astrobnn.survey.catalog.plan import Plan, make_plan
from astrobnn.survey.catalog.positions import headings
from astrobnn.survey.catalog.posteriors import numbered, to_replace
from astrobnn.survey.catalog.sheet import write_sheet
from astrobnn.survey.catalog.table import beside, find_owners, flag_posteriors, results
from astrobnn.survey.catalog.tiles import absolute
from astrobnn.survey.catalog.workers import Chunk, run_locally, run_on_cluster

#: Columns that a result may have beside its parameters': diagnostics, flags, message and tile.
OTHER_COLUMNS = 40


@dataclass(frozen=True)
class _Outputs:
    """Where a run writes, if anywhere."""

    table: Path | None
    posteriors: Path | None
    sheet: Path | None
    overwrite: bool


def fit_catalog(
    image: Any,
    catalog: Any,
    task: str | Task | type[Task] = "lsbg",
    backend: str | Estimator | type[Estimator] = "bnn",
    *,
    output: str | os.PathLike[str] | None = None,
    positions: Mapping[str, str] | str | None = None,
    client: Any = None,
    workers: int | None = None,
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
        A tile: a path, an HDUList, an HDU, an image, or a dict of those by band. Or a list of
        tiles, of which each object uses the one that holds it best. Or the name of a column of
        paths.
    catalog
        A table or its path, with ``ra`` and ``dec``, or ``x`` and ``y``, under any usual name.
    task, backend
        As for `fit`.
    output
        A FITS, ECSV or CSV file. Until that is written, results are kept in a folder beside it,
        from which the same call resumes.
    positions
        The columns of the positions, if they have no usual name: ``{"ra": NAME, "dec": NAME}``,
        ``{"x": NAME, "y": NAME}``, or the name of a `~astropy.coordinates.SkyCoord` column.
    client
        A `dask.distributed.Client`. The default is this machine's cores.
    workers
        The most cores of this machine to use.
    size
        The stamps' side, in pixels or as an angle, or the name of a column of them. The default
        follows each object's size.
    overwrite
        Whether to replace an existing result, or an unfinished run with other settings. An
        input is never replaced.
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
    if workers is not None and (client or not isinstance(workers, Integral) or workers < 1):
        raise InputError(f"workers is {workers!r}. Give a whole number from 1 up, and no client")
    path = writable(output, overwrite).absolute() if output else None
    if path:
        result_format(path)
    sheet = writable_figure(contact_sheet, overwrite).absolute() if contact_sheet else None
    table, base = _catalog(catalog, positions)
    plan = make_plan(job, image, table, base, planes, psf, size, positions)
    outputs = _Outputs(path, writable_folder(posteriors) if posteriors else None, sheet, overwrite)

    with ExitStack() as stack:
        for each in (path, outputs.posteriors):
            stack.enter_context(exclusive(each))
        if path:
            writable(path, overwrite)  # another run may have finished while this one planned
            parameters = len(job.task.parameters) * len(plan.tiles[0].sources)
            check_columns(table, path, 3 * parameters + OTHER_COLUMNS)
            folder = path.with_name(path.name + ".unfinished")
        else:
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        journal = Journal(folder, _identity(job, table, plan, positions, outputs), overwrite)
        source = catalog if isinstance(catalog, str | os.PathLike) else None
        _begin(journal, outputs, len(table), inputs=[source, plan.tiles, job])
        complete = _fit(job, plan, journal, outputs, client, workers, progress)
        result = _finish(job, table, plan, journal, outputs)
        if complete or not path:
            journal.discard()
        else:
            message = (
                f"some rows failed for want of memory, or as their worker died, so {folder} is "
                "kept. The same call, with overwrite (--overwrite) and perhaps fewer workers, "
                "tries those again"
            )
            warnings.warn(message, AstrobnnWarning, stacklevel=2)
    return result


def _catalog(catalog: Any, positions: Any) -> tuple[Table, Path]:
    """The table, and the folder from which relative paths in it count."""
    names = headings(positions)
    if isinstance(catalog, str | os.PathLike):
        return read_table(catalog, names), absolute(catalog).parent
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


def _identity(
    job: Job, table: Table, plan: Plan, positions: Any, outputs: _Outputs
) -> dict[str, str]:
    """All that must be the same for a run to resume."""
    model = absolute(getattr(job.backend, "model", None), if_file=True)
    kept = str(outputs.posteriors), bool(outputs.sheet)
    settings = job.meta, job.keywords, job.priors, model, plan.sizes, positions, kept
    return {
        "settings": fingerprint(settings),
        "catalogue": fingerprint(table),
        "images": fingerprint(plan.tiles),
    }


def _begin(journal: Journal, outputs: _Outputs, count: int, inputs: Any) -> None:
    """Make the last checks, and only then clear away what an earlier run left."""
    replaced = [] if journal.resumes else to_replace(outputs.posteriors, count)
    keep_apart([outputs.table, outputs.sheet, *replaced], inputs)
    # An image in memory does not say which file it was read from.
    if outputs.table and holds_image(outputs.table):
        raise InputError(f"{outputs.table} holds an image, maybe an input. Choose another output")
    if (
        outputs.table
        and outputs.posteriors == outputs.table.parent
        and outputs.table.stem.isdigit()
    ):
        raise InputError(f"{outputs.table} is named like a posterior. Choose another output")
    if replaced and not outputs.overwrite:
        raise InputError(
            f"{outputs.posteriors} already holds posteriors, such as {replaced[0].name}. "
            "Choose another folder, or pass overwrite (--overwrite)"
        )
    if not journal.resumes:
        journal.discard()
    for path in replaced:
        path.unlink()
    journal.begin()


def _waiting(plan: Plan, journal: Journal, posteriors: Path | None) -> dict[int, np.ndarray]:
    """The rows of each chunk that is not done, or that has lost a posterior, by its number."""
    kept = set(numbered(posteriors))
    return {
        number: rows
        for number, rows in enumerate(plan.chunks())
        if not journal.has(number) or (posteriors and not kept.issuperset(rows))
    }


def _fit(
    job: Job,
    plan: Plan,
    journal: Journal,
    outputs: _Outputs,
    client: Any,
    workers: int | None,
    progress: Callable[[int, int], None],
) -> bool:
    """Fit the chunks that the journal lacks. Return whether no row is left to try again."""
    waiting = _waiting(plan, journal, outputs.posteriors)
    homes = {number: int(plan.homes[rows[0]]) for number, rows in waiting.items()}
    work = (
        (
            plan.tiles[homes[number]],
            Chunk(number, rows, plan.objects[rows], outputs.posteriors, bool(outputs.sheet)),
        )
        for number, rows in waiting.items()
    )
    total, count = len(plan.homes), sum(map(len, waiting.values()))
    done, settings, complete = total - count, Watch(job), True
    progress(done, total)

    def keep(number: int, fits: Fits) -> None:
        nonlocal done, complete
        settings.check()
        plan.watches[homes[number]].check()
        journal.put(number, fits)
        complete &= not fits.retry
        progress(done := done + len(fits.rows), total)

    # A tile in memory would have to be copied to a process for every chunk.
    on_disk = all(isinstance(each, Path) for tile in plan.tiles for each in tile.sources.values())
    try:
        if client is None:
            run_locally(job, work, on_disk * count, workers, keep)
        else:
            run_on_cluster(job, work, client, keep)
    except Exception:
        for watch in plan.watches:  # a tile that is being rewritten fails in any number of ways
            watch.check()
        raise
    return complete


def _finish(job: Job, table: Table, plan: Plan, journal: Journal, outputs: _Outputs) -> QTable:
    """Put the table together, and write the outputs."""
    owners = find_owners(plan, journal)
    if outputs.posteriors:
        flag_posteriors(outputs.posteriors, owners)
    found, flagged = results(job, plan, journal, owners)
    result = beside(table, found)
    if outputs.table:
        write_results(result, outputs.table, outputs.overwrite)
    if outputs.sheet:
        doubted = int(np.sum((found["flags"] != "") & (found["flags"] != flags.FAILED)))
        write_sheet(writable(outputs.sheet, outputs.overwrite), flagged, doubted)
    return result
