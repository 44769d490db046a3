"""Time contenders in turns, so that a change in the machine's speed falls on all alike."""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable, Mapping

# Threads spin for a while after their work, and would slow the next contender.
SETTLE_SECONDS = 0.05
CALLS_A_TURN = 6

Contender = Callable[[], object]


def times_in_turns(
    contenders: Mapping[str, Contender],
    turns: int,
    calls: int = CALLS_A_TURN,
    untimed: Mapping[str, Contender] | None = None,
) -> dict[str, list[float]]:
    """Milliseconds. `untimed` has what must come before each call of a contender."""
    times: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(turns):
        for name, call in contenders.items():
            time.sleep(SETTLE_SECONDS)
            # The first call only warms the caches.
            for index in range(calls + 1):
                if untimed and name in untimed:
                    untimed[name]()
                start = time.perf_counter()
                call()
                if index:
                    times[name].append(1000 * (time.perf_counter() - start))
    return times


def medians_in_turns(
    contenders: Mapping[str, Contender],
    turns: int,
    calls: int = CALLS_A_TURN,
    untimed: Mapping[str, Contender] | None = None,
) -> dict[str, float]:
    times = times_in_turns(contenders, turns, calls, untimed)
    return {name: statistics.median(each) for name, each in times.items()}
