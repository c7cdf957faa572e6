"""Priors on single parameters, and the reading of those that users give."""

from __future__ import annotations

import math
import pickle
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
from astropy import units as u

from astrobnn.contract import tfp
from astrobnn.contract.parameters import Parameter, Values
from astrobnn.errors import InputError


class Prior(ABC):
    """A density for one parameter. It may depend on the `values` of the others."""

    #: Whether the parameter is best explored in its logarithm.
    logarithmic = False
    #: Whether the parameter is not free.
    fixed = False

    @abstractmethod
    def bounds(self, values: Values) -> tuple[Any, Any]:
        """The least and the greatest value."""

    @abstractmethod
    def describe(self) -> dict[str, Any]:
        """A name and numbers, for a posterior's ``meta``."""

    def log_density(self, x: Any, values: Values) -> Any:
        """The log density within the bounds, up to a constant."""
        return np.zeros(np.shape(x))

    def spread(self, values: Values) -> tuple[Any, Any]:
        """The mean and width of a Gaussian that covers the prior, to guide a search."""
        low, high = self.bounds(values)
        return (low + high) / 2, (high - low) / 2


Priors = dict[str, Prior]


@dataclass(frozen=True)
class Uniform(Prior):
    """Uniform between two values, or fixed if they are the same."""

    low: float
    high: float

    @property
    def fixed(self) -> bool:  # type: ignore[override]
        """Whether the range is one value."""
        return self.low == self.high

    def bounds(self, values: Values) -> tuple[Any, Any]:
        """The two ends."""
        return self.low, self.high

    def describe(self) -> dict[str, Any]:
        """The name and the range."""
        if self.fixed:
            return {"name": "Fixed", "value": float(self.low)}
        return {"name": type(self).__name__} | {k: float(v) for k, v in vars(self).items()}


@dataclass(frozen=True)
class LogUniform(Uniform):
    """Uniform in log(x + knee). With a knee, it is flat near zero and may include zero."""

    knee: float = 0.0

    @property
    def logarithmic(self) -> bool:  # type: ignore[override]
        """Whether zero is out of reach."""
        return self.low > 0

    def log_density(self, x: Any, values: Values) -> Any:
        """Minus log(x + knee)."""
        return -np.log(x + self.knee)


@dataclass(frozen=True)
class Distribution(Prior):
    """A scalar TensorFlow Probability distribution, cut at the limits of its parameter."""

    distribution: Any
    limits: tuple[float, float] = (-math.inf, math.inf)

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickled, (tfp.dumps(self.distribution), self.limits)

    @cached_property
    def _summary(self) -> tuple[Any, ...]:
        import jax

        sample = np.asarray(self.distribution.sample(4000, seed=jax.random.PRNGKey(0)), float)
        low, middle, high = np.percentile(sample, [2.5, 50, 97.5])
        return (
            np.clip(tfp.support(self.distribution), *self.limits),
            middle,
            (high - low) / 3,
            jax.jit(tfp.log_density(self.distribution)),
        )

    def bounds(self, values: Values) -> tuple[Any, Any]:
        """The distribution's support, within the limits."""
        return tuple(self._summary[0])

    def spread(self, values: Values) -> tuple[Any, Any]:
        """From the quantiles of a sample."""
        return self._summary[1], self._summary[2]

    def log_density(self, x: Any, values: Values) -> Any:
        """The distribution's ``log_prob``."""
        # Padded, so that JAX compiles it for a few lengths and not for every one.
        padded = np.resize(np.asarray(x, "f4"), 4 ** math.ceil(math.log(np.size(x) + 64, 4)))
        return np.asarray(self._summary[3](padded), float)[: np.size(x)].reshape(np.shape(x))

    def describe(self) -> dict[str, Any]:
        """The class name, and the parameters that are numbers or other distributions."""
        return tfp.describe(self.distribution)


@lru_cache(maxsize=32)
def _unpickled(distribution: bytes, limits: tuple[float, float]) -> Distribution:
    """Cached, so that a worker compiles a density once and not for every batch."""
    return Distribution(pickle.loads(distribution), limits)


