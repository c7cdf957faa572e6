"""Holding BLAS to one thread while fits run, and leaving it as it was found."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from threadpoolctl import ThreadpoolController


@cache
def _libraries() -> tuple[ThreadpoolController, ThreadpoolController]:
    """The BLAS libraries with one limit for the process, and those with one for each thread."""
    import scipy.linalg  # noqa: F401  (it loads a BLAS of its own)

    blas = ThreadpoolController().select(user_api="blas")
    by_thread = blas.select(internal_api="mkl", threading_layer="openmp")
    shared = [
        each.filepath for each in blas.lib_controllers if each not in by_thread.lib_controllers
    ]
    return blas.select(filepath=shared), by_thread


class _SharedLimit:
    """A limit for the whole process, which the first fit in sets and the last one out lifts."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._fits = 0
        self._limit: Any = None

    def __enter__(self) -> None:
        with self._lock:
            if self._fits == 0:
                shared, _ = _libraries()
                self._limit = shared.limit(limits=1)
                # threadpoolctl lets no other thread change OpenBLAS until a `with` block ends in
                # this one, and the last fit out may well be in another.
                with shared.limit(limits=None):
                    pass
            self._fits += 1

    def __exit__(self, *error: object) -> None:
        with self._lock:
            self._fits -= 1
            if self._fits == 0:
                with self._limit:  # leaving the block restores the original limits
                    pass


_SHARED_LIMIT = _SharedLimit()


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """A context in which BLAS has one thread. It may be nested, and entered from many threads."""
    with _SHARED_LIMIT, _libraries()[1].limit(limits=1):
        yield
