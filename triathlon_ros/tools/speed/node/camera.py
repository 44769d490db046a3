"""The camera that the node is timed with."""

from __future__ import annotations

import time

from triathlon_ros.engines import Size
from triathlon_ros.ros.conversions import time_from
from triathlon_ros.ros.messages import image_message
from triathlon_ros.tools.harness.player import Player, camera_messages
from triathlon_ros.tools.speed.subjects import camera_frame

RATE = 30


class Camera:
    """It sends rgb8 and 16-bit depth, as most drivers do."""

    def __init__(self, player: Player, size: Size) -> None:
        self._player, self.frame = player, camera_frame(size)
        self._messages = camera_messages(self.frame)
        assert self.frame.depth is not None
        millimetres, header = (
            (self.frame.depth * 1000).astype('u2'),
            self._messages['color/image'].header,
        )
        self._messages['depth/image'] = image_message(millimetres, '16UC1', header)

    def shoot(self) -> int:
        """Gives the frame's stamp."""
        stamp = time.time_ns()
        for message in self._messages.values():
            message.header.stamp = time_from(stamp)
        self._player.publish(self._messages)
        return stamp

    def stream(self, seconds: float) -> None:
        start = time.monotonic()
        for index in range(round(seconds * RATE)):
            time.sleep(max(start + index / RATE - time.monotonic(), 0))
            self.shoot()
