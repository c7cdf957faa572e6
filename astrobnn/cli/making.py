"""The commands that work with a task's simulator."""

from __future__ import annotations

from typing import Any

import click

from astrobnn.cli import options
from astrobnn.cli.display import progress_bar, show_table


@click.command()
@click.option(
    "-o",
    "--output",
    required=True,
    metavar="FOLDER",
    help="Gets a FITS file for each mock, and truth.ecsv.",
)
@click.option(
    "--count", default=100, show_default=True, type=click.IntRange(1), help="How many mocks."
)
@options.task
@options.overwrite
def simulate(
    output: str, count: int, task: str, seed: int, settings: dict[str, Any], overwrite: bool
) -> None:
    """Write mock images that `astrobnn fit` reads, and a table of their truths.

    \b
    Example:
      astrobnn simulate --task lens --count 20 --set sources=my_galaxies -o mocks
    """
    from astrobnn.survey.mocks import write_mocks

    with progress_bar("Simulating", "images") as advance:
        write_mocks(task, settings, output, count, seed, overwrite, advance)
    click.echo(f"Wrote {count} mocks to {output}")


@click.command()
@click.option(
    "-o", "--output", default="model.zip", show_default=True, help="The model, to pass as --model."
)
@click.option(
    "--recipe", default="default", show_default=True, help="Also tanoglidis2022 or fagin2024."
)
@click.option("--steps", type=int, help="Optimiser steps.  [default: the recipe's]")
@options.task
@options.overwrite
def train(output: str, **given: Any) -> None:
    """Train a network on a task's simulator. The same command resumes a stopped run.

    \b
    Example:
      astrobnn train --set 'ranges={"n": [0.5, 2], "snr": [20, 200]}' -o dwarfs.zip
    """
    from astrobnn.atomic import exclusive, keep_apart, writable
    from astrobnn.running import models

    path, keywords = writable(output, overwrite=True), options.keywords(given)
    keep_apart([path], given["settings"])
    with exclusive(path), progress_bar("Training", "steps") as advance:
        models.train(output=output, progress=advance, **keywords)
    click.echo(f"Saved {output}")


@click.command()
@click.argument("image", required=False)
@click.option("--count", default=200, show_default=True, help="How many mocks.")
@click.option(
    "--size", default=64, show_default=True, help="The side of the stamps cut from IMAGE."
)
@click.option("-o", "--output", metavar="TABLE", help="Also write the table: .fits, .ecsv or .csv.")
@click.option(
    "--figure", metavar="PNG", help="Draw coverage, ranks and estimates against the truth."
)
@options.fitting
@options.reading
@options.overwrite
def calibrate(
    image: str | None, output: str | None, figure: str | None, overwrite: bool, **given: Any
) -> None:
    """Check the error bars, on the task's mocks or on objects injected into IMAGE.

    \b
    Example:
      astrobnn calibrate tile.fits --psf psf.fits --figure coverage.png
    """
    from astrobnn.atomic import exclusive, keep_apart, replacing, writable, writable_figure
    from astrobnn.results.table_file import result_format, write_results
    from astrobnn.survey import calibration

    table_path = writable(output, overwrite) if output else None
    if table_path:
        result_format(table_path)
    figure_path = writable_figure(figure, overwrite) if figure else None
    keywords = options.keywords(given)
    keep_apart([table_path, figure_path], [image, keywords])
    planes = options.take_planes(keywords)
    with exclusive(table_path):
        with progress_bar("Fitting", "mocks") as advance:
            result = calibration.calibrate(image=image, planes=planes, progress=advance, **keywords)
        show_table(table := result.table())
        click.echo(
            f"\n{table.meta['fits']} fits, of which {table.meta['flagged']:.1%} are flagged. "
            "All are counted."
        )
        if table_path:
            write_results(table, table_path, overwrite)
    if figure_path:
        import matplotlib

        matplotlib.use("agg")
        with replacing(writable(figure_path, overwrite)) as partial:
            result.plot().savefig(partial, dpi=100)
