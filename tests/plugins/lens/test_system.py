import numpy as np
import pytest
from lens_images import lens_image
from lenstronomy.LensModel.lens_model import LensModel
from scipy import ndimage

import astrobnn
from astrobnn.plugins.lens import deflection
from astrobnn.plugins.lens.modelling import mass
from astrobnn.plugins.lens.modelling.frame import Frame
from astrobnn.plugins.lens.modelling.noise import PixelNoise
from astrobnn.plugins.lens.modelling.search import find
from astrobnn.plugins.lens.modelling.spikes import spikes_in_residual, without_spikes
from astrobnn.plugins.lens.modelling.substructure import PIVOT, Waves
from astrobnn.plugins.lens.modelling.target import Target

X, Y = np.random.default_rng(0).uniform(-2, 2, (2, 100))


def observation(data, psf=None):
    psf = astrobnn.PSF(np.ones((1, 1)) if psf is None else psf)
    return astrobnn.Observation(data, np.ones_like(data), np.zeros(data.shape, bool), psf, 0.1)


def test_the_subhalo_and_the_dipole_match_lenstronomy():
    halo = {"sigma0": 0.05 / 2e-6, "Ra": 1e-6, "Rs": 0.3}
    expected = np.array(LensModel(["PJAFFE"]).alpha(X, Y, [halo]))
    assert np.array(deflection.pseudo_jaffe(X, Y, 0.05, 0.3)) == pytest.approx(expected, abs=1e-4)
    dipole = {"m": 1, "a_m": 0.03, "phi_m": 0.4, "r_E": 1.2}
    expected = np.array(LensModel(["MULTIPOLE"]).alpha(X, Y, [dipole]))
    ours = deflection.dipole(X, Y, 1.2, 0.03 * np.cos(0.4), 0.03 * np.sin(0.4))
    assert np.array(ours) == pytest.approx(expected, abs=1e-6)


def test_the_pull_is_the_gradient_of_the_evidence():
    image = lens_image(0.1, 44)[0]
    rough = find(Target.of(observation(image.data, image.psf), {}), None)[0].solution
    solve, start = rough.system.solve, rough.system.rays.start
    pull, errors = solve(start).pull, solve(start).precision.diagonal() ** -0.5
    for index in range(mass.PSF_ERROR.start + 1):
        step = np.eye(len(start))[index] * min(errors[index], 0.01)
        gain = (solve(start - step).cost - solve(start + step).cost) / 4
        assert gain == pytest.approx(pull @ step, rel=0.05, abs=0.05), index


@pytest.mark.parametrize("width", [0, 0.45, 0.6])
def test_weighted_noise_has_unit_power_on_the_scales_of_arcs(width):
    noise = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(240, 240)), width)
    frame = Frame.around(observation(1.3 * noise / noise.std()), np.array([120, 120]), 11, 1)
    found = PixelNoise.measure(frame, frame.data, frame.usable)
    assert found.level == pytest.approx(1.3, rel=0.02)
    white = frame.square(found.filtered(frame, frame.data) * found.weights(frame, frame.bad, 0))
    assert ndimage.gaussian_filter(white, 1)[45:-45, 45:-45].var() * 4 * np.pi == pytest.approx(
        1, rel=0.12
    )


@pytest.mark.parametrize("fwhm", [1.5, 2, 3])
def test_a_cosmic_ray_is_told_from_a_star(fwhm):
    rows, columns = np.indices((30, 30))
    image = 1000 * np.exp(-4 * np.log(2) * ((rows - 10) ** 2 + (columns - 10.2) ** 2) / fwhm**2)
    image[20:22, 20] += 30
    assert without_spikes(image, np.ones_like(image), image < -1, fwhm)[1][20:22, 20].all()
    spikes = spikes_in_residual(image, np.ones_like(image), 0 * image, fwhm)[1]
    assert np.argwhere(spikes).tolist() == [[20, 20], [21, 20]]


def test_the_fields_modes_have_the_variance_that_is_stated():
    from astrobnn.plugins.lens.field import power

    frame = Frame.around(observation(np.zeros((40, 40))), np.array([20, 20]), 1.5, 1)
    widths = Waves.around(frame, 1).widths(6) * power(-3, 6, PIVOT) ** 0.5
    assert np.sum(widths**2) / 2 == pytest.approx(1e-3, rel=0.01)
