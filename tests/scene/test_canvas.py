import galsim
import numpy as np
import pytest
from mocks import SEEING, TRUTH, draw, kernel, sersic, star
from scipy import special

import astrobnn
from astrobnn.plugins.lsbg import Lsbg
from astrobnn.plugins.lsbg.simulator import blank
from astrobnn.scene.sersic import sersic_b


def render(values, shape=(64, 64), psf=None):
    image = blank(shape, psf)
    return astrobnn.model_images(Lsbg().scene(image), values, image)[0]


@pytest.mark.parametrize("n", [0.3, 1, 2.5, 6])
@pytest.mark.parametrize(("radius", "ellip"), [(1, 0.1), (1, 0.8), (9, 0.7)])
def test_matches_galsim_in_flux_and_in_every_pixel(n, radius, ellip):
    values = TRUTH | {"n": n, "r_eff_pix": radius, "ellip": ellip}
    expected = draw(sersic(values), values["x_0"], values["y_0"], (56, 64), folding_threshold=2e-3)
    found = render(values, (56, 64), astrobnn.PSF(kernel(side=61)))
    assert found.sum() == pytest.approx(expected.sum(), rel=0.002)
    assert np.abs(found - expected).max() < 0.005 * expected.max()


@pytest.mark.parametrize("radius", [0.5, 1, 6])
def test_without_a_psf_pixels_integrate_the_profile(radius):
    # With n = 0.5 the profile is a Gaussian, whose pixels are products of error functions.
    values = TRUTH | {"n": 0.5, "r_eff_pix": radius, "ellip": 0.5, "theta": 0.0, "flux": 1.0}
    widths = radius / np.sqrt(2 * np.log(2)) * np.array([1, 0.5])
    x, y = (
        np.diff(special.ndtr((np.arange(65) - 0.5 - values[k]) / w))
        for k, w in zip(["x_0", "y_0"], widths, strict=True)
    )
    assert render(values) == pytest.approx(np.outer(y, x), abs=1e-3 * x.max() * y.max())


@pytest.mark.parametrize("n", [2, 6, 8])
def test_a_cusp_without_a_psf_keeps_its_flux(n):
    image = render(
        TRUTH | {"x_0": 100, "y_0": 100, "n": n, "r_eff_pix": 1, "ellip": 0, "flux": 1}, (201, 201)
    )
    inside = np.hypot(*np.mgrid[-100:101, -100:101]) <= 60
    assert image[inside].sum() == pytest.approx(
        special.gammainc(2 * n, special.gammaincinv(2 * n, 0.5) * 60 ** (1 / n)), rel=0.002
    )


def test_a_point_source_is_the_psf_even_a_lopsided_one():
    psf = SEEING + galsim.Gaussian(fwhm=3, flux=0.05).shift(7, 3)
    found = render(TRUTH | {"flux": 0.0, "flux_nucleus": 1.05}, psf=astrobnn.PSF(kernel(psf, 61)))
    expected = star(TRUTH["x_0"], TRUTH["y_0"], 1, psf=psf)
    assert np.abs(found - expected).max() < 0.005 * expected.max()


def test_b_is_the_median_of_a_gamma_distribution():
    n = np.geomspace(0.2, 12, 50)
    assert sersic_b(n, np) == pytest.approx(special.gammaincinv(2 * n, 0.5), abs=2e-3)
