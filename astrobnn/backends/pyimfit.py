"""The ``pyimfit`` backend: Imfit's best fit, and a bootstrap over the pixels (Erwin 2015)."""

from __future__ import annotations

import contextlib
import ctypes
import importlib.util
import os
import sys
import threading
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np
from scipy import ndimage

from astrobnn import flags
from astrobnn.contract.estimate import Estimate
from astrobnn.contract.estimator import Estimator
from astrobnn.contract.likelihood import Anchor
from astrobnn.contract.plan import Plan
from astrobnn.contract.priors import Priors, Through, Uniform, Values
from astrobnn.contract.protocols import HasImfitModel, ImfitFunction
from astrobnn.contract.scene import Field, Noise
from astrobnn.contract.task import Task
from astrobnn.errors import InputError
from astrobnn.images.observation import Observation
from astrobnn.inference.optimum import Optimum
from astrobnn.running.fitting import optimize

#: Imfit has one random generator, and one standard output, for the whole process.
_LOCK = threading.Lock()
#: Chi² has converged when it changes by this share.
TOLERANCE = 1e-7
NOTE = "A pixel bootstrap ignores correlated noise, and takes a prior for its bounds alone."
NO_FIELDS = (
    "Imfit fits the profiles alone, and leaves out their structure, any faint nucleus and the "
    "PSF's error."
)
#: A bootstrap is flagged if fewer than this share of its rounds succeed.
ENOUGH_ROUNDS = 0.9
#: A round may pass a limit by this share of the prior's width.
SLACK = 0.01


@dataclass(frozen=True)
class Pyimfit(Estimator):
    """Bootstrap rounds of Imfit's Levenberg-Marquardt fit."""

    #: Bootstrap rounds. The draws repeat them if there are more draws than rounds.
    rounds: int = 200

    contract: ClassVar[int] = 2
    requires: ClassVar[tuple[type, ...]] = (HasImfitModel,)

    def check(self, task: Task) -> None:
        """pyimfit must be installed."""
        if importlib.util.find_spec("pyimfit") is None:
            raise InputError(
                'this backend needs pyimfit. In a checkout of astrobnn, run: pip install ".[imfit]"'
            )
        if not isinstance(self.rounds, int) or self.rounds < 10:
            raise InputError(f"rounds is {self.rounds!r}. Give a whole number from 10 up")

    def estimate(self, task: Task, plan: Plan, draws: int, rng: np.random.Generator) -> Estimate:
        """Bootstrap one band, with the scene's profiles alone."""
        assert isinstance(task, HasImfitModel)
        if plan.observation.others:
            raise InputError("pyimfit fits the shape in one band. Name it as reference_band=")
        functions = task.imfit_functions(plan.scene)
        left_out = plan.noise.psf_error or any(c.field.variances for c in plan.scene)
        notes = [NOTE, NO_FIELDS] if left_out else [NOTE]
        best = optimize(_without_fields(plan))
        # Imfit knows no bands, so amplitudes go by the names that they have in a fit of one.
        amplitudes = {c.amplitude_in(plan.observation.band): c.amplitude_in("") for c in plan.scene}
        names = {name: amplitudes.get(name, name) for name in plan.priors}
        priors = {names[name]: prior for name, prior in plan.priors.items()}
        start = {names[name]: best.values[name] for name in plan.priors}
        bounds = _bounds(task, priors, start, best.problem.chart.circular)
        with _LOCK, _silence():
            fitter, units = _fitter(
                functions,
                plan.observation,
                priors,
                task.to_imfit(start),
                bounds,
                set(amplitudes.values()),
            )
            result = fitter.doFit(ftol=TOLERANCE)
            seed = int(rng.integers(1, 2**31))
            rounds = fitter.runBootstrap(self.rounds, ftol=TOLERANCE, seed=seed)
            model = fitter.getModelImage(newParameters=result.params) * _unit(plan.observation)
        rounds = rounds[np.isfinite(rounds).all(1) & rounds.any(1)]
        rounds = rounds[_allowed(task, rounds, units, best)]
        values = _draws(task, rounds, units, priors, draws, rng)
        estimate = best.estimate({name: values[own] for name, own in names.items()}, rng)
        fits = {band: replace(fit, model=model) for band, fit in estimate.fits.items()}
        converged = result.fitConverged and len(rounds) >= ENOUGH_ROUNDS * self.rounds
        return replace(estimate, fits=fits).adding(
            [] if converged else [flags.NOT_CONVERGED],
            notes,
            ess=len(rounds),
            failed_rounds=self.rounds - len(rounds),
            sampler="bootstrap",
        )


def _without_fields(plan: Plan) -> Plan:
    """What Imfit can fit of a plan: all its profiles alike, on a flat sky with white noise."""
    scene = tuple(replace(c, field=Field(0 * c.field.mean), neighbor=False) for c in plan.scene)
    return replace(plan, scene=scene, noise=Noise(), start=Anchor(plan.start.values))


def _values(task: HasImfitModel, rounds: np.ndarray, units: dict[str, float]) -> Values:
    """The task's values for rows of Imfit's."""
    return task.from_imfit(dict(zip(units, (rounds * list(units.values())).T, strict=True)))


