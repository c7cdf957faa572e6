import numpy as np
import pytest
from mocks import PLAIN, TRUTH, assert_agree, assert_recovers, galaxy, light, star
from scipy import ndimage

import astrobnn
from astrobnn.images.inputs import Keywords, observe
from astrobnn.images.scatter import pixel_scatter
from astrobnn.plugins.lsbg.neighbors import Smoother, first_mask


@pytest.mark.parametrize(
    ("x", "y", "flux"), [(50, 12, 2e4), (38, 35, 500), (24, 37, 70), (35, 31, 1500)]
)
def test_stars_are_masked_near_and_far_bright_and_faint(x, y, flux):
    posterior = astrobnn.fit(galaxy(extra=star(x, y, flux)))
    assert posterior.mask[y, x]
    assert_recovers(posterior)


def test_a_brighter_galaxy_nearby_is_not_taken_for_the_target():
    posterior = astrobnn.fit(galaxy(extra=light(x_0=52, y_0=48, r_eff_pix=4, flux=9000), flux=900))
    assert_recovers(posterior, TRUTH | {"flux": 900})
    assert 0 < posterior.diagnostics["masked_light"] < 0.5


@pytest.mark.parametrize(
    "changes",
    [{"flux": 250}, {"x_0": 47, "y_0": 20}, {"n": 4, "flux": 5e4}, {"r_eff_pix": 25, "flux": 9000}],
)
def test_a_lone_target_is_kept_whole(changes):
    posterior = astrobnn.fit(galaxy(**changes))
    assert posterior.diagnostics["masked_light"] < 0.03
    assert_recovers(posterior, TRUTH | changes)


@pytest.mark.parametrize(("centre", "masked"), [((32.3, 30.8), True), ((38.5, 34), False)])
def test_a_compact_peak_is_an_interloper_only_if_the_fit_is_centred_elsewhere(centre, masked):
    band = observe(galaxy(extra=star(38, 34, 900), flux=1200), Keywords())
    assert first_mask(Smoother(band), lambda mask: centre)[34, 38] == masked


def test_the_users_mask_is_always_honoured():
    image = galaxy()
    image.mask = np.hypot(*(np.indices(image.shape) - 31)) < 4
    image.data[image.mask] = 1e4
    posterior = astrobnn.fit(image)
    assert posterior.mask[image.mask].all()
    assert_recovers(posterior)


def test_white_noise_is_left_alone():
    measured = astrobnn.fit(galaxy())
    assert not measured.diagnostics["noise_correlated"]
    assert_agree(astrobnn.fit(galaxy(), **PLAIN), measured, widths=0.12)


@pytest.mark.parametrize("factor", [1e-3, 0.5, 30])
def test_errors_that_are_wrong_by_a_factor_change_nothing(factor):
    image = galaxy()
    image.uncertainty.array *= factor
    posterior = astrobnn.fit(image)
    assert posterior.diagnostics["noise_scale"] == pytest.approx(1 / factor, rel=0.07)
    assert_agree(astrobnn.fit(galaxy()), posterior, sigmas=0.1)


@pytest.mark.parametrize(
    "sky", [np.linspace(-4, 4, 64), -3.0, 1e4, np.linspace(-9, 9, 64)[:, None] - 5]
)
def test_a_sloping_or_offset_sky_biases_nothing(sky):
    assert_agree(
        astrobnn.fit(galaxy()), astrobnn.fit(galaxy(extra=sky)), TRUTH, sigmas=0.7, widths=0.5
    )


def test_structure_is_measured_on_its_own_scale():
    # Smoothing with a Gaussian of 6 / sqrt(2) gives a correlation length of 6.
    lumps = ndimage.gaussian_filter(
        np.random.default_rng(5).normal(size=(128, 128)), 6 / 2**0.5, mode="wrap"
    )
    image = galaxy(extra=0.5 * lumps / lumps.std(), shape=(128, 128), x_0=64, y_0=64)
    structure = astrobnn.fit(image, mask_neighbors=False).diagnostics["sky_structure"]
    assert max(structure, key=structure.get) == "6 pix"
    assert structure["6 pix"] == pytest.approx(0.5, rel=0.3)


def test_pixel_scatter_ignores_sources_and_survives_whole_numbers():
    rng, none = np.random.default_rng(0), np.zeros((64, 64), bool)
    assert pixel_scatter(galaxy(extra=star(10, 10, 1e4)).data, none) == pytest.approx(1, rel=0.06)
    assert pixel_scatter(np.round(rng.normal(0, 1.5, (64, 64))), none) == pytest.approx(
        1.53, rel=0.05
    )
