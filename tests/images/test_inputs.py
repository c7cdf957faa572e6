import numpy as np
import pytest
from astropy import units as u
from astropy.io import fits
from astropy.nddata import (
    CCDData,
    InverseVariance,
    NDData,
    StdDevUncertainty,
    UnknownUncertainty,
    VarianceUncertainty,
)
from mocks import assert_agree, galaxy, kernel

import astrobnn

CLEAN = galaxy()
DATA, ONES = CLEAN.data, np.ones(CLEAN.shape)
BAD = np.zeros(CLEAN.shape, bool)
BAD[10:13], BAD[40, 20] = True, True


def fit(image, **keywords):
    return astrobnn.fit(image, **{"psf": CLEAN.psf, "noise": "white"} | keywords)


def with_error(data=DATA, error=ONES, kind=StdDevUncertainty, **more):
    return NDData(data, uncertainty=kind(error), **more)


@pytest.mark.parametrize(
    ("image", "scale"),
    [
        (with_error(DATA.astype(">f4"), ONES.astype(">f4")), 1),
        (with_error(np.asfortranarray(DATA)), 1),
        (with_error(np.round(1000 * DATA).astype("i4"), 1000 * ONES.astype("i4")), 1000),
        (with_error(1e-20 * DATA, 1e-20 * ONES), 1e-20),
        (with_error(1e12 * DATA, 1e24 * ONES, VarianceUncertainty), 1e12),
        (with_error(2 * DATA, ONES / 4, InverseVariance), 2),
        (with_error(DATA * u.Jy, 1000 * ONES * u.mJy), 1),
        (with_error(meta={"BUNIT": "furlongs per fortnight!"}), 1),
    ],
)
def test_any_form_of_the_image_gives_the_same_answer(image, scale):
    clean, found = fit(CLEAN), fit(image)
    assert_agree(clean, found, sigmas=0.1)
    assert np.median(found.draws["flux"]) / scale == pytest.approx(
        np.median(clean.draws["flux"]), rel=0.003
    )


@pytest.mark.parametrize(
    "image",
    [
        with_error(np.where(BAD, np.nan, DATA)),
        with_error(np.where(BAD, -np.inf, DATA)),
        with_error(np.ma.array(np.where(BAD, 1e30, DATA), mask=BAD)),
        with_error(DATA + 99 * BAD, np.where(BAD, 0, 1.0), InverseVariance),
        with_error(DATA + 99 * BAD, np.where(BAD, -1, 1.0), InverseVariance),
        with_error(DATA + 99 * BAD, np.where(BAD, 1e16, 1.0)),
        with_error(
            DATA * (BAD.sum(1, keepdims=True) < 2), mask=BAD * (BAD.sum(1, keepdims=True) < 2)
        ),
    ],
)
def test_any_way_of_marking_bad_pixels_gives_the_same_answer(image):
    found = fit(image)
    assert found.mask[BAD].all()
    assert_agree(fit(with_error(mask=BAD)), found, sigmas=0.1)


@pytest.mark.parametrize(
    "image", [DATA, DATA * u.electron, np.ma.array(DATA), fits.PrimaryHDU(DATA), DATA.tolist()]
)
def test_without_an_uncertainty_the_noise_is_measured(image):
    assert_agree(fit(CLEAN), fit(image))


def test_a_keyword_beats_the_header():
    meta = fit(CLEAN, pixel_scale=0.01 * u.arcmin / u.pix, zeropoint=20).meta
    assert (meta["pixel_scale"], meta["zeropoint"]) == pytest.approx((0.6, 20))


@pytest.mark.parametrize(
    ("image", "keywords", "message"),
    [
        (np.ones((3, 64, 64)), {}, "2-D"),
        (np.ones((64, 64)), {}, "constant"),
        (np.zeros((3000, 20)), {}, "cutout"),
        (np.zeros((5, 5)), {}, "12 to 2048"),
        (DATA * 1j, {}, "real numbers"),
        (None, {}, "real numbers"),
        ("no_such_file.fits", {}, "no file"),
        (__file__, {}, "not FITS"),
        (with_error(mask=ONES), {}, "masked"),
        (NDData(DATA, mask=np.zeros((5, 5))), {}, "must match"),
        (with_error(error=np.ones((5, 5))), {}, "must match"),
        (with_error(kind=UnknownUncertainty), {}, "StdDevUncertainty"),
        (DATA, {"gain": 1}, "negative"),
        (DATA, {"gain": 0}, "above zero"),
        (DATA, {"pixel_scale": 3 * u.m}, "positive angle"),
        (DATA, {"zeropoint": np.nan}, "finite"),
        (DATA, {"psf": np.zeros((9, 9))}, "sums to zero"),
        (DATA, {"psf": kernel(scale=0.2)}, "psf_oversampling"),
        (DATA, {"psf": 1.0}, "pixel_scale"),
        (DATA, {"priors": {"n": (2, 1)}}, "reversed"),
        (DATA, {"priors": {"n": (1, 1)}}, "empty"),
        (DATA, {"priors": {"n": "wide"}}, "a pair"),
        (DATA, {"priors": {"ellip": (0, 2)}}, "allows"),
        (DATA, {"priors": {"radius": 1}}, "Known: x_0"),
        (DATA, {"priors": {"mu_0": 20}}, "derived"),
        (DATA, {"priors": {"r_eff": (1, 2)}}, "pixel_scale"),
        (CLEAN, {"priors": {"mag": 20, "mu_eff": 24}}, "Keep one"),
        (DATA, {"task": "galaxy"}, "Installed: .*lsbg"),
        (DATA, {"backend": "nuts"}, "Installed: .*emcee"),
        (DATA, {"mask_neighbours": False}, "known ones are: .*mask_neighbors"),
        (DATA, {"noise": "pink"}, "white"),
        (DATA, {"draws": 0}, "whole number"),
        (DATA, {"seed": -1}, "whole number"),
        (DATA, {"model": "missing"}, "ships with: default"),
        (DATA, {"nucleus": True}, "needs a PSF"),
        (CCDData(DATA, unit="adu", meta={"MAGZERO": 30, "ZEROPT": 25}), {}, "disagree.*zeropoint="),
    ],
)
def test_bad_input_names_its_cause(image, keywords, message):
    with pytest.raises(astrobnn.InputError, match=message):
        astrobnn.fit(image, **keywords)
