"""The four camera subscriptions, which fill a CameraFeed."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import Any

from rclpy.node import Node
from sensor_msgs.msg import CameraInfo, CompressedImage, Image

from triathlon_ros.camera.arrival_clock import ArrivalClock
from triathlon_ros.camera.feed import CameraFeed, FeedSettings
from triathlon_ros.camera.presets import info_topic
from triathlon_ros.camera.survey import base_topic
from triathlon_ros.ros.node.parameters import Parameters
from triathlon_ros.ros.qos import MatchingSubscription


class CameraInput:
    def __init__(self, node: Node, parameters: Parameters, on_message: Callable[[], None]) -> None:
        inputs = _inputs(node, parameters)
        self.topics = {name: topic for name, (topic, _) in inputs.items()}
        self.feed = CameraFeed(
            FeedSettings(
                parameters.max_frame_age, parameters.max_skew, parameters.rig(), self.topics
            )
        )
        self._arrivals = ArrivalClock(time.monotonic_ns())
        self._just_heard: set[str] = set()

        def receiver(name: str) -> Callable[[Any], None]:
            def receive(message: Any) -> None:
                now = time.monotonic_ns()
                waited = self._arrivals.possible_wait(now)
                node_time = node.get_clock().now().nanoseconds
                self.feed.add(name, message, now - waited, node_time - waited)
                self._just_heard.add(name)
                on_message()

            return receive

        self._subscriptions = {
            name: MatchingSubscription(node, kind, topic, receiver(name), kind is CameraInfo)
            for name, (topic, kind) in inputs.items()
        }
        self.follow_publishers()

    def check_senders(self) -> None:
        """Before an answer: what has come since the last look may be from a restarted driver."""
        if self._just_heard:
            self.follow_publishers()

    def follow_publishers(self) -> None:
        self._arrivals.tick(time.monotonic_ns())
        for name, subscription in self._subscriptions.items():
            if subscription.follow() and name not in self._just_heard:
                # A restarted driver may have other intrinsics, or no longer align its depth.
                self.feed.forget_info(name)
        self._just_heard.clear()
        self.feed.advertised = frozenset(
            name for name, subscription in self._subscriptions.items() if subscription.has_publisher
        )

    def close(self) -> None:
        for subscription in self._subscriptions.values():
            subscription.close()


def _inputs(node: Node, parameters: Parameters) -> dict[str, tuple[str, type]]:
    """Each input's topic and type. A remapping goes before the camera's preset."""

    def remapped(name: str) -> str | None:
        topic = node.resolve_topic_name(name)
        return topic if topic != node.resolve_topic_name(name, only_expand=True) else None

    inputs: dict[str, tuple[str, type]] = {}
    for stream, preset, transport in (
        ('color', parameters.preset.color, parameters.color_transport),
        ('depth', parameters.preset.depth, parameters.depth_transport),
    ):
        image, info = f'{stream}/image', f'{stream}/camera_info'
        prefix = parameters.camera_namespace.rstrip('/')
        topic = remapped(image) or node.resolve_topic_name(
            f'{prefix}/{preset.lstrip("/")}' if prefix else preset
        )
        base = base_topic(topic)
        if transport != 'raw':
            topic = f'{base}/{transport}'
        inputs[image] = topic, Image if topic == base else CompressedImage
        inputs[info] = remapped(info) or info_topic(base), CameraInfo
    return inputs
