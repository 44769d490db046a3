"""Put answers into a frame of the robot, as it stood when the image was taken, and onto /tf.

tf2 is optional, so it is imported only once it is wanted.
"""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from importlib.util import find_spec
from typing import Any
from urllib.parse import quote

from geometry_msgs.msg import Pose, PoseStamped, TransformStamped, Vector3
from rclpy.clock import JumpThreshold
from rclpy.duration import Duration
from rclpy.node import Node
from rclpy.time import Time
from std_msgs.msg import Header

from triathlon_ros.camera.capture import Capture
from triathlon_ros.errors import NotActive, NoTransform
from triathlon_ros.frames.frame import Message, stamp_of
from triathlon_ros.frames.transforms import RigidTransform
from triathlon_ros.ros.conversions import from_xyz, time_from, xyz, xyzw
from triathlon_ros.ros.messages import extent_pose, has_pose, pose_message
from triathlon_ros.ros.node.parameters import Parameters
from triathlon_ros.ros.node.waiting import Signal
from triathlon_ros.tasks.answer import Answer, Detection, Extent, Outcome, Plane, attempt
from triathlon_ros.tasks.question import Question

INSTALL_TF2 = 'tf2, which is not installed; install the ROS package tf2_ros_py'
# Seconds that new subscriptions may take to find their publishers.
DISCOVERY = 1.0
MAX_CAUSE = 400  # letters; tf2 repeats the caller's names
# Seconds. tf2's usual 10 would lose the image of a request that has worked up to its deadline.
TF_HISTORY = 15


def has_tf2() -> bool:
    return find_spec('tf2_ros') is not None


def _frame_name(text: str) -> str:
    """ROS 1 wrote a slash in front, which tf2 refuses."""
    return text.strip().lstrip('/')


def moved(outcome: Outcome, motion: RigidTransform, frame_id: str) -> Outcome:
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
            points=None if found.points is None else motion(found.points),
            follow_up=found.follow_up and moved(found.follow_up, motion, frame_id),
            extent=found.extent and _moved_extent(found.extent, motion),
            support=found.support and _moved_plane(found.support, motion),
        )
        for found in outcome.detections
    )
    support = outcome.support and _moved_plane(outcome.support, motion)
    return replace(outcome, frame_id=frame_id, pose=pose, detections=detections, support=support)


def _moved_extent(extent: Extent, motion: RigidTransform) -> Extent:
    return Extent(motion.moved(extent.center), motion.turned(extent.orientation), extent.size)


def _moved_plane(plane: Plane, motion: RigidTransform) -> Plane:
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
        self._listener: _Listener | None = None
        self._workspace = parameters.workspace_box()
        self._has_tf2, self._is_closed, self._discovered = has_tf2(), False, 0.0
        if self.target().frame_id and self._has_tf2:
            self._listen()
        elif self.target().frame_id:
            node.get_logger().warning(f'the parameter target_frame needs {INSTALL_TF2}')
        self._broadcaster: Any = None
        if parameters.publish_tf:
            from tf2_ros import TransformBroadcaster

            self._broadcaster = TransformBroadcaster(node)

    @property
    def has_subscribers(self) -> bool:
        """Whether anyone but this node would get what it broadcasts."""
        count = self._broadcaster.pub_tf.get_subscription_count() if self._broadcaster else 0
        return count > bool(self._listener)

    def target(self, requested: str = '') -> Target:
        name, usual = _frame_name(requested), _frame_name(self._parameters.target_frame)
        return Target(name or usual, bool(name), self._parameters.transform_timeout)

    async def catch_up(self, target: Target, newest: Callable[[], Capture | None]) -> None:
        """Wait for an image that isn't older than all that tf has said: listening may be new."""
        first = None

        def is_known() -> bool:
            nonlocal first
            if (capture := newest()) is None or self._is_settled(target, image := capture.image):
                return True
            source = _frame_name(image.header.frame_id)
            latest = attempt(self._listen().lookup, target.frame_id, source, 0)
            if first is None and not isinstance(latest, Exception):
                first = stamp_of(latest)
            return first is not None and stamp_of(image) >= first

        await self._wait(target, is_known)

    async def confine(
        self, outcomes: Sequence[Outcome], questions: Sequence[Question], image: Message
    ) -> list[Outcome]:
        """To the workspace, which is in the parameter's frame. They stay in the camera's."""
        confined, target = list(outcomes), self.target()
        for index, outcome in enumerate(outcomes):
            if self._workspace and self._workspace.concerns(outcome, questions[index]):
                assert isinstance(outcome, Answer)
                await self._wait(target, lambda: self._is_settled(target, image))
                try:
                    confined[index] = self._workspace.confine(outcome, self.motion(target, image))
                except NoTransform as error:
                    confined[index] = NoTransform(f"the workspace can't be applied: {error}")
        return confined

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
            return (
                moved(outcome, motion, target.frame_id)
                if isinstance(motion, RigidTransform)
                else motion
            )

        return [placed(each) if target.concerns(each) else each for each in outcomes]

    def motion(self, target: Target, image: Message) -> RigidTransform:
        """From the image's frame to the target's, at the image's stamp."""
        source = _frame_name(image.header.frame_id)
        if target.frame_id in ('', source):
            return RigidTransform.of()
        if not (cause := self._obstacle(image)):
            try:
                found = self._listen().lookup(target.frame_id, source, stamp_of(image)).transform
                return RigidTransform.of(xyzw(found.rotation), xyz(found.translation))
            except NoTransform as error:
                cause = str(error)[:MAX_CAUSE]
        raise NoTransform(
            f"no transform from '{source[:80]}' to '{target.frame_id[:80]}' "
            f"at the image's time: {cause}"
        )

    def broadcast(self, outcomes: Sequence[Outcome], image: Message) -> None:
        """From answers in the camera's frame. No request's target_frame changes their parent."""
        if self._broadcaster and not self._is_closed:
            placed = self.place_now(outcomes, self.target(), image)
            if poses := named_poses(placed, _frame_name(self._node.get_fully_qualified_name())):
                self._broadcaster.sendTransform([_transform(*each) for each in poses.items()])

    def close(self) -> None:
        self._is_closed = True
        if self._broadcaster:
            self._node.destroy_publisher(self._broadcaster.pub_tf)
        if self._listener:
            self._listener.close()

    def _obstacle(self, image: Message) -> str:
        """Why there can be no transform, however long we wait; else empty."""
        if not _frame_name(image.header.frame_id):
            return "the image's header has no frame_id"
        if stamp_of(image) <= 0:
            return "the image's header has no stamp"  # tf2 would take the latest transform.
        return '' if self._has_tf2 else f'that needs {INSTALL_TF2}'

    def _is_settled(self, target: Target, image: Message) -> bool:
        return bool(self._obstacle(image)) or isinstance(
            attempt(self.motion, target, image), RigidTransform
        )

    async def _wait(self, target: Target, is_done: Callable[[], bool]) -> None:
        start = time.monotonic()
        while not is_done():
            if time.monotonic() >= max(start, self._discovered) + target.patience:
                break
            await self._signal.wait_for('a transform', self._parameters.max_requests)
        target.patience -= max(time.monotonic() - max(start, self._discovered), 0)

    def _listen(self) -> _Listener:
        if self._is_closed:
            raise NotActive('the node was deactivated')
        if self._listener is None:
            self._listener = _Listener(self._node, self._signal.notify)
            self._discovered = time.monotonic() + DISCOVERY
        return self._listener


