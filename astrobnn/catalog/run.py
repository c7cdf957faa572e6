"""`fit_catalog`: planning a run, and putting its table together."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from astropy import units as u
from astropy.coordinates import SkyCoord
from astropy.table import QTable, Table

from astrobnn.catalog import sheet
from astrobnn.catalog.journal import Journal, fingerprint
from astrobnn.catalog.positions import HEADINGS, find_column, numbers, read_positions
from astrobnn.catalog.tiles import Tile, absolute, first_band, stamp_sides
from astrobnn.catalog.workers import Chunk, run_chunks
from astrobnn.errors import InputError
from astrobnn.io.atomic import writable
from astrobnn.io.tables import read_table, result_format, write_results
from astrobnn.job import Job
from astrobnn.summary import summary_row, tabulate

#: Rows that are fitted and saved together: a second or two of work.
CHUNK = 16
_PLANES = "hdu", "band", "error", "weight", "mask"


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
        A `dask.distributed.Client`. The default is this machine's threads.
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
    planes = {name: value for name in _PLANES if (value := keywords.pop(name, None)) is not None}
    psf = keywords.pop("psf", None)
    job = Job.configure(task, backend, **keywords)
    path = output and writable(output, overwrite)
    if path:
        result_format(path)
    table, base = _catalog(catalog)
    plan = _plan(job, image, table, base, planes, psf, size)
    for source in (catalog, *(source for tile in plan.tiles for source in tile.sources.values())):
        if path and path.exists() and isinstance(source, str | os.PathLike) and path.samefile(Path(source).expanduser()):
            raise InputError(f"{path} is an input of this run. Choose another output")
    sheet_path = contact_sheet and writable(contact_sheet, overwrite or bool(path and _unfinished(path).exists()))
    folder = posteriors and absolute(posteriors)
    if folder and any(folder.glob("*.fits")) and not (overwrite or (path and _unfinished(path).exists())):
        raise InputError(f"{folder} already holds posteriors. Choose another folder, or pass overwrite (--overwrite)")

    identity = {
        "settings": fingerprint((job.meta, job.keywords, job.priors, absolute(getattr(job.backend, "model", 0), True), str(folder), bool(sheet_path), plan.objects[:, 2:])),
        "catalogue": fingerprint(table),
        "images": fingerprint(plan.tiles),
    }  # fmt: skip
    chunks = [Chunk(number, rows, plan.objects[rows], folder or None, bool(sheet_path)) for number, rows in enumerate(plan.chunks())]
    with ExitStack() as stack:
        journal = Journal(_unfinished(path) if path else Path(stack.enter_context(tempfile.TemporaryDirectory())) / "run", identity, overwrite)
        if folder:
            folder.mkdir(parents=True, exist_ok=True)
        waiting = [chunk for chunk in chunks if not journal.has(chunk.number)]
        done = len(table) - sum(len(chunk.rows) for chunk in waiting)
        progress(done, len(table))

        def keep(number: int, rows: list[dict[str, Any]]) -> None:
            nonlocal done
            journal.put(number, rows)
            progress(done := done + len(rows), len(table))

        run_chunks(job, [(plan.tiles[plan.homes[chunk.rows[0]]], chunk) for chunk in waiting], client, keep)
        result = _assemble(job, table, plan, chunks, journal, sheet_path or None)
        if path:
            write_results(result, path, overwrite)
        journal.discard()
    return result


def _unfinished(output: Path) -> Path:
    return output.with_name(output.name + ".unfinished")


def _catalog(catalog: Any) -> tuple[Table, Path]:
    """The table, and the folder from which relative paths in it count."""
    if isinstance(catalog, str | os.PathLike):
        return read_table(catalog, HEADINGS), absolute(catalog).parent
    try:
        if isinstance(catalog, SkyCoord):
            catalog = {"ra": catalog.icrs.ra, "dec": catalog.icrs.dec}
        return Table.from_pandas(catalog) if hasattr(catalog, "isna") else Table(catalog, copy=False), Path.cwd()
    except (TypeError, ValueError) as error:
        raise InputError(f"the catalogue is a {type(catalog).__name__}. Give a table, or its path") from error


@dataclass(frozen=True)
class _Plan:
    """Each row's tile, or -1 and the reason; and its x, y, side and FWHM."""

    tiles: list[Tile]
    homes: np.ndarray
    objects: np.ndarray
    reasons: np.ndarray

    def chunks(self) -> Iterator[np.ndarray]:
        order = np.argsort(self.homes, kind="stable")
        order = order[self.homes[order] >= 0]
        for rows in np.split(order, np.flatnonzero(np.diff(self.homes[order])) + 1):
            yield from (rows[start : start + CHUNK] for start in range(0, len(rows), CHUNK))


def _column(table: Table, value: Any) -> Any:
    """The column that a keyword names, if it is text and not a file."""
    name = isinstance(value, str) and not Path(value).expanduser().is_file() and find_column(table, value.replace(" ", ""))
    return table[name] if name else None


