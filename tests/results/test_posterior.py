import pickle
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from astropy import units as u
from astropy.io import fits
from astropy.nddata import CCDData
from matplotlib import pyplot
from mocks import galaxy, wcs

import astrobnn
from astrobnn.results.figures import corner


@pytest.fixture(scope="module")
def posterior():
    image = galaxy()
    image.wcs = wcs(angle=30)
    return astrobnn.fit(image)


def test_every_view_shows_the_same_numbers(posterior):
    expected = np.percentile(posterior.samples["r_eff"], [50, 16, 84])
    assert expected.unit == u.arcsec
    assert list(posterior.summary().loc["r_eff"]["median", "lo", "hi"]) == pytest.approx(
        expected.value
    )
    assert u.allclose(
        u.Quantity(list(astrobnn.summarize([posterior])[0]["r_eff", "r_eff_lo", "r_eff_hi"])),
        expected,
    )
    assert u.isclose(posterior["r_eff"].pdf_median(), expected[0])
    assert float(posterior.to_arviz().posterior["r_eff"].median()) == pytest.approx(
        expected[0].value
    )
    assert f"{expected[0].value:.7g}" in repr(posterior)


def test_without_a_scale_or_zero_point_nothing_is_guessed():
    bare = astrobnn.fit(galaxy().data)
    table = astrobnn.summarize([bare])
    assert (
        table["r_eff"].mask.all() and table["mag"].mask.all() and bare.samples["mu_eff"].mask.all()
    )
    assert table["r_eff_pix"][0] > 0
    with pytest.raises(KeyError, match="pixel_scale="):
        bare["r_eff"]


def test_a_table_never_labels_two_units_as_one():
    table = astrobnn.summarize(
        astrobnn.fit_many([galaxy().data * u.nJy, galaxy().data * u.adu, None])
    )
    assert list(table["flux_unit"]) == ["nJy", "adu", ""]
    assert list(table["flags"] == "failed") == [False, False, True]


def test_images_and_the_astropy_model_are_the_fit(posterior):
    model, residual = posterior.image("model"), posterior.image("residual")
    assert isinstance(model, CCDData) and model.unit == u.adu and model.wcs.has_celestial
    assert residual.data.std() == pytest.approx(1, abs=0.03)
    y, x = np.mgrid[-200:264, -200:264]
    assert posterior.to_sersic2d()(x, y).sum() == pytest.approx(
        np.median(posterior.draws["flux"]), rel=0.01
    )


def test_a_file_keeps_arrays_wcs_and_any_text(posterior, tmp_path):
    text = "Sérsic 银河 '<b>$x^$</b>'\n" * 20
    original = replace(posterior, message=text, flags=frozenset({"edge"}))
    original.write(tmp_path / "p.fits")
    again = astrobnn.Posterior.read(tmp_path / "p.fits")
    assert (again.message, again.flags) == (text, {"edge"})
    assert all(
        np.array_equal(again.arrays[name], array) for name, array in posterior.arrays.items()
    )
    assert (
        again.image().wcs.pixel_to_world(5, 9).separation(wcs(angle=30).pixel_to_world(5, 9))
        < 1 * u.mas
    )
    assert "<b>" not in again._repr_html_()
    with pytest.raises(astrobnn.InputError, match="exists"):
        original.write(tmp_path / "p.fits")
    fits.setval(tmp_path / "p.fits", "ABNNPOST", value=2)
    with pytest.raises(astrobnn.InputError, match="Upgrade"):
        astrobnn.Posterior.read(tmp_path / "p.fits")


def test_a_failed_posterior_can_be_saved(tmp_path):
    astrobnn.fit_many([None])[0].write(tmp_path / "p.fits")
    assert astrobnn.Posterior.read(tmp_path / "p.fits").flags == {"failed"}


def test_a_posterior_can_go_between_processes():
    sent = astrobnn.fit(galaxy(), refine=False, priors={"mag": (15, 25)})
    assert np.array_equal(pickle.loads(pickle.dumps(sent)).image().data, sent.image().data)


def test_files_of_format_1_still_open():
    stored = Path(__file__).parents[1] / "stored"
    posterior = astrobnn.Posterior.read(stored / "posterior_1.fits")
    table = astrobnn.read_results(stored / "table_1.fits")
    assert posterior["r_eff"].pdf_median().to_value(u.arcsec) == pytest.approx(1.75, abs=0.1)
    assert posterior.image("residual").data.std() == pytest.approx(1, abs=0.1)
    assert u.isclose(table["mag"][0], posterior["mag"].pdf_median())
    assert table.meta["task"] == "lsbg"


def test_plots_take_axes_and_label_units(posterior):
    figure, axes = pyplot.subplots(1, 3)
    assert posterior.plot_fit(axes) is figure
    overlay = corner([posterior, posterior], labels=["$a^$", "b"], truths={"n": 1.2})
    overlay.canvas.draw()
    assert "r_eff [arcsec]" in [ax.get_xlabel() for ax in overlay.axes]
    with pytest.raises(astrobnn.InputError, match="mag_nucleus"):
        posterior.plot(["n", "mag_nucleus"])
