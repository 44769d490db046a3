"""Listen to what the node streams. It must go on, from new frames, and the boat keep its id."""

from __future__ import annotations

import time
from functools import partial

from rclpy.node import Node
from visualization_msgs.msg import MarkerArray

from tools.soak.camera import OUTAGE
from tools.soak.findings import BOAT, Findings
from triathlon_ros.frames.frame import stamp_of
from triathlon_ros.msg import Detections

PARAMETERS = {'stream_tasks': [BOAT, 'tabletop'], 'stream_rate': 4}
TOPICS = ('tracked', 'detect')
# Seconds. An answer's age here includes working it out, and a restart takes a new discovery.
MAX_AGE, MAX_SILENCE = 1.5, OUTAGE + 3


class Watcher:
    def __init__(self, node: Node, target: str, findings: Findings) -> None:
        self._findings, self._id = findings, 0
        self._stamps = dict.fromkeys(TOPICS, 0)
        self._heard = dict[str, float]()
        for topic in TOPICS:
            node.create_subscription(Detections, f'{target}/{topic}', partial(self._take, topic), 1)
        node.create_subscription(MarkerArray, f'{target}/markers', lambda _: None, 1)

    def check_silence(self) -> None:
        now = time.monotonic()
        silence = now - min([now, *self._heard.values()])
        self._findings.check_seconds("a topic's silence", silence, MAX_SILENCE)

    def _take(self, topic: str, result: Detections) -> None:
        if not result.modality:
            return
        findings, stamp = self._findings, stamp_of(result)
        findings.count(f'answers on ~/{topic}')
        findings.check_frame("a streamed frame's age", result, time.time_ns(), MAX_AGE)
        findings.check('a frame streamed again', stamp <= self._stamps[topic], topic)
        self._stamps[topic] = stamp
        if topic != 'tracked' or result.detections:
            self._heard[topic] = time.monotonic()
        for found in result.detections if topic == 'tracked' else ():
            findings.check('changes of id', self._id not in (0, found.id), found.id)
            self._id = found.id
