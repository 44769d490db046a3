"""A camera that shows one frame, stamped anew each time."""

from __future__ import annotations

import array
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import cv2
from sensor_msgs.msg import CompressedImage
from std_msgs.msg import Header

from tools.harness.player import Player, camera_messages
from triathlon_ros.frames.decoding import DEPTH_HEADER
from triathlon_ros.frames.files import to_millimetres
from triathlon_ros.frames.frame import Frame
from triathlon_ros.ros.conversions import image_message, time_from

RATE, FRAME_ID = 30, 'camera'


def driver_messages(frame: Frame, is_compressed: bool = False) -> dict[str, Any]:
    """rgb8 and 16-bit depth, as most drivers send them; compressed, as JPEG and PNG."""
    messages = camera_messages(replace(frame, frame_id=FRAME_ID))
    header = messages['color/image'].header
    if is_compressed:
        jpeg = cv2.imencode('.jpg', frame.color[..., ::-1])[1].tobytes()
        messages['color/image'] = _compressed(header, 'rgb8; jpeg compressed bgr8', jpeg)
    if frame.depth is None:
        return messages
    millimetres = to_millimetres(frame.depth)
    if is_compressed:
        png = bytes(DEPTH_HEADER.size) + cv2.imencode('.png', millimetres)[1].tobytes()
        return messages | {'depth/image': _compressed(header, '16UC1; compressedDepth', png)}
    return messages | {'depth/image': image_message(millimetres, '16UC1', header)}


class Camera:
    def __init__(self, player: Player, frame: Frame, is_compressed: bool = False) -> None:
        self._player, self._is_compressed = player, is_compressed
        self.show(frame)

    def show(self, frame: Frame) -> None:
        self.frame, self._messages = frame, driver_messages(frame, self._is_compressed)

    def shoot(self) -> int:
        """Gives the frame's stamp."""
        stamp, messages = time.time_ns(), self._messages
        for message in messages.values():
            message.header.stamp = time_from(stamp)
        self._player.publish(messages)
        return stamp

    def stream(self, seconds: float) -> None:
        start = time.monotonic()
        for index in range(round(seconds * RATE)):
            time.sleep(max(start + index / RATE - time.monotonic(), 0))
            self.shoot()

    @contextmanager
    def running(self, rate: float) -> Iterator[int]:
        """It shoots on meanwhile, so a lost image costs one period. Gives the first stamp."""
        stop, first = threading.Event(), self.shoot()

        def run() -> None:
            while not stop.wait(1 / rate):
                self.shoot()

        thread = threading.Thread(target=run)
        thread.start()
        try:
            yield first
        finally:
            stop.set()
            thread.join()


def _compressed(header: Header, form: str, data: bytes) -> CompressedImage:
    return CompressedImage(header=header, format=form, data=array.array('B', data))
