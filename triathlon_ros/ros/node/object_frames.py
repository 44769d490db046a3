"""Recognised objects as frames on /tf, for the parameter publish_tf."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from urllib.parse import quote

from geometry_msgs.msg import PoseStamped
from rclpy.node import Node

from triathlon_ros.frames.stamps import Message
from triathlon_ros.ros.messages import has_pose, pose_message
from triathlon_ros.ros.node.robot_frames import RobotFrames, frame_name
from triathlon_ros.tasks.answer import Answer, Outcome


class ObjectFrames:
    def __init__(self, node: Node, frames: RobotFrames) -> None:
        from triathlon_ros.ros.node.tf2 import Broadcaster

        self._node, self._frames, self._broadcaster = node, frames, Broadcaster(node)

    @property
    def is_heard(self) -> bool:
        """By anyone but this node."""
        return self._broadcaster.publisher.get_subscription_count() > self._frames.is_listening

    def broadcast(self, outcomes: Sequence[Outcome], image: Message) -> None:
        """From answers in the camera's frame. No request's target_frame changes their parent."""
        placed = self._frames.place_now(outcomes, self._frames.target(), image)
        if poses := named_poses(placed, frame_name(self._node.get_fully_qualified_name())):
            self._broadcaster.send(poses)

    def close(self) -> None:
        self._node.destroy_publisher(self._broadcaster.publisher)


def named_poses(outcomes: Sequence[Outcome], prefix: str) -> dict[str, PoseStamped]:
    """As PREFIX/TASK/LABEL, escaped as in a URL. A second one of a label gets /2."""
    poses, counts = {}, Counter[str]()
    for answer in filter(has_pose, _with_follow_ups(outcomes)):
        if answer.stamp > 0 and (parent := frame_name(answer.frame_id)):
            name = '/'.join(
                [prefix, *(quote(n, safe='') for n in (answer.task, answer.label or ''))]
            )
            counts[name] += 1
            pose = pose_message(answer)
            pose.header.frame_id = parent
            poses[name if counts[name] == 1 else f'{name}/{counts[name]}'] = pose
    return poses


def _with_follow_ups(outcomes: Sequence[Outcome]) -> Iterator[Outcome]:
    for outcome in outcomes:
        yield outcome
        if isinstance(outcome, Answer):
            yield from (found.follow_up for found in outcome.detections or () if found.follow_up)
