"""All that touches tf2, which is optional: this is imported only once it is wanted."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import tf2_ros
from geometry_msgs.msg import PoseStamped, TransformStamped, Vector3
from rclpy.clock import JumpThreshold
from rclpy.duration import Duration
from rclpy.node import Node
from rclpy.time import Time

from triathlon_ros.errors import NoTransform

# Seconds. tf2's usual 10 would lose the image of a request that has worked up to its deadline.
KEPT = 15


class Listener:
    def __init__(self, node: Node, on_transform: Callable[[], None]) -> None:
        self._buffer, self._on_transform = tf2_ros.Buffer(Duration(seconds=KEPT)), on_transform
        self._listener = tf2_ros.TransformListener(self, node)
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
        try:
            return self._buffer.lookup_transform_core(target, source, Time(nanoseconds=stamp))
        except tf2_ros.TransformException as error:
            raise NoTransform(str(error)) from None

    def close(self) -> None:
        self._jumps.unregister()
        self._listener.unregister()


class Broadcaster:
    def __init__(self, node: Node) -> None:
        self._broadcaster = tf2_ros.TransformBroadcaster(node)
        self.publisher = self._broadcaster.pub_tf

    def send(self, poses: Mapping[str, PoseStamped]) -> None:
        """By the names of their frames."""
        messages = []
        for name, stamped in poses.items():
            message, at = TransformStamped(header=stamped.header), stamped.pose.position
            message.child_frame_id, message.transform.rotation = name, stamped.pose.orientation
            message.transform.translation = Vector3(x=at.x, y=at.y, z=at.z)
            messages.append(message)
        self._broadcaster.sendTransform(messages)
