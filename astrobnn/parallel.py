"""Using this machine's cores: threads for a short job, and processes for a long one."""

from __future__ import annotations

import itertools
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from typing import Any

import loky

from astrobnn.job import Job
from astrobnn.posterior import Posterior

#: Images from which processes repay their few seconds of start-up: with the likelihood, and with
#: a network alone.
MANY_EXACT, MANY_QUICK = 300, 3000
#: Threads gain only while compiled code runs, and one process can feed only so many others.
MOST_THREADS, MOST_PROCESSES = 4, 16
#: Idle processes wait this many seconds for more work.
PATIENCE = 60


@contextmanager
def workers(job: Job, count: int) -> Iterator[tuple[Executor, int]]:
    """An executor that suits `count` images, and how many workers it has."""
    import jax

    cores = loky.cpu_count()
    many = count >= (MANY_EXACT if job.backend.exact else MANY_QUICK)
    if many and cores > 1 and jax.default_backend() == "cpu":
        # Unlike multiprocessing, loky does not run the user's script again in each process.
        width = min(cores, MOST_PROCESSES)
        yield loky.get_reusable_executor(width, timeout=PATIENCE), width
        return
    width = min(cores, MOST_THREADS) if job.backend.threadsafe and job.backend.exact else 1
    pool = ThreadPoolExecutor(width)
    try:
        with job.running():
            yield pool, width
    finally:
        pool.shutdown(cancel_futures=True)


def _fit_batch(job: Job, batch: list[tuple[int, Any]]) -> list[Posterior]:
    return [job.attempt(partial(job.observe, image), row) for row, image in batch]


def _fit_batch_apart(job: Job, batch: list[tuple[int, Any]]) -> list[Posterior]:
    with job.running():
        return _fit_batch(job, batch)


def in_order(job: Job, images: Iterable[Any], count: int) -> Iterator[Posterior]:
    """The posteriors of about `count` images, which are taken only a little ahead of need."""
    with workers(job, count) as (pool, width):
        apart = not isinstance(pool, ThreadPoolExecutor)
        size = (4 if job.backend.exact else 64) if apart else 1
        rows, waiting = enumerate(images), deque[Future[list[Posterior]]]()
        while batch := list(itertools.islice(rows, size)):
            waiting.append(pool.submit(_fit_batch_apart if apart else _fit_batch, job, batch))
            if len(waiting) > 8 * width:
                yield from waiting.popleft().result()
        for future in waiting:
            yield from future.result()
