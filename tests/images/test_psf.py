import galsim
import numpy as np
import pytest
from astropy import units as u
from astropy.convolution import Gaussian2DKernel
from astropy.io import fits
from astropy.modeling.models import Gaussian2D
from mocks import DATA, SEEING, kernel, needs_data
from photutils.psf import CircularGaussianPSF, ImagePSF

from astrobnn.images.psf import as_psf

EXPECTED = kernel(side=21) / kernel(side=21).sum()
OVERSAMPLED_STAR = (
    galsim.Convolve(SEEING, galsim.Pixel(1))
    .drawImage(nx=121, ny=121, scale=1 / 3, method="no_pixel")
    .array
)


@pytest.mark.parametrize(
    ("psf", "oversampling"),
    [
        (kernel(side=40), 1),
        (kernel(offset=(2.4, -1.3)), 1),
        (7e4 * kernel().astype(">f4"), 1),
        (kernel(side=201), 1),
        (kernel()[3:, :-6], 1),
        (kernel() + np.random.default_rng(0).normal(0, 3e-5, (41, 41)), 1),
        (kernel(side=160, scale=1 / 4), 4),
        (kernel(side=121, scale=1 / 3), 3),
        (ImagePSF(OVERSAMPLED_STAR, oversampling=3), 1),
    ],
)
def test_every_form_of_an_image_gives_the_same_kernel(psf, oversampling):
    assert as_psf(psf, oversampling).kernel(10) == pytest.approx(
        EXPECTED, abs=0.005 * EXPECTED.max()
    )


@pytest.mark.parametrize(
    "psf",
    [
        Gaussian2DKernel(4 / 2.3548),
        Gaussian2D(3, 50, 20, 4 / 2.3548, 4 / 2.3548),
        CircularGaussianPSF(fwhm=4),
    ],
)
def test_every_form_of_a_gaussian_gives_the_same_kernel(psf):
    expected = kernel(galsim.Gaussian(fwhm=4), 21, method="no_pixel")
    made = as_psf(psf, 1, 0.25)
    assert made.kernel(10) == pytest.approx(expected, abs=0.002 * expected.max())
    assert made.fwhm == pytest.approx(4, rel=0.01)


@pytest.mark.parametrize("fwhm", [1.0, 1000 * u.mas, 4 * u.pix])
def test_a_width_alone_has_the_wings_of_real_seeing(fwhm):
    expected = kernel(galsim.Moffat(3, fwhm=4), 21, method="no_pixel")
    made = as_psf(fwhm, 1, 0.25)
    assert made.kernel(10) == pytest.approx(expected / expected.sum(), abs=0.002 * expected.max())
    assert made.guessed_wings


@pytest.mark.parametrize("level", [-0.002, 0.001, 0.005, 3])
@pytest.mark.parametrize("offset", [(0, 0), (2.4, -1.3)])
def test_a_pedestal_is_removed(level, offset):
    star = kernel(offset=offset)
    found = as_psf(star + level * star.max()).samples
    assert found == pytest.approx(star / star.sum(), abs=0.003 * star.max())


def test_the_soft_bias_of_an_sdss_psf_is_removed():
    star = kernel(side=51)
    found = as_psf(np.round(30000 * star / star.max() + 1000).astype("u2"))
    assert found.samples.max() == pytest.approx(star.max(), rel=0.003)


@pytest.mark.parametrize("beta", [2, 2.5, 4.5])
@pytest.mark.parametrize("side", [11, 21, 41])
def test_wings_and_noise_are_no_pedestal(beta, side):
    rng = np.random.default_rng(0)
    for fwhm in (2, 3.5, 6):
        star = kernel(galsim.Moffat(beta, fwhm=fwhm), side, method="no_pixel")
        for image in (star, *rng.normal(star, star.max() / 500, (5, side, side))):
            assert as_psf(image).samples == pytest.approx(image / image.sum())


@needs_data
def test_real_psfs_have_no_pedestal():
    paths = [*DATA.glob("*/*_psf.fits*"), *DATA.glob("gama/*"), *DATA.glob("*lenses/*.fits*")]
    count = 0
    for path in paths:
        with fits.open(path) as hdus:
            for hdu in hdus:
                if len(hdu.shape) == 2 and ("PSF" in hdu.name or "psf" in path.name):
                    found = as_psf(hdu.data, 4).samples
                    assert found.max() == pytest.approx(hdu.data.max() / hdu.data.sum(), rel=1e-4)
                    count += 1
    assert count > 50
