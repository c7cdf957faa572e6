"""What is settled before a galaxy is sampled: its errors, its mask, and any nucleus."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
from scipy import ndimage

from astrobnn.contract.priors import Priors, Uniform, Values
from astrobnn.errors import InputError
from astrobnn.images.observation import Observation
from astrobnn.images.scatter import pixel_scatter
from astrobnn.inference.optimum import Optimum, descend, optimize, rough_optimum
from astrobnn.plugins.lsbg.locate import locate
from astrobnn.plugins.lsbg.neighbors import Smoother, first_mask, residual_mask
from astrobnn.plugins.lsbg.priors import HIDDEN_NUCLEUS
from astrobnn.scene.canvas import model_images
from astrobnn.scene.noise import fit_plane

#: Rounds of fitting and masking, at most.
ROUNDS = 3
#: The gain in chi² that calls for a nucleus. By chance, 0.7% of galaxies reach it.
NUCLEUS_CHI2 = 6.0
#: A neighbour this significant shows that the sky is real, and so holds fainter ones too.
CROWDED = 4.7
#: Nodes for the model that neighbours are found against.
NODES = 48


def prepare(task: Any, observation: Observation, given: Priors, exact: bool) -> Observation:
    """Prepare an image for the `Lsbg` task. No step depends on the backend that will follow."""
    blind = any(band.psf is None for band in observation.bands)
    if task.nucleus and blind:
        raise InputError("a nucleus is a point source, so nucleus=True needs a PSF. Pass psf=")
    if not exact and (task.nucleus or observation.others):
        raise InputError("the network alone fits one band with no nucleus. Leave refine on")
    if task.noise != "white":
        observation = observation.with_bands([_rescaled(band) for band in observation.bands])
    if {"x_0", "y_0"} <= given.keys():
        x, y = (float(given[name].spread({})[0]) for name in ("x_0", "y_0"))
        observation = replace(observation, position=(x, y))
    asking = exact and task.nucleus is None and not blind
    if task.mask_neighbors:
        observation, gain = _masked(task, observation, given, asking)
    elif asking:
        best = rough_optimum(
            task, observation, task.priors(observation, given), task.guess(observation)
        )
        observation = replace(observation, start=best.values)
        gain = _try_nucleus(task, best, given)[0]
    if asking and gain > NUCLEUS_CHI2 / 2:
        observation = _nucleated(task, observation, given)
    return _allowing_for_nucleus(observation) if asking else observation


def _rescaled(band: Observation) -> Observation:
    """Bring the stated errors to the scatter of the pixels. The likelihood does the rest."""
    scale = 1.0 if band.gain else pixel_scatter(band.data / band.sigma, band.mask) or 1.0
    return replace(
        band,
        sigma=band.sigma * scale,
        white=False,
        diagnostics={**band.diagnostics, "error_scale": scale},
    )


def _shared(bands: list[Observation], masks: list[np.ndarray]) -> list[np.ndarray]:
    """For each band, the union of all bands' masks on its pixels."""
    square = [np.vstack([band.to_first, [0, 0, 1]]) for band in bands]
    result = []
    for band, own in zip(bands, square, strict=True):
        union = np.zeros(band.data.shape, bool)
        for mask, other in zip(masks, square, strict=True):
            matrix = np.linalg.solve(other, own)[np.ix_([1, 0, 2], [1, 0, 2])]
            if other is own:
                union |= mask
            elif mask.any():
                union |= ndimage.affine_transform(
                    mask, matrix, output_shape=union.shape, order=0, mode="grid-constant"
                )
        result.append(union)
    return result


def _with_masks(observation: Observation, masks: list[np.ndarray]) -> Observation:
    bands = []
    for band, mask in zip(observation.bands, masks, strict=True):
        if np.count_nonzero(~(band.mask | mask)) < 50:
            raise InputError(
                "neighbours cover the whole stamp. Use a larger one, or mask_neighbors=False"
            )
        bands.append(replace(band, mask=band.mask | mask))
    return observation.with_bands(bands)


def _masked(
    task: Any, observation: Observation, given: Priors, asking: bool
) -> tuple[Observation, float]:
    """Fit, mask what is left over, and repeat until the mask stands still.

    Also returns the gain in chi² from a nucleus, if `asking`.
    """
    bands = list(observation.bands)
    smoothers = [Smoother(band) for band in bands]
    lead = clearest(observation)
    priors = task.priors(observation, given)

    def under(mask: np.ndarray) -> tuple[list[np.ndarray], Observation]:
        """The masks of all bands for one on the clearest, and the image with them."""
        masks = _shared(
            bands, [mask if b.band == lead.band else np.zeros_like(b.mask) for b in bands]
        )
        blob = locate(replace(lead, mask=lead.mask | mask))
        position = tuple(lead.to_first @ (blob.x, blob.y, 1))
        return masks, _with_masks(replace(observation, position=position), masks)

    def centre_under(mask: np.ndarray) -> tuple[float, float]:
        trial = under(mask)[1]
        found = rough_optimum(task, trial, priors, task.guess(trial)).values
        return lead.from_first(found["x_0"], found["y_0"])

    masks, pilot = under(first_mask(Smoother(lead), centre_under))
    observation, values = replace(observation, position=pilot.position), task.guess(pilot)
    star = np.zeros(lead.data.shape, bool)
    index = [band.band for band in bands].index(lead.band)
    for attempt in range(ROUNDS):
        best = rough_optimum(task, pilot, priors, values)
        values = best.values
        gain, nucleated = _try_nucleus(task, best, given) if asking else (0.0, values)
        if (
            attempt == 0
            and gain > 2 * NUCLEUS_CHI2
            and (off := _off_centre(task, pilot, priors, nucleated, index, gain))
        ):
            (star, values), gain = off, 0.0
        # Left out of the model, a bright nucleus would leave a ring to be masked.
        drawn = nucleated if gain > 5 * NUCLEUS_CHI2 else values
        found_by_band, crowded = [], False
        for smooth, mask, model in zip(
            smoothers, masks, model_images(task, drawn, observation, NODES), strict=True
        ):
            band = smooth.band
            plane = fit_plane(band.data - model, band.weight * ~mask)
            centre = band.from_first(drawn["x_0"], drawn["y_0"])
            target = model - drawn["sky" + band.suffix]
            found, strongest = residual_mask(
                smooth, band.data - model - plane, target, centre, mask
            )
            found_by_band.append(found)
            crowded |= strongest > CROWDED
        found_by_band[index] = found_by_band[index] | star
        before, masks = masks, _shared(bands, found_by_band)
        if all(np.mean(old ^ new) < 0.01 for old, new in zip(before, masks, strict=True)):
            break
        pilot = _with_masks(observation, masks)
    observation = _with_masks(observation, masks)
    observation = observation.with_bands(
        [replace(band, crowded=crowded) for band in observation.bands]
    )
    return replace(observation, start=values, position=(values["x_0"], values["y_0"])), gain


