"""A 640x480 camera at 30 Hz that sends bad frames, restarts, freezes and loses depth."""

from __future__ import annotations

import itertools
import threading
import time
from collections import Counter
from collections.abc import Iterator
from typing import Any

import cv2
import numpy as np
from rclpy.node import Node
from rclpy.qos import QoSProfile, qos_profile_sensor_data

from tools.demo.shots import MOTORCYCLE_CAMERA, motorcycle_shot
from tools.harness.camera import RATE, driver_messages
from tools.harness.player import Player
from triathlon_ros.camera.topics import INPUTS
from triathlon_ros.frames.files import MILLIMETRE
from triathlon_ros.frames.frame import Frame
from triathlon_ros.rendering.mesh import Light, Mesh, Placement, looking_from, render
from triathlon_ros.rendering.tugboat import tugboat
from triathlon_ros.ros.conversions import image_message, time_from

SIZE = (640, 480)
# Seconds; long enough for the last frame to go stale.
OUTAGE = 2.5
BAD_EVERY = 50
# The boat goes to and fro in a corner, so that an answer that has frozen is in the wrong place.
BOAT_PLACES = [np.array([x, 0.13, 0.9]) for x in np.linspace(0.13, 0.19, 7)]
FRAMES_A_PLACE = 15

Messages = dict[str, Any]


class UnrulyCamera:
    """It works well for `spell` seconds between outages."""

    def __init__(self, node: Node, namespace: str, spell: float) -> None:
        self._node, self._namespace, self._spell = node, namespace, spell
        self.counts: Counter[str] = Counter()
        self.bad_stamps: set[int] = set()
        self.boat_at: dict[int, np.ndarray] = {}  # its origin, by stamp
        boat, turn = Mesh(tugboat(), MILLIMETRE), looking_from(0.9, 0.5)
        self._boats, room = [Placement(boat, turn, place) for place in BOAT_PLACES], _room()
        self.frames = [render(room, each, Light())[0] for each in self._boats]
        self._good, self._place = [*map(driver_messages, self.frames)], 0
        self._route = _to_and_fro(len(BOAT_PLACES))
        color, header = self.frames[0].color, self._good[0]['color/image'].header
        truncated, unknown, cramped = (image_message(color, 'rgb8', header) for _ in range(3))
        truncated.data, unknown.encoding, cramped.step = truncated.data[:1000], 'rgb9', 7
        self._bad = itertools.cycle([truncated, unknown, cramped])

    def run(self, stop: threading.Event) -> None:
        for qos in itertools.cycle([QoSProfile(depth=5), qos_profile_sensor_data]):
            with Player(self._node, self._namespace, qos=dict.fromkeys(INPUTS, qos)) as player:
                for name, seconds, shots in self._programme():
                    for _ in _ticks(seconds, stop):
                        player.publish(next(shots))
                    if stop.is_set():
                        return
                    self.counts[name] += 1
            if stop.wait(OUTAGE):
                return
            self.counts['camera restarts'] += 1

    def _programme(self) -> Iterator[tuple[str, float, Iterator[Messages]]]:
        good = 'good spells', self._spell, self._moving()
        yield good
        yield 'camera freezes', OUTAGE, itertools.repeat(self._stamped(self._good[self._place]))
        yield good
        color = {name: each for name, each in self._good[self._place].items() if 'color' in name}
        yield 'losses of depth', OUTAGE, map(self._stamped, itertools.repeat(color))
        yield good

    def _moving(self) -> Iterator[Messages]:
        for place in self._route:
            self._place = place
            is_bad = (self.counts['frames sent'] + 1) % BAD_EVERY == 0
            flaw = {'color/image': next(self._bad)} if is_bad else {}
            yield self._stamped(self._good[self._place] | flaw, is_bad)

    def _stamped(self, messages: Messages, is_bad: bool = False) -> Messages:
        stamp = time.time_ns()
        self.counts.update({'frames sent': 1, 'bad frames': is_bad})
        self.boat_at[stamp] = self._boats[self._place].translation
        if is_bad:
            self.bad_stamps.add(stamp)
        for message in messages.values():
            message.header.stamp = time_from(stamp)
        return messages


def _room() -> Frame:
    real = motorcycle_shot().frame
    assert real.depth is not None
    depth = cv2.resize(real.depth, SIZE, interpolation=cv2.INTER_NEAREST)
    intrinsics = MOTORCYCLE_CAMERA.scaled(SIZE[0] / real.size[0], SIZE[1] / real.size[1])
    return Frame(cv2.resize(real.color, SIZE), depth, intrinsics)


def _to_and_fro(places: int) -> Iterator[int]:
    route = [*range(places - 1), *range(places - 1, 0, -1)]
    return itertools.cycle(np.repeat(route, FRAMES_A_PLACE).tolist())


def _ticks(seconds: float, stop: threading.Event) -> Iterator[None]:
    due = time.monotonic()
    end = due + seconds
    while time.monotonic() < end and not stop.wait(max(due - time.monotonic(), 0)):
        due = max(due + 1 / RATE, time.monotonic() - 1 / RATE)
        yield