def _allowed(
    task: HasImfitModel, rounds: np.ndarray, units: dict[str, float], best: Optimum
) -> np.ndarray:
    """Which rounds keep the limits that Imfit cannot be told, such as the order of two radii."""
    chart, start = best.problem.chart, best.values
    values = _values(task, rounds, units)
    # An angle that may go all the way round has no limits.
    ignored = {
        name: np.full(len(rounds), start[name])
        for name in chart.free
        if name in chart.circular or name not in values
    }
    return chart.excess(values | ignored).max(1) < SLACK


def _draws(
    task: HasImfitModel,
    rounds: np.ndarray,
    units: dict[str, float],
    priors: Priors,
    count: int,
    rng: np.random.Generator,
) -> Values:
    """The task's values for `count` of the bootstrap's rounds, which are repeated if too few."""
    if len(rounds) < 2:
        raise InputError("every bootstrap round failed. Try backend='emcee'")
    chosen = rounds[rng.permutation(np.resize(np.arange(len(rounds)), count))]
    values = _values(task, chosen, units)
    fixed = {name: prior.bounds(values)[0] for name, prior in priors.items() if prior.fixed}
    return values | {name: value * np.ones(count) for name, value in fixed.items()}


def _unit(band: Observation) -> float:
    """Imfit's steps assume numbers near one, and its Poisson statistic assumes photons."""
    return 1 / band.gain if band.gain else float(np.median(band.sigma))


def _bounds(
    task: HasImfitModel, priors: Priors, start: Values, circular: set[str]
) -> dict[str, tuple[float, float]]:
    """Imfit's bounds, which cannot depend on the other parameters."""
    moved = {name: value * 1.1 + 0.01 for name, value in start.items()}
    bounds = {}
    for name, prior in priors.items():
        stated = prior.prior if isinstance(prior, Through) else prior
        ends, elsewhere = (
            [task.to_imfit(values | {name: end})[name] for end in prior.bounds(values)]
            for values in (start, moved)
        )
        # A default range is so wide that it does not matter how it moves with the shape.
        steady = np.allclose(ends, elsewhere, 1e-6, 0) or (
            not prior.fixed and ends[1] > 1e6 * ends[0] >= 0
        )
        if not isinstance(stated, Uniform) or not steady:
            raise InputError(
                f"Imfit cannot express the prior on {getattr(prior, 'alias', name)}: "
                "it takes plain "
                "ranges on its own parameters. Give such a range, or use backend='emcee'"
            )
        width = ends[1] - ends[0]
        centre = task.to_imfit(start)[name]
        bounds[name] = (
            (centre - width, centre + width) if name in circular else (min(ends), max(ends))
        )
    return bounds


def _fitter(
    functions: list[ImfitFunction],
    band: Observation,
    priors: Priors,
    first: Values,
    bounds: dict[str, Any],
    amplitudes: set[str],
) -> tuple[Any, dict[str, float]]:
    """A loaded `pyimfit.Imfit`, and the unit of each of its parameters, under our names.

    `first` holds Imfit's values at the start.
    """
    import pyimfit

    unit, units = _unit(band), {}
    sets: list[dict[str, Any]] = []
    for function in functions:
        parameters = {}
        for key, name in function.sources.items():
            scale = unit if name in amplitudes else 1
            low, high = (float(end / scale) for end in bounds[name])
            margin = 1e-6 * min(high - low, 1)
            value = float(np.clip(first[name] / scale, low + margin, high - margin))
            parameters[key] = [low, "fixed"] if priors[name].fixed else [value, low, high]
            units[name] = scale
        if "X0" in parameters:
            sets.append({key: parameters.pop(key) for key in ("X0", "Y0")} | {"function_list": []})
        sets[-1]["function_list"].append(
            {"name": function.name, "label": "", "parameters": parameters}
        )
    description = pyimfit.ModelDescription.dict_to_ModelDescription({"function_sets": sets})
    psf = band.psf and band.psf.kernel(min(max(band.psf.radius - 1, 1), max(band.data.shape)))
    if psf is not None and all(f.name != "PointSource" for f in functions):
        # Imfit integrates its model over pixels, which the image of a star already includes.
        psf = ndimage.convolve(psf, np.outer(*2 * [np.array([-1, 26, -1]) / 24]), mode="constant")
    fitter = pyimfit.Imfit(description, psf=psf)
    noise: Values = (
        {"use_poisson_mlr": True}
        if band.gain
        else {"error": band.sigma / unit, "error_type": "sigma"}
    )
    fitter.loadData(band.data / unit, mask=band.mask.astype(float), **noise)
    return fitter, units


@contextlib.contextmanager
def _silence() -> Iterator[None]:
    """Discard what Imfit's C++ prints, which Python's own redirection does not see."""
    sys.stdout.flush()
    saved, sink = os.dup(1), os.open(os.devnull, os.O_WRONLY)
    os.dup2(sink, 1)
    try:
        with contextlib.redirect_stdout(None):
            yield
    finally:
        ctypes.CDLL(None).fflush(None)
        os.dup2(saved, 1)
        os.close(saved)
        os.close(sink)
