"""Putting a run's table together, from its journal and its catalogue."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from astropy.table import QTable, Table

from astrobnn import flags
from astrobnn.results.posterior import Posterior
from astrobnn.results.summary import declared_units, summary_row, tabulate, text_column
from astrobnn.results.table_file import as_qtable
from astrobnn.running.job import Job
from astrobnn.survey.catalog import duplicates, sheet
from astrobnn.survey.catalog.journal import Journal
from astrobnn.survey.catalog.plan import Plan
from astrobnn.survey.catalog.posteriors import path_of


def find_owners(plan: Plan, journal: Journal) -> np.ndarray:
    """For each row, the other row that has its object, or -1."""
    landings = np.full((len(plan.homes), duplicates.WIDTH), np.nan)
    for number, rows in enumerate(plan.chunks()):
        landings[rows] = journal.get(number, "landings")
    return duplicates.find_duplicates(landings, plan.homes)


def _as_duplicate(message: str, owner: int) -> str:
    first = re.sub(r"^Row \d+, counting from 0, has this object\. ?", "", message)
    return f"Row {owner}, counting from 0, has this object. {first}".strip()


def flag_posteriors(folder: Path, owners: np.ndarray) -> None:
    """Tell the kept posteriors of duplicates what the table says of them."""
    for row in np.flatnonzero(owners >= 0).tolist():
        kept = Posterior.read(path := path_of(folder, row))
        message = _as_duplicate(kept.message, owners[row])
        replace(kept, flags=kept.flags | {flags.DUPLICATE}, message=message).write(path, True)


def results(
    job: Job, plan: Plan, journal: Journal, owners: np.ndarray
) -> tuple[QTable, list[tuple[int, str, dict[str, Any]]]]:
    """Every row's result, and the first entries for a contact sheet."""
    flagged: list[tuple[int, str, dict[str, Any]]] = []
    off, unknown = (
        summary_row(job.failure(reason, 0))
        for reason in (
            "the position is off the image",
            "the row's position or tile is missing, or cannot be read",
        )
    )

    def entries() -> Iterator[tuple[int, dict[str, Any]]]:
        for number, rows in enumerate(plan.chunks()):
            for row, entry in zip(rows.tolist(), journal.get(number, "rows"), strict=True):
                if owners[row] >= 0:
                    names = [*filter(None, entry["flags"].split(",")), flags.DUPLICATE]
                    entry["flags"] = ",".join(sorted(names))
                    entry["message"] = _as_duplicate(entry["message"], owners[row])
                if "thumbnail" in entry and len(flagged) < sheet.MOST:
                    flagged.append((row, entry["flags"], entry["thumbnail"]))
                yield row, entry
        for row in np.flatnonzero(plan.homes < 0).tolist():
            yield row, off if plan.readable[row] else unknown

    found = tabulate(entries(), len(plan.homes), declared_units(job.task.parameters))
    names = [
        ", ".join(
            dict.fromkeys(
                s.name if isinstance(s, Path) else f"image {i}" for s in tile.sources.values()
            )
        )
        for i, tile in enumerate(plan.tiles)
    ]
    found.add_column(
        text_column(np.array([*names, ""], object)[plan.homes]), name="tile", copy=False
    )
    return found, flagged


def beside(catalog: Table, found: QTable) -> QTable:
    """The input's columns, then the results, which give way if names clash in any case."""
    result = as_qtable(catalog.copy())
    result.meta = {**found.meta, "catalog": {str(k): str(v) for k, v in catalog.meta.items()}}
    taken = {name.lower() for name in catalog.colnames}
    for name, column in found.columns.items():
        stem, ending = (name[:-3], name[-3:]) if name.endswith(("_lo", "_hi")) else (name, "")
        while any((stem + end).lower() in taken for end in ("", "_lo", "_hi")):
            stem += "_fit"
        result.add_column(column, name=stem + ending, copy=False)
    return result
