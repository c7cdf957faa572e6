"""The flags and diagnostics of a galaxy's fit."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from astrobnn import flags
from astrobnn.contract.estimate import BandFit, Estimate
from astrobnn.contract.parameters import Values
from astrobnn.contract.plan import Plan
from astrobnn.flags import declare
from astrobnn.images.observation import Observation
from astrobnn.plugins.lsbg import structure
from astrobnn.plugins.lsbg.centre import fwhm
from astrobnn.plugins.lsbg.neighbours import listing
from astrobnn.plugins.lsbg.profile import NUCLEUS, Galaxy, stretched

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
    "The model, with its structure, does not describe this galaxy's light, so its parameters are "
    "only a summary. Look at the residual.",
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
#: At a known place, as in one band of several, a detection needs only the second.
DETECTED, DETECTED_IN_PLACE = 7, 3
#: A flux is also a limit if its 2.5th percentile is below this share of its median.
LOOSEST_FLUX = 0.25
#: The ratio of the 84th to the 16th percentile of r_eff beyond which it is not a measurement.
LOOSEST_SIZE = 3.0
#: Without a PSF: the minor half-light radius, in pixels, below which a usual seeing (a FWHM of
#: 3 to 4 pixels) enlarges it by over 5%.
SMALL = 5.0
#: An unresolved core counts as a nucleus from this share of the flux.
LEAST_NUCLEUS = 0.01

#: A position that was asked for may be this many r_eff from the centre, or so many FWHMs or pixels.
ASKED_RADII, ASKED_FWHMS, ASKED_PIXELS = 0.6, 1.5, 5.0
#: With none, the stamp's centre may be this many r_eff away, or this share of the stamp's side.
CENTRED_RADII, CENTRED_SHARE = 1.5, 0.25

#: A poor fit leaves this share of the rms brightness, or misplaces this share of the light.
MISFIT, MISPLACED = 0.08, 0.05
#: The first counts if it is this many times the noise's variance, and the second counts what is
#: beyond so many sigmas in each block.
MISFIT_NOISE, MISFIT_SIGMAS = 3.0, 2.0
#: The median of a Gaussian's absolute values, in its widths.
MEDIAN_DEVIATION = 0.674
#: The blocks are this share of the galaxy's width, so that structure counts and noise does not. Its
#: bright part and its outskirts reach to where its light is these shares of the typical.
BLOCK, BRIGHT, OUTSKIRTS = 1 / 6, 0.15, 0.03
#: Blocks may be this many times as noisy as single pixels imply. More is the model's own error.
NOISIEST = 3.0
#: Their noise is measured outside the galaxy, if so many are left there.
FEWEST_BLOCKS = 20
#: Where a neighbour has this share of the galaxy's light, a residual may be the neighbour's own.
NEIGHBOURS_OWN = 0.5


def review(estimate: Estimate, plan: Plan) -> Estimate:
    """Look at the draws, and at the residual if the backend has made a model."""
    observation = plan.observation
    main = replace(plan.scene[0], profile=Galaxy()).own(estimate.draws)
    shape = {name: np.median(column) for name, column in main.items()}
    estimate = estimate.adding(
        [
            *_size_flags(main, estimate.draws, plan),
            *([flags.OFF_TARGET] if _off_target(shape, plan) else []),
        ],
        _notes(observation),
        nucleus=NUCLEUS in plan.scene,
        **_hidden_nucleus(estimate),
        neighbors=listing(plan, estimate.draws),
    )
    power = 0.0
    for band in observation.bands:
        if fit := estimate.fits.get(band.band):
            seen = _Seen.of(band, fit)
            estimate = _review_band(estimate, band, seen)
            power += seen.snr**2 * band.informs_shape
    return estimate.adding([NO_GALAXY] if estimate.fits and power < DETECTED**2 else [])


def _notes(observation: Observation) -> list[str]:
    notes = []
    if any(band.psf is None for band in observation.bands):
        notes.append("No PSF was given, so sizes include the seeing.")
    if observation.pixel_scale is None:
        notes.append(
            "The pixel scale is unknown. Pass pixel_scale= for sizes in arcsec and surface "
            "brightnesses."
        )
    if any(band.zeropoint is None for band in observation.bands):
        notes.append(
            "The zero point is unknown. Pass zeropoint= for magnitudes and surface brightnesses."
        )
    return notes


def _size_flags(main: Values, draws: Values, plan: Plan) -> list[str]:
    """`main` holds the draws of the galaxy's one profile, or of its disc."""
    low, middle, high = np.percentile(
        draws["r_eff_pix" if "r_eff_pix" in draws else "r_half_pix"], [16, 50, 84]
    )
    loose = high > LOOSEST_SIZE * low and isinstance(plan.scene[0].profile, Galaxy)
    blind = any(band.psf is None for band in plan.observation.bands)
    small = blind and middle * (1 - main["ellip"].mean()) ** 0.5 < SMALL
    return [SIZE_UNCONSTRAINED] * bool(loose) + [SEEING] * bool(small)


