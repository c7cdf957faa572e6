"""Substructure as a Gaussian random field in the lensing potential (Fagin et al. 2024)."""

from typing import Any

import numpy as np

#: The field is periodic over SIZE pixels of SCALE arcsec. Its variance is defined on that square.
SIZE, SCALE = 110, 0.05
SIDE = SIZE * SCALE
#: The ranges that the networks know, which are the paper's.
RANGES = {"log_variance": (-5.0, -2.0), "beta": (3.0, 8.0)}

_axis = 2 * np.pi * np.fft.fftfreq(SIZE, SCALE)
#: The wavenumber of each Fourier mode, 2π over its wavelength in arcsec. The mean has no power.
WAVENUMBER = np.hypot(_axis[:, None], _axis)
WAVENUMBER[0, 0] = np.inf

_slopes = np.linspace(*RANGES["beta"], 101)
_log_sums = np.log(np.sum(WAVENUMBER ** -_slopes[:, None, None], axis=(1, 2)))


def amplitude(log_variance: Any, beta: Any) -> np.ndarray:
    """A in P(k) = A k^-beta: the paper's eq. 3, in arcsec⁶ at k = 1 per arcsec."""
    return SIDE**2 * 10.0**log_variance / np.exp(np.interp(beta, _slopes, _log_sums))


def power(log_variance: Any, beta: Any, scale: Any) -> np.ndarray:
    """The potential's power in arcsec⁶, at a wavelength of `scale` arcsec."""
    return amplitude(log_variance, beta) * (2 * np.pi / scale) ** -beta


def convergence_power(log_variance: Any, beta: Any, scale: Any) -> np.ndarray:
    """Δ² = k² P(k) / 2π of the convergence, whose power is k⁴ / 4 times the potential's."""
    return (2 * np.pi / scale) ** 6 * power(log_variance, beta, scale) / (8 * np.pi)


def random_field(rng: np.random.Generator, log_variance: float, beta: float) -> np.ndarray:
    """One realisation of the potential, in arcsec²."""
    spectrum = amplitude(log_variance, beta) * WAVENUMBER[:, : SIZE // 2 + 1] ** -beta
    white = np.fft.rfft2(rng.standard_normal((SIZE, SIZE), np.float32))
    return np.fft.irfft2(white * np.sqrt(spectrum) / SCALE).astype(np.float32)
