"""What the last answers say about the node's health."""

from __future__ import annotations

import time
from collections import deque
from collections.abc import Iterable

from triathlon_ros.tasks.answer import Answer, Outcome

LATENCIES_KEPT = 100
# Long enough for the diagnostics to show it twice.
FAULT_KEPT = 2.5


class RecentAnswers:
    def __init__(self) -> None:
        self.latencies: deque[float] = deque(maxlen=LATENCIES_KEPT)
        self._fault, self._fault_time = '', 0.0

    def note(self, latency: float, from_camera: Iterable[Outcome]) -> None:
        self.latencies.append(latency)
        for outcome in from_camera:
            if isinstance(outcome, Answer) and outcome.depth_fault:
                self._fault, self._fault_time = outcome.depth_fault, time.monotonic()

    def depth_fault(self) -> str:
        """Only a request shows that depth fails inside its box."""
        return self._fault if time.monotonic() - self._fault_time < FAULT_KEPT else ''
