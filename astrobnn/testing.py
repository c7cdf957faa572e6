"""One conformance suite for any task and backend.

In a plugin's tests::

    @pytest.mark.parametrize("check", astrobnn.testing.CHECKS)
    def test_conformance(check):
        check("my_task", "my_backend")

Each check takes a task that `~astrobnn.Simulates`, a backend and any keywords of `astrobnn.fit`,
and raises `AssertionError` if they break the contract.
"""

from __future__ import annotations

import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from astropy import units as u
from astropy.nddata import CCDData, StdDevUncertainty
from scipy import stats

from astrobnn.api import fit, fit_many
from astrobnn.errors import InputError
from astrobnn.results.posterior import Posterior
from astrobnn.running.job import Job
from astrobnn.survey.calibration import calibrate

#: The chance that a backend with exact posteriors fails `check_calibration`.
FALSE_ALARM = 1e-3


def _require(condition: Any, message: str) -> None:
    if not condition:
        raise AssertionError(message)


def _case(task: Any, backend: Any, keywords: dict[str, Any]) -> tuple[Any, CCDData, dict[str, Any]]:
    """The configured task, one of its mocks as a user would hold it, and the keywords to fit it."""
    configured: Any = Job.configure(task, backend, **keywords).task
    mock, _ = next(iter(configured.simulate(np.random.default_rng(1), 1)))
    uncertainty = None if mock.gain else StdDevUncertainty(mock.sigma)
    image = CCDData(mock.data.copy(), unit="adu", uncertainty=uncertainty, mask=mock.mask.copy())
    known = {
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


def check_shapes_and_units(task: Any, backend: Any, **keywords: Any) -> None:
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


def check_seeds(task: Any, backend: Any, **keywords: Any) -> None:
    """A seed fixes the draws, in `fit` and in `fit_many`, and another seed changes them."""
    _, image, keywords = _case(task, backend, keywords)
    first = _fit(image, keywords, seed=5)
    _require(
        _same(first, fit_many([image], **dict(keywords, seed=5))[0]),
        "the same seed gave other draws",
    )
    _require(not _same(first, _fit(image, keywords, seed=6)), "another seed gave the same draws")


def check_input_is_untouched(task: Any, backend: Any, **keywords: Any) -> None:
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


def check_bad_input(task: Any, backend: Any, **keywords: Any) -> None:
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


def check_round_trip(task: Any, backend: Any, **keywords: Any) -> None:
    """A posterior comes back whole from its file."""
    _, image, keywords = _case(task, backend, keywords)
    posterior = fit(image, **keywords)
    with tempfile.TemporaryDirectory() as folder:
        posterior.write(Path(folder) / "posterior.fits")
        again = Posterior.read(Path(folder) / "posterior.fits")
    _require(_same(posterior, again), "the draws changed in the file")
    for name in ("units", "flags", "message", "diagnostics", "meta"):
        _require(getattr(posterior, name) == getattr(again, name), f"{name} changed in the file")


def check_calibration(task: Any, backend: Any, count: int = 60, **keywords: Any) -> None:
    """The truth falls in the 68% intervals as often as it should, for each sampled parameter.

    With 60 mocks this catches intervals that are half or twice as wide as they should be.
    """
    _, image, own = _case(task, backend, keywords)
    keywords.setdefault("draws", 200)
    result = calibrate(task, backend, count=count, **keywords)
    names = [name for name in fit(image, **own).meta["priors"] if name in result.records]
    least, most = stats.binom.interval(1 - FALSE_ALARM / len(names), count, 0.68)
    for name in names:
        hits = round(float(result.coverage(name, 0.68)) * count)
        _require(
            least <= hits <= most, f"68% intervals of {name} held the truth {hits} times in {count}"
        )


CHECKS = (
    check_shapes_and_units,
    check_seeds,
    check_input_is_untouched,
    check_bad_input,
    check_round_trip,
    check_calibration,
)
