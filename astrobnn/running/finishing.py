"""From a backend's estimate to a posterior: derived columns, flags, units and images."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np
from astropy import units as u

from astrobnn import flags
from astrobnn.contract.estimate import Estimate
from astrobnn.contract.parameters import Key, Parameter, Values
from astrobnn.contract.plan import Plan
from astrobnn.contract.priors import Prior, unwrap
from astrobnn.contract.scene import Scene
from astrobnn.contract.task import Task
from astrobnn.images.observation import Observation
from astrobnn.results.posterior import Posterior

#: A posterior is pressed against a bound if this share of it is in this share of the range.
PRESSED, RIM = 0.15, 0.03
#: Unless the nearest draw is this many standard deviations from it.
CLEAR = 2.0

_unit, _text = cache(u.Unit), cache(str)


def finish(task: Task, plan: Plan, estimate: Estimate, meta: Mapping[str, Any]) -> Posterior:
    """The posterior of an estimate that was made to a plan. `meta` says how."""
    observation, columns = plan.observation, task.columns(plan.observation)
    draws = estimate.draws | task.derive(estimate, observation)
    for column in columns:
        if column.period and column.name in draws and column.name not in plan.chosen:
            draws[column.name] = unwrap(draws[column.name], column.period)
    estimate = task.review(replace(estimate, draws=draws), plan)
    pressed = [c.name for c in columns if task.flags_bounds and _pressed(c, plan, draws)]
    if pressed:
        note = f"Pressed against a default bound: {', '.join(pressed)}."
        estimate = estimate.adding([flags.PRIOR_BOUND], [note])

    bands = {band.band: band for band in observation.bands}
    notes = [
        *(note for band in bands.values() for note in band.notes),
        *plan.notes,
        *estimate.notes,
    ]
    order = {"bands": observation.band_order} if observation.band_order else {}
    diagnostics = {**order, **plan.diagnostics, **_goodness(plan, estimate), **estimate.diagnostics}
    return Posterior(
        {c.name: draws[c.name] for c in columns if c.name in draws},
        {
            c.name: bands.get(c.band, observation).unit if c.unit == "image" else _unit(c.unit)
            for c in columns
        },
        estimate.flags.union(plan.flags, *(band.flags for band in bands.values())),
        " ".join(dict.fromkeys(notes)),
        as_json(diagnostics),
        {**meta, **estimate.meta, **_provenance(plan)},
        _images(plan, estimate),
        {band.suffix: band.wcs for band in bands.values() if band.wcs is not None},
    )


def _provenance(plan: Plan) -> dict[str, Any]:
    """What the image and the priors contributed."""
    observation = plan.observation

    def by_band(name: str) -> Any:
        values = {band.band: getattr(band, name) for band in observation.bands}
        return as_json(values.get("", values))

    return {
        "pixel_scale": observation.pixel_scale,
        "zeropoint": by_band("zeropoint"),
        "cards": by_band("cards"),
        "priors": {name: prior.describe() for name, prior in plan.priors.items()},
        "image_units": {band.suffix: _text(band.unit) for band in observation.bands},
    }


def _pressed(column: Parameter, plan: Plan, draws: Values) -> bool:
    """Whether the draws pile up at a default bound that the model itself does not have."""
    prior = plan.priors.get(column.name)
    if prior is None or prior.fixed or column.period or column.name in plan.chosen:
        return False
    if column.unit == "image" and not prior.logarithmic:
        return False  # these ranges span the whole image's brightness, and more
    low, high = prior.bounds(draws)
    rims = np.array([RIM, 1 - RIM])
    edges = low * (high / low) ** rims if prior.logarithmic else low + (high - low) * rims
    x, least = draws[column.name], PRESSED * len(draws[column.name])
    # Draws that all stop well short of a bound are near it, but were not stopped by it.
    room = CLEAR * x.std()
    at_low = np.count_nonzero(x < edges[0]) > least and x.min() - low <= room
    at_high = np.count_nonzero(x > edges[1]) > least and high - x.max() <= room
    return bool((low > column.limits[0] and at_low) or (high < column.limits[1] and at_high))


def _goodness(plan: Plan, estimate: Estimate) -> dict[str, float]:
    """The reduced chi² of the best fit with the stated errors, and how wrong those were."""
    found, chi2, pixels = {}, 0.0, 0
    for band in plan.observation.bands:
        if (fit := estimate.fits.get(band.band)) is None:
            return {}
        stated = band.sigma / band.error_scale
        variance = np.maximum(fit.model, 1e-10) / band.gain if band.gain else stated**2
        chi2 += np.sum((band.data - fit.model) ** 2 / variance, where=~band.mask)
        pixels += int(np.count_nonzero(~band.mask))
        if plan.noise.measured:
            found[Key("noise_scale", band=band.band).column] = fit.noise_scale * band.error_scale
    free = sum(not prior.fixed for prior in plan.priors.values())
    return {"reduced_chi2": chi2 / (pixels - free), **found}


def _images(plan: Plan, estimate: Estimate) -> partial[dict[str, np.ndarray]]:
    """What makes a posterior's arrays. It holds no more than it needs, and can be pickled."""
    arrays = dict(estimate.arrays)
    for band, whole in zip(
        plan.observation.bands, (plan.whole or plan.observation).bands, strict=True
    ):
        own = {"data": whole.data, "sigma": band.sigma, "mask": band.mask}
        parts: dict[str, Any] = {"neighbors": whole.data - band.data if plan.whole else 0}
        if fit := estimate.fits.get(band.band):
            own["model"] = fit.model + fit.sky_structure + parts["neighbors"]
            parts = {
                "neighbors": parts["neighbors"] + fit.neighbors,
                "sky_plane": fit.sky_slope + fit.sky_structure,
            }
        own |= {name: image for name, image in parts.items() if np.any(image)}
        arrays |= {name + band.suffix: array for name, array in own.items()}
    if not estimate.fits and plan.scene:
        draws = {name: estimate.draws[name] for name in plan.priors}
        return partial(_with_typical_model, arrays, plan.scene, replace(plan.observation), draws)
    return partial(dict, arrays)


def _with_typical_model(
    arrays: dict[str, np.ndarray], scene: Scene, observation: Observation, draws: Values
) -> dict[str, np.ndarray]:
    """The arrays, and for a backend that made no model, that of its most typical draw."""
    from astrobnn.scene.rendering import model_images

    table = np.array(list(draws.values()))
    distance = np.abs(table.T - np.median(table, 1)) / (table.std(1) + 1e-300)
    typical = dict(zip(draws, table[:, distance.sum(1).argmin()], strict=True))
    models = zip(observation.bands, model_images(scene, typical, observation), strict=True)
    return {
        "model" + b.suffix: model + arrays.get("neighbors" + b.suffix, 0) for b, model in models
    } | arrays


def as_json(value: Any) -> Any:
    """A value as JSON would give it back."""
    if value is None or type(value) in (bool, int, float, str):
        return value
    if isinstance(value, Prior):
        return value.describe()
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    if isinstance(value, Mapping):
        return {str(key): as_json(item) for key, item in value.items()}
    return [as_json(item) for item in value] if isinstance(value, list | tuple) else str(value)
