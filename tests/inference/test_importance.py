import numpy as np
import pytest
from scipy import stats

from astrobnn.inference.importance import pareto_smooth
from astrobnn.inference.proposals import FREEDOM, Student


@pytest.mark.parametrize("freedom", [3, 8, 1000])
def test_pareto_smoothing_matches_arviz(freedom):
    arviz = pytest.importorskip("arviz")
    log_weights = np.random.default_rng(0).standard_t(freedom, 900)
    expected, k = arviz.psislw(log_weights.copy())
    weights, found = pareto_smooth(log_weights)
    assert found == pytest.approx(k, abs=1e-6)
    assert weights == pytest.approx(np.exp(expected), rel=1e-5)


def test_proposal_density_is_scipys_t():
    root = np.array([[2.0, 0], [0.7, 0.5]])
    proposal = Student(np.array([1.0, -2.0]), root)
    points = proposal.sample(20_000, np.random.default_rng(0))
    expected = stats.multivariate_t(proposal.mean, root @ root.T, df=FREEDOM)
    assert np.ptp(proposal.log_density(points) - expected.logpdf(points)) < 1e-9
    assert np.cov(points.T) == pytest.approx(root @ root.T * FREEDOM / (FREEDOM - 2), rel=0.06)
