from functools import cache

import numpy as np
import pytest
from astropy import constants, units as u
from astropy.cosmology import LambdaCDM
from astropy.io import fits
from astropy.table import Table
from astropy.wcs import WCS
from lens_images import TRUTH, lens_image
from lenstronomy.Cosmo.lens_cosmo import LensCosmo
from mocks import DATA, needs_data

import astrobnn
from astrobnn.plugins import lens
from astrobnn.plugins.lens import field

#: On the brightest arc: x and y in arcsec, and the strength.
HALO = 0.95, -0.1, 0.05


def fit(image, **keywords):
    return astrobnn.fit(image, "lens", **keywords)


@cache
def plain():
    return fit(lens_image()[0])


@cache
def with_halo():
    return fit(lens_image(halo=HALO)[0], z_lens=0.2, z_source=0.8)


def assert_holds(post, truth, sigmas=3):
    for name, value in truth.items():
        assert abs(np.median(post.draws[name]) - value) < sigmas * post.draws[name].std(), name


def radius(post):
    return np.median(post.draws["einstein_radius"])


def test_the_smooth_model_is_lenstronomys():
    post = plain()
    assert_holds(post, TRUTH | {"magnification": lens_image()[1]})
    widest = {"einstein_radius": 0.02, "slope": 0.15, "q": 0.05, "theta": 8, "shear": 0.025}
    assert all(post.draws[name].std() < most for name, most in widest.items())
    assert not post.flags and post.diagnostics["log_bayes_factor"] < 3
    assert lens.subhaloes(post)["significance"][0] < 5
    residual = post.image("residual")
    assert residual.data[~residual.mask].std() == pytest.approx(1, abs=0.08)


def test_the_spectrum_is_the_networks_with_the_evidence_beside_it():
    alone, both = (fit(lens_image(side=110)[0], refine=refine) for refine in (False, True))
    assert both.diagnostics["spectrum_from"] == "network" and "slope" not in alone
    assert np.array_equal(both.draws["power"], alone.draws["power"])
    evidence = both.arrays["log_evidence"]
    assert evidence[-1, 0] < -50 and abs(evidence[0, -1]) < 1  # the roughest field, the smoothest
    assert "beta" in lens.population([plain(), both, alone])


@pytest.mark.parametrize(
    "changes",
    [
        {"scale": 0.11, "side": 40},
        {"scale": 0.02, "side": 190},
        {"scale": 0.1, "side": 130, "radius": 3.6},
        {"galaxy": 0},
    ],
)
def test_lenses_that_the_network_does_not_know_are_fitted(changes):
    post = fit(lens_image(**changes)[0])
    assert radius(post) == pytest.approx(changes.get("radius", 1), rel=0.02)
    assert_holds(post, {"slope": TRUTH["slope"], "q": TRUTH["q"]})
    assert post.diagnostics["spectrum_from"] == "likelihood" and not post.flags
    assert post.diagnostics["lens_light"] == ("galaxy" not in changes)


def test_what_is_not_substructure_is_not_taken_for_it():
    image = lens_image(correlation=0.55)[0]
    rows, columns = np.indices(image.shape)
    image.data += 25 * np.exp(-((columns - 66) ** 2 + (rows - 30) ** 2) / 12)
    hits = np.random.default_rng(0).integers(15, 65, (2, 12))
    image.data[tuple(hits)] += 40
    image.uncertainty.array[:] = 0.7
    image.psf = image.psf**1.5
    post = fit(image)
    assert_holds(post, TRUTH)
    found = post.diagnostics
    assert found["log_bayes_factor"] < 4 and found["subhalo_significance"] < 5
    assert found["noise_level"] == pytest.approx(1 / 0.7, rel=0.08)
    assert found["noise_correlation"] == pytest.approx(0.36, abs=0.07)
    assert found["companions"] >= 1 and found["psf_blur"] > 0.2
    left, top = post.meta["stamp"]["corner"]
    assert post.mask[hits[0] - top, hits[1] - left].mean() > 0.8


