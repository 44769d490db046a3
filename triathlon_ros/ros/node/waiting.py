"""Signals, worker threads and timers, for `async` callbacks that must not block the executor."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Callable, Hashable
from concurrent.futures import Future as Result
from concurrent.futures import ThreadPoolExecutor
from copy import copy
from typing import TypeVar

from rclpy.callback_groups import MutuallyExclusiveCallbackGroup
from rclpy.clock import Clock, ClockType
from rclpy.executors import Executor
from rclpy.node import Node
from rclpy.task import Future
from rclpy.timer import Timer

from triathlon_ros.errors import Busy, Overdue
from triathlon_ros.scheduler import Job, Scheduler

T = TypeVar('T')

# Seconds that a stopped job has to reach a checkpoint, and to hand in what it has.
STOP_TIMEOUT = 0.5
# In all lanes together. Each has a thread, and may hold a frame.
MAX_JOBS = 256
# Seconds: long enough for the diagnostics to show a fault twice.
FAULT_KEPT = 2.5


def steady_timer(node: Node, period: float, callback: Callable[[], object]) -> Timer:
    """It runs while simulated time stands still, and a call that awaits delays only its next."""
    steady = Clock(clock_type=ClockType.STEADY_TIME)
    return node.create_timer(period, callback, MutuallyExclusiveCallbackGroup(), steady)


class Signal:
    """Wakes all who wait for it. Each checks its own condition and deadline, then waits again."""

    def __init__(self, executor: Executor) -> None:
        self._executor = executor
        self._waiting: list[Future] = []
        self._requests = Counter[str]()  # by what they wait for

    async def wait(self) -> None:
        future = Future(executor=self._executor)
        self._waiting.append(future)
        await future

    async def wait_for(self, what: str, limit: int) -> None:
        """As `wait`, but it raises Busy if `limit` requests already wait for the same thing."""
        if self._requests[what] >= limit:
            raise Busy(f'{self._requests[what]} requests are already waiting for {what}')
        self._requests[what] += 1
        try:
            await self.wait()
        finally:
            self._requests[what] -= 1

    def notify(self) -> None:
        """On the executor's thread only."""
        waiting, self._waiting = self._waiting, []
        for future in waiting:
            future.set_result(None)
        if waiting:
            self._executor.wake()


class Worker:
    """Runs jobs on threads, by turns. `signal` must be notified now and then, for deadlines."""

    def __init__(self, name: str, executor: Executor, signal: Signal, timeout: float) -> None:
        self._name, self._executor, self._signal, self._timeout = name, executor, signal, timeout
        # With room for the node's own jobs, which are never refused.
        self._threads = ThreadPoolExecutor(2 * MAX_JOBS, name)
        self.scheduler, self.awaited = Scheduler(), 0
        self.overload = RecentFault()  # the last job that was refused or overdue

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
                self.scheduler.stop(Overdue(self.overload.note(late)), job)
            await self._until(future, STOP_TIMEOUT)
            if job.cause and not future.done():
                raise copy(job.cause)
            return future.result()
        finally:
            self.awaited -= 1
            del future  # Its exception refers to this frame; the cycle would keep images alive.

    def close(self) -> None:
        self._threads.shutdown()

    def _admit(self, lane: Hashable, limit: int) -> None:
        """The limit is each lane's own, so that slow requests shut no quick one out."""
        queued = self.scheduler.queued()
        waiting = sum(queued.values())
        if queued.get(lane, 0) >= limit or waiting >= MAX_JOBS:
            cause = f'{waiting} requests are waiting for the {self._name}; try again shortly'
            raise Busy(self.overload.note(cause))

    async def _until(self, done: Result[T], seconds: float, stopped: Job | None = None) -> None:
        deadline = time.monotonic() + seconds
        while not (done.done() or (stopped and stopped.cause)) and time.monotonic() < deadline:
            await self._signal.wait()


class RecentFault:
    """The last fault, until it is `FAULT_KEPT` old."""

    def __init__(self) -> None:
        self._cause, self._time = '', 0.0

    def note(self, cause: str) -> str:
        self._cause, self._time = cause, time.monotonic()
        return cause

    @property
    def cause(self) -> str:
        return self._cause if time.monotonic() - self._time < FAULT_KEPT else ''
