"""The conformance suite's check of calibration, with backends that it must pass and must fail."""

import numpy as np
import pytest
from scipy import stats
from toy import Level, Mean

import astrobnn
from astrobnn import testing
from astrobnn.testing import check_calibration

#: The width, over the right one, at which a Gaussian's 68% interval covers 80%.
CAUTIOUS = stats.norm.ppf(0.9) / stats.norm.ppf(0.84)


class HeavyTails(Mean):
    """A Cauchy distribution on the right scale."""

    def estimate(self, task, plan, draws, rng):
        data = plan.observation.data
        errors = rng.standard_cauchy(draws) / data.size**0.5
        return astrobnn.Estimate({"level": data.mean() + errors})


class Blind(Mean):
    """It returns the distribution of the mocks, which covers their truths perfectly."""

    def estimate(self, task, plan, draws, rng):
        return astrobnn.Estimate({"level": rng.uniform(-1, 1, draws)})


@pytest.mark.parametrize("width", [1, 1.15, CAUTIOUS])
def test_intervals_that_cover_68_to_80_percent_pass(width):
    check_calibration(Level(), Mean(1 / width))


@pytest.mark.parametrize(
    ("backend", "message"),
    [
        (Mean(2), "too narrow"),
        (Mean(1 / 1.5), "too wide"),
        (Mean(1 / 2), "too wide"),
        (HeavyTails(), "too wide"),
        (Blind(), "prior"),
    ],
    ids=["half", "1.5 times", "twice", "heavy tails", "the prior"],
)
def test_a_wrong_backend_fails(backend, message):
    with pytest.raises(AssertionError, match=message):
        check_calibration(Level(), backend)


def share_failed(coverage, runs, monkeypatch):
    """The check's verdicts on made-up fits, each of which holds the truth with this chance."""
    rng = np.random.default_rng(0)

    class Fits(astrobnn.Calibration):
        def table(self):
            return table

    def calibrate(task, backend, count, **keywords):
        records = np.zeros((count, 6))
        records[:, 1] = np.where(rng.random(count) < coverage, 0.5, 0)
        return Fits({"level": records}, {}, [frozenset()] * count)

    table = astrobnn.calibrate(Level(), Mean(), count=20).table()
    case = testing._case(Level(), Mean(), {})
    posterior = astrobnn.fit(case[1], **case[2])
    monkeypatch.setattr(testing, "calibrate", calibrate)
    monkeypatch.setattr(testing, "_case", lambda *given: case)
    monkeypatch.setattr(testing, "fit", lambda *given, **keywords: posterior)
    failures = 0
    for _ in range(runs):
        try:
            check_calibration(Level(), Mean())
        except AssertionError:
            failures += 1
    return failures / runs


@pytest.mark.parametrize("coverage", [0.68, 0.8])
def test_false_alarms_are_as_rare_as_stated(coverage, monkeypatch):
    monkeypatch.setattr(testing, "FALSE_ALARM", 0.05)  # so that a few hundred runs can tell
    assert share_failed(coverage, 400, monkeypatch) <= 0.05


def test_a_width_of_one_and_a_half_is_seldom_overlooked(monkeypatch):
    coverage = 2 * stats.norm.cdf(1.5 * stats.norm.ppf(0.84)) - 1
    assert share_failed(coverage, 400, monkeypatch) >= 1 - testing.OVERSIGHT
