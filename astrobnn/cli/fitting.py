"""The commands that fit images."""

from __future__ import annotations

import sys
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import click

from astrobnn.cli import options
from astrobnn.cli.display import progress_bar, show_counts, show_table

_workers = click.option(
    "--workers", type=click.IntRange(1), help="The most cores to use.  [default: all, up to 16]"
)


@click.command()
@click.argument("files", nargs=-1, required=True)
@click.option(
    "-o", "--output", metavar="TABLE", help="Write a row for each image: .fits, .ecsv or .csv."
)
@click.option(
    "--posteriors",
    metavar="FOLDER",
    help="Keep each whole posterior there, as NAME.posterior.fits.",
)
@_workers
@options.fitting
@options.reading
@options.overwrite
def fit(
    files: tuple[str, ...],
    output: str | None,
    posteriors: str | None,
    workers: int | None,
    overwrite: bool,
    **given: Any,
) -> None:
    """Fit the object at the centre of each FITS file.

    \b
    Examples:
      astrobnn fit galaxy.fits --psf psf.fits --prior n=0.5,2
      astrobnn fit g.fits r.fits --bands g,r --psf 1.1
      astrobnn fit lenses/*.fits --task lens -o lenses.fits
    """
    from astrobnn.atomic import exclusive, keep_apart, writable, writable_folder
    from astrobnn.errors import InputError
    from astrobnn.results.summary import declared_units, summary_row, tabulate
    from astrobnn.results.table_file import result_format, write_results
    from astrobnn.running.job import Job
    from astrobnn.running.workers import in_order

    keywords = options.keywords(given)
    images = options.images(files, keywords.get("bands"))
    names = [image if isinstance(image, str) else files[0] for image in images]
    planes = options.take_planes(keywords)
    job = Job.configure(keywords.pop("task"), keywords.pop("backend"), planes=planes, **keywords)
    path = writable(output, overwrite=True) if output else None
    if path:
        result_format(path)
    kept = _posterior_paths(writable_folder(posteriors), names) if posteriors else []
    keep_apart([path, *kept], [files, job])

    rows, failures = [], 0
    with exclusive(path), progress_bar("Fitting", "images") as advance:
        for each in filter(None, [path, *kept]):
            writable(each, overwrite)
        advance(0, len(images))
        for row, posterior in enumerate(in_order(job, images, len(images), workers)):
            if not posterior.draws and len(images) == 1:
                raise InputError(posterior.message)
            if kept:
                posterior.write(kept[row], overwrite)
            if path:
                rows.append(summary_row(posterior))
            if not posterior.draws:
                failures += 1
                click.echo(f"Error: {names[row]}: {posterior.message}", err=True)
            elif not path:
                click.echo(f"{names[row]}\n{posterior}\n")
            advance(row + 1, len(images))
        if path:
            table = tabulate(enumerate(rows), len(rows), declared_units(job.task.parameters))
            table.add_column([click.format_filename(name) for name in names], 0, "file")
            write_results(table, path, overwrite)
    if path:
        show_counts(table)
    sys.exit(int(failures > 0))


def _posterior_paths(folder: Path, names: list[str]) -> list[Path]:
    from astrobnn.errors import InputError

    paths = [folder / (Path(name).name.split(".fit")[0] + ".posterior.fits") for name in names]
    if len(set(paths)) < len(paths):
        raise InputError(
            "two images have the same name, and so would their posteriors. "
            "Fit them into two folders"
        )
    return paths


def _columns(ctx: click.Context, parameter: click.Parameter, text: str | None) -> Any:
    """The keyword ``positions`` of `fit_catalog`."""
    if text is None or "=" not in text:
        return text
    pairs = (pair.partition("=") for pair in text.split(","))
    return {role.strip().lower(): name.strip() for role, _, name in pairs}


@click.command()
@click.argument("image", nargs=-1, required=True)
@click.argument("catalog")
@click.option(
    "-o", "--output", required=True, metavar="TABLE", help="The results: .fits, .ecsv or .csv."
)
@click.option(
    "--positions",
    callback=_columns,
    metavar="ra=NAME,dec=NAME",
    help="The columns of ra and dec, or of x and y.  [default: by their usual names]",
)
@click.option(
    "--size", metavar="PIXELS|COLUMN", help="The stamps' side.  [default: from each object]"
)
@click.option(
    "--posteriors", metavar="FOLDER", help="Keep each whole posterior there, as ROW.fits."
)
@click.option("--contact-sheet", metavar="PNG", help="Show the flagged fits in this file.")
@click.option("--scheduler", metavar="ADDRESS", help="Run on the cluster of this Dask scheduler.")
@_workers
@options.fitting
@options.reading
@options.overwrite
def catalog(
    image: tuple[str, ...], catalog: str, scheduler: str | None, size: str | None, **given: Any
) -> None:
    """Fit every object of CATALOG on one or more tiles. The same command resumes a stopped run.

    IMAGE may be the name of a column of paths, and --psf that of a column of FWHMs.

    \b
    Example:
      astrobnn catalog tile.fits sources.csv --psf psf.fits -o results.fits
    """
    from astrobnn.errors import InputError
    from astrobnn.survey.catalog.run import fit_catalog

    keywords = options.keywords(given)
    tiles = options.images(image, keywords.get("bands"))
    with ExitStack() as stack:
        if scheduler:
            try:
                from distributed import Client
            except ImportError as error:
                raise InputError(
                    '--scheduler needs the extra [cluster]: pip install ".[cluster]"'
                ) from error
            keywords["client"] = stack.enter_context(Client(scheduler))
        advance = stack.enter_context(progress_bar("Fitting", "objects"))
        table = fit_catalog(
            tiles if tiles[1:] else tiles[0],
            catalog,
            size=size and options.value(size),
            progress=advance,
            **keywords,
        )
    show_counts(table)


@click.command()
@click.option("-o", "--output", default="demo.png", show_default=True, help="The figure.")
@click.option("--seed", default=0, show_default=True, help="Another seed gives another sky.")
@options.overwrite
def demo(output: str, seed: int, overwrite: bool) -> None:
    """Simulate a faint galaxy among neighbours, fit it, and compare with the truth.

    \b
    Example:
      astrobnn demo
    """
    from itertools import count

    import matplotlib
    import numpy as np

    from astrobnn import api
    from astrobnn.atomic import writable_figure
    from astrobnn.running import registry

    matplotlib.use("agg")
    # The demo can be run again and again, and replaces nothing.
    path = writable_figure(output, overwrite=True)
    names = (path.with_stem(f"{path.stem}-{number}") if number > 1 else path for number in count(1))
    path = next(name for name in names if overwrite or not name.exists())
    observation, truth = registry.load("task", "lsbg").showcase(np.random.default_rng(seed))
    posterior = api.fit(observation)
    table = posterior.summary()[[name in truth for name in posterior.units]]
    table.add_column([truth[name] for name in table["name"]], 1, "truth")
    for name in ("truth", "median", "lo", "hi"):
        table[name].info.format = ".3f"
    show_table(table)
    click.echo(
        f"\nEffective draws: {posterior.diagnostics['ess']:.0f}. Flags: "
        f"{', '.join(sorted(posterior.flags)) or 'none'}"
    )
    posterior.plot_fit().savefig(path, dpi=110)
    click.echo(f"Saved {path}")
