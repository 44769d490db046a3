"""Have DDS deliver images: reliably where a publisher allows it, and through large buffers.

Best effort loses most large images, and a reliable subscriber hears nothing from a best-effort
publisher. Neither will do for every camera, so a subscription matches its publishers.

A Fast DDS publisher's default shared memory, 512 KB, is smaller than one image. Depth then
overwrites colour together with the heartbeats that would have it sent again, and the next heartbeat
is 3 s away. A socket keeps the start of what overflows it, heartbeat included, so the rest is asked
for at once. That holds only while no other stream fills it: each stream gets its own UDP socket.
"""

from __future__ import annotations

import os
import socket
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import Any

from rclpy.node import Node
from rclpy.qos import DurabilityPolicy, QoSProfile, ReliabilityPolicy
from rclpy.subscription import Subscription, SubscriptionEventCallbacks
from rclpy.utilities import get_rmw_implementation_identifier
from sensor_msgs.msg import CameraInfo, CompressedImage, Image

from triathlon_ros.camera.topics import base_topic

QUEUE = 5
Policies = tuple[ReliabilityPolicy, DurabilityPolicy]
RELIABLE = ReliabilityPolicy.RELIABLE, DurabilityPolicy.VOLATILE
BEST_EFFORT = ReliabilityPolicy.BEST_EFFORT, DurabilityPolicy.VOLATILE
# Fast DDS 2 and 3 each read one of these, when a process makes its first node.
PROFILE_VARIABLES = ('FASTRTPS_DEFAULT_PROFILES_FILE', 'FASTDDS_DEFAULT_PROFILES_FILE')
PROFILE_FILES = ('DEFAULT_FASTRTPS_PROFILES.xml', 'DEFAULT_FASTDDS_PROFILES.xml')
# Bytes. The kernel grants no more than its limit, which is 208 KB on most systems.
BUFFER, AMPLE_BUFFER = 16 * 2**20, 4 * 2**20
KERNEL_LIMIT = Path('/proc/sys/net/core/rmem_max')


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


@contextmanager
def image_sockets(streams: Sequence[Collection[str]] | None = None) -> Iterator[None]:
    """Make the process's first node inside this. Settings of the user's own are left as they are.

    Each of `streams` lists the topics that one stream may come on. Without them every subscription
    takes a socket that is never given back, which suits only a short-lived process.
    """
    if not _may_set_profile():
        yield
        return
    with NamedTemporaryFile('w', suffix='.xml') as file:
        file.write(_profile(streams))
        file.flush()
        os.environ.update(dict.fromkeys(PROFILE_VARIABLES, file.name))
        try:
            yield
        finally:
            for name in PROFILE_VARIABLES:
                del os.environ[name]


def request_topic(service: str) -> str:
    return f'rq{service}Request'


def buffer_advice() -> str:
    """Empty unless the kernel keeps the sockets smaller than an image."""
    limit = int(KERNEL_LIMIT.read_text()) if KERNEL_LIMIT.exists() else BUFFER
    if limit >= AMPLE_BUFFER or not _may_set_profile():
        return ''
    return (
        f'The kernel limits a socket to {limit // 1024} KB, which delays large images and loses '
        f'best-effort ones. Run `sudo sysctl -w net.core.rmem_max={BUFFER}`, and restart the node.'
    )


def _may_set_profile() -> bool:
    variables = (*PROFILE_VARIABLES, 'FASTDDS_BUILTIN_TRANSPORTS', 'RMW_FASTRTPS_USE_QOS_FROM_XML')
    is_set = any(map(os.getenv, variables)) or any(Path(name).exists() for name in PROFILE_FILES)
    return not is_set and 'fastrtps' in get_rmw_implementation_identifier()


def _profile(streams: Sequence[Collection[str]] | None) -> str:
    readers = [_EVERY_READER]
    if streams is not None:
        sockets = zip(streams, _free_ports(len(streams)), strict=True)
        ports = {topic: port for topics, port in sockets for topic in topics}
        readers = [_READER.format(topic=topic, port=port) for topic, port in ports.items()]
    loopback_only = os.getenv('ROS_LOCALHOST_ONLY') == '1'
    is_local = loopback_only or os.getenv('ROS_AUTOMATIC_DISCOVERY_RANGE') == 'LOCALHOST'
    return _PROFILE.format(
        buffer=BUFFER,
        interfaces=_LOOPBACK * loopback_only,
        # To stay on this machine, ROS replaces the built-in transports, and their buffer with them.
        transports=_OUR_TRANSPORT * is_local,
        udp_only=_UDP_ONLY * (streams is None),
        readers=''.join(readers),
    )


def _free_ports(count: int) -> list[int]:
    with ExitStack() as stack:
        probes = [stack.enter_context(socket.socket(type=socket.SOCK_DGRAM)) for _ in range(count)]
        for probe in probes:
            probe.bind(('', 0))
        return [probe.getsockname()[1] for probe in probes]


_PROFILE = """<profiles xmlns="http://www.eprosima.com/XMLSchemas/fastRTPS_Profiles">
  <transport_descriptors><transport_descriptor>
    <transport_id>roomy</transport_id><type>UDPv4</type>
    <receiveBufferSize>{buffer}</receiveBufferSize>{interfaces}
  </transport_descriptor></transport_descriptors>
  <participant profile_name="triathlon" is_default_profile="true"><rtps>
    <listenSocketBufferSize>{buffer}</listenSocketBufferSize>{transports}{udp_only}
  </rtps></participant>
  {readers}
</profiles>"""
_LOOPBACK = '<interfaceWhiteList><address>127.0.0.1</address></interfaceWhiteList>'
_OUR_TRANSPORT = '<userTransports><transport_id>roomy</transport_id></userTransports>'
_UDP_ONLY = '<defaultUnicastLocatorList><locator><udpv4/></locator></defaultUnicastLocatorList>'
_READER = """<data_reader profile_name="{topic}"><unicastLocatorList>
  <locator><udpv4><port>{port}</port></udpv4></locator>
</unicastLocatorList></data_reader>"""
_EVERY_READER = """<data_reader profile_name="every" is_default_profile="true">
  <propertiesPolicy><properties><property>
    <name>fastdds.unique_network_flows</name><value>1</value>
  </property></properties></propertiesPolicy>
</data_reader>"""
