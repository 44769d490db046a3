"""Remember the epoch that validated best, in case training ends clearly worse."""

from __future__ import annotations

import math
from typing import NamedTuple

from torch import Tensor

# One-sided, at 95%. Of many epochs one is always best by luck, and the last has had the most steps.
STANDARD_ERRORS = 1.645


class BestEpoch(NamedTuple):
    epoch: int = 0
    accuracy: float = 0.0  # percent
    weights: dict[str, Tensor] = {}  # noqa: RUF012

    def beats(self, accuracy: float, samples: int) -> bool:
        """By more than the noise of so many validation samples."""
        mean = (self.accuracy + accuracy) / 2
        noise = math.sqrt(2 * mean * (100 - mean) / samples)
        return self.accuracy - accuracy > STANDARD_ERRORS * noise
