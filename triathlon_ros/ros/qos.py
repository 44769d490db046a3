"""Subscribe as reliably as a topic's publishers allow.

Best effort loses most large images, and a reliable subscriber hears nothing from a best-effort
publisher. So neither will do for every camera.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from rclpy.node import Node
from rclpy.qos import DurabilityPolicy, QoSProfile, ReliabilityPolicy
from rclpy.subscription import Subscription, SubscriptionEventCallbacks
from sensor_msgs.msg import CameraInfo, CompressedImage, Image

from triathlon_ros.camera.survey import base_topic
from triathlon_ros.ros.fastdds import buffer_advice

QUEUE = 5
Policies = tuple[ReliabilityPolicy, DurabilityPolicy]
RELIABLE = ReliabilityPolicy.RELIABLE, DurabilityPolicy.VOLATILE
BEST_EFFORT = ReliabilityPolicy.BEST_EFFORT, DurabilityPolicy.VOLATILE


class MatchingSubscription:
    """Call `follow` now and then, to keep up with publishers that come and go.

    With `latched`, it also gets what was published before it came. Images must not use that:
    an old one would look as if it had just arrived.
    """

    def __init__(
        self,
        node: Node,
        message_type: type,
        topic: str,
        callback: Callable[[Any], None],
        latched: bool = False,
    ) -> None:
        self._node, self._type, self._topic = node, message_type, topic
        self._callback, self._latched = callback, latched
        self._subscriptions: dict[Policies, Subscription] = {}
        self._publishers: set[bytes] = set()
        self.follow()

    @property
    def has_publisher(self) -> bool:
        return bool(self._publishers)

    def follow(self) -> bool:
        """Whether a publisher has come since the last call."""
        publishers = self._node.get_publishers_info_by_topic(self._topic)
        offers = [each.qos_profile for each in publishers]
        known, self._publishers = self._publishers, {bytes(p.endpoint_gid) for p in publishers}
        if offers or not self._subscriptions:
            self._keep_only(self._policies(offers))
        return bool(self._publishers - known)

    def close(self) -> None:
        self._keep_only(set())

    def _policies(self, offers: Sequence[QoSProfile]) -> set[Policies]:
        reliable = all(offer.reliability == ReliabilityPolicy.RELIABLE for offer in offers)
        live = {RELIABLE if reliable else BEST_EFFORT}
        kept = [offer for offer in offers if offer.durability == DurabilityPolicy.TRANSIENT_LOCAL]
        if not (self._latched and kept):
            return live
        # A publisher that was killed stays listed for a while, beside the one that replaced it.
        history = {(offer.reliability, offer.durability) for offer in kept}
        return history if len(kept) == len(offers) else history | live

    def _keep_only(self, wanted: set[Policies]) -> None:
        for policies in self._subscriptions.keys() - wanted:
            self._node.destroy_subscription(self._subscriptions.pop(policies))
        for policies in wanted - self._subscriptions.keys():
            if policies == BEST_EFFORT and not self._latched and (advice := buffer_advice()):
                self._node.get_logger().warning(
                    f'{self._topic} is best effort. {advice}', once=True
                )
            self._subscriptions[policies] = self._node.create_subscription(
                self._type,
                self._topic,
                self._callback,
                QoSProfile(depth=QUEUE, reliability=policies[0], durability=policies[1]),
                # The default warns that no messages will come, just before `follow` sees to it.
                event_callbacks=SubscriptionEventCallbacks(use_default_callbacks=False),
            )


def subscribe_to_camera(
    node: Node, topics: Mapping[str, str], receive: Callable[[str, Any], None]
) -> dict[str, MatchingSubscription]:
    """`topics` and the result are by input, and `receive` gets the input with each message."""
    subscriptions = {}
    for name, topic in topics.items():
        is_info = name.endswith('camera_info')
        kind = CameraInfo if is_info else Image if topic == base_topic(topic) else CompressedImage
        callback = partial(receive, name)
        subscriptions[name] = MatchingSubscription(node, kind, topic, callback, is_info)
    return subscriptions
