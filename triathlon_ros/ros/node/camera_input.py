"""The camera's subscriptions, which fill a CameraFeed."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import Any

from rclpy.node import Node

from triathlon_ros.camera.feed import CameraFeed, FeedSettings
from triathlon_ros.camera.recent_views import RecentViews
from triathlon_ros.camera.topics import IGNORE, Preset, base_topic, info_topic
from triathlon_ros.frames.frame import SECOND
from triathlon_ros.ros.node.parameters import Parameters
from triathlon_ros.ros.transport import subscribe_to_camera
from triathlon_ros.tasks.question import Depth, Needs

Inputs = dict[str, str]  # topics, by input
IMAGES = ('color/image', 'depth/image')
# After so long without a tick, the process has stood still; its queues then take DRAIN to empty.
STALL, DRAIN = SECOND // 2, SECOND // 4


class CameraInput:
    def __init__(self, node: Node, parameters: Parameters, on_message: Callable[[], None]) -> None:
        self._node, self._parameters, self._on_message = node, parameters, on_message
        self._candidates = candidate_inputs(node, parameters)
        self._stalls = _StallDetector(time.monotonic_ns())
        self._just_heard: set[str] = set()
        self._names_masks = bool(_remapped(node, IGNORE))
        self._listen_to(max(self._candidates, key=self._published))
        self.follow_publishers()

    def check_senders(self) -> None:
        """Before an answer: what has come since the last look may be from a restarted driver."""
        if self._just_heard:
            self.follow_publishers()

    def follow_publishers(self) -> None:
        self._stalls.tick(time.monotonic_ns())
        self._follow_driver()
        for name, subscription in self._subscriptions.items():
            if subscription.follow() and name not in self._just_heard:
                # A restarted driver may have other intrinsics, or no longer align its depth.
                self.feed.forget_info(name)
        self._just_heard.clear()
        self.feed.advertised = frozenset(
            name for name, subscription in self._subscriptions.items() if subscription.has_publisher
        )
        # A filter that is late or has died must not let the robot pass for a thing.
        self.feed.expects_masks |= self._names_masks or IGNORE in self.feed.advertised

    def keep_view(self) -> None:
        """Add the newest frame to the recent views. It decodes, so call it on a worker."""
        now, node_time = time.monotonic_ns(), self._node.get_clock().now().nanoseconds
        self.views.note(self.feed.newest(Needs(Depth.PREFERRED), now), now, node_time)

    def close(self) -> None:
        for subscription in self._subscriptions.values():
            subscription.close()

    def _follow_driver(self) -> None:
        """Only the driver's publishers tell which of its preset's variants it is."""
        if len(self._candidates) == 1:
            return
        best = max(self._candidates, key=self._published)
        if best != self.topics and self._published(best) > (False, False):
            self._node.get_logger().info(f'the camera is on {", ".join(best.values())}')
            self.close()
            self._listen_to(best)

    def _published(self, topics: Inputs) -> tuple[bool, ...]:
        return tuple(self._node.count_publishers(topics[name]) > 0 for name in IMAGES)

    def _listen_to(self, topics: Inputs) -> None:
        parameters, self.topics = self._parameters, topics
        self.feed = CameraFeed(
            FeedSettings(parameters.max_frame_age, parameters.max_skew, parameters.rig(), topics)
        )
        self.views = RecentViews()
        self._subscriptions = subscribe_to_camera(self._node, topics, self._receive)

    def _receive(self, name: str, message: Any) -> None:
        now = time.monotonic_ns()
        waited = self._stalls.possible_wait(now)
        node_time = self._node.get_clock().now().nanoseconds
        self.feed.add(name, message, now - waited, node_time - waited)
        self._just_heard.add(name)
        self._on_message()


def candidate_inputs(node: Node, parameters: Parameters) -> list[Inputs]:
    variants = parameters.preset.variants(parameters.camera_namespace)
    return [_inputs(node, parameters, variant) for variant in variants]


def _inputs(node: Node, parameters: Parameters, preset: Preset) -> Inputs:
    """A remapping goes before the camera's preset."""
    inputs = {}
    for stream, default, transport in (
        ('color', preset.color, parameters.color_transport),
        ('depth', preset.depth, parameters.depth_transport),
    ):
        image, info = f'{stream}/image', f'{stream}/camera_info'
        topic = _remapped(node, image) or node.resolve_topic_name(default)
        base = base_topic(topic)
        inputs[image] = topic if transport == 'raw' else f'{base}/{transport}'
        inputs[info] = _remapped(node, info) or info_topic(base)
    return inputs | {IGNORE: node.resolve_topic_name(IGNORE)}


def _remapped(node: Node, name: str) -> str | None:
    topic = node.resolve_topic_name(name)
    return topic if topic != node.resolve_topic_name(name, only_expand=True) else None


class _StallDetector:
    """Notices when the process stood still: images that queued meanwhile are older than they seem.

    Times are nanoseconds on a steady clock. Call `tick` several times a second.
    """

    def __init__(self, now: int) -> None:
        self._awake = self._stalled = self._drained = now

    def tick(self, now: int) -> None:
        if now - self._awake > STALL:
            self._stalled, self._drained = self._awake, now + DRAIN
        self._awake = now

    def possible_wait(self, now: int) -> int:
        """How long a message that is taken now may have been queued."""
        self.tick(now)
        return now - self._stalled if now < self._drained else 0
