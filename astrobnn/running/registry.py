"""Finding tasks and backends through entry points, and configuring them."""

from __future__ import annotations

import contextlib
from dataclasses import fields, replace
from functools import cache
from typing import TYPE_CHECKING, Any

import entrypoints

from astrobnn.errors import InputError

if TYPE_CHECKING:
    from astrobnn.contract.estimator import Estimator
    from astrobnn.contract.task import Task


@cache
def plugins(kind: str) -> dict[str, list[str]]:
    """The installed plugins of a kind, "task" or "backend", as ``module:Class``, by name."""
    found: dict[str, set[str]] = {}
    for point in entrypoints.get_group_all(f"astrobnn.{kind}s"):
        found.setdefault(point.name, set()).add(f"{point.module_name}:{point.object_name}")
    return {name: sorted(found[name]) for name in sorted(found)}


def load(kind: str, plugin: Any) -> Any:
    """An instance of a task or a backend, from its name, its class or itself."""
    from astrobnn.contract.estimator import Estimator
    from astrobnn.contract.task import CONTRACT, Task

    label = f"the {kind} {plugin!r}"
    if isinstance(plugin, str):
        targets = plugins(kind).get(plugin, [])
        if not targets:
            raise InputError(f"unknown {kind} {plugin!r}. Installed: {', '.join(plugins(kind))}")
        if len(targets) > 1:
            raise InputError(f"{' and '.join(targets)} both claim {label}. Uninstall one")
        try:
            plugin = entrypoints.EntryPoint.from_string(targets[0], plugin).load()
        except Exception as error:
            raise InputError(
                f"{label} ({targets[0]}) failed to import: {error!r}. Reinstall its package"
            ) from error
    base = Task if kind == "task" else Estimator
    if isinstance(plugin, type) and issubclass(plugin, base):
        plugin = plugin()
    if not isinstance(plugin, base):
        raise InputError(f"{label} is neither a name nor an astrobnn.{base.__name__}")
    if getattr(plugin, "contract", None) != CONTRACT:
        raise InputError(
            f"{label} is written for plugin contract {getattr(plugin, 'contract', None)}, and this "
            f"astrobnn has contract {CONTRACT}. Update it, and set its `contract` attribute"
        )
    return plugin


def all_flags() -> dict[str, str]:
    """The meaning of every flag, with all the plugins loaded that can be."""
    from astrobnn import flags

    for kind in ("task", "backend"):
        for name in plugins(kind):
            with contextlib.suppress(InputError):
                load(kind, name)
    return flags.legend()


def name_of(kind: str, plugin: object) -> str:
    """The name under which a plugin's class is installed, or else the name of the class."""
    cls = type(plugin)
    for name, targets in plugins(kind).items():
        for module, _, attribute in (target.partition(":") for target in targets):
            if attribute == cls.__name__ and cls.__module__.startswith(module):
                return name
    return cls.__name__


def with_options(options: dict[str, Any], *owners: Any) -> list[Any]:
    """Give each option to the one dataclass that has a field of that name."""
    declared = [{field.name for field in fields(owner)} for owner in owners]
    for name in options:
        claims = sum(name in names for names in declared)
        if claims == 0:
            known = ", ".join(sorted(set().union(*declared))) or "none"
            raise InputError(f"unknown option {name!r}. The known ones are: {known}")
        if claims > 1:
            raise InputError(f"two plugins declare the option {name!r}. Pass configured objects")
    return [
        replace(owner, **{name: options[name] for name in names & options.keys()})
        for owner, names in zip(owners, declared, strict=True)
    ]


def configure(
    task: str | Task | type[Task],
    backend: str | Estimator | type[Estimator],
    options: dict[str, Any],
) -> tuple[Task, Estimator]:
    """A task and a backend that work together, with their options."""
    return _matched(*with_options(options, load("task", task), load("backend", backend)))


def _matched(task: Task, backend: Estimator) -> tuple[Task, Estimator]:
    missing = [need.__name__ for need in backend.requires if not isinstance(task, need)]
    if missing:
        working = [name for name in plugins("backend") if _suits(name, task)]
        raise InputError(
            f"the backend {name_of('backend', backend)!r} needs a task that offers "
            f"{' and '.join(missing)}, and {name_of('task', task)!r} does not. "
            f"These backends would work: {', '.join(working) or 'none'}"
        )
    backend.check(task)
    return task, backend


def _suits(backend: str, task: Task) -> bool:
    try:
        return all(isinstance(task, need) for need in load("backend", backend).requires)
    except InputError:
        return False
