"""A task's simulations as files."""

from __future__ import annotations

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from astropy.io import fits
from astropy.table import Table

from astrobnn.atomic import writable
from astrobnn.contract.task import Simulates
from astrobnn.errors import InputError
from astrobnn.images.observation import Observation
from astrobnn.results.table_file import write_results
from astrobnn.running import registry


def as_hdus(observation: Observation) -> fits.HDUList:
    """An observation in planes that `astrobnn.read` knows."""
    cards = {
        "PIXSCALE": observation.pixel_scale,
        "MAGZERO": observation.zeropoint,
        "GAIN": observation.gain,
    }
    header = fits.Header(
        [(key, value) for key, value in (cards | {"BUNIT": str(observation.unit)}).items() if value]
    )
    planes = {"SCI": observation.data.astype("f4")}
    planes |= {} if observation.gain else {"ERR": observation.sigma.astype("f4")}
    planes |= {"MASK": observation.mask.astype("u1")} if observation.mask.any() else {}
    planes |= {"PSF": observation.psf.kernel().astype("f4")} if observation.psf else {}
    return fits.HDUList(
        [
            fits.PrimaryHDU(header=header),
            *(fits.ImageHDU(a, name=name) for name, a in planes.items()),
        ]
    )


def write_mocks(
    task: Any,
    options: dict[str, Any],
    folder: str | os.PathLike[str],
    count: int,
    seed: int,
    overwrite: bool,
    progress: Callable[[int, int], None],
) -> None:
    """Write ``mock_NUMBER.fits`` for each mock, and ``truth.ecsv``."""
    (task,) = registry.with_options(options, registry.load("task", task))
    if not issubclass(type(task), Simulates):
        raise InputError(f"the task {registry.name_of('task', task)!r} has no simulator")
    (folder := Path(folder).expanduser()).mkdir(parents=True, exist_ok=True)
    paths = [writable(folder / f"mock_{index:06d}.fits", overwrite) for index in range(count)]
    truths, rows = writable(folder / "truth.ecsv", overwrite), []
    for path, (observation, truth) in zip(
        paths, task.simulate(np.random.default_rng(seed), count), strict=True
    ):
        as_hdus(observation).writeto(path, overwrite=overwrite)
        rows.append({"file": path.name} | task.complete(truth, observation))
        progress(len(rows), count)
    table = Table(rows)
    for column in task.columns(observation):
        if column.name in table.colnames:
            table[column.name].unit = (
                observation.unit if column.unit == "image" else column.unit or None
            )
    write_results(table, truths, overwrite)
