"""Using this machine's cores: threads for a short job, and other processes too for a long one."""

from __future__ import annotations

import itertools
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from queue import SimpleQueue
from typing import Any

import loky

from astrobnn.results.posterior import Posterior
from astrobnn.running.job import Job

#: Images that keep this process busy for as long as another takes to start: with the likelihood,
#: and with a network alone.
MANY_EXACT, MANY_QUICK = 64, 640
#: Threads gain only while compiled code runs, and one process can feed only so many others.
MOST_THREADS, MOST_PROCESSES = 4, 16
#: Idle processes wait this many seconds for more work.
PATIENCE = 60
#: A process has one core, so XLA gets one thread. Its imports must not be taken for a leak.
ENVIRONMENT = {"PJRT_NPROC": "1", "LOKY_MAX_MEMORY_LEAK_SIZE": "3e9"}


def _start(job: Job) -> None:
    """Fails if a process cannot take the job, which then stays in this one."""
    job.backend.check(job.task)


class Crew(ThreadPoolExecutor):
    """Runs each call wherever there is room: in this process, or in another that has started."""

    def __init__(self, job: Job, threads: int, processes: int) -> None:
        # A process has two places, so that its next call is waiting when it finishes one.
        self.places, self.processes = threads + 2 * processes, processes
        super().__init__(self.places)
        self._free: SimpleQueue[Executor | None] = SimpleQueue()
        for _ in range(threads):
            self._free.put(None)
        if processes:
            # Unlike multiprocessing, loky does not run the user's script again in each process.
            # It reuses processes only for the same settings, so relative paths keep their meaning.
            environment = ENVIRONMENT | {"PWD": str(Path.cwd())}
            pool = loky.get_reusable_executor(processes, timeout=PATIENCE, env=environment)
            for _ in range(2 * processes):
                pool.submit(_start, job).add_done_callback(partial(self._admit, pool))

    def _admit(self, pool: Executor, started: Future[None]) -> None:
        if started.exception() is None:
            self._free.put(pool)

    def submit(self, call: Callable[..., Any], /, *args: Any, **keywords: Any) -> Future[Any]:
        """Queue a call."""
        return super().submit(self._run, partial(call, *args, **keywords))

    def _run(self, call: Callable[[], Any]) -> Any:
        place = self._free.get()
        try:
            return place.submit(call).result() if place else call()
        finally:
            self._free.put(place)


@contextmanager
def workers(job: Job, count: int) -> Iterator[Crew]:
    """An executor that suits `count` images."""
    import jax

    cores, backend = loky.cpu_count(), job.backend
    if count >= (MANY_EXACT if backend.exact else MANY_QUICK) and jax.default_backend() == "cpu":
        crew = Crew(job, 1, min(cores, MOST_PROCESSES) - 1)
    else:
        crew = Crew(job, min(cores, MOST_THREADS) if backend.threadsafe and backend.exact else 1, 0)
    with job.running():
        try:
            yield crew
        finally:
            crew.shutdown(cancel_futures=True)


def _fit_batch(job: Job, batch: list[tuple[int, Any]]) -> list[Posterior]:
    with job.running():
        return [job.attempt(partial(job.observe, image), row) for row, image in batch]


def in_order(job: Job, images: Iterable[Any], count: int) -> Iterator[Posterior]:
    """The posteriors of about `count` images, which are taken only a little ahead of need."""
    with workers(job, count) as crew:
        size = (2 if crew.processes else 1) if job.backend.exact else 16
        rows, waiting = enumerate(images), deque[Future[list[Posterior]]]()
        while batch := list(itertools.islice(rows, size)):
            waiting.append(crew.submit(_fit_batch, job, batch))
            if len(waiting) > 16 * crew.places:
                yield from waiting.popleft().result()
        for future in waiting:
            yield from future.result()
