"""Galaxies that are not one Sérsic profile. Their truths are sums over GalSim's pixels."""

import galsim
import numpy as np
import pytest
from astropy.nddata import CCDData, StdDevUncertainty
from mocks import (
    DATA,
    PLAIN,
    SEEING,
    TRUTH,
    assert_recovers,
    draw,
    galaxy,
    kernel,
    light,
    needs_data,
    star,
)
from scipy import ndimage

import astrobnn
from astrobnn.plugins.lsbg import structure
from astrobnn.plugins.lsbg.growth import half_light_radius
from astrobnn.plugins.lsbg.profile import Galaxy
from astrobnn.plugins.lsbg.simulator import blank

SIDE, CENTRE = 96, (47.3, 48.6)
DISC = galsim.Exponential(half_light_radius=9).shear(q=0.5, beta=30 * galsim.degrees)
BLOB = galsim.Gaussian(sigma=3, flux=0.08)
SHAPES = {
    "bulge and disc": 0.7 * DISC + galsim.DeVaucouleurs(half_light_radius=2.5, flux=0.3),
    "ring": galsim.Gaussian(sigma=10, flux=2) - galsim.Gaussian(sigma=7.5, flux=1.1) + BLOB * 3,
    "bar": DISC + galsim.Gaussian(sigma=4, flux=0.2).shear(q=0.3, beta=100 * galsim.degrees),
    "lumps": DISC + BLOB.shift(9, 4) + BLOB.shift(-7, -9) + BLOB.shift(-3, 6),
    "envelope": DISC.shear(q=0.4, beta=30 * galsim.degrees) + galsim.Gaussian(sigma=11, flux=0.3),
}


def half_light(image, step):
    """Of a square image about its middle, whose pixels are `step` apart."""
    radii = step * np.hypot(*(np.indices(image.shape) - (len(image) - 1) / 2)).ravel()
    order = np.argsort(radii)
    return np.interp(0.5, np.cumsum(image.ravel()[order]), radii[order])


def observed(profile, flux, seed=0):
    clean = draw(profile.withFlux(flux), *CENTRE, (SIDE, SIDE))
    image = galaxy(seed, clean, (SIDE, SIDE), flux=1e-6)
    fine = galsim.Convolve(profile.withFlux(1), galsim.Gaussian(sigma=0.15))
    radius = half_light(fine.drawImage(nx=500, ny=500, scale=0.2, method="no_pixel").array, 0.2)
    return image, {"flux_total": flux, "r_half_pix": radius}


@pytest.mark.parametrize("name", SHAPES)
def test_total_light_and_size_hold_for_any_shape(name):
    image, truth = observed(SHAPES[name], 3e4)
    posterior = astrobnn.fit(image, draws=400)
    assert_recovers(posterior, truth)
    assert posterior.draws["flux_total"].std() < 0.03 * 3e4
    assert posterior.diagnostics["masked_light"] < 0.03
    assert not posterior.diagnostics["nucleus"] and not posterior.diagnostics["noise_correlated"]
    assert posterior.flags <= {"prior_bound"}


def test_a_plain_fit_of_a_bulge_and_disc_is_far_off():
    image, truth = observed(SHAPES["bulge and disc"], 3e4)
    flux = astrobnn.fit(image, draws=200, **PLAIN).draws["flux_total"]
    assert abs(np.median(flux) - truth["flux_total"]) > 5 * flux.std()


def test_emcee_fits_the_same_structure():
    image, truth = observed(SHAPES["bar"], 1e4)
    first, second = (astrobnn.fit(image, backend=name) for name in ("bnn", "emcee"))
    for name in truth:
        a, b = first.draws[name], second.draws[name]
        assert abs(np.median(a) - np.median(b)) < 0.3 * a.std()
        assert b.std() == pytest.approx(a.std(), rel=0.2)


@pytest.mark.parametrize("seed", range(4))
def test_any_field_keeps_the_flux_and_the_radius_that_holds_half(seed):
    rng = np.random.default_rng(seed)
    modes = np.append([0, 0.05, 0, 0, np.log(9)], rng.normal(0, 0.3, len(structure.TERMS)))
    values = {"x_0": 200, "y_0": 200, "r_eff_pix": 14, "flux": 1.0}
    values |= {
        "n": rng.uniform(0.6, 1.6),
        "ellip": rng.uniform(0, 0.6),
        "theta": rng.uniform(0, 180),
    }
    scene = (astrobnn.Component(Galaxy(detailed=True), field=astrobnn.Field(modes)),)
    image = astrobnn.model_images(scene, values, blank((401, 401)))[0]
    y, x = np.indices(image.shape) - 200
    turned = (x + 1j * y) * np.exp(-1j * np.radians(values["theta"]))
    radius = np.hypot(turned.real, turned.imag / (1 - values["ellip"]))
    assert image.sum() == pytest.approx(1, abs=0.004)
    assert np.sum(image * np.clip(14.5 - radius, 0, 1)) == pytest.approx(0.5, abs=0.004)
    draws = {name: np.array([value]) for name, value in values.items()}
    assert half_light_radius(draws, modes[None], 0) == pytest.approx(half_light(image, 1), rel=0.01)


