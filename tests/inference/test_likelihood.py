import numpy as np
import pytest
from mocks import PLAIN, TRUTH, galaxy, light, star
from scipy import special, stats

import astrobnn
from astrobnn.inference.amplitudes import truncated_normal
from astrobnn.plugins.lsbg import structure_prior
from astrobnn.scene.bins import bin_edges

SHAPE = {name: value for name, value in TRUTH.items() if name != "flux"}


def assert_matches_grid(draws, grid, log_density):
    weights = np.exp(log_density - np.max(log_density))
    mean = np.average(grid, weights=weights)
    width = np.sqrt(np.average((grid - mean) ** 2, weights=weights))
    assert draws.mean() == pytest.approx(mean, abs=0.25 * width)
    assert draws.std() == pytest.approx(width, rel=0.12)


@pytest.mark.parametrize("backend", ["bnn", "emcee"])
def test_posterior_matches_a_grid_of_galsim_models(backend):
    image = galaxy(flux=400)
    image.mask = np.random.default_rng(1).random(image.shape) < 0.1
    radii, fluxes = np.linspace(5, 10, 26), np.linspace(250, 600, 71)
    shapes = np.array([light(r_eff_pix=r, flux=1)[~image.mask] for r in radii])
    log_density = -0.5 * np.sum((image.data[~image.mask] - fluxes[:, None, None] * shapes) ** 2, -1)
    log_density -= np.log(np.outer(fluxes, radii))
    priors = {name: value for name, value in SHAPE.items() if name != "r_eff_pix"} | {"sky": 0}
    draws = astrobnn.fit(image, backend=backend, priors=priors, **PLAIN).draws
    radius, flux = np.meshgrid(radii, fluxes)
    assert_matches_grid(draws["r_eff_pix"], radius, log_density)
    assert_matches_grid(draws["flux"], flux, log_density)


@pytest.mark.parametrize("backend", ["bnn", "emcee"])
def test_an_undetected_nucleus_is_averaged_over_as_on_a_grid_of_galsim_models(backend, monkeypatch):
    monkeypatch.setattr(structure_prior, "CORE", 0.02)
    monkeypatch.setattr(structure_prior, "CORE_FIRMNESS", np.inf)
    point = star(TRUTH["x_0"], TRUTH["y_0"], 1000)
    image = galaxy(extra=0.012 * point, flux=1000)
    indices, shares = np.linspace(0.6, 2.0, 29), np.linspace(-0.06, 0.06, 25)

    def model(n, share):
        # The core is part of the flux, and r_eff holds half of all of that.
        inside = special.gammaincinv(2 * n, [0.5, (0.5 - share) / (1 - share)])
        radius = TRUTH["r_eff_pix"] * (inside[0] / inside[1]) ** n
        return light(n=n, r_eff_pix=radius, flux=1000 * (1 - share)) + share * point

    log_density = np.array(
        [[-0.5 * np.sum((image.data - model(n, share)) ** 2) for share in shares] for n in indices]
    )
    log_density += stats.norm.logpdf(shares, structure_prior.CORE_MEAN, 0.02) - np.log(
        indices[:, None]
    )
    priors = {name: value for name, value in SHAPE.items() if name != "n"} | {
        "sky": 0,
        "flux": 1000,
    }
    posterior = astrobnn.fit(image, backend=backend, priors=priors, **PLAIN | {"nucleus": None})
    assert_matches_grid(posterior.draws["n"], indices[:, None] + 0 * shares, log_density)
    weights = np.exp(log_density - log_density.max()).sum(0)
    expected = np.average(np.heaviside(np.round(shares - 0.01, 9), 0.5), weights=weights)
    assert 0.2 < expected < 0.8 and "flux_nucleus" not in posterior
    assert posterior.diagnostics["nucleus_probability"] == pytest.approx(expected, abs=0.08)


@pytest.mark.parametrize("gain", [1, 4])
def test_poisson_likelihood_holds_at_a_photon_in_ten_pixels(gain):
    shape = light(psf=None, flux=1).clip(0)
    counts = np.random.default_rng(2).poisson(150 * shape + 0.1)
    fluxes = np.linspace(80, 240, 161)
    log_density = stats.poisson.logpmf(counts, fluxes[:, None, None] * shape + 0.1).sum(
        (1, 2)
    ) - np.log(fluxes)
    draws = astrobnn.fit(
        counts / gain, gain=gain, priors=SHAPE | {"sky": 0.1 / gain}, **PLAIN
    ).draws
    assert_matches_grid(gain * draws["flux"], fluxes, log_density)


@pytest.mark.parametrize(("low", "high"), [(-1, 2), (8, 9), (-40, -30), (0, np.inf)])
def test_truncated_normal_matches_scipy_far_into_the_tails(low, high):
    z, log_density = truncated_normal(
        np.full(2000, low, float), np.full(2000, high, float), np.random.default_rng(0)
    )
    assert stats.kstest(z, stats.truncnorm(low, high).cdf).pvalue > 1e-3
    assert log_density - 0.5 * np.log(2 * np.pi) == pytest.approx(
        stats.truncnorm.logpdf(z, low, high)
    )


def test_bins_always_cover_every_pixel_once():
    rng = np.random.default_rng(0)
    for pixels in rng.integers(12, 2048, 300).tolist() + list(range(28, 70)):
        edges = bin_edges(pixels, rng.uniform(-1, pixels, 3), rng.uniform(2, 500, 3), 32)
        assert (len(edges), edges[0], edges[-1]) == (33, 0, pixels)
        assert np.diff(edges).min() >= 0
