import copy
import json
import pickle

import click
import galsim
import galsim.des
import numpy as np
import pytest
from astropy.io import fits
from astropy.nddata import CCDData, NDData
from astropy.table import Table
from click.testing import CliRunner
from mocks import DATA, SEEING, kernel, needs_data, wcs
from photutils.psf import GriddedPSFModel

import astrobnn
from astrobnn.cli import options
from astrobnn.images.inputs import Keywords, observe
from astrobnn.images.stamps import Image, window

TILE = CCDData(np.random.default_rng(0).normal(0, 1, (200, 300)), unit="adu")
STAMP = CCDData(TILE.data[:20, :20], unit="adu", meta={"PIXSCALE": 0.2})


def psf_of(image=STAMP, **keywords):
    return observe(image, Keywords(**keywords)).psf


def assert_is(psf, profile, tolerance=0.005, **drawing):
    expected = kernel(profile, 21, **drawing)
    expected /= expected.sum()
    assert psf.kernel(10) == pytest.approx(expected, abs=tolerance * expected.max())


def effective(profile, side, scale):
    return kernel(galsim.Convolve(profile, galsim.Pixel(1)), side, scale, method="no_pixel")


@pytest.mark.parametrize(
    ("step", "cards"),
    [
        (1 / 2, {"OVERSAMP": 2}),
        (1 / 4, {"PIXELSCL": 0.05, "OVERSAMP": 4}),
        (1, {"PIXELSCL": 0.2, "OVERSAMP": 2}),
        (0.37, {"SECPIX": 0.074}),
        (0.8, dict(wcs(0.16).to_header())),
        (1.25, {"PIXSCALE": 0.25}),
    ],
)
def test_a_files_own_sampling_is_used_in_every_form(step, cards, save):
    path = save((kernel(side=round(40 / step), scale=step), cards), name="psf.fits")
    ccd = astrobnn.read(save((STAMP.data, STAMP.meta)), psf=path)
    assert_is(astrobnn.PSF(np.array(ccd.psf)), SEEING, 0.01)
    for image in (ccd, copy.deepcopy(ccd), pickle.loads(pickle.dumps(ccd))):
        assert_is(psf_of(image), SEEING, 0.01)
    with fits.open(path) as hdus:
        for psf in (path, hdus, hdus[1], CCDData.read(path, hdu=1, unit="adu")):
            assert_is(psf_of(psf=psf), SEEING, 0.01)


def test_the_keyword_beats_the_file_and_is_not_applied_twice(save):
    image, samples = save((STAMP.data, STAMP.meta)), kernel(side=121, scale=1 / 3)
    for stated in (2, 3):
        path = save((samples, {"OVERSAMP": stated}), name=f"{stated}.fits")
        assert_is(psf_of(psf=path, psf_oversampling=3), SEEING)
        assert_is(psf_of(astrobnn.read(image, psf=path), psf_oversampling=3), SEEING)


def test_a_primary_header_describes_the_psf_only_in_a_file_of_its_own(save):
    alone = save((kernel(side=80, scale=0.5), {"EXTNAME": "PSF"}), name="psf.fits", PIXSCALE=0.1)
    assert_is(psf_of(psf=alone), SEEING)
    both = save((STAMP.data, {"EXTNAME": "SCI"}), (kernel(), {"EXTNAME": "PSF"}), PIXSCALE=0.1)
    assert_is(psf_of(both, pixel_scale=0.2), SEEING)


def test_a_sampling_that_cannot_be_known_is_refused(save):
    with pytest.raises(astrobnn.InputError, match="pixel_scale="):
        psf_of(STAMP.data, psf=save((kernel(), {"SECPIX": 0.3}), name="a.fits"))
    with pytest.raises(astrobnn.InputError, match="psf_oversampling="):
        psf_of(psf=save((kernel(), {"PIXSCALE": 0.2, "OVERSAMP": 4}), name="b.fits"))


def test_of_an_stpsf_file_the_fine_plane_with_the_detectors_effects_is_used(save):
    sharp, fine = kernel(galsim.Gaussian(fwhm=2), 80, 0.5), kernel(side=80, scale=0.5)
    planes = {"OVERSAMP": sharp, "DET_SAMP": sharp, "OVERDIST": fine, "DET_DIST": sharp}
    path = save(*[(data, {"EXTNAME": name, "PIXELSCL": 0.1}) for name, data in planes.items()])
    assert_is(psf_of(psf=path), SEEING)


def test_an_effective_psf_from_the_command_line(save):
    path, parsed = save((effective(SEEING, 121, 1 / 3), {})), {}
    command = click.command("fit")(options.fitting(lambda **given: parsed.update(given)))
    CliRunner().invoke(command, ["--psf", str(path), "--psf-oversampling", "3", "--psf-effective"])
    given = {name: value for name, value in options.keywords(parsed).items() if "psf" in name}
    assert_is(psf_of(**given), SEEING)


def write_psfex(path, **changes):
    basis = np.array([kernel(galsim.Gaussian(fwhm=w), 41, 0.7) for w in np.linspace(4, 6, 6)])
    basis[1:] = (basis[1:] - basis[0]) * np.array([1, -0.5, -0.6, 0.7, 0.3])[:, None, None]
    table = fits.table_to_hdu(Table({"PSF_MASK": basis[None].astype("f4")}))
    table.header.update(POLNAXIS=2, POLNGRP=1, POLDEG1=2, PSF_SAMP=0.7, PSFNAXIS=3)
    table.header.update(PSFAXIS1=41, PSFAXIS2=41, PSFAXIS3=6)
    table.header.update(POLNAME1="X_IMAGE", POLGRP1=1, POLZERO1=140.0, POLSCAL1=290.0)
    table.header.update(POLNAME2="Y_IMAGE", POLGRP2=1, POLZERO2=110.0, POLSCAL2=190.0)
    table.header.update(changes)
    table.writeto(path)
    return path


