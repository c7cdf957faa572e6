"""Surface brightness and curves of growth, of a posterior's data and model."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from astropy import units as u
from astropy.table import QTable
from scipy import sparse

from astrobnn.errors import InputError
from astrobnn.results.annuli import annulus_edges, annulus_weights
from astrobnn.results.bands import Band, bands_of
from astrobnn.results.record import Record, with_unit


class Curve(NamedTuple):
    """A value for each annulus, and its standard deviation. What is unknown is NaN."""

    value: np.ndarray
    error: np.ndarray

    def where(self, known: np.ndarray) -> Curve:
        """The same curve, unknown elsewhere."""
        return Curve(*(np.where(known, part, np.nan) for part in self))

    def magnitudes(self, zeropoint: float) -> Curve:
        """The positive values in magnitudes, with errors to first order."""
        value, error = self.where(self.value > 0)
        return Curve(zeropoint - 2.5 * np.log10(value), 2.5 / np.log(10) * error / value)


def _ratio(total: np.ndarray, area: np.ndarray) -> np.ndarray:
    return total / np.where(area > 0, area, np.nan)


def _brightness(band: Band, fitted: np.ndarray, weights: sparse.csr_array) -> tuple[Curve, Curve]:
    """The mean of the data and of the model, over the same unmasked pixels of each annulus."""
    used, light = ~band.mask, fitted - band.sky

    def mean(image: np.ndarray) -> np.ndarray:
        return _ratio(weights @ np.where(used, image, 0).ravel(), area)

    area = weights @ used.ravel()
    variance = _ratio(weights.power(2) @ np.where(used, band.noise**2, 0).ravel(), area**2)
    model = np.where(area > 0, mean(light), _ratio(weights @ light.ravel(), weights.sum(1)))
    return (
        Curve(mean(band.data - band.sky), np.sqrt(variance + band.sky_error**2)),
        Curve(model, np.full(len(model), band.sky_error)),
    )


def _growth(band: Band, fitted: np.ndarray, weights: sparse.csr_array) -> tuple[Curve, Curve]:
    """The flux inside each ellipse, of the data with the model under their mask, and the model."""
    filled = np.where(band.mask, fitted, band.data)
    data, model = (np.cumsum(weights @ (i - band.sky).ravel()) for i in (filled, fitted))
    # A pixel that several annuli share has the same noise in each, so they covary.
    pixel_variance = np.where(band.mask, 0, band.noise**2).ravel()
    covariance = (weights.multiply(pixel_variance) @ weights.T).toarray()
    variance = covariance.cumsum(0).cumsum(1).diagonal()
    from_sky = band.sky_error * np.cumsum(weights.sum(1))
    return Curve(data, np.sqrt(variance + from_sky**2)), Curve(model, from_sky)


def _columns(name: str, curves: list[Curve], unit: u.UnitBase) -> dict[str, Any]:
    """The columns of the data's curve and the model's."""
    return {
        name + kind + part: with_unit(values, unit)
        for kind, curve in zip(("", "_model"), curves, strict=True)
        for part, values in zip(("", "_err"), curve, strict=True)
    }


def _photometry(band: Band, brightness: list[Curve], growth: list[Curve]) -> dict[str, Any]:
    """The curves in the image's unit, and in magnitudes as far as the calibration allows."""
    columns = _columns("brightness", brightness, band.unit) | _columns("flux", growth, band.unit)
    if band.zeropoint is None:
        return columns
    if band.mu_zeropoint is not None:
        mu = [curve.magnitudes(band.mu_zeropoint) for curve in brightness]
        columns |= _columns("mu", mu, u.mag / u.arcsec**2)
    return columns | _columns("mag", [curve.magnitudes(band.zeropoint) for curve in growth], u.mag)


def band_profile(band: Band) -> QTable:
    """The profile of one band."""
    ellipses, shape = band.ellipses, band.data.shape
    if ellipses is None or band.model is None:
        lacking = "centre (x_0 and y_0, in pixels)" if ellipses is None else "model image"
        raise InputError(f"this posterior has no {lacking}, so it has no profile")
    edges = annulus_edges(ellipses, shape, band.pixel_size)
    weights = annulus_weights(ellipses, edges, shape)
    if not (weights @ ~band.mask.ravel()).any():
        raise InputError("no unmasked pixel is near the fit's centre, so it has no profile")
    whole = edges[1:] <= ellipses.largest_within(shape)
    brightness = list(_brightness(band, band.model, weights))
    growth = [curve.where(whole) for curve in _growth(band, band.model, weights)]
    scale = band.record.meta.get("pixel_scale")
    radii = edges * (scale * u.arcsec if scale else u.pix)
    table = QTable(
        {
            "radius": (radii[:-1] + radii[1:]) / 2,
            "radius_outer": radii[1:],
            **_photometry(band, brightness, growth),
            "masked": with_unit(_ratio(weights @ band.mask.ravel(), weights.sum(1)), u.one),
        },
        meta={"band": band.name, "flags": sorted(band.record.flags)},
    )
    for column in table.itercols():
        column.info.format = ".5g"
    return table


def radial_profile(record: Record, band: str | None = None) -> QTable:
    """See `Posterior.profile`."""
    return band_profile(bands_of(record, band)[0])
