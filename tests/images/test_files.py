import numpy as np
import pytest
from astropy import units as u
from astropy.io import fits
from astropy.nddata import CCDData, InverseVariance, StdDevUncertainty, VarianceUncertainty
from mocks import DATA, galaxy, needs_data, wcs

import astrobnn
from astrobnn.images.inputs import Keywords, observe

PIXELS = np.random.default_rng(0).normal(10, 2, (20, 20)).astype("f4")
ONES = np.ones((20, 20), "f4")


def seen(image):
    return observe(image, Keywords())


@pytest.mark.parametrize(
    ("cards", "value"),
    [
        ({"EXTNAME": "ERR"}, 2),
        ({"EXTNAME": "rms"}, 2),
        ({"EXTNAME": "Noise_Map"}, 2),
        ({"EXTTYPE": "VARIANCE"}, 4),
        ({"EXTNAME": "WHT"}, 0.25),
        ({"IMAGETYP": "invvar"}, 0.25),
        ({"EXTNAME": "INVERSE_VARIANCE"}, 0.25),
    ],
)
def test_noise_planes_are_known_by_name_in_any_order(cards, value, save):
    assert seen(
        save((value * ONES, cards), (PIXELS, {"EXTNAME": "SCI"}), name="a.fits.gz")
    ).sigma == pytest.approx(2)


@pytest.mark.parametrize(
    "uncertainty",
    [StdDevUncertainty(2 * ONES), VarianceUncertainty(4 * ONES), InverseVariance(ONES / 4)],
)
def test_what_ccddata_writes_comes_back(uncertainty, tmp_path):
    CCDData(
        PIXELS, unit="nJy", uncertainty=uncertainty, mask=PIXELS > 13, psf=galaxy().psf, wcs=wcs()
    ).write(tmp_path / "a.fits")
    found = seen(tmp_path / "a.fits")
    assert found.sigma == pytest.approx(2) and np.array_equal(found.mask, PIXELS > 13)
    assert (found.pixel_scale, found.zeropoint, found.psf.radius) == pytest.approx(
        (0.25, 31.4, 21), abs=1e-3
    )


def bits(*values):
    plane = np.zeros((20, 20), "i4")
    plane[0, : len(values)] = values
    return plane


def test_jwst(save):
    science = PIXELS, {"EXTNAME": "SCI", "BUNIT": "MJy/sr", **wcs(0.03).to_header()}
    others = [
        (value * ONES, {"EXTNAME": name})
        for name, value in [("WHT", 900), ("ERR", 2), ("VAR_POISSON", 1), ("VAR_RNOISE", 3)]
    ]
    found = seen(
        save(
            science,
            *others,
            (bits(1, 4, 5), {"EXTNAME": "DQ"}),
            (ONES[None], {"EXTNAME": "CON"}),
            TELESCOP="JWST",
        )
    )
    assert found.sigma == pytest.approx(2) and found.mask[0, :3].tolist() == [True, False, True]
    assert found.zeropoint == pytest.approx(
        (1 * u.MJy / u.sr * (0.03 * u.arcsec) ** 2).to(u.Jy).to_value(u.ABmag), abs=1e-3
    )


def test_rubin(save):
    mask = (
        bits(1, 32, 2**11, 256),
        {
            "EXTNAME": "MASK",
            "MP_BAD": 0,
            "MP_DETECTED": 5,
            "HIERARCH MP_INEXACT_PSF": 11,
            "HIERARCH MP_NO_DATA": 8,
        },
    )
    found = seen(
        save(
            (PIXELS, {"EXTNAME": "IMAGE", "BUNIT": "nJy"}),
            mask,
            (4 * ONES, {"EXTNAME": "VARIANCE"}),
        )
    )
    assert found.mask[0, :4].tolist() == [True, False, False, True]
    assert found.zeropoint == pytest.approx(31.4, abs=1e-3)


