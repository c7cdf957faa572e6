"""Point spread functions, from any form in which people have them."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np
from astropy import units as u

from astrobnn.errors import InputError
from astrobnn.images.psf_samples import pedestal, resampled

FWHM_PER_SIGMA = math.sqrt(8 * math.log(2))
#: Samples per pixel at which a PSF is applied. Cubic interpolation between them is good to 0.1%.
CELLS = 3
MAX_SIDE = 2048
#: An array whose core is wider than this, in pixels and arcsec, is surely oversampled.
WIDEST = 12, 2.5
#: The fewest and the most samples that a PSF may have for each pixel.
SAMPLINGS = 1 / 8, 64
#: Samplings that differ by less than this share are the same, as cards are often rounded.
SAME_SAMPLING = 0.01
#: The Moffat exponent of a PSF that is given only as a width. Real seeing has from 2.5 to 4.5.
#: It is drawn out to so many FWHMs, which hold 99.9% of its light.
SEEING_BETA, SEEING_REACH = 3.0, 5


def gaussian_powers(offsets: np.ndarray, width2: float, count: int) -> np.ndarray:
    """Rows of a Gaussian window times the first `count` powers of the offset, from the zeroth."""
    rows = np.empty((count, len(offsets)))
    rows[0], rows[1:] = np.exp(np.maximum(offsets * offsets * (-0.5 / width2), -32)), offsets
    return np.multiply.accumulate(rows)


@dataclass(frozen=True, eq=False)
class PSF:
    """The image of a point source, which includes the response of a pixel.

    Parameters
    ----------
    samples
        The PSF, at any normalisation and anywhere on its array.
    oversampling
        Samples for each pixel of the image.
    integrated
        Whether each sample already integrates a whole pixel of the image. Otherwise it
        integrates its own finer cell, as in Imfit and GALFIT.
    guessed_wings
        Whether only its width is known, so that a fit must allow for other wings.
    """

    samples: np.ndarray
    oversampling: int = 1
    integrated: bool = False
    guessed_wings: bool = False

    @cached_property
    def _moments(self) -> tuple[float, float, np.ndarray]:
        """The core's centre (x, y) and covariance, in samples, under a Gaussian window."""
        image = self.samples
        rows, columns = (np.arange(side, dtype=float) for side in image.shape)
        y, x = map(float, np.unravel_index(image.argmax(), image.shape))
        width2 = max(np.count_nonzero(image > image.max() / 2) / (2 * np.pi * math.log(2)), 0.7)
        for _ in range(12):
            m = (
                gaussian_powers(rows - y, width2, 3)
                @ image
                @ gaussian_powers(columns - x, width2, 3).T
            )
            m /= m[0, 0]
            if math.hypot(m[0, 1], m[1, 0]) < 2e-4:
                break
            # Newton's step. The window shrinks an offset by the share of its width that is seen.
            x += m[0, 1] / max(1 - m[0, 2] / width2, 0.3)
            y += m[1, 0] / max(1 - m[2, 0] / width2, 0.3)
        seen = np.array([[m[0, 2], m[1, 1]], [m[1, 1], m[2, 0]]])
        return x, y, seen @ np.linalg.inv(np.eye(2) - seen / width2)

    @cached_property
    def covariance(self) -> np.ndarray:
        """The covariance in (x, y), in pixels², of a Gaussian that matches the core."""
        pixel = 0 if self.integrated else (1 - self.oversampling**-2) / 12
        return self._moments[2] / self.oversampling**2 + pixel * np.eye(2)

    @cached_property
    def fwhm(self) -> float:
        """That Gaussian's full width at half maximum, in pixels, and at least one."""
        return max(FWHM_PER_SIGMA * math.sqrt(max(np.trace(self.covariance), 0) / 2), 1.0)

    @cached_property
    def aliasing(self) -> float:
        """The contrast left at the samples' Nyquist frequency: zero if they are fine enough.

        That of a star on a sample's corner cancels, so it is taken from the core's width.
        """
        variance = max(np.trace(self._moments[2]) / 2, 0)
        return math.exp(-(math.pi**2) * variance / 2)

    @property
    def radius(self) -> int:
        """How many pixels the array reaches from its centre."""
        return max(self.samples.shape) // (2 * self.oversampling) + 1

    def _resampler(self, axis: int, cells: int, radius: int, step: float = 1) -> np.ndarray:
        """Lanczos interpolation along an axis, to `cells` points a pixel around the centre."""
        k = self.oversampling
        points = (
            self._moments[1 - axis]
            + np.arange(-radius * cells, radius * cells + 1) * k * step / cells
        )
        shifts = np.zeros(1) if self.integrated else np.arange(k) - (k - 1) / 2
        offsets = points[:, None] - np.arange(self.samples.shape[axis])
        matrix = np.zeros(offsets.shape)
        for shift in shifts:
            near = np.abs(offsets + shift) < 6
            t = offsets[near] + shift
            matrix[near] += np.sinc(t) * np.sinc(t / 6)
        return matrix

    def kernel(self, radius: int | None = None, step: float = 1) -> np.ndarray:
        """The PSF on the image's pixels, centred on an array of odd size, with a sum of one.

        With `step`, its samples are that many pixels apart.
        """
        rows, columns = (self._resampler(axis, 1, radius or self.radius, step) for axis in (0, 1))
        kernel = rows @ self.samples @ columns.T
        return kernel / kernel.sum()

    @cached_property
    def factors(self) -> tuple[np.ndarray, np.ndarray]:
        """Columns (y) and rows (x) whose outer products add up to the PSF, largest first.

        They have `CELLS` samples a pixel, and each sample is the share of the light in a pixel.
        """
        left, strengths, right = np.linalg.svd(self.samples, full_matrices=False)
        rank = min(np.count_nonzero(strengths > 1e-4 * strengths[0]), 24)
        y = self._resampler(0, CELLS, self.radius) @ left[:, :rank] * strengths[:rank]
        x = self._resampler(1, CELLS, self.radius) @ right[:rank].T
        return y * CELLS**2 / (y.sum(0) @ x.sum(0)), x


