"""An image is read alike as a path, an HDU, a CCDData or an Observation, or is refused."""

import bz2
import gzip

import numpy as np
import pytest
from astropy import units as u
from astropy.io import fits
from astropy.nddata import CCDData
from astropy.wcs import WCS
from astropy.wcs.utils import proj_plane_pixel_area
from mocks import DATA, needs_data, wcs
from toy import Level, Mean

import astrobnn
from astrobnn.images.inputs import Keywords, observe

PIXELS = np.random.default_rng(0).normal(10, 200, (20, 20))
ONES = np.ones((20, 20))
PAN_STARRS = {"BSOFTEN": 220.0, "BOFFSET": 7.0, "PSCAMERA": "GPC1"}
SIP = {"A_ORDER": 2, "B_ORDER": 2, "A_2_0": 1e-5, "B_0_2": 1e-5}


def seen(image):
    return observe(image, Keywords())


def softened(flux):
    return 2.5 / np.log(10) * np.arcsinh((flux - 7) / 440)


def test_asinh_pixels_are_decoded_once_in_every_form(save):
    path = save((softened(PIXELS), PAN_STARRS))
    ccd, decoded = CCDData.read(path, hdu=1, unit="adu"), CCDData(PIXELS, unit="", meta=PAN_STARRS)
    with fits.open(path) as hdus:
        forms = path, hdus, hdus[1], hdus[1].copy(), ccd, astrobnn.read(path), decoded
        for image in (*forms, astrobnn.cutout(ccd, (9.5, 9.5), 20)):
            assert seen(image).data == pytest.approx(PIXELS)


@pytest.mark.parametrize("unit", ["ELECTRONS/S", "nanomaggies"])
def test_the_unit_that_ccddata_demands_does_not_hide_the_files_own(unit, save):
    path = save((PIXELS, {"BUNIT": unit, "PHOTFLAM": 3e-20, "PHOTPLAM": 1e4, "EXPTIME": 500}))
    assert seen(CCDData.read(path, hdu=1, unit="adu")).zeropoint == seen(path).zeropoint < 27


def test_an_hdu_has_its_files_planes_until_its_pixels_are_changed(save):
    planes = (PIXELS, {"EXTNAME": "SCI", "MAGZPT": 25}), (3 * ONES, {"EXTNAME": "ERR"})
    with fits.open(save(*planes, EXPTIME=100)) as hdus:
        hdus[1].header["MAGZPT"] = 20
        found = seen(hdus[1])
        assert found.zeropoint == pytest.approx(25) and found.sigma == pytest.approx(3)
        hdus[1].data = 10 * PIXELS
        found = seen(hdus[1])
        assert found.data == pytest.approx(10 * PIXELS)
        assert found.sigma == pytest.approx(2000, rel=0.2)
        assert seen(hdus).sigma == pytest.approx(3) and hdus[2].data.sum() == 1200


def test_a_weight_array_is_an_inverse_variance_though_the_surveys_file_is_not(save):
    path = save((softened(PIXELS), PAN_STARRS))
    variance = save((softened(4 * ONES), PAN_STARRS), name="wt.fits")
    with fits.open(variance) as hdus:
        arrays = ONES / 4, CCDData(ONES / 4, unit=""), fits.PrimaryHDU(ONES / 4)
        for weight in (*arrays, variance, hdus[1], astrobnn.read(variance)):
            assert seen(astrobnn.read(path, weight=weight)).sigma == pytest.approx(2)


def test_keywords_apply_to_an_observation_or_are_refused():
    observation = seen(PIXELS / 200)
    meta = astrobnn.fit(observation, Level(), Mean(), zeropoint=27, pixel_scale=0.2).meta
    assert (meta["zeropoint"], meta["pixel_scale"]) == (27, 0.2)
    found = observe(observation, Keywords(psf=0.8, pixel_scale=0.2))
    star = found.psf.kernel(8)
    assert star[8, 10] / star[8, 8] == pytest.approx(0.5, rel=0.01)  # a FWHM of four pixels
    for keywords in ({"gain": 2}, {"psf_oversampling": 2}):
        with pytest.raises(astrobnn.InputError, match="cannot change an Observation"):
            astrobnn.fit(observation, Level(), Mean(), **keywords)


def test_undeclared_distortion_is_not_applied(save):
    plain = wcs(centre=(-1500, -1200))
    header = fits.Header({**plain.to_header(), **SIP})
    # HST's lookup tables are named in the header, and a drizzled file does not have them.
    leftovers = {"CPDIS1": "Lookup", "DP1": "EXTVER: 1", "D2IMDIS1": "Lookup", "D2IM1": "EXTVER: 1"}
    path = save((PIXELS, {**header, **leftovers}))
    for image in (path, CCDData(PIXELS, unit="", wcs=WCS(header))):
        assert seen(image).wcs.pixel_to_world(9, 9).separation(plain.pixel_to_world(9, 9)).mas < 1


def test_declared_distortion_gives_the_scale_at_the_stamp():
    header = fits.Header({**wcs(centre=(0, 0)).to_header(), **SIP})
    header.update(CTYPE1="RA---TAN-SIP", CTYPE2="DEC--TAN-SIP")
    tile = CCDData(np.tile(PIXELS, (50, 50)), unit="MJy/sr", meta=header)
    for at in (10, 900):
        found = seen(astrobnn.cutout(tile, (at, at), 21))
        assert found.pixel_scale == pytest.approx(0.25 * (1 + 2e-5 * at), rel=1e-4)
        flux = 1 * u.MJy / u.sr * (found.pixel_scale * u.arcsec) ** 2
        assert found.zeropoint == pytest.approx(flux.to(u.Jy).to_value(u.ABmag), abs=1e-3)


@needs_data
@pytest.mark.parametrize("name", ["bok_90prime_ooi", "ukidss_k"])
@pytest.mark.filterwarnings("ignore::astropy.wcs.FITSFixedWarning")
def test_the_scale_of_a_real_distorted_chip_is_that_between_its_pixels(name):
    found = seen(DATA / f"headers/{name}.fits")
    y, x = np.array(found.data.shape) / 2
    places = found.wcs.pixel_to_world([x, x + 1, x], [y, y, y + 1])
    expected = np.sqrt(places[0].separation(places[1:]).arcsec.prod())
    assert found.pixel_scale == pytest.approx(expected, rel=1e-4)
    assert expected != pytest.approx(3600 * proj_plane_pixel_area(found.wcs) ** 0.5, rel=1e-3)


@pytest.mark.parametrize("compress", [gzip.compress, bz2.compress])
def test_a_compressed_file_is_refused_wherever_it_breaks_off(compress, save, tmp_path):
    whole = save((PIXELS, {"EXTNAME": "SCI"}), (PIXELS**2, {"EXTNAME": "VAR"})).read_bytes()
    packed, path = compress(whole), tmp_path / "packed.fits"
    path.write_bytes(packed)
    assert astrobnn.read(path).uncertainty.array == pytest.approx(PIXELS**2)
    ends = [*np.random.default_rng(0).integers(1, len(packed), 20), len(packed) - 1]
    for damaged in (*(packed[:end] for end in ends), compress(whole[:-4000])):
        path.write_bytes(damaged)
        with pytest.raises(astrobnn.InputError, match="truncated"):
            astrobnn.read(path)


def test_a_file_that_only_lacks_its_last_padding_is_whole(save):
    path = save((PIXELS, {"EXTNAME": "SCI"}))
    path.write_bytes(path.read_bytes()[:-100])
    assert astrobnn.read(path).data == pytest.approx(PIXELS)
