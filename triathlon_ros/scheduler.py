"""Share the cores: long work takes turns with short work, and a second thread helps the first.

A loop whose length depends on a request or a task calls `checkpoint` in each round. That is also
where it stops, once nobody waits for it.
"""

from __future__ import annotations

import math
import os
import threading
import time
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import nullcontext, suppress
from contextvars import ContextVar
from copy import copy
from functools import cache, cached_property, partial
from typing import Any, Generic, TypeVar

from triathlon_ros.errors import TriathlonError

S = TypeVar('S')
T = TypeVar('T')

# Seconds: how far a lane's use may exceed another's before it yields, and how long use counts.
SLICE, DECAY = 0.02, 0.25
# Seconds without a checkpoint, after which the next job runs beside this one. So neither a long
# step nor a lock that a paused job holds can stall the rest.
MAX_STEP = 0.15
BATCH = 12  # items that the helper may go on with while their job is paused
KNOWN_LANES = 64  # whose last job's cost is remembered

_current: ContextVar[Job | None] = ContextVar('job', default=None)


def checkpoint() -> None:
    """Wait here while other jobs have their turn, or raise why this one was stopped.

    Outside a job it does nothing.
    """
    if job := _current.get():
        job.scheduler.wait_for_turn(job)
        if job.cause:
            raise copy(job.cause)  # The traceback of a kept error would keep images alive.


class Job:
    """Making one queues it. It must then be `run`, on a thread of its own."""

    def __init__(self, scheduler: Scheduler, lane: Hashable = None) -> None:
        self.scheduler, self.lane, self.is_waiting = scheduler, lane, True
        self.cause: TriathlonError | None = None  # of its being stopped
        self.spent = 0.0  # seconds
        self.turn = threading.Condition(scheduler.lock)
        scheduler.add(self)

    def run(self, work: Callable[[], T]) -> T:
        token = _current.set(self)
        try:
            checkpoint()
            return work()
        finally:
            _current.reset(token)
            self.scheduler.remove(self)


class Scheduler:
    """One job runs at a time. Lanes share the time equally, and each serves its jobs in order."""

    def __init__(self) -> None:
        self.lock = threading.RLock()  # A finalizer may call `stop` at any time.
        self._lanes: dict[Hashable, list[Job]] = {}
        self._use: dict[Hashable, float] = {}  # each lane's recent seconds
        self._costs: dict[Hashable, float] = {}  # the seconds of each lane's last job
        self._running: Job | None = None
        self._since = time.monotonic()  # its last checkpoint

    def queued(self) -> dict[Hashable, int]:
        """The number of unfinished jobs in each lane that has any."""
        with self.lock:
            return {lane: len(jobs) for lane, jobs in self._lanes.items()}

    def add(self, job: Job) -> None:
        with self.lock:
            self._lanes.setdefault(job.lane, []).append(job)

    def remove(self, job: Job) -> None:
        with self.lock:
            self._lanes[job.lane].remove(job)
            self._lanes = {lane: jobs for lane, jobs in self._lanes.items() if jobs}
            if self._running in (None, job):
                self._hand_over()
            if not job.cause:
                self._costs = dict([*self._costs.items(), (job.lane, job.spent)][-KNOWN_LANES:])

    def stop(self, cause: TriathlonError, job: Job | None = None) -> None:
        """Make that job, or else every job, raise `cause` from its next checkpoint on."""
        with self.lock:
            for each in [job] if job else [j for jobs in self._lanes.values() for j in jobs]:
                each.cause = each.cause or cause
                each.turn.notify()

    def wait_for_turn(self, job: Job) -> None:
        with self.lock:
            job.is_waiting = True
            while job.is_waiting and not job.cause:
                if self._running in (None, job) or time.monotonic() > self._since + MAX_STEP:
                    self._hand_over()
                if job.is_waiting:
                    job.turn.wait(self._since + MAX_STEP - time.monotonic())
            job.is_waiting = False

    def _hand_over(self) -> None:
        """To the lane that has had the least time of late; then to the quickest, or the newest."""
        last, elapsed = self._running, time.monotonic() - self._since
        kept = math.exp(-elapsed / DECAY)
        self._use = {lane: use * kept for lane, use in self._use.items() if use * kept > 1e-4}
        if last:
            self._use[last.lane] = self._use.get(last.lane, 0) + DECAY * (1 - kept)
            last.spent += elapsed

        def rank(job: Job) -> tuple[float, float]:
            # Little counts as none, or a caller's last call would put its next behind every lane.
            use = max(self._use.get(job.lane, 0), SLICE / 2) - SLICE * (job is last)
            return use, job.spent + self._costs.get(job.lane, MAX_STEP)

        ready = [jobs[0] for jobs in reversed(self._lanes.values()) if jobs[0].is_waiting]
        self._running, self._since = min(ready, key=rank, default=None), self._since + elapsed
        if self._running:
            self._running.is_waiting = False
            self._running.turn.notify()


class Backlog(Generic[T]):
    """Work that a helper thread starts on, while its one owner does what else it has to.

    The owner takes back what the helper hasn't begun, and so never idles.
    """

    def __init__(self) -> None:
        self._work: dict[Hashable, Callable[[], T]] = {}
        self._offered: dict[Hashable, Future[T]] = {}
        self._results: dict[Hashable, T] = {}

    def __contains__(self, key: Hashable) -> bool:
        return key in self._work or key in self._results

    def offer(self, key: Hashable, work: Callable[[], T]) -> None:
        self._work[key] = work
        with suppress(RuntimeError):  # Python is ending, and starts nothing more in its pools.
            self._offered[key] = _helper(os.getpid()).submit(work)

    def __setitem__(self, key: Hashable, result: T) -> None:
        self._results[key] = result

    def __getitem__(self, key: Hashable) -> T:
        if key not in self._results:
            offered = self._offered.pop(key, None)
            if offered is None or offered.cancel():
                self[key] = self._work[key]()
            else:
                self[key] = self._awaited(offered)
        return self._results[key]

    def _awaited(self, begun: Future[T]) -> T:
        for key, offered in [*self._offered.items()]:
            if not begun.done() and offered.cancel():
                with suppress(Exception):  # It is for whoever wants that result, who tries again.
                    self[key]
        return begun.result()


def shared(work: Callable[[S], T], items: Sequence[S]) -> list[T]:
    """The result for each item, from two threads. It gains only where `work` releases the GIL."""
    results = list[T]()
    for first in range(0, len(items), BATCH):
        checkpoint()
        some, backlog = items[first : first + BATCH], Backlog[T]()
        for index, item in enumerate(some[:-1]):
            backlog.offer(index, partial(work, item))
        backlog[len(some) - 1] = work(some[-1])
        # From the other end than the helper.
        results += [backlog[index] for index in reversed(range(len(some)))][::-1]
    return results


@cache
def _helper(process: int) -> ThreadPoolExecutor:
    """For each process, since a thread doesn't survive a fork."""
    return ThreadPoolExecutor(1, 'helper')


class unlocked_cached_property(cached_property[T]):
    """Before Python 3.12, all instances share one lock, so a large frame would hold up the rest."""

    def __init__(self, method: Callable[[Any], T]) -> None:
        super().__init__(method)
        self.lock = nullcontext()
