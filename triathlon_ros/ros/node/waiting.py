"""Things that an `async` callback can await without holding up the executor."""

from __future__ import annotations

import time
from collections.abc import Callable, Hashable
from concurrent.futures import Future as Result
from concurrent.futures import ThreadPoolExecutor
from copy import copy
from typing import TypeVar

from rclpy.executors import Executor
from rclpy.task import Future

from triathlon_ros.errors import Busy, Overdue
from triathlon_ros.scheduler import Job, Scheduler

T = TypeVar('T')

# Seconds that a stopped job has to reach a checkpoint, and to hand in what it has.
PATIENCE = 0.5
# In all lanes together. Each has a thread, and may hold a frame.
MAX_JOBS = 256


class Signal:
    """Wakes all who wait for it. Each checks its own condition and deadline, then waits again."""

    def __init__(self, executor: Executor) -> None:
        self._executor = executor
        self._waiting: list[Future] = []

    async def wait(self) -> None:
        future = Future(executor=self._executor)
        self._waiting.append(future)
        await future

    def notify(self) -> None:
        """On the executor's thread only."""
        waiting, self._waiting = self._waiting, []
        for future in waiting:
            future.set_result(None)
        if waiting:
            self._executor.wake()


class Worker:
    """Jobs that take turns. `signal` must be notified now and then, for deadlines."""

    def __init__(self, name: str, executor: Executor, signal: Signal, timeout: float) -> None:
        self._name, self._executor, self._signal, self._timeout = name, executor, signal, timeout
        # With room for the node's own jobs, which are never refused.
        self._threads = ThreadPoolExecutor(2 * MAX_JOBS, name)
        self.scheduler, self.awaited = Scheduler(), 0
        self.trouble, self.trouble_time = '', 0.0  # the last job that was refused or overdue

    async def run(self, work: Callable[[], T], lane: Hashable, limit: int = 0) -> T:
        """Work that costs about the same shares a lane. Without a `limit` it is never refused."""
        if limit:
            self._admit(lane, limit)
        job = Job(self.scheduler, lane)
        future = self._threads.submit(job.run, work)
        future.add_done_callback(lambda _: self._executor.create_task(self._signal.notify))
        self.awaited += 1
        try:
            await self._until(future, self._timeout, job)
            if not (future.done() or job.cause):
                late = f'the {self._name} did not finish in {self._timeout:g} s, so work stopped'
                self.scheduler.stop(Overdue(self._noted(late)), job)
            await self._until(future, PATIENCE)
            if job.cause and not future.done():
                raise copy(job.cause)
            return future.result()
        finally:
            self.awaited -= 1
            del future  # Its exception refers to this frame; the cycle would keep images alive.

    def _admit(self, lane: Hashable, limit: int) -> None:
        """The limit is each lane's own, so that slow requests shut no quick one out."""
        queued = self.scheduler.queued()
        waiting = sum(queued.values())
        if queued.get(lane, 0) >= limit or waiting >= MAX_JOBS:
            cause = f'{waiting} requests are waiting for the {self._name}; try again shortly'
            raise Busy(self._noted(cause))

    def _noted(self, trouble: str) -> str:
        self.trouble, self.trouble_time = trouble, time.monotonic()
        return trouble

    async def _until(self, done: Result[T], seconds: float, stopped: Job | None = None) -> None:
        deadline = time.monotonic() + seconds
        while not (done.done() or (stopped and stopped.cause)) and time.monotonic() < deadline:
            await self._signal.wait()

    def close(self) -> None:
        self._threads.shutdown()