def as_psf(
    psf: Any, oversampling: float = 1, pixel_scale: float | None = None, effective: bool = False
) -> PSF | None:
    """Read an array, a FWHM, an Astropy kernel or model, or a photutils ``ImagePSF``.

    If `effective`, each sample of an array already integrates a whole pixel of the image.
    """
    if psf is None or isinstance(psf, PSF):
        return psf
    _check_sampling(oversampling)
    if isinstance(psf, Real) or (isinstance(psf, u.Quantity) and psf.isscalar):
        return _seeing(psf, pixel_scale)
    if hasattr(psf, "oversampling") and hasattr(psf, "origin"):
        if len(set(psf.oversampling)) > 1:
            raise InputError("the ImagePSF must have the same oversampling along both axes")
        return from_samples(psf.data, int(psf.oversampling[0]), effective=True)
    if hasattr(psf, "param_names"):
        return _sampled(psf)
    if hasattr(psf, "separable"):
        return from_samples(psf.array, oversampling, effective)
    result = from_samples(psf.data if hasattr(psf, "uncertainty") else psf, oversampling, effective)
    if result.fwhm > WIDEST[0] and result.fwhm * (pixel_scale or math.inf) > WIDEST[1]:
        raise InputError(
            f"the PSF {result.samples.shape} looks oversampled: its FWHM is {result.fwhm:.0f} "
            "pixels. Pass psf_oversampling=, or psf=astrobnn.PSF(array) if it really is so wide"
        )
    return result


def from_samples(array: Any, oversampling: float, effective: bool) -> PSF:
    """A PSF from an image of a star with any number of samples a pixel, less its pedestal."""
    _check_sampling(oversampling)
    samples = _image(array)
    samples = _normalised(samples - pedestal(samples))
    if math.isclose(oversampling, round(oversampling), rel_tol=SAME_SAMPLING):
        return PSF(samples, round(oversampling), bool(effective))
    whole = math.ceil(oversampling)
    if max(samples.shape) * whole / oversampling > 2 * MAX_SIDE:
        raise InputError(f"the PSF {samples.shape} is too large to resample. Crop it")
    return PSF(_normalised(resampled(samples, oversampling, whole, effective)), whole, True)


