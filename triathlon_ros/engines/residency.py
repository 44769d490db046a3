"""Choose which streams are kept ready, by how much each has been used of late."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from itertools import accumulate
from typing import Any
from weakref import WeakSet

# Use is forgotten by half over this many passes.
HALF_LIFE = 256
# Making a stream ready takes as long as several passes. So it must be in real use, and used
# much more than what it displaces; otherwise cycling through many tasks would rebuild them all.
MIN_USE = 16
ADVANTAGE = 2


@dataclass(eq=False)
class Resident:
    cost: float
    ready: object | None = None
    use: float = 0.0
    used_at: int = 0


class Residency:
    """Not thread-safe. `budget` takes the number of residents. A dropped one leaves by itself."""

    def __init__(self, budget: Callable[[int], float]) -> None:
        self._budget = budget
        self._loaded: WeakSet[Resident] = WeakSet()
        self._admitted: WeakSet[Resident] = WeakSet()
        self._passes = 0

    def add(self, resident: Resident) -> tuple[bool, list[Any]]:
        """Whether the caller should now make `resident` ready, and those that no longer are."""
        self._loaded.add(resident)
        self._evict(displaced := self._least_used(room=0))
        return self._admit_if_free(resident), displaced

    def admit_on_use(self, resident: Resident) -> bool:
        """Count a pass. True if the caller should now make `resident` ready."""
        self._passes += 1
        resident.use, resident.used_at = self._use_of(resident) + 1, self._passes
        if resident in self._admitted:
            return False
        if resident.use >= MIN_USE and resident.cost <= self._budget(len(self._loaded)):
            displaced = self._least_used(resident.cost)
            if ADVANTAGE * sum(map(self._use_of, displaced)) <= resident.use:
                self._evict(displaced)
        return self._admit_if_free(resident)

    def fill(self, resident: Resident, ready: object) -> None:
        """It may have been displaced while it was being made ready."""
        if resident in self._admitted:
            resident.ready = ready

    def _admit_if_free(self, resident: Resident) -> bool:
        if resident.cost <= self._free():
            self._admitted.add(resident)
        return resident in self._admitted

    def _least_used(self, room: float) -> list[Resident]:
        """As many as must go to leave `room` free. Of those used alike, the latest go first."""
        order = sorted(self._admitted, key=lambda r: (round(self._use_of(r)), -r.cost, -r.used_at))
        freed = accumulate((each.cost for each in order), initial=self._free())
        return [each for each, free in zip(order, freed, strict=False) if free < room]

    def _evict(self, residents: list[Resident]) -> None:
        for resident in residents:
            resident.ready = None
            self._admitted.remove(resident)

    def _free(self) -> float:
        return self._budget(len(self._loaded)) - sum(each.cost for each in self._admitted)

    def _use_of(self, resident: Resident) -> float:
        return resident.use * 0.5 ** ((self._passes - resident.used_at) / HALF_LIFE)
