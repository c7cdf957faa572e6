import numpy as np
import pytest
from mocks import PLAIN, TRUTH, assert_agree, assert_recovers, galaxy, light, star
from scipy import ndimage

import astrobnn
from astrobnn.images.inputs import Keywords, observe
from astrobnn.images.scatter import pixel_scatter
from astrobnn.plugins.lsbg.deblending import Segments, first_mask
from astrobnn.plugins.lsbg.detection import Smoother


@pytest.mark.parametrize(("x", "y", "flux"), [(58, 6, 300), (24, 37, 70), (38, 35, 300)])
def test_faint_stars_are_masked_near_and_far(x, y, flux):
    posterior = astrobnn.fit(galaxy(extra=star(x, y, flux)))
    assert posterior.mask[y, x] and not posterior.diagnostics["neighbors"]
    assert_recovers(posterior)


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
    assert first_mask(Segments.of(Smoother(band)), lambda mask: (*centre, 0)).mask[34, 38] == masked


def test_the_users_mask_is_always_honoured():
    image = galaxy()
    image.mask = np.hypot(*(np.indices(image.shape) - 31)) < 4
    image.data[image.mask] = 1e4
    posterior = astrobnn.fit(image)
    assert posterior.mask[image.mask].all()
    assert_recovers(posterior)


def test_white_noise_is_left_alone():
    measured = astrobnn.fit(galaxy(), structure=False, nucleus=False, psf_error=0)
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


def test_sky_is_the_level_at_the_galaxy():
    slope = np.linspace(0, 9, 96)
    posterior = astrobnn.fit(galaxy(extra=slope, shape=(64, 96), x_0=38.0))
    assert_recovers(posterior, {"sky": slope[38]})
    assert posterior.draws["sky"].std() < 0.1


@pytest.mark.parametrize("size", [None, 160])
def test_a_dwarf_beside_a_giant_is_the_one_that_is_fitted(size):
    shape = 160, 160
    giant = light(shape, x_0=135, y_0=85, r_eff_pix=22, n=3, flux=3e5)
    image = galaxy(0, giant, shape, x_0=80.2, y_0=79.6)
    row = astrobnn.fit_catalog(image, {"x": [80], "y": [80]}, size=size)[0]
    assert row["r_eff_pix"].value == pytest.approx(7, rel=0.15) and not row["flags"]


def test_a_giant_is_in_the_model_and_the_data_stay_as_they_were():
    image = galaxy(0, light(x_0=70, y_0=40, r_eff_pix=14, n=2, flux=1e5))
    posterior = astrobnn.fit(image)
    assert np.array_equal(posterior.arrays["data"], image.data)
    assert posterior.image("residual").data[~posterior.mask].std() == pytest.approx(1, rel=0.1)


def test_a_row_on_empty_sky_does_not_take_its_neighbour_in_silence():
    row = astrobnn.fit_catalog(galaxy(flux=2e4), {"x": [46], "y": [20]}, size=64)[0]
    assert {"off_target", "lsbg.no_galaxy"} & set(row["flags"].split(","))


def test_a_centre_on_bad_pixels_is_flagged_in_a_plain_call():
    image = galaxy()
    image.data[29:34, 30:35] = np.nan
    assert "bad_pixels" in astrobnn.fit(image).flags
