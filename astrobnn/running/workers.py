"""Using this machine's cores: threads for a short job, and other processes too for a long one."""

from __future__ import annotations

import copy
import itertools
import multiprocessing
import operator
import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import BrokenExecutor, Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, fields, replace
from functools import partial
from numbers import Integral
from queue import SimpleQueue
from typing import Any, TypeVar

import loky
import numpy as np
from astropy import log

from astrobnn.errors import InputError
from astrobnn.images.observation import Observation
from astrobnn.results.posterior import Posterior
from astrobnn.running.job import Job
from astrobnn.running.processes import FORKS, Process, standing

#: Images that keep this process busy for as long as another takes to start: with the likelihood,
#: and with a network alone.
MANY_EXACT, MANY_QUICK = 64, 640
#: Threads gain only while compiled code runs, and one process can feed only so many others.
MOST_THREADS, MOST_PROCESSES = 4, 16

Result = TypeVar("Result")
#: Rows, each with the function that gives its observation.
Batch = list[tuple[int, Callable[[], Observation]]]


class WorkerDied(InputError):
    """A call ended its process, and then another that it had to itself."""


def _start(job: Job) -> None:
    """Fails if a process cannot take the job, which then stays in this one."""
    job.backend.check(job.task)


def where_jax_runs(call: Callable[[], Result]) -> Result:
    """Make a call here or, if a fork has left JAX unable to run here, in a new process."""
    if not FORKS.broke_jax:
        return call()
    # A Pool's daemons are denied children lest they leave orphans, and ours end with their parent.
    multiprocessing.current_process().daemon = False
    return standing(1)[0].run(partial(_with_arrays, call))


def _with_arrays(call: Callable[[], Result]) -> Result:
    """Render each posterior's model now, as its receiver cannot."""
    result = call()
    for each in result if isinstance(result, list) else [result]:
        if isinstance(each, Posterior):
            _ = each.arrays
    return result


class Crew(ThreadPoolExecutor):
    """Runs each call wherever there is room: in this process, or in another that has started.

    A call may be made twice. If it fails in another process, as it does when it cannot be
    pickled, it is made in this one. If that process dies, it is made `alone`.
    """

    def __init__(self, job: Job, threads: int, processes: int) -> None:
        # A process has two places, so that its next call is waiting when it finishes one.
        self.places, self.processes = threads + 2 * processes, processes
        super().__init__(self.places)
        self._free: SimpleQueue[Process | None] = SimpleQueue()
        self._room_here = threading.Semaphore(max(threads, 1))
        self._spare, self._spare_turn, self._abandoned = Process(), threading.Lock(), False
        for _ in range(threads):
            self._free.put(None)
        try:
            for process in standing(processes):
                started = process.submit(partial(_start, job))
                started.add_done_callback(partial(self._admit, process))
        except Exception:  # the job cannot be pickled, or the system allows no more processes
            log.debug("a worker was not started", exc_info=True)

    def _admit(self, process: Process, started: Future[bytes]) -> None:
        if started.exception() is None:
            self._free.put(process)
            self._free.put(process)

    def submit(self, call: Callable[..., Any], /, *args: Any, **keywords: Any) -> Future[Any]:
        """Queue a call."""
        return self.submit_here(self.run, partial(call, *args, **keywords))

    def submit_here(self, call: Callable[..., Any], /, *args: Any) -> Future[Any]:
        """Queue a call that stays in this process, and hands its own work to `run`."""
        return super().submit(call, *args)

    def run(self, call: Callable[[], Any]) -> Any:
        """Make a call once there is room, and wait for its result."""
        place = self._free.get()
        try:
            return self._here(call) if place is None else self._there(place, call)
        except BrokenExecutor:
            if self._abandoned:
                raise
            return self.alone(call)
        finally:
            self._free.put(place)

    def _here(self, call: Callable[[], Any]) -> Any:
        with self._room_here:
            return where_jax_runs(call)

    def _there(self, process: Process, call: Callable[[], Any]) -> Any:
        try:
            return process.run(call)
        except BrokenExecutor:
            raise
        except Exception:  # if the fault is the call's own, it is raised again here
            log.debug("a call failed in a worker", exc_info=True)
        return self._here(call)

    def alone(self, call: Callable[[], Any]) -> Any:
        """Make a call in a process of its own: here, a crash would lose every result so far."""
        with self._spare_turn, suppress(BrokenExecutor):
            return self._there(self._spare, call)
        raise WorkerDied(
            "the worker process died, and so did the next one that tried. It ran out of memory, "
            "or a library crashed. Use fewer workers or a smaller stamp"
        )

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """As for any executor. The standing processes stay, in case there is more to do."""
        self._abandoned = cancel_futures
        super().shutdown(wait, cancel_futures=cancel_futures)
        self._spare.stop()


