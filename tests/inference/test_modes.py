"""Marginalised modes and their strengths, against dense Gaussian algebra."""

import numpy as np
import pytest
from mocks import galaxy
from scipy import optimize, stats

import astrobnn
from astrobnn import Variance
from astrobnn.contract.likelihood import Block, Modes
from astrobnn.inference import evidence, search
from astrobnn.inference.marginal import Marginal


def system(seed, unit=1.0):
    """Two overlapping terms on twelve modes, and data drawn from them."""
    rng = np.random.default_rng(seed)
    columns, root = rng.normal(size=(12, 200)) / unit, rng.normal(size=(8, 5))
    terms = Variance("a", 0, np.eye(6), typical=unit**2), Variance("b", 4, root @ root.T, unit**2)
    data = rng.normal(0, 0.5 * unit, 12) @ columns + rng.normal(size=200)
    return Modes(columns, terms), data


def prior(modes, strengths):
    total = np.zeros((12, 12))
    for term in modes.variances:
        total[term.modes, term.modes] += strengths[term.name] * term.shape
    return total


def dense(modes, strengths):
    return np.eye(200) + modes.columns.T @ prior(modes, strengths) @ modes.columns


@pytest.mark.parametrize("seed", range(4))
def test_products_and_draws_are_those_of_the_dense_covariance(seed):
    (modes, data), strengths, rng = system(seed), {"a": 0.3, "b": 0.02}, np.random.default_rng(0)
    marginal, inverse = Marginal.of(modes, strengths), np.linalg.inv(dense(modes, strengths))
    rows = np.vstack([data, rng.normal(size=200) * (np.arange(200) < 80)])
    expected = rows @ inverse @ rows.T
    assert marginal.products(rows) == pytest.approx(expected)
    blocks = [Block(slice(None), rows[:1]), Block(slice(80), rows[1:, :80])]
    gram, explained = marginal.block_products(blocks)
    assert gram[0] == pytest.approx(expected)

    draws = marginal.draw(np.repeat(explained[:, 0], 20_000, 0), slice(12), rng)
    gain = prior(modes, strengths) @ modes.columns @ inverse
    covariance = prior(modes, strengths) - gain @ modes.columns.T @ prior(modes, strengths)
    assert draws.mean(0) == pytest.approx(gain @ data, abs=0.003)
    assert np.cov(draws.T) == pytest.approx(covariance, abs=3e-4)


@pytest.mark.parametrize(("seed", "unit"), [(0, 1), (1, 1e-12), (2, 1e9)])
def test_the_strengths_maximise_the_evidence_in_any_units(seed, unit, monkeypatch):
    monkeypatch.setattr(evidence, "SETTLED", 1e-4)
    monkeypatch.setattr(evidence, "STEPS", 200)
    modes, data = system(seed, unit)

    def cost(logs):
        strengths = dict(zip("ab", np.exp(logs) * unit**2, strict=True))
        return -stats.multivariate_normal.logpdf(data, cov=dense(modes, strengths))

    found = evidence.tune(modes, data, np.zeros((1, 200)), {})
    best = optimize.minimize(cost, [-1, -3], method="Nelder-Mead")
    assert cost(np.log([found["a"], found["b"]]) - 2 * np.log(unit)) < best.fun + 0.01


def test_a_search_that_runs_out_of_rounds_is_flagged(monkeypatch):
    image = galaxy(extra=galaxy(1, r_eff_pix=3, x_0=37, flux=4e4).data, flux=2e5)
    assert "not_converged" not in astrobnn.fit(image, mask_neighbors=False, draws=100).flags
    monkeypatch.setattr(search, "ROUNDS", 1)
    assert "not_converged" in astrobnn.fit(image, mask_neighbors=False, draws=100).flags
