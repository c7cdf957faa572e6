"""A model's card: the options that it records, and the check of one that was read."""

import json
import os
from dataclasses import asdict, fields, replace
from pathlib import Path
from typing import Any

import numpy as np

from astrobnn.contract.task import Task
from astrobnn.errors import InputError

#: What every card has, with its type in JSON.
ENTRIES = {
    "task": str,
    "options": dict,
    "recipe": str,
    "settings": dict,
    "seed": int,
    "inputs": list,
}


def _plain(value: Any) -> Any:
    if type(value) is np.ndarray or isinstance(value, np.generic):
        return value.tolist()
    raise InputError(
        f"a model's card cannot record an option that is a {type(value).__name__}. "
        "Give the task numbers, text, paths, or lists and dicts of them"
    )


def recorded_options(task: Task) -> dict[str, Any]:
    """The task's options, as JSON gives them back."""
    values = asdict(task)
    options = {field.name: _portable(values[field.name]) for field in fields(task) if field.init}
    return json.loads(json.dumps(options, default=_plain))


def _portable(value: Any) -> Any:
    """A file's place on the trainer's machine means nothing elsewhere, so only its name is kept."""
    # os.path, unlike Path, raises no error for text that could not be a path.
    named = isinstance(value, str) and os.path.exists(os.path.expanduser(value))  # noqa: PTH110, PTH111
    return Path(value).name if named or isinstance(value, os.PathLike) else value


def as_trained(task: Task, options: dict[str, Any]) -> Task:
    """The task with a card's options. JSON made lists of its tuples and arrays, which is undone."""
    restored = dict(options)
    for name, value in options.items():
        if isinstance(value, list) and isinstance(
            own := getattr(task, name, None), tuple | np.ndarray
        ):
            restored[name] = tuple(value) if isinstance(own, tuple) else np.array(value)
    return replace(task, **restored)


def check_card(card: dict[str, Any]) -> None:
    """Raise `ValueError` or `TypeError` unless a card has all that a fit reads."""
    for name, kind in ENTRIES.items():
        if not isinstance(card.get(name), kind):
            raise ValueError(f"its card has no valid {name!r}")
    if not card["inputs"] or not all(isinstance(name, str) for name in card["inputs"]):
        raise ValueError("its card has no valid 'inputs'")
    if "conditions" in card:
        ranges = np.array(card["conditions"], float)
        if ranges.ndim != 2 or len(ranges) != 2:
            raise ValueError("its card has no valid 'conditions'")
