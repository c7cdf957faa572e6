"""Compiled JAX programs, kept on disk so that a new process starts quickly.

JAX's own disk cache is a global setting, which a library must not change. This one is private
to the user, like ``__pycache__``, and holds nothing but what this machine compiled.
"""

import contextlib
import hashlib
import os
import platform
import threading
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import jax
import jaxlib
import numpy as np
import platformdirs
from jax.experimental import serialize_executable

from astrobnn.atomic import replacing

#: Held while a program is made, so that threads do not make the same one twice.
LOCK = threading.RLock()
#: What this process had to compile, by name. A program read from the cache is not listed.
COMPILED: list[str] = []


def cache_folder() -> Path | None:
    """The cache, or None if it cannot be made or if another user could write to it."""
    folder = Path(os.environ.get("ASTROBNN_CACHE") or platformdirs.user_cache_dir("astrobnn"))
    try:
        (folder := folder / "programs").mkdir(0o700, parents=True, exist_ok=True)
        status = folder.stat()
    except OSError:
        return None
    if os.name == "posix" and (status.st_uid != os.getuid() or status.st_mode & 0o022):
        return None
    return folder


@cache
def _machine() -> str:
    """What machine code depends on. Nodes with different processors may share a home folder."""
    device = jax.devices()[0]
    features = np._core._multiarray_umath.__cpu_features__  # type: ignore[attr-defined]
    compiler = jax.__version__, jaxlib.__version__, os.environ.get("XLA_FLAGS")
    return repr((compiler, device.device_kind, platform.machine(), features))


def program(name: str, lower: Callable[[], Any], example: tuple[Any, ...], key: str = "") -> Any:
    """Compile ``lower()``, a lowered function of arguments like `example` that returns a list.

    The program is cached under its own text or, to avoid even the lowering, under `key`,
    which must then change with everything that the text depends on.
    """
    lowered = None if key else lower()
    identity = key if lowered is None else lowered.as_text()
    digest = hashlib.sha256((_machine() + identity).encode()).hexdigest()[:32]
    folder = cache_folder()
    path = folder and folder / f"{name}-{digest}"
    if path and (compiled := _load(path, example)):
        return compiled
    compiled = (lowered or lower()).compile()
    COMPILED.append(name)
    if path:
        _store(path, compiled)
    return compiled


def _load(path: Path, example: tuple[Any, ...]) -> Any:
    """A stored program, or None if there is none that this process can use."""
    # The file may be gone, or name a compiled routine of a library that is not yet imported.
    with contextlib.suppress(OSError, jax.errors.JaxRuntimeError):
        stored = path.read_bytes()
        checksum, body = stored[:32], stored[32:]
        if hashlib.sha256(body).digest() == checksum:
            trees = jax.tree.structure((example, {})), jax.tree.structure([0] * body[0])
            return serialize_executable.deserialize_and_load(
                body[1:], *trees, execution_devices=jax.devices()[:1]
            )
    return None


def _store(path: Path, compiled: Any) -> None:
    """Keep a program, if that can be done: one that calls back into Python has no stored form."""
    with contextlib.suppress(Exception), replacing(path) as partial:
        payload, _, outputs = serialize_executable.serialize(compiled)
        body = bytes([outputs.num_leaves]) + payload
        partial.write_bytes(hashlib.sha256(body).digest() + body)
