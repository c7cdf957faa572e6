"""Neighbours whose light reaches the target are fitted with it."""

import importlib.util

import numpy as np
import pytest
from astropy import units as u
from mocks import DATA, TRUTH, assert_agree, assert_recovers, galaxy, light, needs_data, star

import astrobnn

OTHER = {"x_0": 47, "y_0": 38, "r_eff_pix": 6, "n": 2, "ellip": 0.2, "theta": 120, "flux": 12000}


def assert_listed(listed, truth, sigmas=4):
    pulls = {name: (listed[name] - value) / listed[name + "_err"] for name, value in truth.items()}
    assert max(map(abs, pulls.values())) < sigmas, pulls


@pytest.mark.parametrize(("x", "y", "flux"), [(50, 12, 2e4), (38, 35, 1200), (35, 31, 1500)])
def test_a_bright_star_is_fitted_near_or_far(x, y, flux):
    posterior = astrobnn.fit(galaxy(extra=star(x, y, flux)))
    (listed,) = posterior.diagnostics["neighbors"]
    assert_recovers(posterior)
    assert listed["kind"] == "star" and not posterior.mask[y, x]
    assert_listed(listed, {"x_0": x, "y_0": y, "flux": flux})
    assert posterior.neighbors["n"].mask.all()


def test_a_galaxy_is_fitted_listed_drawn_and_stored(tmp_path):
    astrobnn.fit(galaxy(extra=light(**OTHER))).write(tmp_path / "post.fits")
    posterior = astrobnn.Posterior.read(tmp_path / "post.fits")
    assert_recovers(posterior)
    (listed,) = posterior.diagnostics["neighbors"]
    assert_listed(listed, OTHER)
    assert posterior.neighbors["x_0"][0] == listed["x_0"] * u.pix
    assert posterior.neighbors["mag"][0].value == pytest.approx(27 - 2.5 * np.log10(12000), abs=0.1)
    own, other = light(), light(**OTHER)
    expected = np.sum(own * other) / np.sum(own * (own + other))
    assert posterior.diagnostics["blendedness"] == pytest.approx(expected, rel=0.15)
    assert posterior.image("residual").data.std() == pytest.approx(1, rel=0.05)
    assert not posterior.flags
    outlines = posterior.plot_fit().axes[0].patches
    assert outlines[1].get_xy().mean(0) == pytest.approx([47, 38], abs=0.3)


def test_a_neighbours_uncertainty_is_in_the_targets():
    alone, beside = (astrobnn.fit(galaxy(extra=extra)) for extra in (0, light(**OTHER)))
    assert beside.draws["flux"].std() > 1.3 * alone.draws["flux"].std()
    assert len(alone.neighbors) == 0 and len(beside.neighbors) == 1


def test_a_faint_target_on_the_shoulder_of_a_bright_galaxy_is_the_one_that_is_fitted():
    bright = OTHER | {"x_0": 44, "y_0": 33, "n": 1, "r_eff_pix": 5, "flux": 5e4}
    posterior = astrobnn.fit(galaxy(extra=light(**bright)))
    assert_recovers(posterior)
    assert posterior.draws["flux"].std() < 0.15 * TRUTH["flux"]


def test_a_neighbour_may_have_its_centre_off_the_stamp():
    giant = {"x_0": 70, "y_0": 40, "r_eff_pix": 14, "n": 2, "flux": 1e5}
    posterior = astrobnn.fit(galaxy(extra=light(**giant)))
    assert_recovers(posterior)
    assert posterior.diagnostics["neighbors"][0]["x_0"] > 64


def test_two_neighbours_that_face_each_other_are_not_a_bar():
    facing = sum(light(x_0=32 + s * 9, y_0=31 - s * 9, r_eff_pix=2, flux=700) for s in (1, -1))
    assert_recovers(astrobnn.fit(galaxy(extra=facing)))


def test_a_crowd_is_fitted_up_to_a_bound_and_the_rest_is_masked():
    places = (45, 40), (20, 42), (33, 12), (50, 24), (12, 22), (30, 52), (54, 50), (46, 9), (8, 36)
    crowd = sum(star(x, y, 3000 + 100 * x) for x, y in places)
    posterior = astrobnn.fit(galaxy(extra=crowd))
    assert posterior.diagnostics["n_neighbors"] == 6 and posterior.mask.any()
    assert_recovers(posterior)


@pytest.mark.parametrize("reference", [None, "r"])
def test_a_neighbour_of_another_colour_leaves_the_targets_alone(reference):
    bands = {
        "g": galaxy(1, light(**OTHER | {"flux": 3000}), flux=2000),
        "r": galaxy(2, light(**OTHER)),
    }
    posterior = astrobnn.fit(bands, reference_band=reference)
    assert_recovers(posterior, {"g-r": 2.5 * np.log10(1.25), "r_eff_pix": 7})
    assert_listed(posterior.diagnostics["neighbors"][0], {"flux_g": 3000, "flux_r": 12000})


def test_counts_are_fitted_with_their_neighbour():
    counts = np.random.default_rng(0).poisson((light() + light(**OTHER)).clip(0) + 2)
    posterior = astrobnn.fit(counts, gain=1, psf=galaxy().psf)
    assert posterior.diagnostics["n_neighbors"] == 1
    assert_recovers(posterior)


def test_a_catalogue_says_how_blended_each_row_is():
    shape = 64, 160
    extra = light(shape, **OTHER | {"flux": 5000}) + light(shape, x_0=125)
    table = astrobnn.fit_catalog(galaxy(0, extra, shape), {"x": [32, 47, 125], "y": [31, 38, 31]})
    assert list(table["n_neighbors"]) == [1, 1, 0] and not any(table["flags"])
    assert table["blendedness"][0] > table["blendedness"][1] > table["blendedness"][2] == 0
    assert table["flux"].value == pytest.approx([2500, 5000, 2500], rel=0.15)


def test_the_network_alone_sees_the_image_without_the_neighbours():
    image = galaxy(extra=light(**OTHER))
    posterior = astrobnn.fit(image, refine=False)
    assert np.median(posterior.draws["flux"]) == pytest.approx(TRUTH["flux"], rel=0.2)
    assert np.array_equal(posterior.arrays["data"], image.data)
    assert posterior.image("residual").data.std() < 1.3


@pytest.mark.skipif(not importlib.util.find_spec("pyimfit"), reason="needs the extra [imfit]")
def test_imfit_fitting_both_at_once_agrees_with_the_neighbour_integrated_out():
    image, plain = galaxy(extra=light(**OTHER)), {"noise": "white", "nucleus": False}
    found = astrobnn.fit(image, backend="pyimfit", rounds=25, **plain)
    assert_agree(astrobnn.fit(image, **plain), found, ["r_eff", "n", "ellip", "mag"], 0.8, 0.5)
    assert_listed(found.diagnostics["neighbors"][0], OTHER, 5)


@needs_data
def test_three_real_galaxies_are_fitted_together():
    path = DATA / "galaxies" / "hst_group"
    image = astrobnn.read(f"{path}.fits.gz", error=f"{path}_rms.fits.gz", psf=f"{path}_psf.fits.gz")
    posterior = astrobnn.fit(image, draws=200)
    places = sorted((n["x_0"], n["y_0"]) for n in posterior.diagnostics["neighbors"])
    assert np.ravel(places) == pytest.approx([138.6, 89.2, 179.3, 63], abs=1)
    left = np.abs(posterior.image("residual").data)[~posterior.mask].sum()
    assert left < 0.2 * posterior.arrays["neighbors"].sum() and not posterior.flags
