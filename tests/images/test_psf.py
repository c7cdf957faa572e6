import galsim
import numpy as np
import pytest
from astropy import units as u
from astropy.convolution import Gaussian2DKernel
from astropy.modeling.models import Gaussian2D
from mocks import SEEING, kernel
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
        1.0,
        1000 * u.mas,
        4 * u.pix,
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
