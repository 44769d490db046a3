"""Play a bag's camera to a node, at the pace it was recorded."""

from __future__ import annotations

import time
from collections.abc import Iterator
from typing import Any

from rclpy.node import Node

from tools.harness.player import Player, from_bag
from triathlon_ros.camera.bag import CameraBag
from triathlon_ros.frames.decoding import is_compressed
from triathlon_ros.frames.frame import SECOND

MAX_PAUSE = 1.0


def transports(bag: CameraBag) -> dict[str, str]:
    """The parameters that a node needs to hear this bag."""
    return {
        f'{name.partition("/")[0]}_transport': 'compressed'
        for name, image in bag.first_images.items()
        if is_compressed(image)
    }


class BagPlayer(Player):
    def __init__(self, node: Node, namespace: str, bag: CameraBag) -> None:
        images = bag.first_images
        packed = [name for name, image in images.items() if is_compressed(image)]
        topics = {name: f'{name}/compressed' if name in packed else name for name in bag.topics}
        super().__init__(node, namespace, topics, {n: type(from_bag(i)) for n, i in images.items()})
        self._bag = bag

    def play(self) -> Iterator[tuple[str, Any]]:
        """Yields each message once it is sent. The bag pauses while the caller is busy."""
        previous = None
        for name, recorded, message in self._bag.messages():
            if previous is not None:
                due = previous[1] + min((recorded - previous[0]) / SECOND, MAX_PAUSE)
                time.sleep(max(due - time.monotonic(), 0))
            previous = recorded, time.monotonic()
            self.publish({name: from_bag(message)})
            yield name, message