def _cores(most: int | None) -> int:
    if most is None:
        return loky.cpu_count()
    if isinstance(most, bool) or not isinstance(most, Integral) or most < 1:
        raise InputError(
            f"workers is {most!r}. Give a whole number from 1 up, or leave it out to use every core"
        )
    return min(loky.cpu_count(), int(most))


@contextmanager
def workers(job: Job, count: int, most: int | None = None) -> Iterator[Crew]:
    """An executor that suits `count` images, and fits no more than `most` of them at once."""
    import jax

    cores, backend = _cores(most), job.backend
    if FORKS.broke_jax:
        crew = Crew(job, 1, 0)
    elif (
        count >= (MANY_EXACT if backend.exact else MANY_QUICK)
        and jax.default_backend() == "cpu"
        # A daemon, such as a worker of a multiprocessing.Pool, may have no children.
        and not multiprocessing.current_process().daemon
    ):
        crew = Crew(job, 1, min(cores, MOST_PROCESSES) - 1)
    else:
        crew = Crew(job, min(cores, MOST_THREADS) if backend.threadsafe and backend.exact else 1, 0)
    with job.running():
        try:
            yield crew
        finally:
            crew.shutdown(cancel_futures=True)


@dataclass(frozen=True)
class Observed:
    """What `Job.observe` gave for an image, or raised. `in_order` takes it as it is."""

    outcome: Observation | Exception

    def __call__(self) -> Observation:
        """The observation."""
        if isinstance(self.outcome, Exception):
            raise self.outcome
        return self.outcome


def _copied(observation: Observation) -> Observation:
    """The same observation, sharing no arrays or WCS with what it was made from."""
    values = {field.name: getattr(observation, field.name) for field in fields(observation)}
    arrays: dict[str, Any] = {k: v.copy() for k, v in values.items() if isinstance(v, np.ndarray)}
    others = tuple(map(_copied, observation.others))
    return replace(observation, **arrays, wcs=copy.deepcopy(observation.wcs), others=others)


def _observe_now(job: Job, image: Any) -> Observed:
    try:
        return Observed(_copied(job.observe(image)))
    except Exception as error:  # it becomes that row's failure
        return Observed(error)


def _observers(job: Job, images: Iterable[Any]) -> Iterator[Callable[[], Observation]]:
    """For each image, the function that gives its observation.

    What a generator yields is read before it is asked for more, as it may then refill its buffer,
    or close or rewrite its file. The workers read what a list holds, and any collection of paths.
    """
    stored, counted = isinstance(images, list | tuple | np.ndarray), operator.length_hint(images)
    for image in images:
        if isinstance(image, Observed):
            yield image
        elif stored or (counted and isinstance(image, str | os.PathLike)):
            yield partial(job.observe, image)
        else:
            yield _observe_now(job, image)


def _fit_batch(job: Job, batch: Batch) -> list[Posterior]:
    with job.running():
        return [job.attempt(observe, row) for row, observe in batch]


def _posteriors(
    job: Job, crew: Crew, batch: Batch, future: Future[list[Posterior]]
) -> Iterator[Posterior]:
    """The results of a batch. If it kills its workers, only the images that do so fail."""
    try:
        yield from future.result()
    except WorkerDied:
        for row, observe in batch:
            try:
                yield from crew.alone(partial(_fit_batch, job, [(row, observe)]))
            except WorkerDied as error:
                yield job.failure(str(error), row)


def in_order(
    job: Job, images: Iterable[Any], count: int, most: int | None = None
) -> Iterator[Posterior]:
    """The posteriors of about `count` images, which are taken only a little ahead of need."""
    with workers(job, count, most) as crew:
        size = (2 if crew.processes else 1) if job.backend.exact else 16
        rows, waiting = enumerate(_observers(job, images)), deque[tuple[Batch, Future[Any]]]()
        while batch := list(itertools.islice(rows, size)):
            waiting.append((batch, crew.submit(_fit_batch, job, batch)))
            if len(waiting) > 16 * crew.places:
                yield from _posteriors(job, crew, *waiting.popleft())
        while waiting:
            yield from _posteriors(job, crew, *waiting.popleft())