def test_the_half_light_radius_counts_the_nucleus():
    image = galaxy(extra=star(32.3, 30.8, 4000), flux=16000)
    profile = galsim.Sersic(1.2, half_light_radius=7 * 0.6**0.5, flux=0.8).shear(
        q=0.6, beta=0 * galsim.degrees
    )
    fine = (profile + galsim.Gaussian(sigma=0.3, flux=0.2)).drawImage(
        nx=400, ny=400, scale=0.1, method="no_pixel"
    )
    assert_recovers(
        astrobnn.fit(image), {"flux_total": 2e4, "r_half_pix": half_light(fine.array, 0.1)}
    )


@pytest.mark.parametrize(("flux", "error"), [(300, 1), (2e4, 1), (1e6, 1), (1e6, 1.03)])
def test_a_star_is_a_point_source_with_its_flux(flux, error):
    image = galaxy(extra=star(31.2, 33.6, flux, psf=SEEING.dilate(error)), flux=1e-6)
    posterior = astrobnn.fit(image)
    assert posterior.flags == {"lsbg.point_source"}
    assert posterior.diagnostics["sampler"] == "importance"
    assert np.median(posterior.draws["flux_total"]) == pytest.approx(
        flux, rel=0.005 + 1.5 * (error - 1), abs=30
    )


def test_a_small_galaxy_is_not_a_star():
    posterior = astrobnn.fit(galaxy(r_eff_pix=1.5))
    assert "lsbg.point_source" not in posterior.flags
    assert_recovers(posterior, TRUTH | {"r_eff_pix": 1.5})


def test_an_edge_on_disc_fits():
    truth = TRUTH | {"x_0": 47.3, "y_0": 48.6, "r_eff_pix": 18, "n": 1, "ellip": 0.94, "flux": 2e4}
    posterior = astrobnn.fit(galaxy(shape=(SIDE, SIDE), **truth))
    assert_recovers(posterior, truth)
    assert not posterior.flags and posterior.draws["ellip"].std() < 0.005


def test_photon_noise_that_the_errors_leave_out_is_measured():
    clean, truth = light(flux=3e5, n=2.5), TRUTH | {"flux": 3e5, "n": 2.5}
    data = np.random.default_rng(0).normal(clean, np.sqrt(1 + clean))

    def fit(variance):
        image = CCDData(data, unit="adu", uncertainty=StdDevUncertainty(variance**0.5))
        return astrobnn.fit(image, psf=kernel(), structure=False, nucleus=False)

    stated, whole = fit(np.ones_like(clean)), fit(1 + clean)
    assert_recovers(stated, truth)
    assert stated.draws["n"].std() == pytest.approx(whole.draws["n"].std(), rel=0.25)


@pytest.mark.parametrize("seed", range(3))
def test_a_fiftieth_of_a_count_a_pixel_fits(seed):
    counts = np.random.default_rng(seed).poisson(light(flux=60, r_eff_pix=4).clip(0) + 0.02)
    posterior = astrobnn.fit(counts, gain=1, psf=kernel(), draws=300)
    assert posterior.mask.mean() < 0.02
    assert_recovers(posterior, {"flux": 60, "sky": 0.02})


@needs_data
@pytest.mark.parametrize(
    ("name", "mag", "radius"),
    [
        ("G266033", 16.74, 1.90),
        ("G266662", 15.82, 3.02),
        ("G267489", 16.67, 3.69),
        ("G267525", 18.12, 1.86),
    ],
)
def test_bright_kids_galaxies_match_a_flexible_fit(name, mag, radius):
    posterior = astrobnn.fit(DATA / "gama" / f"{name}_kids.fits", draws=200)
    assert np.median(posterior.draws["mag_total"]) == pytest.approx(mag, abs=0.07)
    assert np.median(posterior.draws["r_half"]) == pytest.approx(radius, rel=0.08)
    assert not posterior.flags and posterior.diagnostics["masked_light"] < 0.15


@pytest.mark.parametrize("seed", range(2))
def test_a_lumpy_ring_around_a_bulge_is_the_galaxys_own(seed):
    y, x = np.indices((128, 128)) - 64
    radius, lumps = np.hypot(x, y / 0.8), np.random.default_rng(seed).normal(size=x.shape)
    ring = np.exp(-((radius - 24) ** 2) / 50 + 3 * ndimage.gaussian_filter(lumps, 3))
    disc = ndimage.gaussian_filter(ring + 0.3 * np.exp(-radius / 15), 1.5)
    bulge = {"x_0": 64, "y_0": 64, "r_eff_pix": 3.5, "n": 2, "ellip": 0.1, "flux": 4e4}
    posterior = astrobnn.fit(galaxy(seed, 1e5 * disc / disc.sum(), x.shape, **bulge), draws=200)
    assert np.median(posterior.draws["flux_total"]) == pytest.approx(1.4e5, rel=0.08)
    assert np.sum(disc[posterior.mask]) < 0.1 * disc.sum()
