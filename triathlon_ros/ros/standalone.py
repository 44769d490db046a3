"""A node with its own context, for the commands that listen or talk to a running system."""

from __future__ import annotations

import os
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import rclpy
from rclpy.context import Context
from rclpy.exceptions import InvalidHandle
from rclpy.executors import SingleThreadedExecutor
from rclpy.node import Node
from rclpy.signals import SignalHandlerOptions
from sensor_msgs.msg import CameraInfo, CompressedImage, Image

from triathlon_ros.camera.doctor import Heard
from triathlon_ros.camera.feed import CameraFeed, FeedSettings
from triathlon_ros.camera.pairing import HISTORY, PATIENCE, Arrival
from triathlon_ros.camera.topics import IMAGE_TYPES, INFO_TYPE, base_topic
from triathlon_ros.frames.frame import SECOND, stamp_of
from triathlon_ros.ros.transport import MatchingSubscription, image_sockets, subscribe_to_camera

# Seconds. Participants announce themselves every three, and an announcement can get lost.
DISCOVERY = 8.0
TYPES = dict(zip((*IMAGE_TYPES, INFO_TYPE), (Image, CompressedImage, CameraInfo), strict=True))


@contextmanager
def standalone_node(name: str, namespace: str = '') -> Iterator[Node]:
    """A thread runs its callbacks."""
    context = Context()
    rclpy.init(args=[], context=context, signal_handler_options=SignalHandlerOptions.NO)
    node = Node(name, context=context, namespace=namespace, start_parameter_services=False)
    executor, stop = SingleThreadedExecutor(context=context), threading.Event()
    executor.add_node(node)

    def run() -> None:
        while not stop.is_set():
            # Another thread may destroy a subscription while this one is about to wait for it.
            with suppress(InvalidHandle):
                executor.spin_once(0.2)

    thread = threading.Thread(target=run, daemon=True)
    thread.start()
    try:
        yield node
    finally:
        stop.set()
        thread.join()
        executor.shutdown()
        node.destroy_node()
        context.shutdown()


@contextmanager
def listening_node() -> Iterator[Node]:
    """Keep to one: a node made just after another has gone can take many seconds to be found."""
    with image_sockets(), standalone_node(f'triathlon_listener_{os.getpid()}') as node:
        yield node


def listen(node: Node, seconds: float) -> Heard:
    """To every camera topic, for `seconds` from the first image."""
    heard, subscriptions, found = Heard(), {}, False
    end = time.monotonic() + DISCOVERY
    while (now := time.monotonic()) < end:
        if not found and heard.last_images():
            found, end = True, now + seconds
        for topic, kind in _camera_topics(node).items():
            if topic not in subscriptions:
                is_info = kind is CameraInfo
                seen = (heard.infos if is_info else heard.images)[topic] = deque(maxlen=HISTORY)
                keep = _keeper(node, seen)
                subscriptions[topic] = MatchingSubscription(node, kind, topic, keep, is_info)
            subscriptions[topic].follow()
        time.sleep(0.25)
    for subscription in subscriptions.values():
        subscription.close()
    return heard


def newest_color_images(
    node: Node, topics: dict[str, str], settings: FeedSettings
) -> Iterator[tuple[Arrival, CameraFeed]]:
    """The newest image whose depth has had time to come. What a slow caller misses is dropped."""
    feed, waiting = CameraFeed(settings), deque[Arrival](maxlen=HISTORY)
    feed.advertised, last = frozenset(topics), time.monotonic()

    def keep(name: str, message: Any) -> None:
        arrival = feed.add(name, message, time.monotonic_ns())
        if name == 'color/image':
            waiting.append(arrival)

    subscriptions = subscribe_to_camera(node, topics, keep).values()
    while time.monotonic() < last + DISCOVERY:
        time.sleep(PATIENCE / SECOND)
        for subscription in subscriptions:
            subscription.follow()
        due = [each for each in [*waiting] if time.monotonic_ns() - each.arrived > PATIENCE]
        if due and due[-1].arrived / SECOND > last:
            last = due[-1].arrived / SECOND
            yield due[-1], feed


def _camera_topics(node: Node) -> dict[str, type]:
    published = {
        topic: TYPES[types[0]]
        for topic, types in node.get_topic_names_and_types()
        # The node's debug image is no camera, and listening to it would set the node to work.
        if types[0] in TYPES and node.count_publishers(topic) and not topic.endswith('/debug_image')
    }
    # Listening to a compressed topic makes the driver compress, so the raw one is preferred.
    return {
        topic: kind
        for topic, kind in published.items()
        if base_topic(topic) == topic or base_topic(topic) not in published
    }


def _keeper(node: Node, seen: deque[Arrival]) -> Callable[[Any], None]:
    def keep(message: Any) -> None:
        node_time = node.get_clock().now().nanoseconds
        seen.append(Arrival(message, stamp_of(message), time.monotonic_ns(), node_time))

    return keep