class _Listener:
    """A tf2 buffer that tells of each transform that it hears."""

    def __init__(self, node: Node, on_transform: Callable[[], None]) -> None:
        from tf2_ros import Buffer, TransformListener

        self._buffer, self._on_transform = Buffer(Duration(seconds=TF_HISTORY)), on_transform
        self._listener = TransformListener(self, node)
        # A simulation that starts again uses the same stamps for other places.
        back = Duration(nanoseconds=-1)
        jump = JumpThreshold(min_forward=None, min_backward=back, on_clock_change=True)
        self._jumps = node.get_clock().create_jump_callback(
            jump, post_callback=lambda _: self._buffer.clear()
        )

    def set_transform(self, *heard: Any) -> None:
        self._buffer.set_transform(*heard)
        self._on_transform()

    def set_transform_static(self, *heard: Any) -> None:
        self._buffer.set_transform_static(*heard)
        self._on_transform()

    def lookup(self, target: str, source: str, stamp: int) -> TransformStamped:
        """It never waits. The stamp 0 means the latest."""
        from tf2_ros import TransformException

        try:
            return self._buffer.lookup_transform_core(target, source, Time(nanoseconds=stamp))
        except TransformException as error:
            raise NoTransform(str(error)) from None

    def close(self) -> None:
        self._jumps.unregister()
        self._listener.unregister()


def named_poses(outcomes: Sequence[Outcome], prefix: str) -> dict[str, PoseStamped]:
    """As PREFIX/TASK/LABEL, escaped as in a URL.

    One that is tracked gets /id7, and any other second one of a label /2.
    """
    poses, counts = {}, Counter[str]()
    for answer, label, id, pose in _poses(outcomes):
        if answer.stamp > 0 and (parent := _frame_name(answer.frame_id)):
            name = '/'.join([prefix, *(quote(n, safe='') for n in (answer.task, label))])
            name += f'/id{id}' if id else ''
            counts[name] += 1
            header = Header(stamp=time_from(answer.stamp), frame_id=parent)
            name += f'/{counts[name]}' if counts[name] > 1 else ''
            poses[name] = PoseStamped(header=header, pose=pose)
    return poses


def _transform(name: str, stamped: PoseStamped) -> TransformStamped:
    message = TransformStamped(header=stamped.header, child_frame_id=name)
    message.transform.translation = from_xyz(Vector3, xyz(stamped.pose.position))
    message.transform.rotation = stamped.pose.orientation
    return message


def _poses(outcomes: Sequence[Outcome], id: int = 0) -> Iterator[tuple[Answer, str, int, Pose]]:
    for answer in outcomes:
        if has_pose(answer):
            yield answer, answer.label or '', id, pose_message(answer).pose
        if not isinstance(answer, Answer):
            continue
        for found in answer.detections or ():
            if found.follow_up:
                yield from _poses([found.follow_up], found.id)
            if found.id and found.extent and not is_mesh(found, answer):
                yield answer, found.label, found.id, extent_pose(found.extent)


def is_mesh(found: Detection, answer: Answer) -> bool:
    """Whether a pose task found it itself."""
    return isinstance(found.follow_up, Answer) and found.follow_up.task == answer.task
