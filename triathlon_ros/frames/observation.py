"""One frame while its questions are answered. Each check, crop and pass of it is made once."""

from __future__ import annotations

from functools import cached_property
from typing import Any

import numpy as np

from triathlon_ros.errors import BadInput, MissingIntrinsics
from triathlon_ros.frames.blank import is_blank
from triathlon_ros.frames.crop import depth_inside
from triathlon_ros.frames.frame import Box, Frame, Intrinsics, Point
from triathlon_ros.frames.inputs import InputSpec
from triathlon_ros.frames.position import surface_position

MIN_VALID_DEPTH = 0.2
BLANK = 'the image shows no detail: the camera may be covered, dazzled or in the dark'


def quarter_turns(degrees: int) -> int:
    if degrees not in (0, 90, 180, 270):
        raise BadInput(f'camera_rotation must be 0, 90, 180 or 270 degrees, not {degrees!r}')
    return int(degrees) // 90


class Observation:
    """`turns` are the clockwise quarter turns that set the picture upright."""

    def __init__(self, frame: Frame, turns: int = 0) -> None:
        if not isinstance(frame, Frame):
            raise BadInput('a frame must be Frame(color, depth, intrinsics)')
        self.frame, self.turns = frame, turns
        self.passes: dict[Any, np.ndarray] = {}
        self._crops: dict[tuple[InputSpec, Box], np.ndarray] = {}

    def crop(self, spec: InputSpec, box: Box) -> np.ndarray:
        if (spec, box) not in self._crops:
            self._crops[spec, box] = spec.prepare(self.frame, box, self.turns)
        return self._crops[spec, box]

    @cached_property
    def is_blank(self) -> bool:
        return is_blank(self.frame)

    @cached_property
    def intrinsics_fault(self) -> str:
        if self.frame.intrinsics is None:
            return self.frame.no_intrinsics
        return ''

    def require_intrinsics(self) -> Intrinsics:
        if self.intrinsics_fault or self.frame.intrinsics is None:
            raise MissingIntrinsics(f'this task needs intrinsics, but {self.intrinsics_fault}')
        return self.frame.intrinsics

    def depth_fault(self, box: Box) -> str:
        """Why depth can't be used inside this box; empty if it can."""
        if self.frame.depth is None:
            return self.frame.no_depth
        depth = depth_inside(self.frame, box)
        if (valid := np.count_nonzero(depth > 0) / depth.size) < MIN_VALID_DEPTH:
            return (
                f'only {valid:.0%} of the depth pixels are valid (the least is '
                f'{MIN_VALID_DEPTH:.0%}); the target may be too near, too far or shiny, '
                'or the depth in another unit'
            )
        return ''

    def position(self, box: Box) -> tuple[Point | None, str]:
        """Of the visible surface's middle, or else why there is none."""
        if fault := self.depth_fault(box) or self.intrinsics_fault:
            return None, fault
        position = surface_position(self.frame, box)
        return position, '' if position else "half of the box's middle has no depth"
