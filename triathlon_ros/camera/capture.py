"""The messages that belong to one moment, and how they become a Frame."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from operator import or_

import cv2
import numpy as np

from triathlon_ros.camera.topics import GENERIC
from triathlon_ros.errors import BadFrame, BadInput, TriathlonError
from triathlon_ros.frames.decoding import decode_color, decode_depth, decode_mask, is_compressed
from triathlon_ros.frames.frame import Frame, Intrinsics, Message, same_aspect, stamp_of
from triathlon_ros.frames.intrinsics import intrinsics_fault, intrinsics_for, rays
from triathlon_ros.frames.transforms import RigidTransform, from_quaternion
from triathlon_ros.scheduler import Backlog, unlocked_cached_property
from triathlon_ros.tasks.answer import Outcome, attempt
from triathlon_ros.tasks.question import Depth, Needs, Question
from triathlon_ros.toolbox import Toolbox

# Two cameras see alike if their focal lengths and centres agree to this share of the width.
SAME_VIEW = 0.01
MAX_BASELINE = 1.0  # metres, between the depth camera and the colour camera


@dataclass(frozen=True)
class Rig:
    """What the user has told us about the camera."""

    depth_to_color: RigidTransform | None = None  # between the two optical frames
    how_to_align: str = GENERIC.align

    @classmethod
    def from_values(cls, values: Sequence[float] | None, how_to_align: str = GENERIC.align) -> Rig:
        """From the seven numbers of the parameter `depth_to_color`, if it is set."""
        if not values:
            return cls(None, how_to_align)
        if (
            len(values) != 7
            or not math.hypot(*values[:3]) <= MAX_BASELINE
            or not math.isclose(math.hypot(*values[3:]), 1, abs_tol=0.01)
        ):
            raise BadInput(
                f'depth_to_color must be x y z in metres (within {MAX_BASELINE:g} m) and then '
                f'a unit quaternion x y z w, not {list(values)}'
            )
        rotation = from_quaternion(np.array(values[3:]))
        return cls(RigidTransform(rotation, np.array(values[:3], float)), how_to_align)


@dataclass(frozen=True, eq=False)
class Capture:
    color: Message | None  # None for a camera that has only depth
    depth: Message | None = None
    color_info: Message | None = None  # that of `image`
    depth_info: Message | None = None
    rig: Rig = Rig()
    rectified: bool = False  # `image` is
    no_depth: str = 'the frame has no depth'  # why, if there is none
    expires: float = 0  # when a live one gets too old to answer from, on the steady clock
    first_arrived: int = 0  # the colour image, on that clock; a frozen camera's copies share it
    no_color: str = 'the frame has only depth'
    ignore: Message | None = None
    ignore_fault: str = ''  # why there is none, if there should be

    @property
    def image(self) -> Message:
        """The one whose header the answers get."""
        return self.color or self.depth

    def frame(self, with_depth: bool = True) -> Frame:
        """Decoded once. A fault in depth or in the intrinsics costs only that, and is named."""
        return self._with_depth if with_depth else self._without_depth

    def complete_frame(self, needs: Needs) -> Frame:
        """With the depth that is required, or else an error."""
        frame = self.frame(needs.depth is not Depth.UNUSED)
        if needs.depth is Depth.REQUIRED and frame.depth is None:
            raise BadFrame(frame.no_depth)
        return frame

    def is_same(self, other: Capture) -> bool:
        parts = 'color', 'depth', 'color_info', 'depth_info', 'ignore'
        same_messages = all(getattr(self, part) is getattr(other, part) for part in parts)
        facts = 'no_depth', 'expires', 'ignore_fault'
        return same_messages and all(getattr(self, fact) == getattr(other, fact) for fact in facts)

    @unlocked_cached_property
    def _without_depth(self) -> Frame:
        try:
            pixels = decode_color(self.color) if self.color else decode_depth(self.depth)
        except BadInput as error:
            raise BadFrame(str(error)) from None
        stream = 'colour' if self.color else 'depth'
        intrinsics, fault = None, f'the {stream} image has no CameraInfo'
        if self.color_info is not None:
            try:
                intrinsics = intrinsics_for(self.color_info, pixels.shape[1::-1], self.rectified)
            except BadInput as error:
                fault = str(error)
        facts = intrinsics, stamp_of(self.image), self.image.header.frame_id, self.no_depth, fault
        if self.color:
            return self._masked(Frame(pixels, None, *facts)).read_only()
        return self._masked(Frame.from_depth(pixels, *facts, self.no_color)).read_only()

    def _masked(self, frame: Frame) -> Frame:
        """A fault in the ignore mask costs only the answers that need it."""
        if self.ignore is None:
            return replace(frame, ignore_fault=self.ignore_fault) if self.ignore_fault else frame
        own, images = _frame_id(self.ignore, None), _frame_id(self.image, self.color_info)
        try:
            if own and images and own != images:
                raise BadInput(
                    f"the ignore mask's frame is '{own[:80]}', and the image's is '{images[:80]}'; "
                    'give the self-filter depth that is aligned to colour'
                )
            return replace(frame, ignore=decode_mask(self.ignore))
        except BadInput as error:
            return replace(frame, ignore_fault=str(error))

    @unlocked_cached_property
    def _with_depth(self) -> Frame:
        if not (self.color and self.depth):
            return self._without_depth
        decoded = Backlog[np.ndarray]()
        if is_compressed(self.depth):
            decoded.offer('depth', partial(decode_depth, self.depth))
        frame = self._without_depth
        try:
            depth = decoded['depth'] if 'depth' in decoded else decode_depth(self.depth)
            return replace(frame, depth=self._aligned(depth, frame.size)).read_only()
        except BadInput as error:
            return replace(frame, no_depth=str(error))

    def _aligned(self, depth: np.ndarray, color_size: tuple[int, int]) -> np.ndarray:
        depth.flags.writeable = False  # So that a Frame need not copy it.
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
        if fault := intrinsics_fault(color_camera, color_size) or intrinsics_fault(
            cameras[1], size
        ):
            raise BadFrame(f"depth can't be registered, because {fault}")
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


@dataclass(frozen=True)
class Choice:
    """One capture for several questions, and what each needs, or else why it can't be answered."""

    capture: Capture | None
    needs: Sequence[Needs | TriathlonError]

    def answers(
        self,
        toolbox: Toolbox,
        questions: Sequence[Question],
        earlier: Callable[[Frame], Sequence[Frame]] = lambda frame: (),
    ) -> list[Outcome]:
        met = {i: each for i, each in enumerate(self.needs) if isinstance(each, Needs)}
        outcomes: dict[int, Outcome] = {
            i: each for i, each in enumerate(self.needs) if isinstance(each, TriathlonError)
        }
        if met and self.capture:
            frame = attempt(self.capture.frame, max(met.values()).depth is not Depth.UNUSED)
            if isinstance(frame, Frame):
                answers = toolbox.answer(frame, [questions[i] for i in met], earlier(frame))
                outcomes.update(zip(met, answers, strict=True))
            else:
                outcomes.update(dict.fromkeys(met, frame))
        return [outcomes[i] for i in range(len(questions))]