@dataclass(frozen=True)
class Through(Prior):
    """A prior that is stated for a monotonic function of the parameter, such as a magnitude."""

    prior: Prior
    #: The name of the function, under which the user gave the prior.
    alias: str
    forward: Callable[[Any, Values], Any]
    inverse: Callable[[Any, Values], Any]

    @property
    def fixed(self) -> bool:  # type: ignore[override]
        """Whether the function is fixed."""
        return self.prior.fixed

    def bounds(self, values: Values) -> tuple[Any, Any]:
        """The function's bounds, carried back."""
        with np.errstate(over="ignore"):
            a, b = (self.inverse(np.float64(end), values) for end in self.prior.bounds(values))
        return np.minimum(a, b), np.maximum(a, b)

    def spread(self, values: Values) -> tuple[Any, Any]:
        """The function's spread, carried back."""
        mean, width = self.prior.spread(values)
        a, b = self.inverse(mean - width, values), self.inverse(mean + width, values)
        return (a + b) / 2, abs(b - a) / 2

    def log_density(self, x: Any, values: Values) -> Any:
        """The function's density, times its slope."""
        y = self.forward(x, values)
        slope = (self.forward(x * (1 + 1e-6), values) - y) / (x * 1e-6)
        return self.prior.log_density(y, values) + np.log(np.abs(slope))

    def describe(self) -> dict[str, Any]:
        """As the user gave it."""
        return self.prior.describe() | {"on": self.alias}


def log_prior(priors: Priors, values: Values) -> np.ndarray:
    """The joint log density of the free parameters, which is minus infinity out of bounds."""
    total = np.zeros(np.shape(next(iter(values.values()))))
    with np.errstate(divide="ignore", invalid="ignore"):
        for name, prior in priors.items():
            if not prior.fixed:
                x, (low, high) = values[name], prior.bounds(values)
                total += np.where((x >= low) & (x <= high), prior.log_density(x, values), -np.inf)
    return np.where(np.isnan(total), -np.inf, total)


def unwrap(angles: np.ndarray, period: float) -> np.ndarray:
    """Put angles within half a period of their circular mean, with that in the first period."""
    mean = np.angle(np.mean(np.exp(2j * np.pi * angles / period))) * period / (2 * np.pi) % period
    return (angles - mean + period / 2) % period + mean - period / 2


def read_priors(given: Mapping[str, Any], columns: Iterable[Parameter]) -> Priors:
    """Turn a user's numbers, pairs and distributions into priors."""
    known = {column.name: column for column in columns}
    for name in given.keys() - known.keys():
        raise InputError(f"there is no parameter {name!r} for a prior. Known: {', '.join(known)}")
    return {name: _read_prior(value, known[name]) for name, value in given.items()}


def _read_prior(value: Any, parameter: Parameter) -> Prior:
    label = f"the prior on {parameter.name}"
    if isinstance(value, Prior):
        return value
    if hasattr(value, "log_prob"):
        if ".jax." not in type(value).__module__ or [*value.event_shape, *value.batch_shape]:
            raise InputError(
                f"{label} must be a scalar distribution from tensorflow_probability.substrates.jax"
            )
        try:
            low, high = np.clip(tfp.support(value), *parameter.limits)
        except ValueError as error:
            raise InputError(
                f"{label} must be continuous. To fix the parameter, give a number"
            ) from error
        if low >= high:
            raise InputError(f"{label} lies beyond what the model allows: {parameter.limits}")
        return Distribution(value, parameter.limits)
    try:
        ends = u.Quantity(value, None if parameter.unit == "image" else parameter.unit).value
        low, high = (float(ends),) * 2 if np.ndim(ends) == 0 else map(float, ends)
    except (TypeError, ValueError) as error:
        raise InputError(
            f"{label} is {value!r}. Give a number, a pair (low, high) or a TFP distribution, "
            f"in {parameter.unit or 'no'} units"
        ) from error
    if not np.isfinite([low, high]).all() or (np.ndim(ends) and low >= high):
        raise InputError(
            f"{label}, {value!r}, is empty, reversed or not finite. Give (low, high) with "
            "low < high, or one number to fix it"
        )
    least, most = parameter.limits
    if low < least or high > most or high - low > (parameter.period or math.inf):
        span = f"{parameter.period} wide" if parameter.period else f"from {least:g} to {most:g}"
        raise InputError(f"{label}, {value!r}, is beyond what the model allows: {span} at most")
    return Uniform(low, high)
