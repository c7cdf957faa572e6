import numpy as np
import pytest
from astropy import units as u
from astropy.io import fits
from astropy.nddata import CCDData
from mocks import DATA, needs_data
from toy import Level, Mean

import astrobnn
from astrobnn.images.inputs import Keywords, observe

pytestmark = pytest.mark.filterwarnings("ignore:Keyword name")

PIXELS = np.random.default_rng(0).normal(0, 1, (20, 20))
LEGACY_CUTOUT = {"SURVEY": "DECaLS", "BANDS": "r", "BAND0": "r"}
VISTA = {"TELESCOP": "ESO-VISTA", "HIERARCH ESO INS FILT1 NAME": "Ks", "MAGZPT": 23.0}


def seen(cards, band=""):
    header = fits.Header([(k, *v) if isinstance(v, tuple) else (k, v) for k, v in cards.items()])
    return observe(CCDData(PIXELS, unit="", meta=header), Keywords(), band)


def ab(vega_in_jansky):
    return (vega_in_jansky * u.Jy).to_value(u.ABmag)


@pytest.mark.parametrize(
    ("cards", "expected"),
    [
        # Vega's flux in each band is from Jarrett et al. (2011) and Cohen et al. (2003).
        ({"TELESCOP": "WISE", "BAND": 2, "MAGZP": 19.5}, 19.5 + ab(171.787)),
        ({"TELESCOP": "WISE", "BAND": 4, "MAGZP": 13.0}, 13 + ab(8.363)),
        ({"UNW_VER": "a1", "BAND": 3, "MAGZP": 22.5}, 22.5 + ab(31.674)),
        ({"SURVEY": "unWISE", "BANDS": "1", "BAND0": "1", "PIXSCALE": 2.75}, 22.5 + ab(309.54)),
        ({"SURVEY": "unWISE", "BAND": 1, "BUNIT": "nanomaggies"}, 22.5 + ab(309.54)),
        ({"ORIGIN": "2MASS", "FILTER": "h", "MAGZP": 20.5}, 20.5 + ab(1024)),
        ({"ORIGIN": "2MASS", "FILTER": "k", "MAGZP": 20.0}, 20 + ab(666.7)),
        (VISTA | {"EXPTIME": 10, "EXTINCT": 0.2, "AIRMASS": 2}, 25.3 + ab(666.7)),
        (VISTA | {"PHOTZP": 25.0, "PHOTSYS": "VEGA"}, 25 + ab(666.7)),
        (VISTA | {"PHOTZP": 30.0, "PHOTSYS": "AB", "EXPTIME": 10}, 30),
        ({"TELESCOP": "WISE", "BAND": 1, "MAGZP": (23.2, "in AB mag")}, 23.2),
        ({"TELESCOP": "WISE", "BAND": 1, "MAGZP": 20.5, "BUNIT": "Jy"}, ab(1)),
        ({"MAGZERO": 28.0, "MAGZERO_RMS": 0.1, "EXPTIME": 100}, 33),
        ({"MAGZERO": 28.0, "MAGZERO_RMS": 0.1, "EXPTIME": 100, "FLUXMAG0": 10**13.2}, 33),
        ({"MAGZPT": 25.0, "BUNIT": "e-/s"}, 25),
        ({"MAGZPT": 25.0, "MAGZERO": 30.0}, 30),
        ({"TELESCOP": "Euclid", "MAGZEROP": 24.6, "BUNIT": "ADU/s"}, 24.6),
        ({"TELESCOP": "Euclid", "ZPAB": 29.8, "EXPTIME": 87}, 29.8),
        # A pixel of twice the side holds four times the flux that its mean says.
        (LEGACY_CUTOUT | {"PIXSCALE": 0.524}, 22.5 - 2.5 * np.log10(4)),
        (LEGACY_CUTOUT | {"PIXSCALE": 0.131, "BUNIT": "nanomaggy"}, 22.5 + 2.5 * np.log10(4)),
        ({"SURVEY": "DECaLS", "PIXSCALE": 0.524, "BUNIT": "nanomaggy"}, 22.5),
        ({"BUNIT": "1e-9 Jy"}, ab(1e-9)),
        ({"BUNIT": "1.0E-6 JY/PIXEL"}, ab(1e-6)),
        ({"BUNIT": "10.0*nanoJansky"}, ab(1e-8)),
        ({"BUNIT": "10**-9 Jy", "MAGZERO": 30}, ab(1e-9)),
    ],
)
def test_a_known_convention_is_converted_to_ab(cards, expected):
    found = seen(cards)
    assert found.zeropoint == pytest.approx(expected, abs=0.03) and not found.notes


