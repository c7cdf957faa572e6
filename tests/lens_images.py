"""Lenses traced with lenstronomy, so that no test scores astrobnn on its own ray tracing."""

import numpy as np
from astropy.nddata import CCDData, StdDevUncertainty
from lenstronomy.LensModel.lens_model import LensModel
from lenstronomy.LightModel.light_model import LightModel
from lenstronomy.Util.param_util import phi_q2_ellipticity, shear_polar2cartesian
from scipy import ndimage

TRUTH = {"einstein_radius": 1.0, "slope": 2.1, "q": 0.75, "theta": 30, "shear": 0.06}
TRUTH["shear_angle"] = 100
#: The source's clumps: x, y, width and flux, in Einstein radii.
CLUMPS = (0.1, 0.06, 0.12, 1), (0.14, 0.0, 0.035, 0.2), (0.02, 0.1, 0.035, 0.2)


def blurred(image):
    """By a PSF with a core and wings."""
    return 0.7 * ndimage.gaussian_filter(image, 0.9) + 0.3 * ndimage.gaussian_filter(image, 3)


def lens_image(scale=0.05, side=80, radius=1.0, galaxy=300, halo=None, correlation=0, seed=0):
    """The image, with unit noise, and its true magnification. `halo` is (x, y, strength)."""
    axis = (np.arange(3 * side) - (3 * side - 1) / 2) * scale / 3
    x, y = (each.ravel() for each in np.meshgrid(axis, axis))
    e1, e2 = phi_q2_ellipticity(np.radians(TRUTH["theta"]), TRUTH["q"])
    shape = {"e1": e1, "e2": e2, "center_x": 0, "center_y": 0}
    gamma1, gamma2 = shear_polar2cartesian(np.radians(TRUTH["shear_angle"]), TRUTH["shear"])
    masses = {
        "EPL": {"theta_E": radius, "gamma": TRUTH["slope"], **shape},
        "SHEAR": {"gamma1": gamma1, "gamma2": gamma2},
    }
    if halo:
        core, cut = 1e-4, (halo[2] * radius) ** 0.5
        masses["PJAFFE"] = {"sigma0": halo[2] / core / 2, "Ra": core, "Rs": cut}
        masses["PJAFFE"] |= {"center_x": halo[0], "center_y": halo[1]}
    u, v = np.array(LensModel(list(masses)).ray_shooting(x, y, list(masses.values()))) / radius
    arcs = sum(
        flux * np.exp(-((u - a) ** 2 + (v - b) ** 2) / (2 * width**2)) / (2 * np.pi * width**2)
        for a, b, width, flux in CLUMPS
    )
    magnification = arcs.sum() * (scale / 3 / radius) ** 2 / sum(c[3] for c in CLUMPS)
    profile = {"amp": 1, "R_sersic": radius, "n_sersic": 3, **shape}
    light = LightModel(["SERSIC_ELLIPSE"]).surface_brightness(x, y, [profile])

    def seen(image, peak):
        image = blurred(image.reshape(side, 3, side, 3).mean((1, 3)))
        return image * peak / image.max()

    noise = np.random.default_rng(seed).normal(size=(side, side))
    noise = ndimage.gaussian_filter(noise, correlation, mode="wrap")
    data = seen(arcs, 40) + seen(light, galaxy) + noise / noise.std()
    psf = blurred(np.pad([[1.0]], 12))
    errors = StdDevUncertainty(np.ones_like(data))
    return CCDData(data, errors, unit="adu", psf=psf, meta={"PIXSCALE": scale}), magnification
