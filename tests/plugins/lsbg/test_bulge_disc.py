"""A galaxy as a bulge and a disc."""

import importlib.util

import numpy as np
import pytest
from mocks import PLAIN, TRUTH, assert_agree, assert_recovers, galaxy, light, sersic, star, wcs

import astrobnn
from astrobnn.plugins.lsbg.growth import half_light_radius_of_parts

DISC = {"r_eff_pix": 9.0, "n": 1.0, "ellip": 0.5, "theta": 35.0, "flux": 14000.0}
BULGE = {"r_eff_pix": 2.5, "n": 4.0, "ellip": 0.2, "theta": 35.0, "flux": 6000.0}
BOTH = {"bulge_fraction": 0.3, "flux_total": 20000, "r_eff_pix_bulge": 2.5, "r_eff_disc": 2.25}
TWO = {"components": "bulge_disc", "priors": {"n_bulge": 4}}


def spiral(seed=0, extra=0.0, bulge=1.0):
    return galaxy(seed, extra + bulge * light(**BULGE), **DISC)


def true_r_half():
    both = sersic(DISC) + sersic(BULGE)
    return both.calculateHLR(size=1200, scale=0.1)


def test_both_parts_and_their_sum_are_recovered_and_shown():
    image = spiral()
    image.wcs = wcs()
    posterior = astrobnn.fit(image, **TWO)
    assert_recovers(
        posterior, BOTH | {"ellip_disc": 0.5, "pa_disc": 125, "r_half_pix": true_r_half()}
    )
    assert posterior.diagnostics["two_components"] and not posterior.flags
    assert posterior.draws["bulge_fraction"].std() < 0.06 and "n" not in posterior.units
    assert "bulge_fraction" in posterior.plot_fit().axes[1].artists[-1].txt.get_text()
    assert len(posterior.profile()) > 5


def test_the_half_light_radius_of_a_sum_is_galsims():
    parts = [{name: np.array([value]) for name, value in each.items()} for each in (DISC, BULGE)]
    found = half_light_radius_of_parts(parts, [part["flux"] for part in parts], 0, None)
    assert found[0] == pytest.approx(true_r_half(), rel=0.005)


def test_a_plain_disc_is_reported_as_one_and_stays_the_disc():
    posterior = astrobnn.fit(spiral(bulge=0), components="bulge_disc")
    assert "lsbg.one_component" in posterior.flags and not posterior.diagnostics["two_components"]
    assert np.median(posterior.draws["bulge_fraction"]) < 0.1
    assert (posterior.draws["r_eff_bulge"] <= posterior.draws["r_eff_disc"]).all()


@pytest.mark.parametrize(
    ("name", "prior", "low", "high"),
    [
        ("bulge_fraction", 0.3, 0.3, 0.3),
        ("bulge_fraction", (0.31, 0.33), 0.31, 0.33),
        ("mag_bulge", (17.5, 17.53), 17.5, 17.53),
        ("r_eff_bulge", (0.6, 0.62), 0.6, 0.62),
        ("n_disc", (0.5, 2), 0.8, 1.25),
    ],
)
def test_each_part_takes_priors(name, prior, low, high):
    posterior = astrobnn.fit(spiral(), components="bulge_disc", priors={"n_bulge": 4, name: prior})
    assert low - 1e-9 <= posterior.draws[name].min() <= posterior.draws[name].max() <= high + 1e-9
    assert_recovers(posterior, {"flux_total": 20000, "r_eff_disc": 2.25})


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"priors": {"n": 1}}, "no parameter 'n'"),
        ({"priors": {"bulge_fraction": 0.3, "mag_disc": 17}}, "not on both"),
        ({"refine": False}, "Leave refine on"),
        ({"components": "bar"}, "bulge_disc"),
    ],
)
def test_what_cannot_be_fitted_is_refused(keywords, message):
    with pytest.raises(astrobnn.InputError, match=message):
        astrobnn.fit(spiral(), **{"components": "bulge_disc"} | keywords)


def test_a_nucleus_is_fitted_if_asked_and_a_neighbour_unasked():
    extra = star(TRUTH["x_0"], TRUTH["y_0"], 1500) + star(44, 36, 8000)
    posterior = astrobnn.fit(spiral(extra=extra), nucleus=True, **TWO)
    assert_recovers(posterior, BOTH | {"flux_nucleus": 1500, "flux_total": 21500})
    assert posterior.diagnostics["n_neighbors"] == 1


@pytest.mark.parametrize("reference", [None, "i"])
def test_a_red_bulge_has_a_fraction_in_each_band(reference):
    bands = {"g": spiral(1, bulge=0.4), "i": spiral(2)}
    posterior = astrobnn.fit(bands, reference_band=reference, **TWO)
    truth = {
        "bulge_fraction_g": 2.4 / 16.4,
        "bulge_fraction_i": 0.3,
        "g-i": 2.5 * np.log10(20 / 16.4),
    }
    assert_recovers(posterior, truth)
    assert np.median(posterior.draws["r_half_g"]) > 1.05 * np.median(posterior.draws["r_half_i"])


@pytest.mark.parametrize(
    ("backend", "options", "sigmas", "widths"),
    [("emcee", {}, 0.25, 0.2), ("pyimfit", {"rounds": 15}, 1.5, 0.7)],
)
def test_the_other_backends_agree(backend, options, sigmas, widths):
    if backend == "pyimfit" and not importlib.util.find_spec("pyimfit"):
        pytest.skip("needs the extra [imfit]")
    ours, theirs = (
        astrobnn.fit(spiral(), **TWO, **PLAIN, **more)
        for more in ({}, {"backend": backend} | options)
    )
    assert_agree(ours, theirs, ["bulge_fraction", "r_eff_disc", "ellip_disc"], sigmas, widths)


@pytest.mark.skipif(not importlib.util.find_spec("pyimfit"), reason="needs the extra [imfit]")
def test_imfit_refuses_a_prior_on_the_fraction():
    with pytest.raises(astrobnn.InputError, match="cannot express"):
        astrobnn.fit(
            spiral(), backend="pyimfit", components="bulge_disc", priors={"bulge_fraction": 0.3}
        )


def test_a_catalogue_has_the_parts_columns_even_for_a_failed_row():
    table = astrobnn.fit_catalog(spiral(), {"x": [32, 900], "y": [31, 900]}, **TWO)
    assert float(table["bulge_fraction"].unmasked[0]) == pytest.approx(0.3, abs=0.1)
    assert "failed" in table["flags"][1] and "n" not in table.colnames
