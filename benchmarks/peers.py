"""Imfit as a careful user would run it, with nothing of astrobnn's in the way."""

import numpy as np
import pyimfit


def imfit(image, threads=0, bulge=False):
    """A loaded fitter with bounded parameters, which start from the image's moments.

    It has one Sérsic profile or, with `bulge`, an exponential disc and a de Vaucouleurs bulge.
    """
    data, error = np.array(image.data, float), np.array(image.uncertainty.array, float)
    height, width = data.shape
    sky = np.median(np.concatenate([data[0], data[-1], data[:, 0], data[:, -1]]))
    y, x = np.indices(data.shape)
    x0, y0, size = width / 2, height / 2, min(data.shape) / 8
    for _ in range(4):
        light = (data - sky) * np.exp(-((x - x0) ** 2 + (y - y0) ** 2) / (2 * size**2))
        x0, y0 = np.clip(
            [np.sum(light * x), np.sum(light * y)] / light.sum(), 1, min(data.shape) - 2
        )
        xx, yy, xy = (
            np.sum(light * m) / light.sum()
            for m in ((x - x0) ** 2, (y - y0) ** 2, (x - x0) * (y - y0))
        )
        size = np.sqrt(np.clip(xx + yy, 2, width**2 / 9))
    ellip, angle = (
        min(2 * np.hypot(xx - yy, 2 * xy) / (2 * size**2), 0.7),
        np.degrees(np.arctan2(2 * xy, xx - yy)) / 2 - 90,
    )
    brightness, most = max(light.sum() / (np.pi * size**2) / 3, 1e-3), float(np.abs(data).max())
    sersic = {
        "PA": [angle, angle - 180, angle + 180],
        "ell": [ellip, 0, 0.9],
        "n": [1.0, 0.2, 8],
        "I_e": [brightness, 0, 100 * most],
        "r_e": [1.3 * size, 0.5, 3 * width],
    }
    functions = [
        {"name": "Sersic", "label": "", "parameters": sersic},
        {"name": "FlatSky", "label": "", "parameters": {"I_sky": [sky, -most, most]}},
    ]
    if bulge:
        inner = {
            "n": [4, "fixed"],
            "r_e": [0.3 * size + 0.5, 0.3, width],
            "ell": [ellip / 2, 0, 0.9],
        }
        functions.append({"name": "Sersic", "label": "", "parameters": sersic | inner})
        sersic["n"], sersic["I_e"][0] = [1, "fixed"], brightness / 2
    model = {
        "function_sets": [
            {"X0": [x0 + 1, 0, width], "Y0": [y0 + 1, 0, height], "function_list": functions}
        ]
    }
    psf = None if image.psf is None else np.array(image.psf, float)
    fitter = pyimfit.Imfit(
        pyimfit.ModelDescription.dict_to_ModelDescription(model), psf=psf, maxThreads=threads
    )
    fitter.loadData(data, error=error, error_type="sigma")
    return fitter


def point_fit(image, threads=0):
    return imfit(image, threads).doFit().params


def bulge_disc_fit(image):
    """The (r_eff, n, ellip, I_e) of the disc and of the bulge, from a point fit on one core."""
    fitted = imfit(image, 1, bulge=True).doFit().params
    return fitted[[6, 4, 3, 5]], fitted[[12, 10, 9, 11]]