@pytest.mark.parametrize(("x", "y"), [(20, 170), (280, 30), (150, 100)])
def test_a_psfex_model_is_what_galsim_finds_at_the_object(x, y, tmp_path):
    path = write_psfex(tmp_path / "tile.psf")
    TILE.write(tmp_path / "tile.fits")
    astrobnn.cutout(astrobnn.cutout(TILE, (x + 5, y), 41), (15, 20), 21).write(tmp_path / "a.fits")
    found = (
        psf_of(Image.of(TILE).read(window(x, y, (21, 21))), psf=path),
        psf_of(tmp_path / "a.fits", psf=path),
        psf_of(astrobnn.cutout(astrobnn.read(tmp_path / "tile.fits", psf=path), (x, y), 21)),
    )
    expected = galsim.des.DES_PSFEx(str(path)).getPSF(galsim.PositionD(x + 1, y + 1))
    for psf in found:
        assert_is(psf, expected, method="no_pixel")


def test_a_stamp_from_nowhere_gets_the_middle_of_the_field_and_a_note(tmp_path):
    found = observe(STAMP, Keywords(psf=write_psfex(tmp_path / "tile.psf")))
    assert_is(
        found.psf, galsim.Convolve(galsim.Gaussian(fwhm=4), galsim.Pixel(0.7)), method="no_pixel"
    )
    assert "(139, 109)" in found.notes[0]


def test_a_psfex_model_of_other_variables_is_refused(tmp_path):
    with pytest.raises(astrobnn.InputError, match="MAG_AUTO"):
        psf_of(psf=write_psfex(tmp_path / "tile.psf", POLNAME2="MAG_AUTO"))


def test_a_grid_is_interpolated_at_the_object(tmp_path):
    stars = [galsim.Gaussian(fwhm=fwhm) for fwhm in (2, 3, 4, 5)]
    images = np.array([effective(star, 101, 1 / 4) for star in stars])
    places = [(0, 0), (300, 0), (0, 200), (300, 200)]
    model = GriddedPSFModel(NDData(images, meta={"grid_xypos": places, "oversampling": 4}))
    cards = {"NXPSFS": 2, "NYPSFS": 2, "IPSFX01": 1, "IPSFX02": 301, "JPSFY01": 1, "JPSFY02": 201}
    fits.writeto(tmp_path / "grid.fits", images, fits.Header(cards))
    shares = np.outer([0.25, 0.75], [0.9, 0.1]).ravel()
    expected = galsim.Add([share * star for share, star in zip(shares, stars, strict=True)])
    for psf in (model, tmp_path / "grid.fits"):
        assert_is(psf_of(astrobnn.cutout(TILE, (30, 150), 21), psf=psf), expected)


@pytest.mark.filterwarnings("error::astrobnn.AstrobnnWarning")
def test_each_object_of_a_rubin_coadd_gets_its_own_cells_psf(save):
    widths = np.array([[3, 3.5, 4], [4.5, 5, 5.5]])
    cells = np.array([[kernel(galsim.Gaussian(fwhm=w), 35) for w in row] for row in widths])
    names = "IMAGE", "NOISE_REALIZATIONS/0", "MASK_FRACTIONS/REJECTED"
    planes = [(TILE.data[:180, :250], {"EXTNAME": name}) for name in names]
    path = save(*planes, (cells, {"EXTNAME": "PSF"}))
    bounds = {"bbox": {"x": {"start": 1000}, "y": {"start": 500}}}
    bounds["grid"] = {"cell_shape": {"x": 100, "y": 100}}
    tree = json.dumps({"image": {"yx0": [520, 1050]}, "psf": {"bounds": bounds}}).encode()
    with fits.open(path, "append") as hdus:
        hdus.append(fits.BinTableHDU(Table({"JSON": [np.frombuffer(tree, "u1")]}), name="JSON"))
    coadd = astrobnn.read(path)
    assert coadd.uncertainty is None and coadd.mask is None
    for x, y, fwhm in ((49, 79, 3), (50, 79, 3.5), (49, 80, 4.5), (240, 170, 5.5)):
        assert_is(psf_of(astrobnn.cutout(coadd, (x, y), 21)), galsim.Gaussian(fwhm=fwhm))


@needs_data
def test_real_psf_files():
    path = DATA / "headers/psfex.psf"
    with fits.open(path) as hdus:
        # GalSim needs cards that this file's pipeline dropped.
        hdus[1].header.update(POLNAXIS=2, PSFNAXIS=3, PSFAXIS1=25, PSFAXIS2=25)
        expected = galsim.des.DES_PSFEx(hdus[1]).getPSF(galsim.PositionD(251, 151))
    found = psf_of(astrobnn.cutout(TILE, (250, 150), 21), psf=path)
    assert found.fwhm == pytest.approx(
        astrobnn.PSF(kernel(expected, method="no_pixel")).fwhm, rel=0.01
    )
    # IRAC's FWHM is about 2 arcsec. With its samples taken for pixels, it would be twice that.
    assert 1.6 < 0.6 * psf_of(psf=DATA / "headers/irac_psf.fits", pixel_scale=0.6).fwhm < 2.3
    coadd = astrobnn.read(path := DATA / "headers/rubin_dp2_coadd.fits")
    assert np.array_equal(astrobnn.cutout(coadd, (9, 2), 3).psf, fits.getdata(path, "PSF")[0, 1])
