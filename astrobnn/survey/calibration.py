"""Do the error bars hold? Fit mocks whose truth is known, and count."""

from __future__ import annotations

import itertools
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from numbers import Integral
from typing import TYPE_CHECKING, Any

import numpy as np
from astropy.table import QTable

from astrobnn.contract.estimator import Estimator
from astrobnn.contract.parameters import Parameter
from astrobnn.contract.priors import Values
from astrobnn.contract.protocols import Injects, Simulates
from astrobnn.contract.task import Task
from astrobnn.errors import InputError
from astrobnn.images.files import FITS, open_image
from astrobnn.images.inputs import MAX_SIDE, MIN_SIDE
from astrobnn.images.observation import Observation
from astrobnn.results.figures import label, panels
from astrobnn.results.posterior import Posterior
from astrobnn.running.job import Job
from astrobnn.running.workers import Observed, in_order, where_jax_runs
from astrobnn.survey.catalog.tiles import Tile, first_band, stamp_at

if TYPE_CHECKING:
    from matplotlib.figure import Figure

#: A stamp with more than this share masked in any band is passed over, as an astronomer would.
MOST_MASKED = 0.3
#: Places tried for each object: enough for a tile of which nine tenths are empty.
TRIES = 20


@dataclass(frozen=True, eq=False)
class Calibration:
    """How a set of posteriors compares with the truth. Flagged fits count like any other."""

    #: By parameter, a row for each fit: the truth, the share of draws below it, the mean, and
    #: the 50th, 16th and 84th percentiles. A failed fit has NaNs, and counts as a miss.
    records: dict[str, np.ndarray]
    units: Mapping[str, Any]
    flags: list[frozenset[str]]

    @classmethod
    def of(
        cls,
        pairs: Iterable[tuple[Posterior, Mapping[str, float]]],
        parameters: Iterable[Parameter] = (),
    ) -> Calibration:
        """Compare posteriors with their truths. `parameters` gives the periods of angles."""
        periods = {parameter.name: parameter.period for parameter in parameters}
        rows: list[dict[str, list[Any]]] = []
        units, flags = {}, []
        for posterior, truth in pairs:
            row, percentiles = {}, posterior.percentiles()
            for name in (name for name in posterior.draws if name in truth):
                draws, true = posterior.draws[name], float(truth[name])
                if period := periods.get(name):
                    true -= period * round((true - percentiles[name][0]) / period)
                if np.ptp(draws) > 0:
                    row[name] = [true, np.mean(draws < true), draws.mean(), *percentiles[name]]
                    units[name] = posterior.units[name]
            rows.append(row)
            flags.append(posterior.flags)
        if not units:
            raise InputError(
                f"no fit gave draws to compare with the truth. {posterior.message if rows else ''}"
            )
        return cls(
            {name: np.array([row.get(name, [np.nan] * 6) for row in rows]) for name in units},
            units,
            flags,
        )

    def coverage(self, name: str, level: Any) -> np.ndarray:
        """The share of fits whose central interval of each `level` holds the truth."""
        return np.mean(
            np.abs(self.records[name][:, 1] - 0.5) <= np.asarray(level)[..., None] / 2, -1
        )

    def errors(self, name: str) -> np.ndarray:
        """Each median minus its truth, in the sigmas of the side that faces the truth."""
        truth, _, _, median, low, high = self.records[name].T
        return (median - truth) / np.maximum(
            np.where(truth > median, high - median, median - low), 1e-300
        )

    def table(self) -> QTable:
        """A row for each parameter. Biases are medians, and R² is that of the posterior mean."""
        rows = []
        for name, record in self.records.items():
            truth, _, mean, median, low, high = record[np.isfinite(record[:, 0])].T
            errors = self.errors(name)
            rows.append({
                "name": name,
                "cover_68": float(self.coverage(name, 0.68)),
                "cover_95": float(self.coverage(name, 0.95)),
                "beyond_5_sigma": np.mean(~(np.abs(errors) <= 5)),
                "bias_sigma": np.nanmedian(errors),
                "r_squared": 1 - np.mean((mean - truth) ** 2) / (np.var(truth) or np.nan),
                "bias": np.median(median - truth),
                "width": np.median(high - low),
                "unit": str(self.units[name]),
            })  # fmt: skip
        table = QTable(
            rows,
            meta={
                "fits": len(self.flags),
                "flagged": float(np.mean([bool(f) for f in self.flags])),
            },
        )
        for name in table.colnames[1:-1]:
            table[name].info.format = ".3g" if name in ("bias", "width") else ".3f"
        table.add_index("name")
        return table

    def plot(self, parameters: Iterable[str] | None = None, axes: Any = None) -> Figure:
        """Coverage with a 95% bootstrap band, ranks, and the median against the truth."""
        names = list(parameters or self.records)
        grid, levels = panels(3, len(names), axes, (3.0, 2.7)), np.linspace(0, 1, 41)
        for (curve, ranks, scatter), name in zip(grid.T, names, strict=True):
            truth, rank, _, median, low, high = self.records[name].T
            covered, count = self.coverage(name, levels), len(rank)
            # Resampling the fits gives a binomial count at each level.
            resampled = (
                np.random.default_rng(0).binomial(count, covered, (1000, len(levels))) / count
            )
            curve.fill_between(levels, *np.percentile(resampled, [2.5, 97.5], 0), alpha=0.3, lw=0)
            curve.plot(levels, covered, levels, levels, "k:")
            curve.set(
                title=label(name, self.units[name]), xlabel="Stated probability", ylabel="Coverage"
            )
            ranks.hist(rank[np.isfinite(rank)], bins=10, range=(0, 1))
            ranks.axhline(count / 10, color="k", linestyle=":")
            ranks.set(xlabel="Rank of the truth", ylabel="Fits")
            scatter.errorbar(
                truth, median, [median - low, high - median], fmt=".", markersize=2, linewidth=0.3
            )
            scatter.axline((np.nanmean(truth),) * 2, slope=1, color="k", linestyle=":")
            scatter.set(xlabel="True", ylabel="Median and 68% interval")
        return grid[0, 0].figure


