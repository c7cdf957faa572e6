"""The flags and diagnostics of a galaxy's fit."""

from __future__ import annotations

from typing import Any

import numpy as np

from astrobnn.contract.estimate import Estimate
from astrobnn.contract.plan import Plan
from astrobnn.contract.priors import Values
from astrobnn.flags import declare
from astrobnn.images.observation import Observation

NO_GALAXY = declare(
    "lsbg.no_galaxy",
    "Nothing stands out from the sky by 7 sigma, so the draws mostly repeat the prior. "
    "Check the position, or use a deeper image.",
)
SIZE_UNCONSTRAINED = declare(
    "lsbg.size_unconstrained",
    "The data cannot tell the galaxy's size from the sky level. Use a larger stamp, or give the "
    "sky or n a prior.",
)
POOR_FIT = declare(
    "lsbg.poor_fit",
    "A Sérsic profile does not describe this galaxy, so its parameters are only a summary. "
    "Look at the residual.",
)
MOSTLY_MASKED = declare(
    "lsbg.mostly_masked",
    "The mask hides over half of the galaxy's light. Look at the mask, and supply your own.",
)
SEEING = declare(
    "lsbg.seeing",
    "No PSF was given, and the galaxy is small enough for the seeing to matter. Pass psf=.",
)
UPPER_LIMIT = declare(
    "lsbg.upper_limit",
    "The galaxy is not detected in a band. Quote that band's limit from the diagnostics, "
    "not its magnitude or its colours.",
)

#: Searching over position, size and shape, pure noise reaches a matched-filter S/N of about 5.
DETECTED = 7
#: The ratio of the 84th to the 16th percentile of r_eff beyond which it is not a measurement.
LOOSEST_SIZE = 3.0
#: Without a PSF: the minor half-light radius, in pixels, below which a usual seeing (a FWHM of
#: 3 to 4 pixels) enlarges it by over 5%.
SMALL = 5.0
#: A poor fit leaves this share of the galaxy's rms brightness, and this many times the noise.
MISFIT, MISFIT_NOISE = 0.08, 3.0


def review(estimate: Estimate, plan: Plan) -> Estimate:
    """Look at the draws, and at the residual if the backend has made a model."""
    observation = plan.observation
    draws, doubts, notes = estimate.draws, [], []
    ordered = np.sort(draws["r_eff_pix"])
    low, middle, high = ordered[(np.array([0.16, 0.5, 0.84]) * len(ordered)).astype(int)]
    if high > LOOSEST_SIZE * low:
        doubts.append(SIZE_UNCONSTRAINED)
    if any(band.psf is None for band in observation.bands):
        notes.append("No PSF was given, so sizes include the seeing.")
        doubts += [SEEING] if middle * (1 - draws["ellip"].mean()) ** 0.5 < SMALL else []
    if observation.pixel_scale is None:
        notes.append(
            "The pixel scale is unknown. Pass pixel_scale= for sizes in arcsec and surface "
            "brightnesses."
        )
    if any(band.zeropoint is None for band in observation.bands):
        notes.append(
            "The zero point is unknown. Pass zeropoint= for magnitudes and surface brightnesses."
        )

    found: Values = {"nucleus": any(name.startswith("flux_nucleus") for name in draws)}
    power = 0.0
    for band in observation.bands:
        if (fit := estimate.fits.get(band.band)) is None:
            power += estimate.diagnostics.get("snr", DETECTED) ** 2
            continue
        own = _residual_report(band, fit.model, fit.sky_slope, fit.noise_scale)
        found |= {name + band.suffix: value for name, value in own.items()}
        power += own["snr"] ** 2 * band.informs_shape
        doubts += [MOSTLY_MASKED] if own["masked_light"] > 0.5 and own["snr"] > 3 else []
        doubts += [POOR_FIT] if own["misfit"] > MISFIT else []
        flux = draws["flux" + band.suffix]
        if observation.others and (
            own["snr"] < 3 or np.percentile(flux, 2.5) < 0.25 * np.median(flux)
        ):
            doubts.append(UPPER_LIMIT)
            found["flux_limit" + band.suffix] = limit = float(np.percentile(flux, 95))
            if band.zeropoint is not None:
                found["mag_limit" + band.suffix] = band.zeropoint - 2.5 * np.log10(limit)
    doubts += [NO_GALAXY] if power < DETECTED**2 else []
    return estimate.adding(doubts, notes, **found)


def _residual_report(
    band: Observation, model: np.ndarray, plane: Any, noise_scale: float
) -> dict[str, float]:
    """The galaxy's significance, the share of it that is masked, and the share left unexplained."""
    light = model - plane - np.min(model - plane)
    level = np.sum(band.weight * light) / band.weight.sum()
    snr = np.sqrt(np.sum(band.weight * (light - level) ** 2)) / noise_scale

    # In blocks of a sixth of the galaxy's width, so that its structure counts and noise does not.
    area = light.sum() ** 2 / (np.sum(light**2) or np.inf)
    starts = [np.arange(0, side, max(int(area**0.5 / 6), 2)) for side in light.shape]
    weight, residual, galaxy = (
        np.add.reduceat(np.add.reduceat(band.weight * image, starts[0], 0), starts[1], 1)
        for image in (1, band.data - model, light)
    )
    used = weight > 0
    squares, signal = residual[used] ** 2 / weight[used], galaxy[used] ** 2 / weight[used]
    inside = galaxy[used] / weight[used] > 0.15 * light.sum() / (area or np.inf)
    misfit = 0.0
    if inside.any():
        noise = (
            max(np.median(squares[~inside]) / 0.455, 1) if np.sum(~inside) > 20 else noise_scale**2
        )
        if squares[inside].mean() > MISFIT_NOISE * noise:
            misfit = np.sqrt(np.sum(squares[inside] - noise) / signal[inside].sum())
    hidden = np.sum(light, where=band.mask) / (light.sum() or np.inf)
    return {"snr": float(snr), "masked_light": float(hidden), "misfit": float(misfit)}
