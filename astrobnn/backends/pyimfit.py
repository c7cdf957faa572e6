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
from astrobnn.contract.estimator import Estimate, Estimator
from astrobnn.contract.priors import Maybe, Priors, Through, Uniform, Values
from astrobnn.contract.task import HasImfitModel
from astrobnn.errors import InputError
from astrobnn.images.observation import Observation
from astrobnn.inference.likelihood import solve
from astrobnn.inference.optimum import optimize
from astrobnn.scene.canvas import split

#: Imfit has one random generator, and one standard output, for the whole process.
_LOCK = threading.Lock()
#: Chi² has converged when it changes by this share.
TOLERANCE = 1e-7
NOTE = "A pixel bootstrap ignores correlated noise, and takes a prior for its bounds alone."


@dataclass(frozen=True)
class Pyimfit(Estimator):
    """Bootstrap rounds of Imfit's Levenberg-Marquardt fit."""

    #: Bootstrap rounds. The draws repeat them if there are more draws than rounds.
    rounds: int = 200

    contract: ClassVar[int] = 1
    requires: ClassVar[tuple[type, ...]] = (HasImfitModel,)

    def check(self, task: Any) -> None:
        """pyimfit must be installed."""
        if importlib.util.find_spec("pyimfit") is None:
            raise InputError(
                'this backend needs pyimfit. In a checkout of astrobnn, run: pip install ".[imfit]"'
            )
        if not isinstance(self.rounds, int) or self.rounds < 10:
            raise InputError(f"rounds is {self.rounds!r}. Give a whole number from 10 up")

    def estimate(
        self,
        task: Any,
        observation: Observation,
        priors: Priors,
        draws: int,
        rng: np.random.Generator,
    ) -> Estimate:
        """Bootstrap one band. Any others get their amplitudes for each round's shape."""
        speaking = [band for band in observation.bands if band.informs_shape]
        if len(speaking) > 1:
            raise InputError("pyimfit fits the shape in one band. Name it as reference_band=")
        # A best fit cannot average over models, so what only may be there is left out.
        absent = {k: np.zeros(draws) for k, prior in priors.items() if isinstance(prior, Maybe)}
        priors = {name: prior for name, prior in priors.items() if name not in absent}
        best = optimize(task, observation, priors)
        shape, amplitudes = split(task, priors, observation)
        own = shape | amplitudes[0]
        start = {name: best.values[name + observation.suffix * (name not in shape)] for name in own}
        bounds = _bounds(task, own, start, best.problem.chart.circular)

        with _LOCK, _silence():
            fitter, names, unit = _fitter(task, observation, own, start, bounds, set(amplitudes[0]))
            result = fitter.doFit(ftol=TOLERANCE)
            rounds = fitter.runBootstrap(
                self.rounds, ftol=TOLERANCE, seed=int(rng.integers(1, 2**31))
            )
            model = fitter.getModelImage(newParameters=result.params) * unit
        rounds = rounds[np.isfinite(rounds).all(1) & rounds.any(1)]
        if len(rounds) < 2:
            raise InputError("every bootstrap round failed. Try backend='emcee'")
        chosen = rounds[rng.permutation(np.resize(np.arange(len(rounds)), draws))]
        values = {
            name: column * (unit if name not in shape else 1)
            for name, column in zip(names, chosen.T, strict=True)
        }
        values = task.from_imfit(values)
        values |= {
            name: prior.bounds(values)[0] * np.ones(draws)
            for name, prior in own.items()
            if prior.fixed
        }
        found = {name + observation.suffix * (name not in shape): values[name] for name in own}
        for binned, others in list(zip(best.problem.bands, amplitudes, strict=True))[1:]:
            found |= solve(task, {binned: others}, {name: values[name] for name in shape}, rng)[0]
        estimate = best.estimate(found | absent)
        arrays = {k: v for k, v in estimate.arrays.items() if k != "sky_plane" + observation.suffix}
        estimate = replace(estimate, arrays=arrays | {"model" + observation.suffix: model})
        doubts = (
            []
            if result.fitConverged and len(rounds) >= 0.9 * self.rounds
            else [flags.NOT_CONVERGED]
        )
        return estimate.adding(
            doubts,
            [NOTE],
            ess=len(rounds),
            failed_rounds=self.rounds - len(rounds),
            sampler="bootstrap",
        )


def _bounds(
    task: Any, priors: Priors, start: Values, circular: set[str]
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
    task: Any,
    band: Observation,
    priors: Priors,
    start: Values,
    bounds: dict[str, Any],
    amplitudes: set[str],
) -> tuple[Any, list[str], float]:
    """A loaded `pyimfit.Imfit`, our name for each of its parameters, and its unit of brightness."""
    import pyimfit

    # Imfit's steps assume numbers near one, and its Poisson statistic assumes photons.
    unit = 1 / band.gain if band.gain else float(np.median(band.sigma))
    first, names, functions = task.to_imfit(start), [], []
    for function in task.imfit_functions(priors):
        parameters = {}
        for key, name in function.sources.items():
            scale = unit if name in amplitudes else 1
            low, high = (float(end / scale) for end in bounds[name])
            margin = 1e-6 * min(high - low, 1)
            value = float(np.clip(first[name] / scale, low + margin, high - margin))
            parameters[key] = [low, "fixed"] if priors[name].fixed else [value, low, high]
            names.append(name)
        functions.append({"name": function.name, "label": "", "parameters": parameters})
    centre = {key: functions[0]["parameters"].pop(key) for key in ("X0", "Y0")}
    description = pyimfit.ModelDescription.dict_to_ModelDescription(
        {"function_sets": [centre | {"function_list": functions}]}
    )
    psf = band.psf and band.psf.kernel(min(max(band.psf.radius - 1, 1), max(band.data.shape)))
    if psf is not None and all(f["name"] != "PointSource" for f in functions):
        # Imfit integrates its model over pixels, which the image of a star already includes.
        psf = ndimage.convolve(psf, np.outer(*2 * [np.array([-1, 26, -1]) / 24]), mode="constant")
    fitter = pyimfit.Imfit(description, psf=psf)
    noise: Values = (
        {"use_poisson_mlr": True}
        if band.gain
        else {"error": band.sigma / unit, "error_type": "sigma"}
    )
    fitter.loadData(band.data / unit, mask=band.mask.astype(float), **noise)
    return fitter, names, unit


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
