"""One way of fitting, checked once and then applied to any number of images."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields, replace
from functools import cache, cached_property, partial
from importlib.metadata import version
from numbers import Integral
from typing import Any

import numpy as np
from astropy import log, units as u

from astrobnn import flags
from astrobnn.contract.estimator import Estimate, Estimator
from astrobnn.contract.priors import Prior, Priors, Values, read_priors, unwrap
from astrobnn.contract.task import Parameter, Renders, Task
from astrobnn.errors import InputError
from astrobnn.images.inputs import Keywords, observe_bands
from astrobnn.images.observation import Observation
from astrobnn.results.posterior import Posterior
from astrobnn.running import registry
from astrobnn.running.blas import one_blas_thread

MAX_DRAWS = 1_000_000
#: A posterior is pressed against a bound if this share of it is in this share of the range.
PRESSED, RIM = 0.15, 0.03


@cache
def _versions() -> dict[str, str]:
    return {name: version(name) for name in ("astrobnn", "astropy", "jax", "numpy")}


_unit = cache(u.Unit)


@dataclass(frozen=True, eq=False)
class Job:
    """A task, a backend, and the keywords of `astrobnn.fit`."""

    task: Task
    backend: Estimator
    keywords: Keywords
    priors: Mapping[str, Any]
    draws: int
    seed: int

    @classmethod
    def configure(
        cls,
        task: Any,
        backend: Any,
        *,
        priors: Any = None,
        draws: int = 1000,
        seed: int = 0,
        **options: Any,
    ) -> Job:
        """Check all that can be checked without an image."""
        keywords = Keywords(
            **{f.name: options.pop(f.name) for f in fields(Keywords) if f.name in options}
        )
        if not isinstance(draws, Integral) or not 1 <= draws <= MAX_DRAWS:
            raise InputError(f"draws is {draws!r}. Give a whole number from 1 to {MAX_DRAWS:,}")
        if not isinstance(seed, Integral) or seed < 0:
            raise InputError(f"seed is {seed!r}. Give a whole number from 0 up")
        if not isinstance(priors or {}, Mapping):
            raise InputError(
                "priors must be a dict by parameter, such as {'n': (0.5, 1.5), 'sky': 0}"
            )
        task, backend = registry.configure(task, backend, options)
        # Priors on one band's parameters wait for the image, which names the bands.
        priors, names = dict(priors or {}), [parameter.name for parameter in task.parameters]
        by_band = tuple(name + "_" for name in names) if task.multiband else ()
        plain = {k: v for k, v in priors.items() if k in names or not str(k).startswith(by_band)}
        return cls(
            task,
            backend,
            keywords,
            priors | read_priors(plain, task.parameters),
            int(draws),
            int(seed),
        )

    def running(self) -> contextlib.AbstractContextManager[Any]:
        """A context to fit in. The matrices are small, so threads in BLAS only get in the way."""
        return one_blas_thread()

    def observe(self, image: Any) -> Observation:
        """Check an image, or several bands, and read what the header says."""
        bands, reference = (getattr(self.task, name, None) for name in ("bands", "reference_band"))
        observation = observe_bands(image, self.keywords, bands, reference)
        if observation.others and not self.task.multiband:
            raise InputError(f"the task {self.meta['task']!r} fits one band at a time")
        return observation

    @cached_property
    def meta(self) -> dict[str, Any]:
        """How every posterior of this job is made."""
        return {
            "task": registry.name_of("task", self.task),
            "backend": registry.name_of("backend", self.backend),
            "options": {
                f.name: _plain(getattr(owner, f.name))
                for owner in (self.task, self.backend)
                for f in fields(owner)
            },
            "given": {
                name: _plain(getattr(self.keywords, name))
                for name in ("psf_oversampling", "pixel_scale", "zeropoint", "gain")
            }
            | {"priors": _plain(self.priors)},
            "seed": self.seed,
            "draws": self.draws,
            "versions": _versions(),
        }

    @cached_property
    def renders(self) -> bool:
        """Whether the task has a forward model."""
        return isinstance(self.task, Renders)

    def with_psf(self, psf: Any) -> Job:
        """The same job, with another PSF."""
        return replace(self, keywords=replace(self.keywords, psf=psf, made={}))

    def failure(self, message: str, row: int) -> Posterior:
        """A posterior with no draws."""
        return Posterior({}, {}, frozenset([flags.FAILED]), message, meta=self.meta | {"row": row})

    def attempt(
        self, observe: Callable[[], Observation], row: int, prepared: bool = False
    ) -> Posterior:
        """Fit ``observe()``, and turn any error into a failed posterior."""
        try:
            return self.fit(observe() if prepared else self.prepare(observe()), row)
        except InputError as error:
            return self.failure(str(error), row)
        except Exception as error:  # one odd image must not end a run of a million
            log.debug(f"row {row} failed", exc_info=True)
            failure = self.failure(f"unexpected {type(error).__name__}: {error}", row)
            retry = {"retry": True} if isinstance(error, MemoryError) else {}
            return replace(failure, meta={**failure.meta, **retry})

    def _given(self, observation: Observation) -> Priors:
        """The user's priors. Those for one band are read once, when its name is first seen."""
        columns = self.task.columns(observation) if self.priors else ()
        if columns not in self._priors_by_columns:
            self._priors_by_columns[columns] = read_priors(self.priors, columns)
        return self._priors_by_columns[columns]

    @cached_property
    def _priors_by_columns(self) -> dict[tuple[Parameter, ...], Priors]:
        return {}

    def prepare(self, observation: Observation) -> Observation:
        """Let the task mask or crop an image."""
        if observation.position is not None:
            x, y = (max(round(at) - 1, 0) for at in observation.position)
            if observation.mask[y : y + 3, x : x + 3].mean() > 0.4:
                observation = replace(observation, flags=observation.flags | {flags.BAD_PIXELS})
        return self.task.prepare(observation, self._given(observation), self.backend.exact)

    def fit(self, observation: Observation, row: int) -> Posterior:
        """The posterior of a prepared image. Its random numbers come from the seed and its row."""
        task, given = self.task, self._given(observation)
        priors = task.priors(observation, given)
        estimate = self.backend.estimate(
            task, observation, priors, self.draws, np.random.default_rng([self.seed, row])
        )
        return self.finish(estimate, observation, priors, given, row)

    def finish(
        self, estimate: Estimate, observation: Observation, priors: Priors, given: Priors, row: int
    ) -> Posterior:
        """Give a backend's draws their derived columns, flags and units."""
        task, columns = self.task, self.task.columns(observation)
        draws = {name: np.asarray(column, float) for name, column in estimate.draws.items()}
        if (
            any(column.shape != (self.draws,) for column in draws.values())
            or priors.keys() - draws.keys()
        ):
            raise InputError(
                f"the backend {self.meta['backend']!r} must return {self.draws} draws of each "
                "parameter"
            )
        draws |= task.derive(draws, observation)
        for column in columns:
            if column.period and column.name in draws and column.name not in given:
                draws[column.name] = unwrap(draws[column.name], column.period)
        defaults = task.default_priors(observation) if given else priors
        pressed = [
            c.name
            for c in columns
            if c.name in priors
            and priors[c.name] == defaults.get(c.name)
            and task.flags_bounds
            and _pressed(c, priors, draws)
        ]
        estimate = task.review(replace(estimate, draws=draws), observation).adding(
            [flags.PRIOR_BOUND] if pressed else [],
            [f"Pressed against a default bound: {', '.join(pressed)}."] if pressed else [],
        )
        bands = {band.band: band for band in observation.bands}
        zeropoints = {name: band.zeropoint for name, band in bands.items()}
        cards = {name: band.cards for name, band in bands.items()}
        meta = self.meta | dict(estimate.meta) | {
            "row": row,
            "pixel_scale": observation.pixel_scale,
            "zeropoint": zeropoints.get("", zeropoints),
            "cards": _plain(cards.get("", cards)),
            "priors": {name: prior.describe() for name, prior in priors.items()},
            "image_units": {band.suffix: _text(band.unit) for band in bands.values()},
        }  # fmt: skip
        return Posterior(
            {c.name: draws[c.name] for c in columns if c.name in draws},
            {
                c.name: bands.get(c.band, observation).unit if c.unit == "image" else _unit(c.unit)
                for c in columns
            },
            estimate.flags.union(*(band.flags for band in bands.values())),
            " ".join(
                dict.fromkeys(
                    [*(note for band in bands.values() for note in band.notes), *estimate.notes]
                )
            ),
            _plain({**observation.diagnostics, **estimate.diagnostics}),
            meta,
            partial(
                _arrays, task, replace(observation), {k: draws[k] for k in priors}, estimate.arrays
            ),
            {band.suffix: band.wcs for band in bands.values() if band.wcs is not None},
        )