def _plan(job: Job, image: Any, table: Table, base: Path, planes: Mapping[str, Any], psf: Any, size: Any) -> _Plan:
    count, given = len(table), None
    images = list(image) if isinstance(image, list | tuple) else [image]
    if (column := _column(table, image)) is not None:
        names, given = np.unique(np.ma.filled(column, "").astype(str), return_inverse=True)
        images = [base / Path(name).expanduser() if name else None for name in names]
    objects = np.full((count, 4), np.nan)
    if (column := _column(table, psf)) is not None:
        objects[:, 3], psf = np.nan_to_num(numbers(column, u.arcsec)), None
        in_pixels = "image" in column.info.name.lower() or getattr(column, "unit", None) == u.pix
    psfs = psf if isinstance(psf, list | tuple) else [psf] * len(images)
    if not images or len(psfs) != len(images) or (given is not None and psfs is psf) or (planes.keys() - {"hdu", "band"} and len(images) > 1 and any(isinstance(absolute(v, True), Path | np.ndarray) for v in planes.values())):
        raise InputError("give one or more tiles; a list of PSFs needs a list of as many tiles, and a separate error, weight or mask file needs one tile")
    sizes = _column(table, size) if isinstance(size, str) else size
    if size is not None and sizes is None:
        raise InputError(f"size is {size!r}, and the catalogue has no such column. It has: {', '.join(table.colnames)}")
    angular = getattr(getattr(sizes, "unit", None), "physical_type", "") == "angle"
    if sizes is not None:
        objects[:, 2] = numbers(sizes, u.arcsec) if isinstance(size, str) else sizes.to_value(u.arcsec) if angular else u.Quantity(sizes, u.pix).value

    tiles = [Tile.of(each, getattr(job.task, "bands", None), planes, own) for each, own in zip(images, psfs, strict=True)]
    homes, margins, positions, asked = np.full(count, -1), np.zeros(count), None, objects.copy()
    for index, tile in enumerate(tiles):
        if images[index] is None:
            continue
        with tile.opened() as opened:
            first = first_band(opened, job)
            if positions is None:
                positions = read_positions(table, first.wcs is not None)
                readable = np.flatnonzero(np.isfinite(positions.first + positions.second))
                if not positions.on_sky and given is None and len(tiles) > 1:
                    raise InputError("pixel positions do not say which tile they are on. Give ra and dec, or a column of tiles")
            rows = readable if given is None else readable[given[readable] == index]
            rows, x, y = positions.on(first, rows)
            margin = np.min([x + 0.5, y + 0.5, first.science.shape[1] - 0.5 - x, first.science.shape[0] - 0.5 - y], 0)
            better = margin > margins[rows]
            rows, scale = rows[better], job.keywords.pixel_scale
            scale = None if isinstance(scale, Mapping) else scale
            homes[rows], margins[rows], objects[rows, 0], objects[rows, 1] = index, margin[better], x[better], y[better]
            objects[rows, 2] = stamp_sides(asked[rows, 2], angular, first, scale)
            if column is not None and psf is None and not np.isnan(asked[:, 3]).all() and in_pixels:
                objects[rows, 3] = asked[rows, 3] / stamp_sides(np.ones(1), True, first, scale)
    reasons = np.full(count, "the row's position or tile is missing, or cannot be read", object)
    if positions is not None:
        reasons[readable] = "the position is off the image"
    return _Plan(tiles, homes, objects, reasons)


def _assemble(job: Job, table: Table, plan: _Plan, chunks: list[Chunk], journal: Journal, sheet_path: Path | None) -> QTable:
    flagged: list[tuple[int, str, dict[str, Any]]] = []
    off = np.flatnonzero(plan.homes < 0)

    @lru_cache
    def failure(reason: str) -> dict[str, Any]:
        return summary_row(job.failure(reason, 0))

    def rows() -> Iterator[tuple[int, dict[str, Any]]]:
        for chunk in chunks:
            for row, entry in zip(chunk.rows.tolist(), journal.get(chunk.number), strict=True):
                if "thumbnail" in entry and len(flagged) < sheet.MOST:
                    flagged.append((row, entry["flags"], entry["thumbnail"]))
                yield row, entry
        yield from ((row, failure(plan.reasons[row])) for row in off)

    found = tabulate(rows(), len(table))
    if sheet_path:
        sheet.write_sheet(sheet_path, flagged, np.count_nonzero(found["flags"] != ""))
    names = [", ".join(dict.fromkeys(s.name if isinstance(s, Path) else f"image {i}" for s in tile.sources.values())) for i, tile in enumerate(plan.tiles)]
    found["tile"] = np.array([*names, ""])[plan.homes]
    # The input's columns keep their names. FITS ignores case, so a result that clashes gives way.
    result, taken = QTable(meta=dict(found.meta) | {"catalog": {str(k): str(v) for k, v in table.meta.items()}}), {name.lower() for name in table.colnames}
    for name, column in table.columns.items():
        result.add_column(column, name=name)
    for name, column in found.columns.items():
        stem, ending = (name[:-3], name[-3:]) if name.endswith(("_lo", "_hi")) else (name, "")
        while any((stem + end).lower() in taken for end in ("", "_lo", "_hi")):
            stem += "_fit"
        result.add_column(column, name=stem + ending, copy=False)
    return result
