"""One conformance suite for any task and backend.

In a plugin's tests::

    @pytest.mark.parametrize("check", astrobnn.testing.CHECKS)
    def test_conformance(check):
        check("my_task", "my_backend")

Each check takes a task that `~astrobnn.Simulates`, a backend and any keywords of `astrobnn.fit`,
and raises `AssertionError` if they break the contract.
"""

from __future__ import annotations

import math
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from astropy import units as u
from astropy.nddata import CCDData, StdDevUncertainty
from scipy import special

from astrobnn.api import fit, fit_many
from astrobnn.contract.estimator import Estimator
from astrobnn.contract.protocols import Simulates
from astrobnn.contract.task import Task
from astrobnn.errors import InputError
from astrobnn.flags import FAILED
from astrobnn.results.posterior import Posterior
from astrobnn.running.job import Job
from astrobnn.survey.calibration import Calibration, calibrate

#: The most chance that sound intervals fail `check_calibration`.
FALSE_ALARM = 1e-3
#: The most chance that it stops early and passes intervals that it should fail.
OVERSIGHT = 0.05
#: About three times the mocks that it takes, on average, to catch a width of 1.5.
MOST_MOCKS = 1800
#: The share of some parameter's variance among the mocks that the posteriors must explain.
LEAST_EXPLAINED = 0.1

AnyTask = str | Task | type[Task]
AnyBackend = str | Estimator | type[Estimator]


class _Fault(NamedTuple):
    """A way in which 68% intervals can be wrong."""

    adjective: str
    #: The coverage nearest to the fault's that is still sound.
    allowed: float
    #: The width that must be caught, over the right one.
    width: float

    @property
    def coverage(self) -> float:
        """That of intervals with this fault, if the errors are Gaussian."""
        return special.erf(self.width * special.erfinv(0.68))


#: Some caution is sound: a model that allows for structure is too wide on mocks that have none.
_FAULTS = _Fault("narrow", 0.68, 0.5), _Fault("wide", 0.80, 1.5)


@dataclass(frozen=True)
class _Trial:
    """Wald's sequential test of whether one parameter's intervals have a fault.

    For sound intervals, the chance that its odds ever reach 1/p is at most p. It only counts hits,
    so that holds for a posterior of any shape.
    """

    name: str
    fault: _Fault
    hits: int = 0
    misses: int = 0

    def after(self, result: Calibration) -> _Trial:
        """With more fits counted. A failed one is a miss, and one without the parameter is not."""
        if self.name not in result.records:
            return self
        hits = round(float(result.coverage(self.name, 0.68)) * len(result.flags))
        failed = sum(FAILED in flags for flags in result.flags)
        fits = int(np.isfinite(result.records[self.name][:, 0]).sum()) + failed
        return replace(self, hits=self.hits + hits, misses=self.misses + fits - hits)

    @property
    def log_odds(self) -> float:
        """The log of the likelihood ratio, of the fault to the coverage that is allowed."""
        faulty, sound = self.fault.coverage, self.fault.allowed
        per_hit, per_miss = math.log(faulty / sound), math.log((1 - faulty) / (1 - sound))
        return self.hits * per_hit + self.misses * per_miss

    @property
    def verdict(self) -> str:
        """What to say if the fault is found."""
        return (
            f"68% intervals of {self.name} are too {self.fault.adjective}: they held the truth "
            f"{self.hits} times in {self.hits + self.misses}"
        )


def _require(condition: Any, message: str) -> None:
    if not condition:
        raise AssertionError(message)


def _case(
    task: AnyTask, backend: AnyBackend, keywords: dict[str, Any]
) -> tuple[Task, CCDData, dict[str, Any]]:
    """The configured task, one of its mocks as a user would hold it, and the keywords to fit it."""
    configured = Job.configure(task, backend, **keywords).task
    if not isinstance(configured, Simulates):
        raise AssertionError("the suite needs a task that offers Simulates")
    mock, _ = next(iter(configured.simulate(np.random.default_rng(1), 1)))
    uncertainty = None if mock.gain else StdDevUncertainty(mock.sigma)
    image = CCDData(mock.data.copy(), unit="adu", uncertainty=uncertainty, mask=mock.mask.copy())
    known: dict[str, Any] = {
        "psf": mock.psf,
        "pixel_scale": mock.pixel_scale,
        "zeropoint": mock.zeropoint,
        "gain": mock.gain,
    }
    return configured, image, known | {"task": task, "backend": backend, "draws": 200} | keywords


def _fit(image: CCDData, keywords: dict[str, Any], **changes: Any) -> Posterior:
    return fit(image, **keywords | changes)


def _same(first: Posterior, second: Posterior) -> bool:
    return list(first.draws) == list(second.draws) and all(
        np.allclose(column, second.draws[name], rtol=1e-6, atol=0)
        for name, column in first.draws.items()
    )


