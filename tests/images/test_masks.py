import numpy as np
import pytest
from astropy.io import fits
from astropy.nddata import CCDData, NDData, StdDevUncertainty
from mocks import DATA, galaxy, light, needs_data, star

import astrobnn
from astrobnn.images.inputs import Keywords, observe

PIXELS = np.random.default_rng(0).normal(10, 2, (20, 20))
#: Bit k is set in the k-th pixel.
EACH_BIT = np.append(1 << np.arange(20), np.zeros(380)).astype("i4").reshape(20, 20)
LEGACY_BITS = [2, 3, 4, 5, 6, 7, 14, 15]
RUBIN = {"MSKN0000": "NO_DATA", "MSKM0000": 1}
RUBIN |= {"MSKN0001": "DETECTED", "MSKM0001": 2, "MSKN0002": "INEXACT_PSF", "MSKM0002": 4}


def mask_of(image, **keywords):
    return observe(image, Keywords(**keywords)).mask


@pytest.mark.parametrize(
    ("cards", "primary", "bad"),
    [
        ({"EXTNAME": "FLG"}, {"TELESCOP": "Euclid"}, [0]),
        ({"EXTNAME": "DET11.DQ"}, {"TELESCOP": "Euclid"}, [0]),
        ({"EXTNAME": "DQ", "HIERARCH MSK_FLAG_INVALID": 0}, {}, [0]),
        ({"IMAGETYP": "maskbits"}, {"SURVEY": "DECaLS"}, LEGACY_BITS),
        ({"EXTNAME": "MASKBITS"}, {}, LEGACY_BITS),
        ({"EXTNAME": "MASK"} | RUBIN, {}, [0, *range(3, 20)]),
    ],
)
def test_only_the_bits_that_a_survey_calls_bad_are_masked(cards, primary, bad, save):
    path = save((PIXELS, {"EXTNAME": "SCI"}), (EACH_BIT, cards), **primary)
    assert np.flatnonzero(mask_of(path)).tolist() == bad


def test_an_integer_mask_in_memory_is_read_by_the_names_in_its_header():
    image = NDData(PIXELS, mask=EACH_BIT & 7, meta=RUBIN)
    assert np.flatnonzero(mask_of(image)).tolist() == [0]


@pytest.mark.parametrize("flux", [600, 2500, 1e5])
@pytest.mark.parametrize("threshold", [0.5, 1.5])
def test_a_map_of_detections_is_not_taken_as_bad_pixels(flux, threshold, save):
    data, detected = galaxy(flux=flux).data, 32 * (light(flux=flux) > threshold)
    path = save((data, {"EXTNAME": "SCI", "BUNIT": "adu"}), (detected, {"EXTNAME": "MASK"}))
    for image in (path, CCDData.read(path, hdu=1), np.ma.array(data, mask=detected)):
        with pytest.raises(astrobnn.InputError, match="map of detections"):
            mask_of(image)
    assert not mask_of(astrobnn.read(path, mask=False)).any()


def test_a_mask_may_cover_a_galaxys_nucleus_or_a_bad_column_through_it():
    y, x = np.indices((64, 64))
    nucleated = galaxy(extra=star(32, 31, 500)).data
    faint = galaxy(flux=200, extra=1e3 * (x == 32)).data
    for data, mask in ((nucleated, np.hypot(x - 32, y - 31) < 5), (faint, x == 32)):
        assert np.array_equal(mask_of(NDData(data, mask=mask)), mask)


@pytest.mark.parametrize("card", ["SATURATE", "satlevel", "CELL.SATURATION"])
def test_pixels_at_the_saturation_level_are_masked(card):
    level = 14.123456789
    found = observe(NDData(np.minimum(PIXELS, level).astype("f4"), meta={card: level}), Keywords())
    assert np.array_equal(found.mask, level <= PIXELS) and found.cards == {card.upper(): level}


@pytest.mark.parametrize("level", [0, -1, 1, True, "NaN", "none"])
def test_a_placeholder_is_no_saturation_level(level):
    assert not mask_of(NDData(PIXELS, meta={"SATURATE": level})).any()


@pytest.mark.parametrize("sky", [0.002, 0.02, 0.3, 1, 3])
@pytest.mark.parametrize("gain", [None, 1, 0.3])
def test_zeros_among_few_counts_are_data(sky, gain):
    rng = np.random.default_rng(0)
    for flux in (30, 3000):
        counts = rng.poisson(light(flux=flux).clip(0) + sky) / (gain or 1)
        image = counts if gain else NDData(counts, StdDevUncertainty(np.ones((64, 64))))
        assert not mask_of(image, gain=gain).any()


@pytest.mark.parametrize(
    ("data", "gain"),
    [
        (galaxy().data, None),
        (np.round(5 * galaxy().data), None),
        (np.random.default_rng(0).poisson(8, (64, 64)), 1),
        (np.random.default_rng(0).poisson(100, (64, 64)) / 200, 200),
    ],
)
def test_a_strip_of_zeros_among_other_values_is_missing_data(data, gain):
    data = data.copy()
    data[:, 5:8] = data[50:] = 0
    found = mask_of(data, gain=gain)
    assert found[:, 5:8].all() and found[50:].all() and found[:50, 8:].mean() < 0.01


@needs_data
def test_real_masks_do_not_hide_the_galaxy():
    for name in ("rubin_dp2_galaxy", "euclid_vis_frame"):
        assert not astrobnn.read(DATA / f"headers/{name}.fits").mask.any()
    # With its names lost, HSC's DETECTED bit is known by what it covers.
    for path in [DATA / "galaxies/hsc_lsbg.fits", *DATA.glob("hsc_dwarfs/*_r.fits.gz")]:
        with fits.open(path) as hdus, pytest.raises(astrobnn.InputError, match="detections"):
            mask_of(NDData(hdus[1].data, mask=hdus[2].data & 32))