def test_a_subhalo_is_found_in_the_inputs_pixels():
    best = lens.subhaloes(with_halo())[0]
    place = (np.array([best["x"], best["y"]]) - 39.5) * 0.05
    assert np.hypot(*(place - HALO[:2])) < 0.15 and best["significance"] > 5
    assert best["strength"].to_value(u.arcsec) == pytest.approx(HALO[2], rel=0.5)
    limits = lens.subhalo_limits(plain())
    left, top = plain().meta["stamp"]["corner"]
    assert limits.unit == u.arcsec and limits.data[38 - top, 58 - left] < HALO[2]
    assert lens.subhalo_limits(with_halo()).unit == u.Msun


def test_masses_match_lenstronomy():
    cosmology = LambdaCDM(70, 0.3, 0.6)
    theirs, post = LensCosmo(0.2, 0.8, cosmology), with_halo()
    table = lens.physical(post, cosmology=cosmology)
    angle = post.draws["einstein_radius"][0]
    assert table["einstein_mass"][0].value == pytest.approx(theirs.mass_in_theta_E(angle), rel=1e-3)
    assert table["einstein_radius"][0].to_value(u.Mpc) == pytest.approx(
        theirs.arcsec2phys_lens(angle), rel=1e-3
    )
    best = lens.subhaloes(post, cosmology=cosmology)[0]
    # A truncated isothermal sphere holds π σ² r / G.
    speed = theirs.sis_theta_E2sigma_v(best["strength"].value) * u.km / u.s
    expected = np.pi * speed**2 * best["tidal_radius"] / constants.G
    assert best["mass"].value == pytest.approx(expected.to_value(u.Msun), rel=2e-3)


def test_the_convergence_power_is_its_variance_in_each_e_fold():
    rng, waves = np.random.default_rng(0), field.WAVENUMBER
    band = (waves > 10 / np.e**0.25) & (waves < 10 * np.e**0.25)
    potentials = np.fft.fft2([field.random_field(rng, -3, 6) for _ in range(50)])
    variance = np.fft.ifft2(potentials * np.where(band, waves**2 / 2, 0)).real.var()
    assert field.convergence_power(-3, 6, 2 * np.pi / 10) == pytest.approx(2 * variance, rel=0.1)


def test_a_stored_fit_keeps_its_images_and_its_figure(tmp_path):
    with_halo().write(tmp_path / "lens.fits")
    post = astrobnn.Posterior.read(tmp_path / "lens.fits")
    assert np.array_equal(lens.subhaloes(post)["mass"], lens.subhaloes(with_halo())["mass"])
    assert np.array_equal(post.image("source").data, with_halo().image("source").data)
    shown = [ax for ax in post.plot_fit().axes if ax.get_title()]
    assert len(shown) == 6 and shown[2].collections  # the critical curve


def test_the_source_has_the_flux_that_the_magnification_implies():
    source, arcs = plain().image("source"), plain().image("arcs")
    ratio = arcs.data.sum() * 0.05**2 / (source.data.sum() * source.meta["PIXSCALE"] ** 2)
    assert ratio == pytest.approx(np.median(plain().draws["magnification"]), rel=0.15)


def test_the_fit_does_not_depend_on_units_or_on_the_cutout():
    image = lens_image()[0]
    image.data = np.pad(np.rot90(image.data) * 1e-19, ((30, 0), (0, 20)), constant_values=np.nan)
    image.uncertainty = type(image.uncertainty)(np.full(image.shape, 1e-19))
    image.wcs = WCS(naxis=2)
    image.wcs.wcs.ctype, image.wcs.wcs.cdelt = ["RA---TAN", "DEC--TAN"], [0.05 / 3600] * 2
    post = fit(image)
    assert_holds(
        post,
        TRUTH
        | {"theta": 120, "shear_angle": 10 + 180 * (np.median(post.draws["shear_angle"]) > 90)},
    )
    assert (post.diagnostics["lens_x"], post.diagnostics["lens_y"]) == pytest.approx(
        (39.5, 69.5), abs=0.6
    )
    stamp = post.image("data")
    place = image.wcs.world_to_pixel(stamp.wcs.pixel_to_world(0, 0))
    assert place == pytest.approx(post.meta["stamp"]["corner"], abs=1e-3)


