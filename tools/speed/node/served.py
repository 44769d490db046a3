"""Start nodes with the shipped tasks, and measure them from this process."""

from __future__ import annotations

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rclpy.node import Node
from sensor_msgs.msg import CompressedImage

from tools.harness.caller import Caller
from tools.harness.camera import RATE, Camera
from tools.harness.node_process import NodeProcess
from tools.harness.player import Player
from tools.speed import subjects
from tools.speed.node import idle, rounds, streamed
from tools.speed.report import Figure
from triathlon_ros.camera.topics import INPUTS
from triathlon_ros.ros.standalone import standalone_node
from triathlon_ros.tasks.backbone import load_backbone
from triathlon_ros.toolbox import Toolbox

TRANSPORTS = {'color': 'compressed', 'depth': 'compressedDepth'}


@dataclass(frozen=True)
class Started:
    name: str
    server: NodeProcess
    caller: Caller
    player: Player
    camera: Camera
    seconds: float
    megabytes: float


def keep_ros_local() -> None:
    """Its camera and its nodes are nothing that a robot on the network should see."""
    os.environ['ROS_AUTOMATIC_DISCOVERY_RANGE'] = 'LOCALHOST'
    if os.environ.get('ROS_DISTRO') == 'humble':
        os.environ['ROS_LOCALHOST_ONLY'] = '1'


def measure(backbone: Path | None, device: str, turns: int) -> list[Figure]:
    keep_ros_local()
    settings: dict[str, Any] = {'device': device, 'backbone': str(backbone or '')}
    with standalone_node('speed') as node:
        with started(node, precision='fp32', **settings) as dedicated:
            pass
        with started(node, **settings) as ours:
            figures = idle.measure(ours.server, ours.camera, seconds=turns)
            settled = subjects.resident_megabytes(ours.server.process.pid)
            toolbox, weights = Toolbox(subjects.SERVED, device, backbone), load_backbone(backbone)
            figures += rounds.measure(ours.caller, ours.player, toolbox, weights, device, turns)
            figures += streamed.measure(node, ours.name, ours.camera, turns)
    if device != 'cpu':
        return [
            Figure('from start to ready', ours.seconds, 's'),
            Figure('resident', settled, 'MB'),
            *figures,
        ]
    return [
        Figure('from start to ready', ours.seconds, 's', at_most=2),
        Figure('resident', settled, 'MB', at_most=400),
        Figure('resident with a dedicated fp32 session a stream', dedicated.megabytes, 'MB'),
        Figure('our memory, over that', ours.megabytes / dedicated.megabytes, 'x', at_most=1),
        *figures,
    ]


@contextmanager
def started(node: Node, is_compressed: bool = False, **parameters: Any) -> Iterator[Started]:
    """A node that has a second of frames in its history, and has answered about the last."""
    start, namespace = time.monotonic(), f'/speed_{os.getpid()}_{time.monotonic_ns()}'
    name, transports = f'{namespace}/triathlon', TRANSPORTS if is_compressed else {}
    parameters |= {f'{stream}_transport': each for stream, each in transports.items()}
    images = {f'{stream}/image': f'{stream}/image/{each}' for stream, each in transports.items()}
    topics, types = {n: images.get(n, n) for n in INPUTS}, dict.fromkeys(images, CompressedImage)
    with NodeProcess(namespace, None, stream_rate=RATE, **parameters) as server:
        server.wait_for()
        seconds = time.monotonic() - start
        with Player(node, namespace, topics, types) as player, Caller(node, name) as caller:
            player.wait_for_listener()
            camera = Camera(player, subjects.camera_frame(subjects.SIZES[0]), is_compressed)
            camera.stream(1)
            first = rounds.Round(caller, camera)
            first.show()
            first.ask()
            megabytes = subjects.resident_megabytes(server.process.pid)
            yield Started(name, server, caller, player, camera, seconds, megabytes)