def test_pan_starrs(save):
    def softened(flux):
        cards = {
            "BSOFTEN": 3.0,
            "BOFFSET": 1.0,
            "PSCAMERA": "GPC1",
            "HIERARCH FPA.ZP": 25.0,
            "EXPTIME": 1000.0,
        }
        return 2.5 / np.log(10) * np.arcsinh((flux - 1) / 6), cards

    found = seen(
        astrobnn.read(save(softened(PIXELS)), weight=save(softened(4 * ONES), name="wt.fits"))
    )
    assert found.data == pytest.approx(PIXELS, rel=1e-5) and found.sigma == pytest.approx(
        2, rel=1e-5
    )
    assert found.zeropoint == pytest.approx(32.5)


def test_kids(save):
    image = astrobnn.read(
        save((1e-12 * PIXELS, {"PHOTZP": 0.0})),
        weight=save((2.5e23 * ONES, {}), name="wei.fits"),
        mask=save((bits(2), {}), name="msk.fits"),
    )
    found = seen(image)
    assert (
        found.zeropoint == 0
        and found.sigma == pytest.approx(2e-12, abs=1e-17)
        and found.mask.sum() == 1
    )


def test_a_plain_mask_with_a_surveys_header_masks_all_that_it_marks(save):
    path = save((PIXELS, {"SURVEY": "DECaLS"}))
    assert (
        astrobnn.read(path, mask=save((bits(1, 1), {"SURVEY": "DECaLS"}), name="m.fits")).mask.sum()
        == 2
    )


def test_chips_keep_their_own_planes(save):
    path = save(
        *[
            (scale * data, {"EXTNAME": name, "EXTVER": scale})
            for scale in (1, 2)
            for name, data in [("SCI", PIXELS), ("ERR", ONES)]
        ]
    )
    assert astrobnn.read(path, hdu=("SCI", 2)).uncertainty.array == pytest.approx(2)
    with pytest.raises(astrobnn.InputError, match="hdu="):
        astrobnn.read(path)


def test_a_cube_of_named_bands(tmp_path):
    fits.writeto(
        tmp_path / "c.fits",
        np.array([PIXELS, 2 * PIXELS]),
        fits.Header({"BAND0": "g", "BAND1": "r"}),
    )
    assert astrobnn.read(tmp_path / "c.fits", band="R").data == pytest.approx(2 * PIXELS)


def test_no_plane_is_dropped_in_silence(save):
    path = save((PIXELS, {"EXTNAME": "SCI"}), (ONES, {"EXTNAME": "MYSTERY"}))
    with pytest.warns(astrobnn.AstrobnnWarning, match="MYSTERY"):
        astrobnn.read(path)
    assert astrobnn.read(path, error="mystery").uncertainty.array == pytest.approx(1)


@pytest.mark.parametrize(
    ("name", "keep"),
    [("a.fits", 100), ("a.fits", 6500), ("a.fits", 9000), ("a.fits", 12000), ("a.fits.gz", 1200)],
)
def test_a_truncated_file_is_refused(name, keep, save):
    path = save((PIXELS, {"EXTNAME": "SCI"}), (ONES, {"EXTNAME": "ERR"}), name=name)
    path.write_bytes(path.read_bytes()[:keep])
    with pytest.raises(astrobnn.InputError, match="truncated"):
        astrobnn.read(path)


@pytest.mark.parametrize(
    ("cards", "expected"),
    [
        ({"magzero": "30.0"}, 30),
        ({"FLUXMAG0": 6.309573e10}, 27),
        ({"BUNIT": "nanomaggies"}, 22.5),
        (
            {
                "BUNIT": "ELECTRONS/S",
                "PHOTFLAM": 3.0386574e-20,
                "PHOTPLAM": 10551.047,
                "EXPTIME": 100,
            },
            26.269,
        ),
        (
            {
                "BUNIT": "ELECTRONS",
                "PHOTFLAM": 3.0386574e-20,
                "PHOTPLAM": 10551.047,
                "EXPTIME": 100,
            },
            31.269,
        ),
        ({"MAGZERO": 0}, None),
    ],
)
def test_zero_points_from_a_users_own_header(cards, expected):
    assert seen(CCDData(PIXELS, unit="", meta=cards)).zeropoint == pytest.approx(expected, abs=1e-3)


