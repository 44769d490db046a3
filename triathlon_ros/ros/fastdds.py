"""Make Fast DDS deliver images from a publisher that has its default settings.

Such a publisher's shared memory, 512 KB, is smaller than one image. Depth then overwrites colour
together with the heartbeats that would have it sent again, and the next heartbeat is 3 s away.
A socket keeps the start of what overflows it, heartbeat included, so the rest is asked for at once.
That holds only while no other stream fills it: each stream gets a UDP socket of its own.
"""

from __future__ import annotations

import os
import socket
from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import NamedTemporaryFile

from rclpy.utilities import get_rmw_implementation_identifier

# Fast DDS 2 and 3 each read one of these, when a process makes its first node.
PROFILE_VARIABLES = ('FASTRTPS_DEFAULT_PROFILES_FILE', 'FASTDDS_DEFAULT_PROFILES_FILE')
PROFILE_FILES = ('DEFAULT_FASTRTPS_PROFILES.xml', 'DEFAULT_FASTDDS_PROFILES.xml')
# Bytes. The kernel grants no more than its limit, which is 208 KB on most systems.
BUFFER, AMPLE_BUFFER = 16 * 2**20, 4 * 2**20
KERNEL_LIMIT = Path('/proc/sys/net/core/rmem_max')


@contextmanager
def image_sockets(streams: Sequence[Collection[str]] | None = None) -> Iterator[None]:
    """Make the process's first node inside this. Settings of the user's own are left as they are.

    Each of `streams` lists the topics that one stream may come on. Without them every subscription
    takes a socket that is never given back, which suits only a short-lived process.
    """
    if not _is_ours_to_set():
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
    if limit >= AMPLE_BUFFER or not _is_ours_to_set():
        return ''
    return (
        f'The kernel limits a socket to {limit // 1024} KB, which delays large images and loses '
        f'best-effort ones. Run `sudo sysctl -w net.core.rmem_max={BUFFER}`, and restart the node.'
    )


def _is_ours_to_set() -> bool:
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