@pytest.mark.parametrize(
    ("cards", "reason"),
    [
        ({"MAGZPT": 25.0}, "EXPTIME"),
        ({"MAGZPT": 25.0, "EXPTIME": 0}, "EXPTIME"),
        ({"MAGZERO": 28.0, "MAGZERO_NOBJ": 50}, "EXPTIME"),
        ({"MAGZERO": 28.0, "AR_HDU": 5, "EXPTIME": 30}, "one second"),
        ({"MAGZEROP": "24.566", "EXPTIME": 560}, "one second"),
        ({"INSTRUME": "Mosaic3", "MAGZERO": 21.0}, "Mosaic-3"),
        ({"UNW_VER": "a1", "MAGZP": 22.5}, "does not name"),
        ({"MAGZERO": 25.0, "PHOTSYS": "Vega", "FILTER": "V"}, "VEGA"),
        ({"MAGZERO": (25.0, "Vega zero point"), "FILTER": "V"}, "VEGA"),
        ({"TELESCOP": "UKIRT", "FILTER": "K", "MAGZERO": 30.0}, "PHOTSYS"),
        ({"MAGZPT": 24.0, "MAGZRR": 0.01, "EXPTIME": 10}, "VEGA"),
        ({"PHOTFLAM": 1e-19, "PHOTPLAM": 6000, "EXPTIME": 100}, "BUNIT"),
        ({"PHOTFLAM": 1e-19, "PHOTPLAM": 6000, "BUNIT": "erg/s/cm2/Angstrom"}, "frequency"),
        ({"BUNIT": "MJy/sr"}, "pixel scale"),
        (LEGACY_CUTOUT, "pixel scale"),
    ],
)
def test_a_doubtful_zero_point_is_not_used_and_the_reason_is_given(cards, reason):
    found = seen(cards)
    assert found.zeropoint is None and reason in " ".join(found.notes)


def test_the_users_name_for_a_band_stands_in_for_the_headers():
    found = seen({"UNW_VER": "a1", "MAGZP": 22.5}, "w2")
    assert found.zeropoint == pytest.approx(22.5 + ab(171.787), abs=0.03)


def test_the_posterior_has_the_cards_that_were_used_or_the_reason():
    cards = {"MAGZPT": 25.0, "EXPTIME": 100.0, "PIXSCALE": 0.2}
    image = CCDData(PIXELS, unit="adu", meta=cards | {"OBJECT": "M 32"})
    assert astrobnn.fit(image, Level(), Mean()).meta["cards"] == cards
    assert astrobnn.fit(image, Level(), Mean(), zeropoint=1, pixel_scale=1).meta["cards"] == {}
    del image.meta["EXPTIME"]
    assert "MAGZPT was not used" in astrobnn.fit(image, Level(), Mean()).message


@needs_data
@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("wise_w1", 23.2),
        ("twomass_j", 21.71),
        ("ukidss_k", 28.45),
        ("legacy_rebinned", 20.995),
        ("lsst_calexp", 32),
        ("rubin_dp2_galaxy", 31.4),
        ("euclid_vis_frame", None),
        ("bok_90prime_ooi", None),
    ],
)
def test_the_zero_points_of_archives_files(name, expected):
    found = observe(DATA / f"headers/{name}.fits", Keywords())
    assert found.zeropoint == pytest.approx(expected, abs=0.01)
    assert bool(found.notes) == (expected is None)
