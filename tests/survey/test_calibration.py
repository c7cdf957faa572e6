from dataclasses import dataclass, replace

import numpy as np
import pytest
from astropy.io import fits
from astropy.nddata import NDData, StdDevUncertainty
from astropy.wcs import WCS
from mocks import kernel
from scipy import special
from toy import Level, Mean

import astrobnn


def test_coverage_follows_the_closed_form_for_an_overconfident_backend():
    result = astrobnn.calibrate(Level(), Mean(2), count=1500, draws=400)
    row = result.table().loc["double"]
    assert [row["cover_68"], row["cover_95"]] == pytest.approx(
        special.erf(np.array([0.994, 1.96]) / 2 / 2**0.5), abs=0.04
    )
    assert row["r_squared"] == pytest.approx(1 - 3 / 144, abs=0.005)
    assert len(result.plot().axes) == 6


def test_injections_see_the_images_own_sky():
    from scipy import ndimage

    lumpy = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(400, 400)), 2)
    sky = np.random.default_rng(1).normal(0.35 * lumpy / lumpy.std())
    measured, white = (
        astrobnn.calibrate(
            image=sky, count=40, psf=kernel(), draws=250, noise=noise, mask_neighbors=False
        )
        for noise in ("measured", "white")
    )
    names = ["r_eff_pix", "n", "ellip", "flux"]
    assert np.mean([measured.coverage(name, 0.68) for name in names]) == pytest.approx(
        0.68, abs=0.13
    )
    assert np.mean([white.coverage(name, 0.68) for name in names]) < 0.45


@dataclass(frozen=True)
class Levels(Level):
    """A level in each band."""

    bands: tuple[str, ...] | None = None
    multiband = True

    def columns(self, observation):
        return tuple(
            astrobnn.Parameter("level" + band.suffix, "image", band=band.band)
            for band in observation.bands
        )

    def default_priors(self, observation):
        return {column.name: astrobnn.Uniform(-10, 10) for column in self.columns(observation)}

    def derive(self, estimate, observation):
        return {}

    def inject(self, rng, sky):
        truth = {"level" + band.suffix: rng.uniform(-1, 1) for band in sky.bands}
        bands = [replace(b, data=b.data + truth["level" + b.suffix]) for b in sky.bands]
        return sky.with_bands(bands), truth


class Means(Mean):
    def estimate(self, task, plan, *rest):
        draws = {}
        for band in plan.observation.bands:
            own = super().estimate(task, plan.only(band), *rest)
            draws["level" + band.suffix] = own.draws["level"]
        return astrobnn.Estimate(draws)


def field(sigma, side, seed):
    """Noise on the same square of sky, whatever the number of its pixels."""
    cards = {"CTYPE1": "RA---TAN", "CTYPE2": "DEC--TAN", "CRPIX1": side / 2, "CRPIX2": side / 2}
    wcs = WCS(cards | {"CDELT1": -0.03 / side, "CDELT2": 0.03 / side})
    data = np.random.default_rng(seed).normal(0, sigma, (side, side))
    return NDData(data, StdDevUncertainty(np.full(data.shape, sigma)), wcs=wcs)


def holds(result, **errors):
    table = result.table()
    assert sorted(table["name"]) == sorted(errors)
    for name, error in errors.items():
        assert table.loc[name]["width"] == pytest.approx(2 * error, rel=0.05)
        assert table.loc[name]["cover_68"] == pytest.approx(0.68, abs=0.15)


def test_bands_with_different_pixels_are_cut_at_the_same_place():
    image = {"g": field(1.0, 300, 0), "r": field(6.0, 600, 1)}
    result = astrobnn.calibrate(Levels(), Means(), image=image, size=16, count=100, workers=1)
    holds(result, level_g=1 / 16, level_r=6 / 32)


def test_bands_are_read_from_one_file(tmp_path):
    hdus = [
        fits.ImageHDU(field(sigma, 300, sigma).data, fits.Header({"FILTER": band}), band)
        for band, sigma in (("g", 1), ("r", 2), ("i", 3))
    ]
    fits.HDUList([fits.PrimaryHDU(), *hdus]).writeto(path := tmp_path / "gri.fits")
    result = astrobnn.calibrate(
        Levels(), Means(), image=path, bands=("i", "g"), size=24, count=100, workers=1
    )
    holds(result, level_g=1 / 24, level_i=3 / 24)


def test_one_band_is_never_taken_for_several(tmp_path):
    data = field(1.0, 100, 0).data
    fits.writeto(path := tmp_path / "g.fits", data, fits.Header({"FILTER": "g"}))
    for image, message in ((None, "simulates one band"), (data, "several bands"), (path, "'r'")):
        with pytest.raises(astrobnn.InputError, match=message):
            astrobnn.calibrate(Levels(), Means(), image=image, bands=("g", "r"), count=2)
