"""Turns that leave an object looking the same."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from triathlon_ros.frames.rotations import Quaternion, about_axis, angle_between, from_quaternion

# A free axis is sampled every 2 degrees, so an error about it is at most 1.
AXIS_STEPS = 180
PARALLEL = math.cos(math.radians(5))

Vector = tuple[float, float, float]


@dataclass(frozen=True)
class Symmetry:
    """In the object's own coordinates, in metres. Task files of release 0.4 lack the last two."""

    turns: tuple[Quaternion, ...] = ()
    axes: tuple[Vector, ...] = ()  # any turn about these
    translations: tuple[Vector, ...] = ()  # the shift that follows each turn
    offsets: tuple[Vector, ...] = ()  # a point on each axis

    @property
    def is_any_turn(self) -> bool:
        """As for a ball: turns about two different axes add up to every rotation."""
        turns = [np.eye(3), *map(from_quaternion, self.turns)]
        axes = [turn @ axis / np.linalg.norm(axis) for turn in turns for axis in self.axes]
        return any(abs(axis @ axes[0]) < PARALLEL for axis in axes)

    def error(self, estimate: np.ndarray, truth: np.ndarray) -> float:
        """Radians from `estimate` to the nearest rotation that looks like `truth`."""
        return 0.0 if self.is_any_turn else angle_between(estimate, truth @ self.rotations())

    def still_point(self, near: np.ndarray) -> np.ndarray:
        """The point nearest to this one that all of it leaves in place."""
        motions = [*zip(map(from_quaternion, self.turns), self.translations, strict=False)]
        for axis, offset in zip(self.axes, self.offsets, strict=False):
            half_turn = about_axis(axis, math.pi)
            motions.append((half_turn, offset - half_turn @ offset))
        if not motions:
            return near
        rows = np.vstack([np.eye(3) - turn for turn, _ in motions])
        moves = np.concatenate([turn @ near + shift - near for turn, shift in motions])
        return near + np.linalg.lstsq(rows, moves, rcond=0.1)[0]

    def rotations(self, steps: int = AXIS_STEPS) -> np.ndarray:
        """Every S, the identity first, for which R S looks like R; unless it `is_any_turn`."""
        turns = [np.eye(3), *map(from_quaternion, self.turns)]
        spins = [np.eye(3)] + [
            about_axis(axis, 2 * math.pi * step / steps)
            for axis in self.axes
            for step in range(1, steps)
        ]
        return np.stack([spin @ turn for turn in turns for spin in spins])
