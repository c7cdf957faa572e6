"""The folder in which a catalogue's whole posteriors are kept, as ROW.fits."""

from __future__ import annotations

import re
from pathlib import Path

from astropy.io import fits

from astrobnn.errors import caught_warnings


def path_of(folder: Path, row: int) -> Path:
    """The file of a row's posterior."""
    return folder / f"{row}.fits"


def numbered(folder: Path | None) -> dict[int, Path]:
    """The files that are named like a row's posterior, by row."""
    paths = folder.iterdir() if folder else ()
    return {int(p.stem): p for p in paths if re.fullmatch(r"(0|[1-9][0-9]*)\.fits", p.name)}


def to_replace(folder: Path | None, count: int) -> list[Path]:
    """The files that a new run of `count` rows removes: those in its way, and stale posteriors."""
    return [path for row, path in numbered(folder).items() if row < count or _is_posterior(path)]


def _is_posterior(path: Path) -> bool:
    try:
        with caught_warnings():
            return "ABNNPOST" in fits.getheader(path)
    except OSError:
        return False
