"""One frame while its questions are answered. Each check, crop and pass of it is made once."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from triathlon_ros.errors import BadInput, MissingIntrinsics
from triathlon_ros.frames.checks import Picture, depth_fault
from triathlon_ros.frames.crop import depth_inside, surface_position
from triathlon_ros.frames.frame import Box, Frame, Intrinsics, Point, stretched
from triathlon_ros.frames.inputs import InputSpec
from triathlon_ros.frames.intrinsics import intrinsics_fault
from triathlon_ros.scheduler import Backlog, unlocked_cached_property

MIN_VALID_DEPTH = 0.2
SAMPLED_ROWS = 100
ROTATIONS = (0, 90, 180, 270)


def quarter_turns(degrees: int) -> int:
    if degrees not in ROTATIONS:
        raise BadInput(f'camera_rotation must be 0, 90, 180 or 270 degrees, not {degrees!r}')
    return ROTATIONS.index(degrees)


@dataclass
class Checks:
    """What has been found of a frame as a whole. It holds no reference to the frame."""

    picture: Picture | None = None
    contradiction: str | None = None


class Observation:
    """`turns` are the clockwise quarter turns that set the picture upright."""

    def __init__(
        self,
        frame: Frame,
        turns: int = 0,
        checks_depth: bool = True,
        view_width: Callable[[Observation], float | None] = lambda seen: None,
        checks: Checks | None = None,
    ) -> None:
        if not isinstance(frame, Frame):
            raise BadInput('a frame must be Frame(color, depth, intrinsics)')
        self.frame, self.turns, self.checks_depth = frame, turns, checks_depth
        self._view_width, self._checks = view_width, checks or Checks()
        self.passes = Backlog[np.ndarray]()
        self._positions: dict[Box, Point | None] = {}
        self._crops: dict[tuple[InputSpec, Box], np.ndarray] = {}

    def crop(self, spec: InputSpec, box: Box) -> np.ndarray:
        if (spec, box) not in self._crops:
            self._crops[spec, box] = spec.prepare(self.frame, box, self.turns)
        return self._crops[spec, box]

    @property
    def picture(self) -> Picture:
        if self._checks.picture is None:
            self._checks.picture = Picture(self.frame)
        return self._checks.picture

    @unlocked_cached_property
    def cleared(self) -> Frame:
        """Without the depth of what is ignored, which must not pass for a thing's own."""
        frame = self.frame
        if frame.ignore is None or frame.depth is None:
            return frame
        is_ignored = stretched(frame.ignore, (frame.depth.shape[1], len(frame.depth)))
        return replace(frame, depth=frame.depth * ~is_ignored)

    @unlocked_cached_property
    def intrinsics_fault(self) -> str:
        intrinsics = self.frame.intrinsics
        return (
            intrinsics_fault(intrinsics, self.frame.size)
            if intrinsics
            else self.frame.no_intrinsics
        )

    def require_intrinsics(self) -> Intrinsics:
        if self.intrinsics_fault or self.frame.intrinsics is None:
            raise MissingIntrinsics(f'this task needs intrinsics, but {self.intrinsics_fault}')
        return self.frame.intrinsics

    def depth_fault(self, box: Box) -> str:
        """Why depth can't be used inside this box; empty if it can."""
        if self.frame.depth is None:
            return self.frame.no_depth
        depth = depth_inside(self.frame, box)
        depth = depth[:: len(depth) // SAMPLED_ROWS + 1]
        if (valid := np.count_nonzero(depth > 0) / depth.size) < MIN_VALID_DEPTH:
            return (
                f'only {valid:.0%} of the depth pixels are valid (the least is '
                f'{MIN_VALID_DEPTH:.0%}); the target may be too near, too far or shiny, '
                'or the depth in another unit'
            )
        if self.checks_depth and self._checks.contradiction is None:
            self._checks.contradiction = self._contradiction()
        return self._checks.contradiction or ''

    def position(self, box: Box) -> tuple[Point | None, str]:
        """Of the visible surface's middle, or else why there is none."""
        if fault := self.depth_fault(box) or self.intrinsics_fault:
            return None, fault
        if box not in self._positions:
            self._positions[box] = surface_position(self.cleared, box)
        position = self._positions[box]
        return position, '' if position else "half of the box's middle has no depth"

    def _contradiction(self) -> str:
        intrinsics = None if self.intrinsics_fault else self.frame.intrinsics
        return depth_fault(
            self.frame, intrinsics, self.turns, self.picture, lambda: self._view_width(self)
        )
