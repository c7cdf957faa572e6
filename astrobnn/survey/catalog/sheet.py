"""A contact sheet of the flagged fits of a catalogue."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np

from astrobnn.atomic import replacing
from astrobnn.results.figures import plain, show_image, stretch
from astrobnn.results.posterior import Posterior

#: The most fits on a sheet, and the most pixels on a side of each.
MOST, SIDE = 96, 64


def thumbnail(posterior: Posterior) -> dict[str, Any]:
    """A small copy of the first band, as JSON values."""
    stamp = posterior.image("data")
    part = (slice(None, None, -(-max(stamp.shape) // SIDE)),) * 2
    shades = stretch(stamp.data, stamp.uncertainty.array, stamp.mask)(stamp.data[part], clip=True)
    return {
        "shades": np.round(99 * np.asarray(shades)).astype(int).tolist(),
        "mask": (1 * stamp.mask[part]).tolist(),
    }


def write_sheet(path: Path, entries: list[tuple[int, str, dict[str, Any]]], total: int) -> None:
    """Draw (row, flags, thumbnail) for the first of `total` flagged fits."""
    from matplotlib.colors import Normalize
    from matplotlib.figure import Figure

    rows = max(-(-len(entries) // 8), 1)
    figure = Figure(figsize=(14, 0.5 + 2.1 * rows), layout="constrained")
    figure.suptitle(f"{len(entries)} of {total} flagged fits, by row from 0")
    for index, (row, flags, picture) in enumerate(entries):
        ax = figure.add_subplot(rows, 8, index + 1, xticks=[], yticks=[])
        show_image(ax, np.array(picture["shades"]), np.array(picture["mask"]), Normalize(0, 99))
        ax.set_title(plain(f"{row}: {flags}".replace(",", "\n")), fontsize=8)
    with replacing(path) as partial:
        figure.savefig(partial)
