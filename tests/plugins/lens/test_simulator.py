import numpy as np
import pytest
from astropy.io import fits
from lenstronomy.LensModel.lens_model import LensModel
from lenstronomy.Util.param_util import phi_q2_ellipticity, shear_polar2cartesian
from mocks import light

from astrobnn.plugins.lens import Lens, deflection, field, simulator, sources

X, Y = np.random.default_rng(0).uniform(-2.7, 2.7, (2, 200))


def lenstronomy(name, **parameters):
    return np.array(LensModel([name]).alpha(X, Y, [parameters]))


@pytest.mark.parametrize(("q", "slope"), [(0.5, 2.0), (0.95, 2.0), (0.6, 1.7), (0.7, 2.5)])
def test_the_ellipsoid_matches_lenstronomy(q, slope):
    e1, e2 = phi_q2_ellipticity(0.7, q)
    shape = {"theta_E": 1.2 / q**0.5, "e1": e1, "e2": e2, "center_x": 0, "center_y": 0}
    expected = (
        lenstronomy("SIE", **shape) if slope == 2 else lenstronomy("EPL", gamma=slope, **shape)
    )
    assert np.array(deflection.power_law(X, Y, 1.2, q, 0.7, slope)) == pytest.approx(
        expected, abs=2e-4
    )


def test_shear_and_multipoles_match_lenstronomy():
    gamma1, gamma2 = shear_polar2cartesian(0.4, 0.1)
    assert np.array(deflection.shear(X, Y, 0.1, 0.4)) == pytest.approx(
        lenstronomy("SHEAR", gamma1=gamma1, gamma2=gamma2), abs=1e-6
    )
    for m in (3, 4):
        found = deflection.multipole(X, Y, m, 0.02 * np.cos(m * 0.3), 0.02 * np.sin(m * 0.3))
        assert np.array(found) == pytest.approx(
            lenstronomy("MULTIPOLE", m=m, a_m=0.02, phi_m=0.3), abs=1e-6
        )


@pytest.mark.parametrize("beta", [3, 5.3, 8])
def test_the_field_has_its_variance_and_its_spectrum(beta):
    rng = np.random.default_rng(1)
    fields = np.array([field.random_field(rng, -3, beta) for _ in range(400)], float)
    assert fields.var() == pytest.approx(1e-3, rel=0.1)
    # The periodogram along one axis, at wavelengths of 5.5 / m arcsec.
    modes = np.array([1, 2, 5, 11, 22])
    measured = np.mean(np.abs(np.fft.fft2(fields)[:, 0, modes] * 0.05**2) ** 2, 0) / 5.5**2
    assert measured == pytest.approx(field.power(-3, beta, 5.5 / modes), rel=0.18)
    assert measured[0] == pytest.approx(
        field.amplitude(-3, beta) * (2 * np.pi / 5.5) ** -beta, rel=0.18
    )


@pytest.mark.parametrize("resolution", [0.05, 0.1, 0.03])
def test_a_source_behind_a_round_lens_makes_its_einstein_ring(resolution):
    rng = np.random.default_rng(0)
    p = simulator.draw_lens(rng, False) | dict.fromkeys(
        ["gamma", "x", "y", "source_x", "source_y"], 0
    )
    p |= {"b": 1.3, "q": 1, "log_variance": -12, "source_r": 0.05, "arcs": 1e4}
    mock = simulator.observe(
        rng, p, sources.draw_source(rng, None, False), sources.analytic_psf(rng), resolution
    )
    radius = np.hypot(*(np.indices((110, 110)) - 54.5)) * resolution
    assert radius[mock.image > 0.5].mean() == pytest.approx(1.3, abs=0.02)


def test_the_users_own_sources_and_psfs_are_used(tmp_path):
    (tmp_path / "galaxies").mkdir()
    fits.writeto(tmp_path / "galaxies" / "a.fits", np.random.default_rng(0).normal(light()))
    fits.writeto(tmp_path / "psf.fits", np.outer(*2 * [np.array([0, 1, 2, 1, 0.0])]))
    task = Lens(sources=tmp_path / "galaxies", psfs=tmp_path / "psf.fits")
    mocks = list(simulator.simulate(np.random.default_rng(0), 24, task.sources, task.psfs))
    assert {mock.truth["real"] for mock in mocks} == {0, 1}
    assert sum(mock.psf.max() == pytest.approx(0.25) for mock in mocks) > 12
