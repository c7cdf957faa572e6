"""PSFs that are slightly wrong, bands that are out of register, and colour gradients."""

import galsim
import numpy as np
import pytest
from astropy import units as u
from mocks import DATA, SEEING, TRUTH, assert_recovers, galaxy, kernel, light, needs_data, pulls

import astrobnn
from astrobnn import Anchor
from astrobnn.images.inputs import Keywords, observe
from astrobnn.plugins.lsbg.profile import PLAIN_SCENE
from astrobnn.scene.band import DETAILS, BinnedBand
from astrobnn.scene.distortions import Distortions

COMPACT = TRUTH | {"r_eff_pix": 2.5, "flux": 8000}


def test_the_modes_are_the_changes_that_galsim_makes():
    band = observe(galaxy(), Keywords())
    binned = BinnedBand(band, PLAIN_SCENE, Anchor(COMPACT | {"sky": 0}), DETAILS[2], True, False)
    distortions, step = Distortions(binned, PLAIN_SCENE[:1]), 0.01

    def change(make):
        return (light(**COMPACT | make(step)) - light(**COMPACT | make(-step))) / (2 * step)

    expected = [
        change(lambda e: {"psf": SEEING.dilate(1 + e)}),
        change(lambda e: {"psf": SEEING.shear(g1=e)}),
        change(lambda e: {"psf": SEEING.shear(g2=e)}),
        change(lambda e: {"x_0": TRUTH["x_0"] + e}),
        change(lambda e: {"y_0": TRUTH["y_0"] + e}),
    ]
    found = [*distortions.of_psf(False)[:3], *distortions.of_position(False)]
    for ours, theirs in zip(found, expected, strict=True):
        # Ours distort the response of a pixel too.
        assert np.linalg.norm(ours - theirs) < 0.06 * np.linalg.norm(theirs)


def test_a_wrong_width_is_within_the_errors_only_if_it_is_allowed_for():
    image = galaxy(psf=SEEING.dilate(1.06), **COMPACT)
    image.psf = kernel()
    assert pulls(astrobnn.fit(image, psf_error=0), {"r_eff_pix": 2.5})["r_eff_pix"] > 4
    assert_recovers(astrobnn.fit(image), COMPACT)
    assert_recovers(astrobnn.fit(image, psf_error=0.06), COMPACT, 2.5)


def test_white_noise_trusts_the_psf_unless_its_error_is_given():
    image, plain = galaxy(**COMPACT), {"noise": "white", "nucleus": False}
    default, exact, loose = (
        astrobnn.fit(image, psf_error=error, **plain).draws["r_eff"] for error in (None, 0, 0.05)
    )
    assert np.array_equal(default, exact) and loose.std() > 2 * exact.std()


@pytest.mark.parametrize("error", [-0.1, 5, "5%", np.nan])
def test_a_psf_error_that_is_no_share_is_refused(error):
    with pytest.raises(astrobnn.InputError, match="psf_error"):
        astrobnn.fit(galaxy(), psf_error=error)


@pytest.mark.parametrize("beta", [2.2, 5])
def test_a_fwhm_serves_for_any_real_wings(beta):
    image = galaxy(psf=galsim.Moffat(beta, fwhm=3.5), **COMPACT)
    assert_recovers(astrobnn.fit(image, psf=3.57 * u.pix), COMPACT)


@pytest.mark.parametrize("offset", [(0, 0), (0.5, 0.5), (0.3, -0.2)])
def test_an_undersampled_psf_is_as_uncertain_as_its_sampling(offset):
    sharp, truth = galsim.Moffat(3, fwhm=1.0), COMPACT | {"r_eff_pix": 1.5}
    image = galaxy(psf=sharp, **truth)
    image.psf = kernel(sharp, 21, offset=offset)
    assert_recovers(astrobnn.fit(image), truth)


def test_each_band_has_its_own_size_and_the_colour_is_of_all_the_light():
    bands = {"g": galaxy(1, r_eff_pix=8, flux=6000), "i": galaxy(2, r_eff_pix=6.5, flux=12000)}
    posterior = astrobnn.fit(bands)
    ratio = posterior.draws["r_half_g"] / posterior.draws["r_half_i"]
    assert_recovers(posterior, {"g-i": 2.5 * np.log10(2)})
    assert ratio.mean() == pytest.approx(8 / 6.5, abs=3 * ratio.std()) and ratio.std() < 0.04
    assert not posterior.flags


@pytest.mark.parametrize("reference", [None, "g"])
def test_a_band_that_is_out_of_register_keeps_its_colour_and_reports_its_shift(reference):
    moved = COMPACT | {"x_0": TRUTH["x_0"] + 0.5, "y_0": TRUTH["y_0"] - 0.3}
    bands = {"g": galaxy(1, **COMPACT), "r": galaxy(2, **moved)}
    posterior = astrobnn.fit(bands, reference_band=reference)
    assert posterior.diagnostics["shift_r"] == pytest.approx([0.5, -0.3], abs=0.1)
    assert_recovers(posterior, {"g-r": 0, "x_0": TRUTH["x_0"], "r_eff_pix": 2.5})
    assert posterior.image("residual", "r").data.std() < 1.1


@needs_data
def test_three_real_bands_converge_and_the_spiral_is_larger_in_the_blue():
    path = DATA / "galaxies" / "legacy_grz"
    bands = {
        band: astrobnn.read(f"{path}.fits", band=band, psf=f"{path}_psf.fits") for band in "grz"
    }
    posterior = astrobnn.fit({b: astrobnn.cutout(i, (128, 128), 96) for b, i in bands.items()})
    assert not posterior.flags
    assert np.mean(posterior.draws["r_half_g"] > posterior.draws["r_half_z"]) > 0.99
