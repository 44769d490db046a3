"""A node that is asked, through the client, to find things in its camera's frame."""

from __future__ import annotations

import os
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from tools.harness.caller import TIMEOUT
from tools.harness.camera import Camera
from tools.harness.node_process import NodeProcess
from tools.harness.player import Player
from tools.speed.finding import Finder
from tools.speed.node.served import keep_ros_local
from triathlon_ros.frames.frame import Frame
from triathlon_ros.ros.client import TriathlonClient
from triathlon_ros.ros.conversions import time_from
from triathlon_ros.ros.standalone import standalone_node
from triathlon_ros.tasks.answer import Outcome
from triathlon_ros.tasks.question import Question

# For the node to take a frame in, and so that no colour image can pair with the last one's depth.
ARRIVAL = 0.06


class OnTheNode:
    def __init__(self, player: Player, client: TriathlonClient) -> None:
        self._player, self._client = player, client

    def show(self, frame: Frame) -> None:
        self._stamp = Camera(self._player, frame).shoot()
        time.sleep(ARRIVAL)

    def ask(self, question: Question) -> Outcome:
        return self._client.answer(None, [question], not_before=time_from(self._stamp))[0]


@contextmanager
def started(backbone: Path | None, device: str, tasks: Sequence[str | Path]) -> Iterator[Finder]:
    keep_ros_local()
    namespace = f'/speed_{os.getpid()}_{time.monotonic_ns()}'
    settings = {'device': device, 'backbone': str(backbone or ''), 'frame_timeout': 10}
    with (
        NodeProcess(namespace, None, tasks=[*tasks], **settings) as server,
        standalone_node('speed', namespace) as node,
        Player(node, namespace) as player,
        TriathlonClient(node, timeout=TIMEOUT) as client,
    ):
        server.wait_for()
        player.wait_for_listener()
        yield OnTheNode(player, client)
