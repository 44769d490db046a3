"""Things that an `async` callback can await without holding up the executor."""

from __future__ import annotations

import time
from collections.abc import Callable
from concurrent.futures import Future as Job
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from rclpy.executors import Executor
from rclpy.task import Future

from triathlon_ros.errors import Busy, Overdue

T = TypeVar('T')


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
    """One thread behind a bounded queue. `signal` must be notified now and then, for deadlines."""

    def __init__(self, name: str, executor: Executor, signal: Signal, timeout: float) -> None:
        self._name, self._executor, self._signal, self._timeout = name, executor, signal, timeout
        self._thread = ThreadPoolExecutor(1, name)
        self._jobs: set[Job] = set()

    async def run(self, work: Callable[[], T], limit: int) -> T:
        if self._waiting() >= limit:
            raise Busy(f'{limit} requests are waiting for the {self._name}; try again shortly')
        return await self._run(work, counted=True)

    async def idle(self) -> bool:
        """Whether it had to wait."""
        was_busy = self._waiting() > 0
        while self._waiting():
            await self._signal.wait()
        return was_busy

    async def run_when_idle(self, work: Callable[[], T]) -> T:
        """Work that no request should queue behind for long, nor get BUSY for."""
        await self.idle()
        return await self._run(work, counted=False)

    def _waiting(self) -> int:
        self._jobs = {job for job in self._jobs if not job.done()}
        return len(self._jobs)

    async def _run(self, work: Callable[[], T], counted: bool) -> T:
        job = self._thread.submit(work)
        if counted:
            self._jobs.add(job)
        job.add_done_callback(lambda _: self._executor.create_task(self._signal.notify))
        deadline = time.monotonic() + self._timeout
        while not job.done():
            if time.monotonic() > deadline:
                job.cancel()
                raise Overdue(f'the {self._name} did not finish in {self._timeout:g} s')
            await self._signal.wait()
        self._jobs.discard(job)
        try:
            return job.result()
        finally:
            del job  # Its exception refers to this frame, and the cycle would keep images alive.

    def close(self) -> None:
        self._thread.shutdown(wait=True, cancel_futures=True)
