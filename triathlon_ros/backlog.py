"""Work that a second thread starts on, while the first does what else it has to."""

from __future__ import annotations

import os
from collections.abc import Callable, Hashable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from typing import Generic, TypeVar

T = TypeVar('T')


@cache
def _helper(process: int) -> ThreadPoolExecutor:
    """For each process, since a thread doesn't survive a fork."""
    return ThreadPoolExecutor(1, 'helper')


class Backlog(Generic[T]):
    """For one thread, which takes back what the helper hasn't begun, and so never idles."""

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