def test_priors_hold_the_smooth_model():
    image = lens_image(0.11, 40)[0]
    post = fit(image, priors={"slope": 2, "einstein_radius": (1.0, 1.2)})
    assert set(post.draws["slope"]) == {2} and 1 <= post.draws["einstein_radius"].min() < 1.005
    with pytest.raises(astrobnn.InputError, match="q takes no prior"):
        fit(image, priors={"q": 0.8})


def test_a_wrong_smooth_model_is_flagged():
    post = fit(lens_image()[0], priors={"einstein_radius": 1.5})
    assert post.flags & {"lens.poor_fit", "lens.ambiguous"}


@pytest.mark.parametrize("seed", range(4))
def test_an_image_of_noise_or_of_nothing_is_flagged(seed):
    rng = np.random.default_rng(seed)
    image = rng.normal(size=rng.integers(24, 70, 2)) * (seed > 0)
    image = astrobnn.Observation(
        image,
        np.ones_like(image),
        rng.random(image.shape) < seed / 20,
        None,
        rng.uniform(0.06, 0.2),
    )
    assert "lens.no_arcs" in fit(image).flags


def test_emcee_agrees_with_the_default():
    image, priors = lens_image(0.11, 40)[0], {"log_variance": -4.5, "beta": 6}
    default, chain = (
        fit(image, priors=priors),
        fit(image, backend="emcee", priors=priors, max_steps=150),
    )
    assert chain.diagnostics["sampler"] == "mcmc"
    for name in "einstein_radius", "slope", "q", "shear":
        ours, theirs = default.draws[name], chain.draws[name]
        assert abs(theirs.mean() - ours.mean()) < 0.6 * ours.std()
        assert theirs.std() == pytest.approx(ours.std(), rel=0.3)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: fit(lens_image()[0], z_lens=0.5, z_source=0.3), "z_lens < z_source"),
        (lambda: lens.subhaloes(plain(), z_lens=0.5), "Give both"),
        (lambda: lens.physical(plain()), "need redshifts"),
        (lambda: lens.subhaloes(fit(lens_image()[0], refine=False)), "refine on"),
        (lambda: fit(lens_image()[0], pixel_scale=5), "not resolved"),
        (lambda: fit(lens_image()[0], pixel_scale=0.005), "no room for a ring"),
    ],
)
def test_mistakes_are_explained(call, message):
    with pytest.raises(astrobnn.InputError, match=message):
        call()


@needs_data
@pytest.mark.parametrize("name", ["J0232-0408", "J1318-0104", "J1349+3612", "J0214-0405"])
def test_real_lenses_match_their_published_radii(name):
    models = Table.read(DATA / "more_lenses" / "models.csv")
    (model,) = models[models["name"] == name]
    assert radius(fit(DATA / "more_lenses" / model["file"])) == pytest.approx(
        model["theta_E"], rel=0.05
    )


@needs_data
def test_the_euclid_lens_has_clean_residuals():
    with fits.open(DATA / "lenses" / "euclid_q1.fits") as hdus:
        data, error, psf = (
            hdus[f"VIS_{name}"].data.astype(float) for name in ("BGSUB", "RMS", "PSF")
        )
    post = fit(astrobnn.Observation(data, error, error > 1e10, astrobnn.PSF(psf), 0.1))
    assert not post.flags and post.diagnostics["ring_chi2"] < 1.25