def _off_centre(
    task: Any, pilot: Observation, priors: Priors, nucleated: Values, index: int, gain: float
) -> tuple[np.ndarray, Values] | None:
    """If a seeming nucleus is a star beside the centre: its mask, and the fit without it."""
    bands = list(pilot.bands)
    band, smooth = bands[index], Smoother(bands[index])
    disc = smooth.disc(*band.from_first(nucleated["x_0"], nucleated["y_0"]), 2 * gain**0.5)
    if np.count_nonzero(~(band.mask | disc)) < 100:
        return None
    outer = _with_masks(
        pilot, _shared(bands, [disc if b is band else np.zeros_like(b.mask) for b in bands])
    )
    best = rough_optimum(task, outer, priors, {k: nucleated[k] for k in priors})
    model = model_images(task, best.values, pilot, NODES)[index]
    excess, light = (
        smooth(band.data - model) * disc,
        smooth(model - best.values["sky" + band.suffix]),
    )
    y, x = ndimage.center_of_mass(np.maximum(excess - 0.6 * excess.max(), 0) + 1e-9 * disc)
    offset = band.to_first @ (x, y, 1) - (best.values["x_0"], best.values["y_0"])
    free = best.problem.chart.free
    error = np.sqrt(
        sum(best.covariance[i, i] for i, name in enumerate(free) if name in ("x_0", "y_0"))
    )
    # Real galaxies are lopsided too, by a share of their size and of their brightness.
    near = max(0.5 * smooth.width, 3 * error, 0.08 * best.values["r_eff_pix"])
    if not near < np.hypot(*offset) < 3 * smooth.width or excess.max() < max(
        CROWDED, 0.25 * light.flat[excess.argmax()]
    ):
        return None
    return smooth.disc(x, y, excess.max()), best.values


def clearest(observation: Observation) -> Observation:
    """The band in which the target is most significant, by itself."""
    if not observation.others:
        return observation
    alone = [
        replace(
            band,
            others=(),
            position=observation.position and band.from_first(*observation.position),
        )
        for band in observation.bands
        if band.informs_shape
    ]
    return max(alone, key=lambda band: locate(band).snr)


def _with_nucleus(observation: Observation) -> Observation:
    return replace(observation, diagnostics={**observation.diagnostics, "nucleus": True})


def _try_nucleus(task: Any, plain: Optimum, given: Priors) -> tuple[float, Values]:
    """The gain in chi² from adding a nucleus to a fit, and the values that bring it."""
    priors = task.priors(_with_nucleus(plain.problem.observation), given)
    problem = replace(plain.problem, priors=priors)
    # Most galaxies are settled by one linear step, which needs a nucleus that may be negative.
    signed = {k: Uniform(-p.high, p.high) for k, p in priors.items() if "nucleus" in k}
    linear = Optimum.at(replace(problem, priors=priors | signed), plain.point)
    if plain.cost - linear.cost + linear.step(0)[1] < NUCLEUS_CHI2 / 2:
        return 0.0, plain.values
    best = descend(problem, plain.values, tolerance=0.2, steps=12)
    return plain.cost - best.cost, best.values


def _nucleated(task: Any, observation: Observation, given: Priors) -> Observation:
    """Settle the question of a nucleus with the exact model and the measured noise."""
    plain = optimize(task, observation, task.priors(observation, given))
    gain, values = _try_nucleus(task, plain, given)
    # Each further band is one more way to gain by chance.
    speaking = sum(band.informs_shape for band in observation.bands)
    if gain < NUCLEUS_CHI2 + 1.6 * (speaking - 1):
        return replace(observation, start=plain.values)
    note = "The data call for a nucleus, so one was fitted. nucleus=False gives the plain Sérsic."
    return replace(_with_nucleus(observation), start=values, notes=(*observation.notes, note))


def _allowing_for_nucleus(observation: Observation) -> Observation:
    """A nucleus too faint to detect still raises n by a sigma or two, so the fit allows for one."""
    assert observation.psf is not None
    # A galaxy that is hardly resolved is all nucleus.
    if (
        "nucleus" in observation.diagnostics
        or observation.start["r_eff_pix"] < observation.psf.fwhm / 2
    ):
        return observation
    return replace(
        observation,
        start=observation.start | {"hidden_nucleus": HIDDEN_NUCLEUS.spread({})[0]},
        diagnostics={**observation.diagnostics, "nucleus_probability": 0.5},
    )
