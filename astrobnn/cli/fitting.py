"""The commands that fit images."""

from __future__ import annotations

import sys
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import click

from astrobnn.cli import options
from astrobnn.cli.display import progress_bar, show_counts, show_table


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
@options.fitting
@options.reading
@options.overwrite
def fit(
    files: tuple[str, ...],
    output: str | None,
    posteriors: str | None,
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
    from astrobnn.atomic import writable
    from astrobnn.errors import InputError
    from astrobnn.results.summary import summary_row, tabulate
    from astrobnn.results.table_file import result_format, write_results
    from astrobnn.running.job import Job
    from astrobnn.running.workers import in_order

    keywords = options.keywords(given)
    images = options.images(files, keywords.get("bands"))
    names = [image if isinstance(image, str) else files[0] for image in images]
    if output:
        result_format(path := writable(output, overwrite))
        if path.resolve() in {Path(file).resolve() for file in files}:
            raise InputError(f"{output} is one of the images. Choose another output")
    kept = (
        [Path(posteriors, Path(name).name.split(".fit")[0] + ".posterior.fits") for name in names]
        if posteriors
        else []
    )
    if len(set(kept)) < len(kept):
        raise InputError(
            "two images have the same name, and so would their posteriors. "
            "Fit them into two folders"
        )
    for path in kept:
        path.parent.mkdir(parents=True, exist_ok=True)
        writable(path, overwrite)
    planes = options.take_planes(keywords)
    job = Job.configure(keywords.pop("task"), keywords.pop("backend"), planes=planes, **keywords)

    rows = []
    with progress_bar("Fitting", "images") as advance:
        advance(0, len(images))
        for row, posterior in enumerate(in_order(job, images, len(images))):
            if not posterior.draws and len(images) == 1:
                raise InputError(posterior.message)
            if kept:
                posterior.write(kept[row], overwrite)
            rows.append(summary_row(posterior))
            if not posterior.draws:
                click.echo(f"Error: {names[row]}: {posterior.message}", err=True)
            elif not output:
                click.echo(f"{names[row]}\n{posterior}\n")
            advance(row + 1, len(images))
    if output:
        table = tabulate(enumerate(rows), len(rows))
        table.add_column(names, 0, "file")
        write_results(table, output, overwrite)
        show_counts(table)
    sys.exit(int(any(not row["percentiles"] for row in rows)))


@click.command()
@click.argument("image", nargs=-1, required=True)
@click.argument("catalog")
@click.option(
    "-o", "--output", required=True, metavar="TABLE", help="The results: .fits, .ecsv or .csv."
)
@click.option(
    "--size", metavar="PIXELS|COLUMN", help="The stamps' side.  [default: from each object]"
)
@click.option(
    "--posteriors", metavar="FOLDER", help="Keep each whole posterior there, as ROW.fits."
)
@click.option("--contact-sheet", metavar="PNG", help="Show the flagged fits in this file.")
@click.option("--scheduler", metavar="ADDRESS", help="Run on the cluster of this Dask scheduler.")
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
    from astrobnn.running import registry

    matplotlib.use("agg")
    # The demo can be run again and again, and replaces nothing.
    path = Path(output)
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