def choose(
    needs: Sequence[Needs | TriathlonError], capture_for: Callable[[Needs], Capture]
) -> Choice:
    """The capture of the greatest need that can be met. It does for the lesser ones too."""
    captures = {n: attempt(capture_for, n) for n in {n for n in needs if isinstance(n, Needs)}}
    met = {n: each for n, each in captures.items() if isinstance(each, Capture)}
    unmet = {n: each for n, each in captures.items() if isinstance(each, TriathlonError)}
    kept = [unmet.get(n, n) if isinstance(n, Needs) else n for n in needs]
    # The greatest may be too new for a mask.
    if any(n.ignore for n in met) and not max(met).ignore:
        both = attempt(capture_for, reduce(or_, met))
        return Choice(both if isinstance(both, Capture) else met[max(met)], kept)
    return Choice(met[max(met)] if met else None, kept)


def _checked(stream: str, info: Message, size: tuple[int, int]) -> Intrinsics:
    try:
        return intrinsics_for(info, size)
    except BadInput as error:
        raise BadFrame(f"alignment can't be checked, because for {stream} {error}") from None


def _frame_id(image: Message, info: Message | None) -> str:
    return (image.header.frame_id or (info.header.frame_id if info else '')).lstrip('/')


def register(
    depth: np.ndarray,
    depth_camera: Intrinsics,
    transform: RigidTransform,
    color_camera: Intrinsics,
    color_size: tuple[int, int],
) -> np.ndarray:
    """Depth as the colour camera would have seen it, with that camera's distortion."""
    # A grid finer than the depth camera's would be left with gaps between the points.
    scale = min(0.95 * depth_camera.fx / color_camera.fx, 0.95 * depth_camera.fy / color_camera.fy)
    width, height = (max(round(side * min(scale, 1)), 1) for side in color_size)
    target = color_camera.scaled(width / color_size[0], height / color_size[1])

    has_reading = np.isfinite(depth) & (depth > 0)
    directions, distance = rays(depth_camera, depth.shape[::-1]), depth[has_reading]
    across, down = directions[..., 0][has_reading], directions[..., 1][has_reading]
    warp, shift = target.matrix() @ transform.rotation, target.matrix() @ transform.translation
    x, y, z = (
        (a * across + b * down + c) * distance + offset
        for (a, b, c), offset in zip(warp, shift, strict=True)
    )
    with np.errstate(all='ignore'):
        u, v = np.rint(x / z), np.rint(y / z)
    seen = (z > 0) & (u >= 0) & (u < width) & (v >= 0) & (v < height)
    nearest = np.full(height * width, np.inf, np.float32)
    np.minimum.at(nearest, (v[seen] * width + u[seen]).astype(int), z[seen].astype(np.float32))
    straight = np.where(np.isfinite(nearest), nearest, np.float32(0)).reshape(height, width)
    if not target.distortion:
        return straight
    sources = cv2.transform(rays(target, (width, height)), target.matrix()[:2])
    return cv2.remap(straight, sources[..., 0], sources[..., 1], cv2.INTER_NEAREST)
