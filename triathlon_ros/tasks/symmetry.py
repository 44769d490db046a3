"""Turns that leave an object looking the same."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from triathlon_ros.frames.rotations import Quaternion, about_axis, from_quaternion

# A free axis is sampled every 2 degrees, so an error about it is at most 1.
AXIS_STEPS = 180


@dataclass(frozen=True)
class Symmetry:
    turns: tuple[Quaternion, ...] = ()
    axes: tuple[tuple[float, float, float], ...] = ()  # any turn about these

    def rotations(self) -> np.ndarray:
        """Every S, the identity first, for which R S looks like R."""
        turns = [np.eye(3), *map(from_quaternion, self.turns)]
        spins = [np.eye(3)] + [
            about_axis(axis, 2 * math.pi * step / AXIS_STEPS)
            for axis in self.axes
            for step in range(1, AXIS_STEPS)
        ]
        return np.stack([spin @ turn for turn in turns for spin in spins])
