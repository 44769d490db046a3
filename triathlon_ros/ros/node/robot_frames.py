"""Put answers into a frame of the robot, as it stood when the image was taken."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from importlib.util import find_spec
from typing import TYPE_CHECKING

from rclpy.node import Node

from triathlon_ros.camera.capture import Capture
from triathlon_ros.errors import Busy, NotActive, NoTransform
from triathlon_ros.frames.motion import Motion
from triathlon_ros.frames.stamps import Message, stamp_of
from triathlon_ros.geometry.extent import Extent, Plane
from triathlon_ros.ros.conversions import xyz, xyzw
from triathlon_ros.ros.node.parameters import Parameters
from triathlon_ros.ros.node.waiting import Signal
from triathlon_ros.tasks.answer import Answer, Outcome, attempt

if TYPE_CHECKING:
    from triathlon_ros.ros.node.tf2 import Listener

INSTALL_TF2 = 'tf2, which is not installed; install the ROS package tf2_ros_py'
# Seconds that new subscriptions may take to find their publishers.
DISCOVERY = 1.0
MAX_CAUSE = 400  # letters; tf2 repeats the caller's names


def has_tf2() -> bool:
    return find_spec('tf2_ros') is not None


def frame_name(text: str) -> str:
    """ROS 1 wrote a slash in front, which tf2 refuses."""
    return text.strip().lstrip('/')


def moved(outcome: Outcome, motion: Motion, frame_id: str) -> Outcome:
    """Boxes and outlines stay in pixels. Errors are radii, and sizes have their own axes."""
    if not isinstance(outcome, Answer):
        return outcome
    if pose := outcome.pose:
        pose = replace(
            pose,
            orientation=motion.turned(pose.orientation),
            position=pose.position and motion.moved(pose.position),
            origin=pose.origin and motion.moved(pose.origin),
        )
    detections = outcome.detections and tuple(
        replace(
            found,
            position=found.position and motion.moved(found.position),
            follow_up=found.follow_up and moved(found.follow_up, motion, frame_id),
            extent=found.extent and _moved_extent(found.extent, motion),
            support=found.support and _moved_plane(found.support, motion),
        )
        for found in outcome.detections
    )
    support = outcome.support and _moved_plane(outcome.support, motion)
    return replace(outcome, frame_id=frame_id, pose=pose, detections=detections, support=support)


def _moved_extent(extent: Extent, motion: Motion) -> Extent:
    return Extent(motion.moved(extent.center), motion.turned(extent.orientation), extent.size)


def _moved_plane(plane: Plane, motion: Motion) -> Plane:
    return Plane(motion.moved(plane.point), motion.pointed(plane.normal))


@dataclass
class Target:
    """The frame that one request, or one round of the topics, is to be answered in."""

    frame_id: str  # empty: the camera's
    # The parameter's frame isn't, so a fault in tf doesn't cost answers that are only labels.
    is_requested: bool
    patience: float  # the seconds that are left to wait for tf

    def concerns(self, outcome: Outcome) -> bool:
        return isinstance(outcome, Answer) and self._concerns(
            bool(outcome.pose) or outcome.detections is not None
        )

    def concerns_kind(self, kind: str) -> bool:
        return self._concerns(kind in ('pose', 'detect'))

    def _concerns(self, is_spatial: bool) -> bool:
        return bool(self.frame_id) and (self.is_requested or is_spatial)


class RobotFrames:
    """It listens to tf from when a frame is first wanted, until it is closed."""

    def __init__(self, node: Node, parameters: Parameters, signal: Signal) -> None:
        self._node, self._parameters, self._signal = node, parameters, signal
        self._listener: Listener | None = None
        self._has_tf2, self._is_closed, self._discovered, self._waiting = has_tf2(), False, 0.0, 0
        if self.target().frame_id and self._has_tf2:
            self._listen()
        elif self.target().frame_id:
            node.get_logger().warning(f'the parameter target_frame needs {INSTALL_TF2}')

    @property
    def is_listening(self) -> bool:
        return self._listener is not None

    def target(self, requested: str = '') -> Target:
        name, usual = frame_name(requested), frame_name(self._parameters.target_frame)
        return Target(name or usual, bool(name), self._parameters.transform_timeout)

    async def catch_up(self, target: Target, newest: Callable[[], Capture | None]) -> None:
        """Wait for an image that isn't older than all that tf has said: listening may be new."""
        first = None

        def is_known() -> bool:
            nonlocal first
            if (capture := newest()) is None or self._is_settled(target, image := capture.image):
                return True
            source = frame_name(image.header.frame_id)
            latest = attempt(self._listen().lookup, target.frame_id, source, 0)
            if first is None and not isinstance(latest, Exception):
                first = stamp_of(latest)
            return first is not None and stamp_of(image) >= first

        await self._wait(target, is_known)

    async def place(
        self, outcomes: Sequence[Outcome], target: Target, image: Message
    ) -> list[Outcome]:
        """Each that it concerns is in the target's frame, or else is a NoTransform."""
        if not any(map(target.concerns, outcomes)):
            return list(outcomes)
        await self._wait(target, lambda: self._is_settled(target, image))
        return self.place_now(outcomes, target, image)

    def place_now(
        self, outcomes: Sequence[Outcome], target: Target, image: Message
    ) -> list[Outcome]:
        motion = attempt(self.motion, target, image)

        def placed(outcome: Outcome) -> Outcome:
            return moved(outcome, motion, target.frame_id) if isinstance(motion, Motion) else motion

        return [placed(each) if target.concerns(each) else each for each in outcomes]

    def motion(self, target: Target, image: Message) -> Motion:
        """From the image's frame to the target's, at the image's stamp."""
        source = frame_name(image.header.frame_id)
        if target.frame_id in ('', source):
            return Motion.of()
        if not (cause := self._obstacle(image)):
            try:
                found = self._listen().lookup(target.frame_id, source, stamp_of(image)).transform
                return Motion.of(xyzw(found.rotation), xyz(found.translation))
            except NoTransform as error:
                cause = str(error)[:MAX_CAUSE]
        raise NoTransform(
            f"no transform from '{source[:80]}' to '{target.frame_id[:80]}' "
            f"at the image's time: {cause}"
        )

    def close(self) -> None:
        self._is_closed = True
        if self._listener:
            self._listener.close()

    def _obstacle(self, image: Message) -> str:
        """That no waiting removes."""
        if not frame_name(image.header.frame_id):
            return "the image's header has no frame_id"
        if stamp_of(image) <= 0:
            return "the image's header has no stamp"  # tf2 would take the latest transform.
        return '' if self._has_tf2 else f'that needs {INSTALL_TF2}'

    def _is_settled(self, target: Target, image: Message) -> bool:
        return bool(self._obstacle(image)) or isinstance(
            attempt(self.motion, target, image), Motion
        )

    async def _wait(self, target: Target, is_done: Callable[[], bool]) -> None:
        start = time.monotonic()
        while not is_done():
            if time.monotonic() >= max(start, self._discovered) + target.patience:
                break
            if self._waiting >= self._parameters.max_requests:
                raise Busy(f'{self._waiting} requests are already waiting for a transform')
            self._waiting += 1
            try:
                await self._signal.wait()
            finally:
                self._waiting -= 1
        target.patience -= max(time.monotonic() - max(start, self._discovered), 0)

    def _listen(self) -> Listener:
        if self._is_closed:
            raise NotActive('the node was deactivated')
        if self._listener is None:
            from triathlon_ros.ros.node.tf2 import Listener

            self._listener = Listener(self._node, self._signal.notify)
            self._discovered = time.monotonic() + DISCOVERY
        return self._listener