_text = cache(str)


def _pressed(column: Parameter, priors: Priors, draws: Values) -> bool:
    """Whether the draws pile up at a bound that the model itself does not have."""
    prior = priors[column.name]
    if prior.fixed or column.period:
        return False
    low, high = prior.bounds(draws)
    rims = np.array([RIM, 1 - RIM])
    edges = low * (high / low) ** rims if prior.logarithmic else low + (high - low) * rims
    x, least = draws[column.name], PRESSED * len(draws[column.name])
    if column.unit == "image" and not prior.logarithmic:
        return False  # these ranges span the whole image's brightness, and more
    return bool(
        (low > column.limits[0] and np.count_nonzero(x < edges[0]) > least)
        or (high < column.limits[1] and np.count_nonzero(x > edges[1]) > least)
    )


def _arrays(
    task: Any, observation: Observation, draws: Values, made: Mapping[str, np.ndarray]
) -> dict[str, np.ndarray]:
    """The images of a fit. If the backend made no model, it is that of the most typical draw."""
    arrays = {
        name + b.suffix: getattr(b, name)
        for b in observation.bands
        for name in ("data", "sigma", "mask")
    }
    if "model" + observation.suffix not in made and isinstance(task, Renders):
        from astrobnn.scene.canvas import model_images

        table = np.array(list(draws.values()))
        distance = np.abs(table - np.median(table, 1, keepdims=True)) / (
            table.std(1, keepdims=True) + 1e-300
        )
        typical = dict(zip(draws, table[:, distance.sum(0).argmin()], strict=True))
        models = model_images(task, typical, observation)
        arrays |= {
            "model" + band.suffix: model
            for band, model in zip(observation.bands, models, strict=True)
        }
    return arrays | dict(made)


def _plain(value: Any) -> Any:
    """A value as JSON would give it back."""
    if value is None or type(value) in (bool, int, float, str):
        return value
    if isinstance(value, Prior):
        return value.describe()
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    return [_plain(item) for item in value] if isinstance(value, list | tuple) else str(value)
