"""The messages that belong to one moment, and how they become a Frame."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass
from enum import IntEnum, auto

import numpy as np

from triathlon_ros.camera.presets import GENERIC
from triathlon_ros.errors import BadFrame, BadInput, MissingDepth, MissingIntrinsics
from triathlon_ros.frames.camera_info import intrinsics_for
from triathlon_ros.frames.decoding import Message, decode_color, decode_depth, stamp_of
from triathlon_ros.frames.frame import Box, Frame, Intrinsics, same_aspect
from triathlon_ros.frames.registration import Transform, register
from triathlon_ros.runner import FollowUp, TaskRunner
from triathlon_ros.tasks.answer import Answer

# Two cameras see alike if their focal lengths and centres agree to this share of the width.
SAME_VIEW = 0.01


class Depth(IntEnum):
    UNUSED = auto()
    OPTIONAL = auto()  # for a position
    PREFERRED = auto()  # hallucinated where it fails
    REQUIRED = auto()


@dataclass(frozen=True)
class Needs:
    depth: Depth
    intrinsics: bool = False
    position: bool = False  # then intrinsics are used if they are there

    @classmethod
    def of(
        cls, runner: TaskRunner, modality: str | None = None, follow_up: FollowUp | None = None
    ) -> Needs:
        kind, task = runner.kind, runner.task
        depth = Depth.OPTIONAL if kind.gives_position else Depth.UNUSED
        if task.reads_depth(modality):
            depth = Depth.PREFERRED if task.hallucinates(modality) else Depth.REQUIRED
        if follow_up is None:
            return cls(depth, kind.needs_intrinsics, kind.gives_position)
        more = cls.of(follow_up.runner, follow_up.modality)
        return cls(
            max(depth, more.depth),
            kind.needs_intrinsics or more.intrinsics,
            kind.gives_position or more.position,
        )


@dataclass(frozen=True)
class Rig:
    """What the user has told us about the camera."""

    depth_to_color: Transform | None = None
    how_to_align: str = GENERIC.align


@dataclass(frozen=True)
class Capture:
    color: Message
    depth: Message | None = None
    color_info: Message | None = None
    depth_info: Message | None = None
    rig: Rig = Rig()
    rectified: bool = False  # the colour image
    no_depth: str = 'the frame has no depth'  # why, if there is none
    expires: float = 0  # when a live one gets too old to answer from, on the steady clock

    def answer(
        self,
        runner: TaskRunner,
        box: Box | None,
        modality: str | None = None,
        min_score: float | None = None,
        follow_up: FollowUp | None = None,
    ) -> Answer:
        frame, fault = self.decoded(Needs.of(runner, modality, follow_up))
        return runner.answer(frame, box, modality, min_score, follow_up).blaming(fault)

    def frame(self, needs: Needs) -> Frame:
        return self.decoded(needs)[0]

    def decoded(self, needs: Needs) -> tuple[Frame, str]:
        """What is needed, and why depth had to be left out. No other fault stands in the way."""
        try:
            return self._decoded(needs)
        except BadFrame:
            raise
        except BadInput as error:
            raise BadFrame(str(error)) from None

    def _decoded(self, needs: Needs) -> tuple[Frame, str]:
        color = decode_color(self.color)
        size = color.shape[1], color.shape[0]
        intrinsics = None
        if needs.intrinsics:
            if self.color_info is None:
                raise MissingIntrinsics("this task needs the colour camera's CameraInfo")
            intrinsics = intrinsics_for(self.color_info, size, self.rectified)
        elif needs.position and self.color_info is not None:
            with suppress(BadInput):  # An uncalibrated camera costs only the positions.
                intrinsics = intrinsics_for(self.color_info, size, self.rectified)
        depth, fault = None, ''
        try:
            depth = None if needs.depth is Depth.UNUSED else self._aligned_depth(size)
        except BadInput as error:
            if needs.depth is Depth.REQUIRED:
                raise
            fault = self.no_depth if self.depth is None else str(error)
        header = self.color.header
        return Frame(color, depth, intrinsics, stamp_of(self.color), header.frame_id), fault

    def _aligned_depth(self, color_size: tuple[int, int]) -> np.ndarray:
        if self.depth is None:
            raise MissingDepth(f'this task needs depth, but {self.no_depth}')
        depth = decode_depth(self.depth)
        size = depth.shape[1], depth.shape[0]
        cameras = self._cameras(color_size, size)
        cause = self._misalignment(color_size, size, cameras)
        transform = self.rig.depth_to_color
        # A user who gives a transform says that depth isn't aligned; only proof overrules that.
        if not cause and (transform is None or cameras):
            return depth
        if transform is None:
            raise BadFrame(
                f'depth is not aligned to colour ({cause}); {self.rig.how_to_align}, '
                'or set depth_to_color to have it registered here'
            )
        if cameras is None:
            raise BadFrame(
                "depth_to_color is set, but registering depth needs both cameras' CameraInfo; "
                f'publish each on a topic of its own, or {self.rig.how_to_align}'
            )
        color_camera = intrinsics_for(self.color_info, color_size, self.rectified)
        return register(depth, cameras[1], transform, color_camera, color_size)

    def _cameras(
        self, color_size: tuple[int, int], depth_size: tuple[int, int]
    ) -> tuple[Intrinsics, Intrinsics] | None:
        """Colour's and depth's, if both publish a CameraInfo."""
        if self.color_info is None or self.depth_info is None:
            return None
        color = _checked('colour', self.color_info, color_size)
        return color, _checked('depth', self.depth_info, depth_size)

    def _misalignment(
        self,
        color_size: tuple[int, int],
        depth_size: tuple[int, int],
        cameras: tuple[Intrinsics, Intrinsics] | None,
    ) -> str:
        """The evidence that depth shows another view than colour; empty if there is none."""
        color_id = _frame_id(self.color, self.color_info)
        depth_id = _frame_id(self.depth, self.depth_info)
        if color_id and depth_id and color_id != depth_id:
            return f"its frame is '{depth_id[:80]}', and colour's is '{color_id[:80]}'"
        if not same_aspect(color_size, depth_size):
            return 'it is {}x{}, and colour is {}x{}'.format(*depth_size, *color_size)
        if cameras:
            color_camera, depth_camera = cameras
            scaled = depth_camera.scaled(*np.divide(color_size, depth_size))
            if np.abs(scaled.matrix() - color_camera.matrix()).max() > SAME_VIEW * color_size[0]:
                return (
                    f'their intrinsics differ: fx {scaled.fx:.0f} and {color_camera.fx:.0f}, '
                    f'cx {scaled.cx:.0f} and {color_camera.cx:.0f}'
                )
        return ''


def _checked(stream: str, info: Message, size: tuple[int, int]) -> Intrinsics:
    try:
        return intrinsics_for(info, size)
    except BadInput as error:
        raise BadFrame(f"alignment can't be checked, because for {stream} {error}") from None


def _frame_id(image: Message, info: Message | None) -> str:
    return (image.header.frame_id or (info.header.frame_id if info else '')).lstrip('/')
