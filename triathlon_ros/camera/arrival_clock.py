"""Notice when the process stood still: images that queued meanwhile are older than they seem."""

from __future__ import annotations

from triathlon_ros.frames.stamps import SECOND

STALL = SECOND // 2
# How long the queues take to empty afterwards.
DRAIN = SECOND // 4


class ArrivalClock:
    """Times are nanoseconds on a steady clock. Call `tick` several times a second."""

    def __init__(self, now: int) -> None:
        self._awake = self._stalled = self._drained = now

    def tick(self, now: int) -> None:
        if now - self._awake > STALL:
            self._stalled, self._drained = self._awake, now + DRAIN
        self._awake = now

    def possible_wait(self, now: int) -> int:
        """How long a message that is taken now may have been queued."""
        self.tick(now)
        return now - self._stalled if now < self._drained else 0
