"""A task's simulations as files."""

from __future__ import annotations

import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from astropy.io import fits
from astropy.table import Table

from astrobnn.atomic import exclusive, keep_apart, replacing, writable, writable_folder
from astrobnn.contract.protocols import Simulates
from astrobnn.contract.task import Task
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
    task: str | Task | type[Task],
    options: dict[str, Any],
    folder: str | os.PathLike[str],
    count: int,
    seed: int,
    overwrite: bool,
    progress: Callable[[int, int], None],
) -> None:
    """Write ``mock_NUMBER.fits`` for each mock, and ``truth.ecsv``."""
    (loaded,) = registry.with_options(options, registry.load("task", task))
    if not issubclass(type(loaded), Simulates):
        raise InputError(f"the task {registry.name_of('task', loaded)!r} has no simulator")
    folder = writable_folder(folder)
    paths = [folder / f"mock_{index:06d}.fits" for index in range(count)]
    truths = folder / "truth.ecsv"
    with exclusive(folder):
        # The mocks of an earlier, larger run go too: no truth would describe them.
        earlier = [p for p in folder.iterdir() if re.fullmatch(r"mock_[0-9]{6,}\.fits", p.name)]
        keep_apart([truths, *earlier], [loaded, *_files_in_folders(options)])
        for path in [writable(path, overwrite) for path in (truths, *earlier)]:
            path.unlink(missing_ok=True)
        write_results(_simulate(loaded, paths, seed, progress), truths)


def _files_in_folders(options: dict[str, Any]) -> list[Path]:
    """The files that a simulator may read from the folders that its options name."""
    folders = [Path(v).expanduser() for v in options.values() if isinstance(v, str | os.PathLike)]
    return [path for folder in folders if folder.is_dir() for path in folder.iterdir()]


def _simulate(
    task: Task, paths: list[Path], seed: int, progress: Callable[[int, int], None]
) -> Table:
    """Write a mock to each path, and return their truths."""
    assert isinstance(task, Simulates)
    rows = []
    for path, (observation, truth) in zip(
        paths, task.simulate(np.random.default_rng(seed), len(paths)), strict=True
    ):
        with replacing(path) as partial:
            as_hdus(observation).writeto(partial)
        rows.append({"file": path.name} | task.complete(truth, observation))
        progress(len(rows), len(paths))
    table = Table(rows)
    for column in task.columns(observation):
        if column.name in table.colnames:
            table[column.name].unit = (
                observation.unit if column.unit == "image" else column.unit or None
            )
    return table
