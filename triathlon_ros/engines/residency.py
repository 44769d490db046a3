"""Choose which streams are kept ready, by how much each has been used of late."""

from __future__ import annotations

from dataclasses import dataclass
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
    """Not thread-safe. A resident that is dropped leaves by itself."""

    def __init__(self, budget: float) -> None:
        self._budget = budget
        self._admitted: WeakSet[Resident] = WeakSet()
        self._passes = 0

    def admit_if_free(self, resident: Resident) -> bool:
        if resident.cost > self._free():
            return False
        self._admitted.add(resident)
        return True

    def admit_on_use(self, resident: Resident) -> bool:
        """Count a pass. True if the caller should now make `resident` ready."""
        self._passes += 1
        resident.use, resident.used_at = self._use_of(resident) + 1, self._passes
        if resident in self._admitted:
            return False
        if resident.use < MIN_USE:
            return self.admit_if_free(resident)
        displaced, free = [], self._free()
        for other in sorted(self._admitted, key=lambda each: (self._use_of(each), -each.cost)):
            if free < resident.cost:
                displaced.append(other)
                free += other.cost
        if free < resident.cost or ADVANTAGE * sum(map(self._use_of, displaced)) > resident.use:
            return False
        for other in displaced:
            other.ready = None
            self._admitted.remove(other)
        self._admitted.add(resident)
        return True

    def fill(self, resident: Resident, ready: object) -> None:
        """It may have been displaced while it was being made ready."""
        if resident in self._admitted:
            resident.ready = ready

    def _free(self) -> float:
        return self._budget - sum(resident.cost for resident in self._admitted)

    def _use_of(self, resident: Resident) -> float:
        return resident.use * 0.5 ** ((self._passes - resident.used_at) / HALF_LIFE)