def test_pixels_that_are_not_square_are_flagged():
    skewed = wcs()
    skewed.wcs.cd[1, 1] *= 1.1
    assert seen(CCDData(PIXELS, unit="adu", meta=skewed.to_header())).flags == {"skewed_pixels"}


def test_a_cutout_keeps_everything_and_masks_what_is_beyond_the_edge():
    image = galaxy()
    image.wcs, image.mask = wcs(angle=20), image.data > 5
    place = image.wcs.pixel_to_world(5, 40)
    stamp = astrobnn.cutout(image, place, 5.25 * u.arcsec)
    assert np.array_equal(stamp.data[:, 5:], image.data[30:51, :16]) and stamp.mask[:, :5].all()
    assert stamp.wcs.world_to_pixel(place) == pytest.approx((10, 10))
    assert stamp.psf is image.psf and stamp.uncertainty.array.shape == (21, 21)
    with pytest.raises(astrobnn.InputError, match="off the image"):
        astrobnn.cutout(image, (500, 5), 20)


@needs_data
@pytest.mark.parametrize(
    ("name", "keywords", "scale", "zeropoint", "has_noise"),
    [
        ("galaxies/hsc_lsbg.fits", {}, None, None, True),
        ("galaxies/ic3478.fits", {}, 0.396, None, False),
        ("galaxies/legacy_grz.fits", {"band": "z"}, 0.262, 22.5, True),
        ("galaxies/des_field.fits", {}, 0.263, 30, False),
        ("galaxies/des_compact.fits", {}, 0.263, None, False),
        (
            "galaxies/hst_group.fits.gz",
            {"error": DATA / "galaxies/hst_group_rms.fits.gz"},
            0.06,
            26.269,
            True,
        ),
        ("headers/des.fits", {}, 0.263, 30, True),
        ("headers/sdss.fits", {}, 0.396, 22.5, False),
        (
            "headers/decam_ooi.fits",
            {"weight": DATA / "headers/decam_oow.fits", "mask": DATA / "headers/decam_ood.fits"},
            0.2636,
            None,
            True,
        ),
        ("headers/decam_two_zeropoints.fits.fz", {}, 0.2636, 29.78, False),
        ("headers/rice_compressed.fits", {}, 7.0, None, False),
        ("lenses/euclid_q1.fits", {"band": "VIS"}, 0.1, 24.6, True),
        ("slacs/J0728+3835.fits", {}, 0.04976, None, True),
    ],
)
def test_real_files_as_their_archives_ship_them(name, keywords, scale, zeropoint, has_noise):
    image = astrobnn.read(DATA / name, **keywords)
    found = seen(image)
    assert (found.pixel_scale, found.zeropoint) == pytest.approx((scale, zeropoint), abs=1e-3)
    assert (image.uncertainty is not None) == has_noise
    assert found.mask.mean() < 0.1


@needs_data
def test_real_files_that_need_a_choice_or_have_odd_pixels():
    with pytest.raises(astrobnn.InputError, match=r"g, r, z.*band="):
        astrobnn.read(DATA / "galaxies/legacy_grz.fits")
    with pytest.raises(astrobnn.InputError, match="hdu="):
        astrobnn.read(DATA / "headers/hst_acs_flt.fits")
    assert astrobnn.read(DATA / "headers/hst_acs_flt.fits", hdu=4).meta["CCDCHIP"] == 1
    image = astrobnn.read(DATA / "headers/int16_sip.fits")
    assert np.array_equal(image.data, fits.getdata(DATA / "headers/int16_sip.fits"))
    assert (
        astrobnn.cutout(image, (30, 20), 11)
        .wcs.pixel_to_world(5, 5)
        .separation(image.wcs.pixel_to_world(30, 20))
        < 1 * u.mas
    )
    psf = astrobnn.read(
        DATA / "galaxies/legacy_grz.fits", band="z", psf=DATA / "galaxies/legacy_grz_psf.fits"
    ).psf
    assert np.array_equal(psf, fits.getdata(DATA / "galaxies/legacy_grz_psf.fits", 2))