def check_shapes_and_units(task: AnyTask, backend: AnyBackend, **keywords: Any) -> None:
    """Every column has the draws that were asked for, finite and in its declared unit."""
    configured, image, keywords = _case(task, backend, keywords)
    posterior = _fit(image, keywords, draws=137)
    _require(
        posterior.meta["priors"].keys() <= posterior.draws.keys(),
        "a parameter with a prior is not in task.parameters",
    )
    for parameter in (p for p in configured.parameters if p.name in posterior):
        column, (low, high) = posterior[parameter.name].distribution, parameter.limits
        _require(
            column.shape == (137,) and np.isfinite(column).all(),
            f"{parameter.name} is not 137 finite draws",
        )
        _require(
            column.unit == u.Unit("adu" if parameter.unit == "image" else parameter.unit),
            f"{parameter.name} has the wrong unit",
        )
        _require(
            low <= column.value.min() and column.value.max() <= high,
            f"{parameter.name} is beyond its limits",
        )


def check_seeds(task: AnyTask, backend: AnyBackend, **keywords: Any) -> None:
    """A seed fixes the draws, in `fit` and in `fit_many`, and another seed changes them."""
    _, image, keywords = _case(task, backend, keywords)
    seeded: dict[str, Any] = {"seed": 5}
    first = _fit(image, keywords, **seeded)
    _require(
        _same(first, fit_many([image], **keywords | seeded)[0]),
        "the same seed gave other draws",
    )
    _require(not _same(first, _fit(image, keywords, seed=6)), "another seed gave the same draws")


def check_input_is_untouched(task: AnyTask, backend: AnyBackend, **keywords: Any) -> None:
    """The caller's arrays are the same afterwards, and so are those that the posterior shows."""
    _, image, keywords = _case(task, backend, keywords)
    before = image.copy()
    shown = fit(image, **keywords).arrays["data"]
    _require(
        np.array_equal(image.data, before.data) and np.array_equal(image.mask, before.mask),
        "the image was changed",
    )
    _require(
        image.uncertainty is None
        or np.array_equal(image.uncertainty.array, before.uncertainty.array),
        "the errors were changed",
    )
    _require(np.isin(shown, before.data).all(), "the observation's data were changed")


def check_bad_input(task: AnyTask, backend: AnyBackend, **keywords: Any) -> None:
    """Bad input raises `InputError`, and in `fit_many` it spoils no other image."""
    _, image, keywords = _case(task, backend, keywords)
    blank = np.full(image.shape, np.nan)
    for bad, more in (
        (blank, {}),
        (image, {"no_such_option": 1}),
        (image, {"priors": {"no_such_name": 1}}),
    ):
        try:
            fit(bad, **keywords | more)
        except InputError:
            continue
        raise AssertionError(f"no InputError for {more or 'an image of NaNs'}")
    failed, good = fit_many([blank, image], **keywords)
    _require(
        "failed" in failed.flags and failed.message and good.draws,
        "fit_many did not go on after a bad image",
    )


def check_round_trip(task: AnyTask, backend: AnyBackend, **keywords: Any) -> None:
    """A posterior comes back whole from its file."""
    _, image, keywords = _case(task, backend, keywords)
    posterior = fit(image, **keywords)
    with tempfile.TemporaryDirectory() as folder:
        posterior.write(Path(folder) / "posterior.fits")
        again = Posterior.read(Path(folder) / "posterior.fits")
    _require(_same(posterior, again), "the draws changed in the file")
    for name in ("units", "flags", "message", "diagnostics", "meta"):
        _require(getattr(posterior, name) == getattr(again, name), f"{name} changed in the file")


def check_calibration(
    task: AnyTask, backend: AnyBackend, count: int = 60, most: int = MOST_MOCKS, **keywords: Any
) -> None:
    """The posteriors follow the truth, and each sampled parameter's intervals are the right width.

    68% intervals that hold the truth 68% to 80% of the time pass, but for a chance of
    `FALSE_ALARM`. Those that are half or 1.5 times as wide as they should be fail. Mocks are
    fitted `count` at a time until that is settled, which takes longest near the limits. What is
    in doubt after `most` passes, so a lower one saves time and catches only grosser faults.
    """
    _, image, own = _case(task, backend, keywords)
    seed, keywords = keywords.pop("seed", 0), {"draws": 200} | keywords
    result = calibrate(task, backend, count=count, seed=seed, **keywords)
    names = [name for name in fit(image, **own).meta["priors"] if name in result.records]
    # If the mocks are drawn from the priors, then the priors themselves have perfect coverage.
    _require(
        any(result.table().loc[name]["r_squared"] > LEAST_EXPLAINED for name in names),
        "no parameter's posterior follows the truth. Does the backend return the prior?",
    )
    trials = [_Trial(name, fault) for name in names for fault in _FAULTS]
    false_alarm = FALSE_ALARM / len(trials)
    for batch in range(math.ceil(most / count)):
        if batch:
            result = calibrate(task, backend, count=count, seed=seed + batch, **keywords)
        trials = [trial.after(result) for trial in trials]
        for trial in trials:
            _require(trial.log_odds < -math.log(false_alarm), trial.verdict)
        if not (trials := [trial for trial in trials if trial.log_odds > math.log(OVERSIGHT)]):
            return


CHECKS = (
    check_shapes_and_units,
    check_seeds,
    check_input_is_untouched,
    check_bad_input,
    check_round_trip,
    check_calibration,
)
