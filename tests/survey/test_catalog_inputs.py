"""Tiles that are open files, and PSFs that vary over a tile."""

import numpy as np
import pytest
from astropy.io import fits
from astropy.nddata import NDData
from astropy.table import Table
from mocks import wcs
from photutils.psf import GriddedPSFModel
from toy import Level, Mean

import astrobnn
from astrobnn.images.psf_models import Polynomial, PSFImage
from astrobnn.survey.catalog.changes import fingerprint

ROWS = Table({"x": [20.0, 180.0, 101.0], "y": [80.0, 15.0, 50.0]})
CORNERS = [(0, 0), (200, 0), (0, 100), (200, 100)]


@pytest.fixture
def tile(tmp_path):
    rng = np.random.default_rng(0)
    planes = {
        "SCI": rng.normal(size=(100, 200)),
        "ERR": rng.uniform(0.5, 2, (100, 200)),
        "DQ": (rng.random((100, 200)) < 0.1).astype("u1"),
    }
    hdus = [fits.ImageHDU(data, wcs().to_header(), name) for name, data in planes.items()]
    fits.HDUList([fits.PrimaryHDU(), *hdus]).writeto(tmp_path / "tile.fits")
    return tmp_path / "tile.fits"


def run(image, backend=Mean, **keywords):
    return astrobnn.fit_catalog(image, ROWS, Level(), backend, size=21, draws=20, **keywords)


@pytest.mark.parametrize("planes", [{}, {"mask": False}, {"weight": "ERR"}])
def test_an_open_file_gives_the_table_that_its_path_gives(tile, planes):
    expected = run(tile, **planes)
    assert list(expected["level"]) != list(run(fits.getdata(tile))["level"])
    with fits.open(tile) as hdus:
        for image in (hdus, hdus["SCI"], [hdus]):
            found = run(image, **planes)
            for name in ("level", "level_lo", "flags"):
                assert list(found[name]) == list(expected[name])


def test_a_cutout_of_a_file_in_any_form_has_its_planes(tile):
    with fits.open(tile) as hdus:
        for image in (tile, hdus, hdus["SCI"]):
            stamp = astrobnn.cutout(image, (30, 40), 21)
            found = stamp.data, stamp.uncertainty.array, stamp.mask
            for plane, hdu in zip(found, hdus[1:], strict=True):
                assert np.array_equal(plane, hdu.data[30:51, 20:41])
            assert stamp.wcs.pixel_to_world(10, 10).separation(
                wcs().pixel_to_world(30, 40)
            ).arcsec == pytest.approx(0, abs=1e-6)


def star(variance):
    y, x = np.mgrid[-15:16, -15:16]
    image = np.exp(-(x**2 + y**2) / (2 * variance))
    return image / image.sum()


def grid(places=CORNERS):
    """Its variance is 2 + x / 100 + y / 100, as is that of `psfex`."""
    stars = np.array([star(variance) for variance in (2, 4, 3, 5)])
    return GriddedPSFModel(NDData(stars, meta={"grid_xypos": places, "oversampling": 1}))


def psfex():
    basis = np.array([star(2), star(4) - star(2), star(3) - star(2)], "f4")
    hdu = fits.table_to_hdu(Table({"PSF_MASK": basis[None]}))
    hdu.header.update(POLNAXIS=2, POLNGRP=1, POLDEG1=1, PSF_SAMP=1.0, PSFNAXIS=3)
    hdu.header.update(PSFAXIS1=31, PSFAXIS2=31, PSFAXIS3=3)
    hdu.header.update(POLNAME1="X_IMAGE", POLGRP1=1, POLZERO1=1.0, POLSCAL1=200.0)
    hdu.header.update(POLNAME2="Y_IMAGE", POLGRP2=1, POLZERO2=1.0, POLSCAL2=100.0)
    return fits.HDUList([fits.PrimaryHDU(), hdu])


class PsfVariance(Mean):
    """Reports, as the level, the second moment along x of the PSF that it was given."""

    def estimate(self, task, plan, draws, rng):
        profile = plan.observation.psf.kernel(15).sum(0)
        variance = np.average(np.arange(-15, 16) ** 2, weights=profile)
        return astrobnn.Estimate({"level": np.full(draws, variance)})


@pytest.mark.parametrize("form", ["grid", "path", "HDUList", "HDU", "the image's own"])
def test_each_object_gets_the_psf_of_its_own_place(form, tile, tmp_path):
    psfex().writeto(path := tmp_path / "tile.psf")
    psf = {"grid": grid(), "path": path, "HDUList": psfex(), "HDU": psfex()[1]}.get(form)
    found = run(astrobnn.read(tile, psf=path) if psf is None else tile, PsfVariance, psf=psf)
    assert found["level"].value == pytest.approx(2 + (ROWS["x"] + ROWS["y"]) / 100, abs=0.005)


def drawn_from(zero):
    """An image whose PSF is the same at its centre, whatever the model's `zero`."""
    model = Polynomial(np.array([star(2), star(3), star(4)]), 1, zero, (200, 100), 1)
    return NDData(np.zeros((100, 200)), psf=PSFImage.of(star(2), model))


def psfex_with(zero):
    hdus = psfex()
    hdus[1].header["POLZERO1"] = zero
    return hdus


@pytest.mark.parametrize(
    ("make", "first", "second"),
    [
        (grid, CORNERS, 2 * np.array(CORNERS)),
        (drawn_from, (0, 0), (50, 0)),
        (psfex_with, 1.0, 50.0),
    ],
)
def test_a_run_does_not_resume_with_a_psf_that_varies_in_another_way(make, first, second):
    one, same, other = make(first), make(first), make(second)
    assert fingerprint(one) == fingerprint(same) != fingerprint(other)
