"""Which tile each row of a catalogue is fitted on, where, and with what stamp and PSF."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from astropy import units as u
from astropy.table import Table

from astrobnn.errors import InputError
from astrobnn.images import headers
from astrobnn.images.stamps import Image
from astrobnn.running.job import Job
from astrobnn.survey.catalog.changes import Watch
from astrobnn.survey.catalog.positions import find_column, numbers, read_positions, spans_chips
from astrobnn.survey.catalog.tiles import Tile, absolute, first_band, is_several

#: Rows that are fitted and saved together: a second or two of work.
CHUNK = 16


@dataclass(frozen=True)
class Plan:
    """All that is decided before the first fit."""

    tiles: list[Tile]
    #: For each tile, its files as they were when the rows were placed.
    watches: list[Watch]
    #: For each row: its tile's index or -1, and whether its position could be read.
    homes: np.ndarray
    readable: np.ndarray
    #: For each row: x and y on the tile, the stamp's side or NaN, and the FWHM in pixels or NaN.
    objects: np.ndarray
    #: The sides and the FWHMs as they were asked for.
    sizes: tuple[u.Quantity, u.Quantity]

    def chunks(self) -> Iterator[np.ndarray]:
        """The rows that have a tile, in groups that share one."""
        order = np.argsort(self.homes, kind="stable")
        order = order[self.homes[order] >= 0]
        for rows in np.split(order, np.flatnonzero(np.diff(self.homes[order])) + 1):
            yield from (rows[start : start + CHUNK] for start in range(0, len(rows), CHUNK))


def _column(table: Table, value: Any) -> Any:
    """The column that a keyword names, if it is text and not a file."""
    if not isinstance(value, str) or Path(value).expanduser().is_file():
        return None
    name = value if value in table.colnames else find_column(table, value.replace(" ", ""))
    return table[name] if name else None


def _lengths(column: Any, default: u.UnitBase) -> u.Quantity:
    """A column in pixels or in arcsec. Source Extractor's names say which."""
    unit, name = getattr(column, "unit", None), column.info.name.lower()
    if unit is None:
        unit = u.pix if name.endswith("_image") else u.deg if name.endswith("_world") else default
    # A missing value must fail its row, and NaN would stand for "not asked for".
    values = np.nan_to_num(numbers(column))
    return values * unit.to(u.arcsec) * u.arcsec if unit.is_equivalent(u.arcsec) else values * u.pix


def _sides(table: Table, size: Any) -> u.Quantity:
    if (column := _column(table, size)) is not None:
        return _lengths(column, u.pix)
    try:
        unit = u.arcsec if getattr(size, "unit", u.pix) != u.pix else u.pix
        return u.Quantity(np.nan if size is None else size, unit) * np.ones(len(table))
    except (TypeError, ValueError) as error:
        raise InputError(
            f"size is {size!r}. Give pixels, an angle, or a column: {', '.join(table.colnames)}"
        ) from error


def _in_pixels(lengths: u.Quantity, image: Image, job: Job) -> np.ndarray:
    if lengths.unit == u.pix:
        return lengths.value
    scale = job.keywords.pixel_scale
    scale = next(iter(scale.values())) if isinstance(scale, Mapping) else scale
    if not (scale := scale or headers.pixel_scale(image.wcs, image.header)[0]):
        raise InputError("a size or a FWHM on the sky needs a pixel scale. Pass pixel_scale=")
    return lengths.value / scale


def _tiles(job: Job, images: list[Any], planes: Mapping[str, Any], psf: Any) -> list[Tile]:
    psfs = psf if is_several(psf) else [psf] * len(images)
    if len(psfs) != len(images):
        raise InputError(
            f"there are {len(images)} tiles and {len(psfs)} PSFs. Give one, or one for each"
        )
    if len(images) > 1 and any(
        isinstance(absolute(v, True), Path | np.ndarray) for v in planes.values()
    ):
        raise InputError(
            "a separate error, weight or mask belongs to one tile. Fit the tiles one by one"
        )
    bands = getattr(job.task, "bands", None)
    return [Tile.of(image, bands, planes, own) for image, own in zip(images, psfs, strict=True)]


def make_plan(
    job: Job,
    image: Any,
    table: Table,
    base: Path,
    planes: Mapping[str, Any],
    psf: Any,
    size: Any,
    columns: Any,
) -> Plan:
    """Place every row. `base` is the folder from which a column of paths counts.

    `columns` is the keyword ``positions`` of `fit_catalog`.
    """
    count, named = len(table), None
    images = list(image) if is_several(image) else [image]
    if (column := _column(table, image)) is not None:
        if is_several(psf):
            raise InputError("a list of PSFs needs a list of tiles, to give them their order")
        paths = np.ma.filled(column, "").astype(str)
        names = np.unique(paths[paths != ""])
        images = [base / Path(name).expanduser() for name in names]
        named = np.where(paths != "", np.searchsorted(names, paths), -1)
    if not images:
        raise InputError("there are no tiles. Give an image, a list of them, or a column of paths")
    column = _column(table, psf)
    sizes = (
        _sides(table, size),
        _sides(table, None) if column is None else _lengths(column, u.arcsec),
    )
    tiles = _tiles(job, images, planes, psf if column is None else None)
    watches = [Watch(tile) for tile in tiles]

    with tiles[0].opened() as opened:
        positions = read_positions(table, first_band(opened, job).wcs is not None, columns)
    if not positions.on_sky and named is None and (len(tiles) > 1 or spans_chips(table)):
        raise InputError(
            "pixel positions do not say which tile or chip they are on. Give ra and dec, "
            "or a column of tiles"
        )
    readable = np.isfinite(positions.first + positions.second) & (named is None or named >= 0)
    homes, margins, objects = np.full(count, -1), np.zeros(count), np.full((count, 4), np.nan)
    for index, tile in enumerate(tiles):
        with tile.opened() as opened:
            first = first_band(opened, job)
            if tile.psf is not None:  # so that a bad one stops the run now, and not every row
                for band, each in opened.items():
                    own = job.with_psf(tile.psf).keywords.of(band)
                    scale = own.pixel_scale or headers.pixel_scale(each.wcs, each.header)[0]
                    own.psf_for(None, band or headers.band(each.header), scale)
        rows, x, y = positions.on(
            first, np.flatnonzero(readable & (named is None or named == index))
        )
        height, width = first.science.shape
        margin = np.min([x, y, width - 1 - x, height - 1 - y], 0) + 0.5
        better = margin > margins[rows]
        rows = rows[better]
        homes[rows], margins[rows] = index, margin[better]
        lengths = (_in_pixels(each[rows], first, job) for each in sizes)
        objects[rows] = np.column_stack([x[better], y[better], *lengths])
    return Plan(tiles, watches, homes, readable, objects, sizes)
