"""Progress bars and tables in the terminal."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import click


@contextmanager
def progress_bar(title: str, unit: str) -> Iterator[Callable[..., None]]:
    """A function of (done, total, status) that draws the rate and the time left on a terminal."""
    from rich import progress
    from rich.console import Console

    columns = (
        title,
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TextColumn("{task.fields[status]}", markup=False),
        progress.TimeRemainingColumn(),
    )
    console = Console(stderr=True)
    with progress.Progress(
        *columns,
        console=console,
        disable=not console.is_terminal,
        transient=True,
        redirect_stdout=False,
    ) as bar:
        job = bar.add_task(title, total=None, status="")

        def update(done: int, total: int, status: str = "") -> None:
            if bar.tasks[0].total is None:  # work from before a resume is no part of the rate
                bar.reset(job, total=total, completed=done, status="")
            speed = bar.tasks[0].speed
            bar.update(
                job, completed=done, status=(f"{speed:.1f} {unit}/s " if speed else "") + status
            )

        yield update


def show_table(table: Any) -> None:
    """Print all of an Astropy table."""
    click.echo("\n".join(table.pformat(max_lines=-1, max_width=-1)))


def show_counts(table: Any) -> None:
    """Say how many rows of a result table carry each flag."""
    from collections import Counter

    # Ours is the last: it gives way, as flags_fit, to a catalogue's own FLAGS.
    name = [name for name in table.colnames if re.fullmatch("flags(_fit)*", name)][-1]
    counts = Counter(flag for text in table[name] for flag in text.split(",") if flag)
    listing = ", ".join(f"{count} {flag}" for flag, count in counts.most_common())
    click.echo(f"{len(table)} objects. Flags: {listing or 'none'}")
