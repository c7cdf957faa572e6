"""Caching by the value of a task, whose options may be lists, dicts or arrays."""

import pickle
from collections.abc import Callable
from dataclasses import dataclass, field, fields, is_dataclass
from functools import lru_cache, wraps
from typing import Any, TypeVar

Result = TypeVar("Result")
#: Results kept for each function. A session uses few models, and one may hold many megabytes.
KEPT = 8


def _key(value: Any) -> object:
    """Something hashable that differs whenever the value does."""
    try:
        hash(value)
    except TypeError:
        pass
    else:
        return value
    if is_dataclass(value):
        return type(value), *(_key(getattr(value, each.name)) for each in fields(value))
    try:
        return pickle.dumps(value)
    except (pickle.PicklingError, TypeError, AttributeError):
        return id(value)  # the cache holds on to the value, so its id is not given to another


@dataclass(frozen=True)
class _Call:
    key: tuple[object, ...]
    arguments: tuple[Any, ...] = field(compare=False)


def cached_by_value(function: Callable[..., Result]) -> Callable[..., Result]:
    """As `functools.lru_cache`, for positional arguments that need not be hashable."""

    @lru_cache(KEPT)
    def answer(call: _Call) -> Result:
        return function(*call.arguments)

    @wraps(function)
    def cached(*arguments: Any) -> Result:
        return answer(_Call(tuple(map(_key, arguments)), arguments))

    return cached