def _check_sampling(oversampling: Any) -> None:
    if (
        not isinstance(oversampling, Real)
        or not SAMPLINGS[0] <= float(oversampling) <= SAMPLINGS[1]
    ):
        raise InputError(
            f"the PSF has {oversampling!r} samples for each pixel, and must have from 1/8 to 64. "
            "Check psf_oversampling, and the pixel scales of the image and of the PSF"
        )


def _image(array: Any) -> np.ndarray:
    """Finite samples. Those that are missing take the level of the sky."""
    try:
        samples: Any = np.ma.asarray(getattr(array, "value", array), float).filled(np.nan)
    except (TypeError, ValueError) as error:
        raise InputError(f"the PSF is a {type(array).__name__}. Give an image or a FWHM") from error
    samples = np.array(samples.squeeze() if samples.ndim > 2 else samples)
    if samples.ndim != 2 or not samples.size or max(samples.shape) > MAX_SIDE:
        raise InputError(f"the PSF has shape {samples.shape}. Give one image, {MAX_SIDE}² at most")
    if (missing := ~np.isfinite(samples)).any():
        samples[missing] = 0
        samples[missing] = pedestal(samples)
    return samples


def _normalised(samples: np.ndarray) -> np.ndarray:
    if samples.sum() <= 0.01 * np.abs(samples).sum():
        raise InputError("the PSF sums to zero or less. Give an image of a star, with no sky")
    return samples / samples.sum()


def _seeing(fwhm: Any, pixel_scale: float | None) -> PSF:
    """A Moffat profile for the width of a star's image. A bare number is in arcsec."""
    if getattr(fwhm, "unit", None) == u.pix:
        pixels = fwhm.value
    elif pixel_scale is None:
        raise InputError("a FWHM in arcsec needs pixel_scale=. Or give it in pixels: 3 * u.pix")
    else:
        pixels = arcsec(fwhm, "the PSF's FWHM") / pixel_scale
    if not 0.5 <= pixels <= 100:
        raise InputError(f"the PSF's FWHM is {pixels:.3g} pixels. It must be from 0.5 to 100")
    k = CELLS if pixels < 3 else 1
    reach = math.ceil(SEEING_REACH * pixels) * k
    half_widths = np.arange(-reach, reach + 1) / k / (pixels / 2)
    radius2 = half_widths**2 + half_widths[:, None] ** 2
    profile = (1 + (2 ** (1 / SEEING_BETA) - 1) * radius2) ** -SEEING_BETA
    return PSF(profile / profile.sum(), k, integrated=True, guessed_wings=True)


def _sampled(model: Any) -> PSF:
    """An Astropy model of x and y in pixels, as the image of a star, wherever it is centred."""
    if model.n_inputs != 2:
        raise InputError("a PSF model must take two inputs, x and y in pixels")
    x, y = (
        next((getattr(model, n).value for n in model.param_names if n.startswith(names)), 0)
        for names in (("x_0", "x_mean"), ("y_0", "y_mean"))
    )
    axis = np.arange(-64, 65) / 2
    return PSF(_normalised(_image(model(*np.meshgrid(x + axis, y + axis)))), 2, integrated=True)


def arcsec(angle: Any, label: str) -> float:
    """A positive angle in arcsec. A bare number is in arcsec already."""
    try:
        if isinstance(angle, u.Quantity):
            angle = (angle * u.pix if u.pix in angle.unit.bases else angle).to_value(u.arcsec)
        if 0 < float(angle) < math.inf:
            return float(angle)
    except (TypeError, ValueError):
        pass
    raise InputError(f"{label} is {angle!r}. Give a positive angle, or a number in arcsec")
