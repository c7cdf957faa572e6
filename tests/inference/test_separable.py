import numpy as np
import pytest
from scipy import optimize, stats

from astrobnn.inference.separable import LinearFit, Quadratic, descend_separable
from astrobnn.inference.spectra import Eliminated, Spectrum


def system(seed, terms, size=40):
    rng = np.random.default_rng(seed)
    return rng.normal(size=(terms, size)), 2 * rng.normal(size=size), rng.uniform(0.2, 2, terms)


def covariance(columns, widths):
    return np.eye(columns.shape[1]) + (columns.T * widths**2) @ columns


def log_evidence(columns, data, widths):
    return stats.multivariate_normal(cov=covariance(columns, widths)).logpdf(data)


@pytest.mark.parametrize("seed", range(5))
def test_a_linear_fit_matches_the_gaussian_of_the_data(seed):
    columns, data, widths = system(seed, 3 + 15 * seed)
    fit = LinearFit.of(columns, data, widths)
    expected = -2 * log_evidence(columns, data, widths) - len(data) * np.log(2 * np.pi)
    assert fit.cost == pytest.approx(expected, rel=1e-4)
    tangents = system(seed + 100, 4)[0]
    rows = fit.unexplained(tangents)
    products = tangents @ np.linalg.solve(covariance(columns, widths), tangents.T)
    assert rows @ rows.T == pytest.approx(products, abs=1e-3)


@pytest.mark.parametrize("seed", range(5))
def test_a_spectrum_has_the_evidence_and_the_posterior_of_the_whole_system(seed):
    columns, data, widths = system(seed, 12)
    mean, point = np.array([0.3, -0.2]), np.random.default_rng(seed).normal(size=12)
    cost = Quadratic(columns @ columns.T, columns @ (data - point @ columns))
    smooth = Eliminated.of(cost, point, mean, widths[:2])
    spectrum = Spectrum.of(smooth.rest, widths[2:])
    left = data - mean @ columns[:2]
    none, weak = (widths * np.append([1, 1], [share] * 10) for share in (0, 0.1))
    expected = log_evidence(columns, left, weak) - log_evidence(columns, left, none)
    assert spectrum.log_evidence(np.array([0.01]))[0] == pytest.approx(expected, abs=1e-3)

    rng = np.random.default_rng(0)
    draws = smooth.draw(spectrum.draw(np.full(20_000, 0.01), rng), rng)
    posterior = np.linalg.inv(columns @ columns.T + np.diag(weak**-2))
    assert draws.mean(0) == pytest.approx(mean + (posterior @ columns @ left)[:2], abs=0.01)
    assert draws.var(0) == pytest.approx(posterior.diagonal()[:2], rel=0.05)


def test_the_descent_recovers_from_a_hessian_that_is_far_off():
    class Trial:
        def __init__(self, point):
            self.point, self.cost = point, optimize.rosen(point)
            self.pull = -optimize.rosen_der(point) / 2

    prior = np.zeros(2), np.full(2, 1e3)
    best = descend_separable(Trial(np.array([0.5, 0.0])), Trial, np.eye(2), prior, 200, 1e-10)
    assert best.point == pytest.approx([1, 1], abs=1e-3)
