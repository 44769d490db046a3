"""Play the rendered sequence to and fro before a node, and listen to what it tracks."""

from __future__ import annotations

import os
import statistics
import time
from collections.abc import Iterator
from itertools import cycle, islice
from pathlib import Path
from tempfile import TemporaryDirectory

from tools.harness.camera import RATE, Camera
from tools.harness.node_process import NodeProcess
from tools.harness.player import Player
from tools.sequences import Shot
from tools.speed.node.served import keep_ros_local
from tools.speed.report import Figure
from tools.speed.tracking import staged
from triathlon_ros.errors import TriathlonError
from triathlon_ros.frames.frame import stamp_of
from triathlon_ros.msg import Detections
from triathlon_ros.ros.standalone import standalone_node

MAX_WAIT = 60  # seconds, for the first search


def measure(backbone: Path | None, device: str, seconds: int) -> list[Figure]:
    with TemporaryDirectory() as name:
        return _played(*staged(Path(name), backbone, RATE), backbone, device, seconds)


def _played(
    task: Path, shots: list[Shot], backbone: Path | None, device: str, seconds: int
) -> list[Figure]:
    keep_ros_local()
    namespace, heard = f'/speed_{os.getpid()}_tracking', list[tuple[float, int]]()
    settings = {'device': device, 'backbone': str(backbone or ''), 'stream_rate': 120}

    def hear(result: Detections) -> None:
        heard.append(((time.time_ns() - stamp_of(result)) / 1e6, len(result.detections)))

    with (
        standalone_node('speed') as node,
        NodeProcess(namespace, None, tasks=[task], **settings) as server,
        Player(node, namespace) as player,
    ):
        server.wait_for()
        node.create_subscription(Detections, f'{namespace}/triathlon/tracked', hear, RATE)
        player.wait_for_listener()
        cameras = [Camera(player, shot.frame) for shot in shots]
        film = cycle(cameras + cameras[::-1])
        for _ in range(MAX_WAIT):
            _play(film, 1)
            if any(count for _, count in heard):
                break
        heard.clear()
        _play(film, seconds)
        results = [(delay, count) for delay, count in heard if count]
    if not results:
        raise TriathlonError(f'the node tracked nothing:\n{server.log}')
    delays, counts = zip(*results, strict=True)
    share = statistics.median(delay / count for delay, count in results)
    return [
        Figure(f'results a second, of {RATE} frames', len(results) / seconds, 'Hz'),
        Figure('poses in a result', statistics.mean(counts), ''),
        Figure('from an image to its result, p50', statistics.median(delays), 'ms'),
        Figure('that, for each of its poses', share, 'ms', at_most=10),
    ]


def _play(film: Iterator[Camera], seconds: int) -> None:
    start = time.monotonic()
    for index, camera in enumerate(islice(film, seconds * RATE), 1):
        camera.shoot()
        time.sleep(max(start + index / RATE - time.monotonic(), 0))
