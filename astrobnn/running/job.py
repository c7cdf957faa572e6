"""One way of fitting, checked once and then applied to any number of images."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields, replace
from functools import cache, cached_property
from importlib.metadata import version
from numbers import Integral
from typing import Any

import numpy as np
from astropy import log, units as u

from astrobnn import flags
from astrobnn.contract.estimate import Estimate
from astrobnn.contract.estimator import Estimator
from astrobnn.contract.parameters import Parameter
from astrobnn.contract.plan import Plan
from astrobnn.contract.priors import Priors, read_priors
from astrobnn.contract.protocols import Renders
from astrobnn.contract.task import Task
from astrobnn.errors import InputError
from astrobnn.images.inputs import Keywords, observe_bands
from astrobnn.images.observation import Observation
from astrobnn.inference.solving import Solved
from astrobnn.results.posterior import Posterior
from astrobnn.running import registry
from astrobnn.running.blas import one_blas_thread
from astrobnn.running.finishing import as_json, finish

MAX_DRAWS = 1_000_000
#: An object is on bad pixels if more than this share of the nine at its centre are masked.
MOSTLY = 0.4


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
        task: str | Task | type[Task],
        backend: str | Estimator | type[Estimator],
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
                f.name: as_json(getattr(owner, f.name))
                for owner in (self.task, self.backend)
                for f in fields(owner)
            },
            "given": {
                name: as_json(getattr(self.keywords, name))
                for name in (
                    "psf_oversampling",
                    "psf_effective",
                    "pixel_scale",
                    "zeropoint",
                    "gain",
                )
            }
            | {"priors": as_json(self.priors)},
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
        units = {p.name: _unit("" if p.unit == "image" else p.unit) for p in self.task.parameters}
        return Posterior(
            {}, units, frozenset([flags.FAILED]), message, meta=self.meta | {"row": row}
        )

    def attempt(self, observe: Callable[[], Observation | Plan], row: int) -> Posterior:
        """Fit an image or a plan, once it is made, and turn any error into a failed posterior."""
        try:
            made = observe()
            return self.fit(made if isinstance(made, Plan) else self.plan(made), row)
        except InputError as error:
            return self.failure(str(error), row)
        except Exception as error:  # one odd image must not end a run of a million
            log.debug(f"row {row} failed", exc_info=True)
            failure = self.failure(f"unexpected {type(error).__name__}: {error}", row)
            # JAX has no exception of its own for a failed allocation.
            starved = isinstance(error, MemoryError) or "RESOURCE_EXHAUSTED" in str(error)
            retry = {"retry": True} if starved else {}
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

    def plan(self, observation: Observation) -> Plan:
        """Let the task decide what to fit in an image."""
        plan = self.task.plan(observation, self._given(observation), self.backend.exact)
        centres = filter(None, [observation.position, plan.focus and plan.focus[:2]])
        on_bad_pixels = any(_is_masked(observation, *centre) for centre in centres)
        return plan.adding([flags.BAD_PIXELS] if on_bad_pixels else [])

    def fit(self, plan: Plan, row: int) -> Posterior:
        """The posterior of a planned image. Its random numbers come from the seed and its row."""
        rng, first = np.random.default_rng([self.seed, row]), plan.observation
        forced = [band for band in first.others if not band.informs_shape]
        shown = plan.only(first) if forced else plan
        estimate = self._checked(self.backend.estimate(self.task, shown, self.draws, rng), shown)
        if isinstance(estimate, Solved):
            plan = estimate.plan
        for band in forced:
            from astrobnn.running.forced import with_forced_band

            estimate = with_forced_band(estimate, plan.only(band), rng)
        return finish(self.task, plan, estimate, self.meta | {"row": row})

    def _checked(self, estimate: Estimate, plan: Plan) -> Estimate:
        draws = {name: np.asarray(column, float) for name, column in estimate.draws.items()}
        if plan.priors.keys() - draws.keys() or any(
            column.shape != (self.draws,) for column in draws.values()
        ):
            raise InputError(
                f"the backend {self.meta['backend']!r} must return {self.draws} draws of each "
                "parameter"
            )
        return replace(estimate, draws=draws)


def _is_masked(observation: Observation, x: float, y: float) -> bool:
    """Whether most of the nine pixels about a position are masked."""
    left, top = (max(round(at) - 1, 0) for at in (x, y))
    around = observation.mask[top : top + 3, left : left + 3]
    return bool(around.size and around.mean() > MOSTLY)
