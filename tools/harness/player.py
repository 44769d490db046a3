"""Publish camera messages as a driver would."""

from __future__ import annotations

import array
import time
from collections.abc import Mapping
from typing import Any

import numpy as np
from rclpy.duration import Duration
from rclpy.node import Node
from rclpy.qos import QoSProfile
from sensor_msgs.msg import CameraInfo, CompressedImage, Image
from std_msgs.msg import Header

from triathlon_ros.camera.topics import INPUTS
from triathlon_ros.errors import Overdue
from triathlon_ros.frames.decoding import is_compressed
from triathlon_ros.frames.frame import Box, Frame, stamp_of
from triathlon_ros.ros.conversions import roi_message, time_from
from triathlon_ros.ros.messages import frame_message

MATCH_TIMEOUT = 30.0


def camera_messages(frame: Frame) -> dict[str, Any]:
    """By input, the CameraInfo first."""
    message, messages = frame_message(frame), {}
    if frame.intrinsics:
        messages['color/camera_info'] = messages['depth/camera_info'] = message.camera_info
    messages['color/image'] = message.color
    if frame.depth is not None:
        messages['depth/image'] = message.depth
    return messages


def from_bag(message: Any) -> Image | CompressedImage | CameraInfo:
    """An image or a CameraInfo as `rosbags` gives it, from ROS 1 or 2, as rclpy's message."""
    header = Header(stamp=time_from(stamp_of(message)), frame_id=message.header.frame_id)
    if is_compressed(message):
        data = array.array('B', bytes(message.data))
        return CompressedImage(header=header, format=message.format, data=data)
    common = {'header': header, 'height': message.height, 'width': message.width}
    if hasattr(message, 'encoding'):
        layout = {name: getattr(message, name) for name in ('encoding', 'is_bigendian', 'step')}
        return Image(**common, **layout, data=array.array('B', bytes(message.data)))
    roi = message.roi
    return CameraInfo(
        **common,
        k=np.array(message.k if hasattr(message, 'k') else message.K),
        roi=roi_message(Box(roi.x_offset, roi.y_offset, roi.width, roi.height)),
    )


class Player:
    """`topics` are by input. By default they are the four that a node in `namespace` listens to."""

    def __init__(
        self,
        node: Node,
        namespace: str,
        topics: Mapping[str, str] | None = None,
        types: Mapping[str, type] | None = None,
        qos: Mapping[str, QoSProfile] | None = None,
    ) -> None:
        self._node = node
        self._publishers = {
            name: node.create_publisher(
                (types or {}).get(name, Image if name.endswith('image') else CameraInfo),
                topic if topic.startswith('/') else f'{namespace}/{topic}',
                (qos or {}).get(name, QoSProfile(depth=5)),
            )
            for name, topic in (topics or {name: name for name in INPUTS}).items()
        }

    def __enter__(self) -> Player:
        return self

    def __exit__(self, *_: object) -> None:
        for publisher in self._publishers.values():
            self._node.destroy_publisher(publisher)

    def wait_for_listener(self) -> None:
        deadline = time.monotonic() + MATCH_TIMEOUT
        while not all(p.get_subscription_count() for p in self._publishers.values()):
            if time.monotonic() > deadline:
                raise Overdue('nothing subscribed to the camera topics')
            time.sleep(0.02)
        # The other side learns of the match a moment later, and drops what comes before.
        time.sleep(0.2)

    def wait_for_delivery(self) -> None:
        """What an overflowing transport lost is sent again only at the next heartbeat, 3 s on."""
        for publisher in self._publishers.values():
            if not publisher.wait_for_all_acked(Duration(seconds=MATCH_TIMEOUT)):
                raise Overdue(f'the messages on {publisher.topic_name} did not arrive')

    def publish(self, messages: Mapping[str, Any]) -> None:
        for name, message in messages.items():
            if name in self._publishers:
                self._publishers[name].publish(message)
