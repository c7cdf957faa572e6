"""Worker processes: each is replaced if it dies, waits a while for more work, and ends with us."""

from __future__ import annotations

import inspect
import multiprocessing
import os
import pickle
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import BrokenExecutor, Future
from contextlib import suppress
from functools import cache
from multiprocessing.connection import Connection
from multiprocessing.util import Finalize
from pathlib import Path
from typing import Any

import cloudpickle
import loky

#: Idle processes wait this many seconds for more work.
PATIENCE = 60
#: A process has one core, so XLA gets one thread. Its imports must not be taken for a leak.
ENVIRONMENT = {"PJRT_NPROC": "1", "LOKY_MAX_MEMORY_LEAK_SIZE": "3e9"}
#: Puts the stopping of workers ahead of the closing of their queues, whose priority is 10.
EXIT_PRIORITY = 20


class Process:
    """One worker, which starts when it is given a call.

    Each has a loky executor to itself, because one death breaks a whole executor. Unlike
    multiprocessing, loky does not run the user's script again in each process.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._executor: loky.ProcessPoolExecutor | None = None
        #: When it started, or infinity if it has not.
        self.started = float("inf")

    def submit(self, call: Callable[[], Any]) -> Future[bytes]:
        """Queue a call. The future has its pickled result, or `BrokenExecutor` after a death."""
        # Pickled here, because loky takes what it cannot unpickle for a death.
        request = _answer, Path.cwd(), cloudpickle.dumps(call)
        with self._lock:
            if self._executor is not None:
                with suppress(BrokenExecutor):
                    return self._executor.submit(*request)
            self.started = time.time()
            self._executor = loky.ProcessPoolExecutor(
                1,
                timeout=PATIENCE,
                env=ENVIRONMENT,
                initializer=_end_with_parent,
                initargs=(_lifeline(os.getpid())[0],),
            )
            return self._executor.submit(*request)

    def run(self, call: Callable[[], Any]) -> Any:
        """The result of a call."""
        return pickle.loads(self.submit(call).result())

    def stop(self) -> None:
        """End the process now."""
        with self._lock:
            if self._executor is not None:
                self._executor.shutdown(kill_workers=True)
            self._executor, self.started = None, float("inf")


class _Forks:
    """Notes whether this process is a fork of one in which JAX had started.

    JAX's threads do not survive a fork, so it would wait for them for ever.
    """

    def __init__(self) -> None:
        self.broke_jax = self._jax_started = False
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(before=self._before, after_in_child=self._after)

    def _before(self) -> None:
        # Every public way to ask would start it.
        bridge = sys.modules.get("jax._src.xla_bridge")
        self._jax_started = bool(getattr(bridge, "_backends", None))

    def _after(self) -> None:
        self.broke_jax = self._jax_started


FORKS = _Forks()


def standing(count: int) -> list[Process]:
    """The first `count` of the workers that all jobs share. None holds code since edited."""
    processes = _standing(os.getpid())
    while len(processes) < count:
        processes.append(process := Process())
        # A multiprocessing child joins its own children as it exits, and would wait out PATIENCE.
        Finalize(None, process.stop, exitpriority=EXIT_PRIORITY)
    chosen = processes[:count]
    if any(process.started < time.time() for process in chosen):
        edited = _last_edit()
        for process in chosen:
            if process.started < edited:
                process.stop()
    return chosen


@cache
def _standing(pid: int) -> list[Process]:
    """By process, as a forked child cannot use the workers of its parent."""
    return []


def _last_edit() -> float:
    """When the file of any imported module was last changed."""
    latest = 0.0
    for module in list(sys.modules.values()):
        with suppress(AttributeError, OSError, TypeError):  # not every module has a file
            latest = max(latest, Path(inspect.getattr_static(module, "__file__")).stat().st_mtime)
    return latest


@cache
def _lifeline(pid: int) -> tuple[Connection, Connection]:
    """A pipe that is never written to. The system closes it when this process ends, in any way."""
    return multiprocessing.Pipe(duplex=False)


def _end_with_parent(lifeline: Connection) -> None:
    def watch() -> None:
        with suppress(EOFError, OSError):
            lifeline.recv_bytes()
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def _answer(folder: Path, call: bytes) -> bytes:
    os.chdir(folder)  # so that relative paths keep their meaning
    return cloudpickle.dumps(pickle.loads(call)())
