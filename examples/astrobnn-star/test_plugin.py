"""Once this package is installed, all of astrobnn works with it."""

import numpy as np
import pytest
from astropy.modeling.models import Moffat2D
from click.testing import CliRunner

import astrobnn
from astrobnn.cli import main
from astrobnn.testing import CHECKS


def test_list_shows_both():
    output = CliRunner().invoke(main, ["list"]).output
    assert "astrobnn_star.star:Star" in output
    assert "astrobnn_star.laplace:Laplace" in output


@pytest.mark.parametrize("check", CHECKS)
def test_the_task_and_the_backend_conform(check):
    check("star", "laplace")


@pytest.mark.parametrize("check", CHECKS)
def test_the_backend_works_on_galaxies(check):
    check(
        "lsbg",
        "laplace",
        ranges={"snr": (80, 300), "r_eff_pix": (3, 8), "n": (0.7, 2), "size": (64, 64)},
    )


@pytest.fixture(scope="module")
def field():
    y, x = np.mgrid[:100, :200]
    stars = sum(Moffat2D(60, x0, y0, 4, 3)(x, y) for x0, y0 in [(50.2, 40.7), (140.5, 60.1)])
    return np.random.default_rng(0).normal(stars)


def test_emcee_and_catalogues_recover_astropys_moffat(field):
    table = astrobnn.fit_catalog(
        field, {"x": [50, 141], "y": [41, 60]}, "star", "emcee", zeropoint=25
    )
    assert table["x_0"].value == pytest.approx([50.2, 140.5], abs=0.06)
    assert table["flux"].value == pytest.approx(60 * np.pi * 4**2 / 2, rel=0.03)


def test_a_host_under_the_star_is_fitted_with_it():
    y, x = np.mgrid[:48, :48]
    light = Moffat2D(60, 23.2, 24.4, 4, 3)(x, y) + Moffat2D(25, 31, 20, 10, 2)(x, y)
    image = np.random.default_rng(1).normal(light)
    alone, both = (
        astrobnn.fit(image, "star", "laplace", host=host).draws["flux"] for host in (None, (30, 21))
    )
    flux = 60 * np.pi * 4**2 / 2
    assert both.mean() == pytest.approx(flux, abs=3 * both.std()) and alone.mean() > 1.5 * flux


def test_bnn_works_after_training(field, tmp_path):
    model = tmp_path / "star.zip"
    result = CliRunner().invoke(
        main, ["train", "--task", "star", "--steps", "160", "--set", "reuse=4", "-o", model]
    )
    assert result.exit_code == 0, result.output
    stamp = astrobnn.cutout(field, (50, 41), 24)
    refined, alone = (
        astrobnn.fit(stamp, "star", model=model, refine=refine) for refine in (True, False)
    )
    assert refined.diagnostics["ess"] >= 400
    assert np.median(refined.draws["fwhm"]) == pytest.approx(
        Moffat2D(gamma=4, alpha=3).fwhm, rel=0.04
    )
    assert np.median(alone.draws["flux"]) == pytest.approx(
        np.median(refined.draws["flux"]), rel=0.25
    )
    assert len(refined.plot().axes) == 25
    assert refined.plot_fit().axes[2].get_title() == "Residual"
