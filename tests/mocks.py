"""Images drawn with GalSim, so that no test scores astrobnn on its own renderer."""

from pathlib import Path

import galsim
import numpy as np
import pytest
from astropy.nddata import CCDData, StdDevUncertainty
from astropy.wcs import WCS

DATA = Path(__file__).resolve().parents[2] / "shared" / "data"
needs_data = pytest.mark.skipif(
    not DATA.is_dir(), reason="the real images are not beside the checkout"
)

TRUTH = {
    "x_0": 32.3,
    "y_0": 30.8,
    "r_eff_pix": 7.0,
    "n": 1.2,
    "ellip": 0.4,
    "theta": 35.0,
    "flux": 2500.0,
}
SEEING = galsim.Moffat(3.0, fwhm=3.6).shear(e=0.08, beta=20 * galsim.degrees)
PLAIN = {"mask_neighbors": False, "noise": "white", "nucleus": False}


def sersic(values):
    q = 1 - values["ellip"]
    round_galaxy = galsim.Sersic(
        values["n"], half_light_radius=values["r_eff_pix"] * q**0.5, flux=values["flux"]
    )
    return round_galaxy.shear(q=q, beta=values["theta"] * galsim.degrees)


def draw(profile, x, y, shape=(64, 64), psf=SEEING, **accuracy):
    scene = galsim.Convolve(
        profile,
        psf or galsim.DeltaFunction(),
        gsparams=galsim.GSParams(maximum_fft_size=16384, **accuracy),
    )
    offset = x - (shape[1] - 1) / 2, y - (shape[0] - 1) / 2
    return scene.drawImage(nx=shape[1], ny=shape[0], scale=1, offset=offset, dtype=float).array


def light(shape=(64, 64), psf=SEEING, **changes):
    values = TRUTH | changes
    return draw(sersic(values), values["x_0"], values["y_0"], shape, psf)


def star(x, y, flux, shape=(64, 64), psf=SEEING):
    return draw(galsim.DeltaFunction(flux=flux), x, y, shape, psf)


def kernel(psf=SEEING, side=41, scale=1.0, **options):
    return psf.drawImage(nx=side, ny=side, scale=scale, dtype=float, **options).array


def galaxy(seed=0, extra=0.0, shape=(64, 64), psf=SEEING, **changes):
    """A CCDData with unit noise, pixels of 0.25 arcsec and a zero point of 27."""
    data = np.random.default_rng(seed).normal(light(shape, psf, **changes) + extra)
    return CCDData(
        data,
        unit="adu",
        uncertainty=StdDevUncertainty(np.ones(shape)),
        psf=psf and kernel(psf),
        meta={"PIXSCALE": 0.25, "MAGZERO": 27.0},
    )


def wcs(scale=0.25, angle=0.0, parity=-1, centre=(32, 32)):
    result = WCS(naxis=2)
    cos, sin = np.cos(np.radians(angle)), np.sin(np.radians(angle))
    result.wcs.ctype, result.wcs.crval, result.wcs.crpix = (
        ["RA---TAN", "DEC--TAN"],
        [150, -30],
        np.add(centre, 1),
    )
    result.wcs.cd = scale / 3600 * np.array([[cos, -sin], [sin, cos]]) @ np.diag([parity, 1])
    return result


def pulls(posterior, truth=TRUTH):
    """How far each median is from the truth, in standard deviations."""
    return {
        name: (np.median(posterior.draws[name]) - value) / posterior.draws[name].std()
        for name, value in truth.items()
    }


def assert_recovers(posterior, truth=TRUTH, sigmas=3.5):
    found = pulls(posterior, truth)
    assert max(map(abs, found.values())) < sigmas, found


def assert_agree(first, second, names=("r_eff_pix", "n", "ellip"), sigmas=0.25, widths=0.2):
    for name in names:
        a, b = first.percentiles()[name], second.percentiles()[name]
        assert abs(a[0] - b[0]) < sigmas * np.ptp(a) / 2, name
        assert np.ptp(b) == pytest.approx(np.ptp(a), rel=widths), name