def _off_target(shape: Values, plan: Plan) -> bool:
    """Whether the fit is centred too far from where the target was expected to be of it."""
    observation, x, y = plan.observation, shape["x_0"], shape["y_0"]
    if {"x_0", "y_0"} <= plan.chosen:
        return False
    if observation.position:
        radii, pixels = ASKED_RADII, max(ASKED_FWHMS * fwhm(plan), ASKED_PIXELS)
    else:
        radii, pixels = CENTRED_RADII, CENTRED_SHARE * min(observation.data.shape)
    return all(
        np.hypot(x_0 - x, y_0 - y) > pixels
        and np.hypot(*stretched(shape, x_0 - x, y_0 - y, np)) > radii
        for x_0, y_0 in observation.expected
    )


def _hidden_nucleus(estimate: Estimate) -> dict[str, float]:
    """The chance of a nucleus, if an undetected one was allowed for."""
    modes = estimate.modes.get("")
    if modes is None or not modes[:, structure.CORE].any():
        return {}
    return {"nucleus_probability": float(np.mean(modes[:, structure.CORE] > LEAST_NUCLEUS))}


class _Seen(NamedTuple):
    """The galaxy's significance in a band, and the shares of it that are masked and misfitted."""

    snr: float
    masked_light: float
    #: The share of the light under it, weighted by its own, that is fitted neighbours'.
    blendedness: float
    misfit: float
    misplaced_light: float

    @classmethod
    def of(cls, band: Observation, fit: BandFit) -> _Seen:
        light = fit.target - fit.target.min()
        level = np.sum(band.weight * light) / band.weight.sum()
        snr = np.sqrt(np.sum(band.weight * (light - level) ** 2)) / fit.noise_scale
        hidden = np.sum(light, where=band.mask) / (light.sum() or np.inf)
        blended = np.sum(light * fit.neighbors) / (
            np.sum(light * (light + fit.neighbors)) or np.inf
        )
        return cls(float(snr), float(hidden), float(blended), *_misfits(band, fit, light))


def _misfits(band: Observation, fit: BandFit, light: np.ndarray) -> tuple[float, float]:
    """The residual on the galaxy, beyond its noise, over the light: as an rms, and as a sum.

    The first judges the bright parts, and the second the outskirts too.
    """
    area = light.sum() ** 2 / (np.sum(light**2) or np.inf)
    starts = [np.arange(0, side, max(int(BLOCK * area**0.5), 2)) for side in light.shape]
    trusted = band.weight * (fit.neighbors < NEIGHBOURS_OWN * light + band.sigma)
    sums = [
        np.add.reduceat(np.add.reduceat(trusted * image, starts[0], 0), starts[1], 1)
        for image in (1, band.data - fit.model, light)
    ]
    weight, residual, galaxy = (each[sums[0] > 0] for each in sums)
    residual, galaxy, error = np.abs(residual) / weight, galaxy / weight, weight**-0.5
    typical = light.sum() / (area or np.inf)
    inside = galaxy > OUTSKIRTS * typical
    noise = fit.noise_scale
    if np.sum(~inside) > FEWEST_BLOCKS:
        noise = np.median((residual / error)[~inside]) / MEDIAN_DEVIATION
    error *= np.clip(noise, 1, NOISIEST)
    excess = np.maximum(residual - MISFIT_SIGMAS * error, 0)[inside].sum()
    misplaced = float(excess / (galaxy[inside].sum() or np.inf))
    squares = (residual / error)[bright := galaxy > BRIGHT * typical] ** 2
    if not squares.sum() > MISFIT_NOISE * squares.size:
        return 0.0, misplaced
    return float(np.sqrt(np.sum(squares - 1) / np.sum((galaxy / error)[bright] ** 2))), misplaced


def _review_band(estimate: Estimate, band: Observation, seen: _Seen) -> Estimate:
    found, detected = seen._asdict(), seen.snr > DETECTED_IN_PLACE
    doubts = [MOSTLY_MASKED] if seen.masked_light > 0.5 and detected else []
    poor = seen.misfit > MISFIT or seen.misplaced_light > MISPLACED
    doubts += [POOR_FIT] if poor and seen.snr > DETECTED else []
    if band.band:
        least, middle, limit = np.percentile(estimate.draws["flux" + band.suffix], [2.5, 50, 95])
        if not detected or least < LOOSEST_FLUX * middle:
            doubts.append(UPPER_LIMIT)
            found["flux_limit"] = limit
            if band.zeropoint is not None:
                found["mag_limit"] = band.zeropoint - 2.5 * np.log10(limit)
    return estimate.adding(doubts, **{name + band.suffix: value for name, value in found.items()})