def calibrate(
    task: str | Task | type[Task] = "lsbg",
    backend: str | Estimator | type[Estimator] = "bnn",
    *,
    count: int = 200,
    image: Any = None,
    size: int = 64,
    workers: int | None = None,
    progress: Callable[[int, int], None] = lambda done, total: None,
    **keywords: Any,
) -> Calibration:
    """Fit a task's own mocks, or objects injected into your image, and compare with the truth.

    Parameters
    ----------
    task, backend
        As for `fit`.
    count
        How many mocks. A 68% coverage is then known to 0.47 over its square root.
    image
        An image or a path, or a dict of those by band. Objects are put at random places on it,
        whatever is there already.
    size
        The side of the stamps cut from `image`, in pixels of its first band.
    workers
        The most mocks to fit at once. The default is one for each core.
    progress
        Called with the fits done and the fits in all.
    **keywords
        Those of `fit`.
    """
    job = Job.configure(task, backend, **keywords)
    if not isinstance(count, Integral) or count < 1:
        raise InputError(f"count is {count!r}. Give a whole number from 1 up")
    return where_jax_runs(partial(_calibrate, job, count, image, size, workers, progress))


def _calibrate(
    job: Job,
    count: int,
    image: Any,
    size: int,
    workers: int | None,
    progress: Callable[[int, int], None],
) -> Calibration:
    rng = np.random.default_rng([job.seed, 0, 1])
    mocks = (
        _simulations(job, count, rng)
        if image is None
        else _injections(job, image, size, count, rng)
    )
    first = next(mocks)
    truths = deque[Values]()

    def work() -> Iterator[Observation | Observed]:
        for observation, truth in itertools.chain([first], mocks):
            truths.append(job.task.complete(truth, observation))
            # The keywords have already been applied to a stamp of the user's image.
            yield observation if image is None else Observed(observation)

    def pairs() -> Iterator[tuple[Posterior, Values]]:
        for row, posterior in enumerate(in_order(job, work(), count, workers)):
            progress(row + 1, count)
            yield posterior, truths.popleft()

    return Calibration.of(pairs(), job.task.columns(first[0]))


def _simulations(
    job: Job, count: int, rng: np.random.Generator
) -> Iterator[tuple[Observation, Values]]:
    """The task's own mocks, which must have the bands that were asked for."""
    if not isinstance(job.task, Simulates):
        raise InputError(f"the task {job.meta['task']!r} cannot simulate an image")
    several = len(getattr(job.task, "bands", None) or ()) > 1
    for observation, truth in job.task.simulate(rng, count):
        if (several or getattr(job.task, "reference_band", None)) and not observation.others:
            raise InputError(
                f"the task {job.meta['task']!r} simulates one band. To calibrate a fit of several, "
                "give an image of them: a dict by band, or a file with bands="
            )
        yield observation, truth


def _tile(job: Job, image: Any) -> Tile:
    """The user's image, with a source for each band."""
    bands, planes = getattr(job.task, "bands", None), job.keywords.planes
    if bands and not isinstance(image, Mapping):
        if not isinstance(image, FITS):
            raise InputError("bands= needs several bands: a dict of images, or a file of them")
        for band in bands:  # a tile would take a file of one image for each of them
            open_image(image, **{"band": band, **planes}).close()
    return Tile.of(image, bands, planes, None)


def _injections(
    job: Job, image: Any, size: int, count: int, rng: np.random.Generator
) -> Iterator[tuple[Observation, Values]]:
    """Stamps from random places, each with an object added to all of its bands."""
    if not isinstance(job.task, Injects):
        raise InputError(f"the task {job.meta['task']!r} cannot inject objects into an image")
    with _tile(job, image).opened() as images:
        height, width = first_band(images, job).science.shape
        if not MIN_SIDE <= size <= min(height, width, MAX_SIDE):
            raise InputError(
                f"size is {size}. It must be from {MIN_SIDE} to the image's shorter side, "
                f"{min(height, width)}"
            )
        made, problem = 0, "they are mostly masked"
        for _ in range(TRIES * count):
            y, x = rng.integers((height - size + 1, width - size + 1)) + (size - 1) / 2
            try:
                sky, _ = stamp_at(job, images, x, y, size)
            except InputError as error:
                problem = str(error)
                continue
            if all(band.mask.mean() < MOST_MASKED for band in sky.bands):
                # As in `fit`, the task must find the object for itself.
                yield job.task.inject(rng, replace(sky, position=None))
                if (made := made + 1) == count:
                    return
    raise InputError(f"too few stamps of the image can be used: {problem}")
