"""A client that keeps asking, and checks each reply."""

from __future__ import annotations

import random
import threading
import time
from collections import Counter
from typing import Any

from triathlon_ros.errors import Overdue
from triathlon_ros.frames.frame import Box
from triathlon_ros.frames.stamps import SECOND, stamp_of
from triathlon_ros.ros.conversions import roi_message, status_name, time_from
from triathlon_ros.tasks.catalog import SHIPPED, find_task
from triathlon_ros.tasks.kinds import KINDS
from triathlon_ros.tasks.task_file import read_task
from triathlon_ros.tools.harness.caller import Caller
from triathlon_ros.tools.soak import swapper
from triathlon_ros.tools.soak.camera import UnrulyCamera

MAX_FRAME_AGE = 1.0
# The node counts a frame's age from its arrival, and we only know when it was sent.
TRANSIT = 0.1
MEAN_PAUSE = 0.5
BOX = Box(80, 70, 500, 370)


class Planner:
    def __init__(self, seed: int, camera: UnrulyCamera, swaps: swapper.Swapper) -> None:
        self._random, self._camera, self._swaps = random.Random(seed), camera, swaps
        self._tasks = {name: read_task(find_task(name)).info for name in SHIPPED}
        self.statuses: Counter[str] = Counter()
        self.faults: Counter[str] = Counter()
        self.oldest_frame = 0.0

    def run(self, caller: Caller, stop: threading.Event) -> None:
        while not stop.wait(self._random.uniform(0, 2 * MEAN_PAUSE)):
            name = self._random.choice([*SHIPPED, swapper.NAME])
            kind = self._tasks[name].kind if name in self._tasks else 'scene'
            fields: dict[str, Any] = {'roi': roi_message(BOX)} if KINDS[kind].takes_box else {}
            version, asked = self._swaps.loaded, time.time_ns()
            not_before = asked if self._random.random() < 0.25 else 0
            try:
                reply = caller.ask(kind, task=name, not_before=time_from(not_before), **fields)
            except Overdue:
                self.faults['unanswered'] += 1
                continue
            self.statuses[status_name(reply)] += 1
            if status_name(reply) in ('FAILED', 'UNKNOWN_TASK', 'NOT_ACTIVE', 'BAD_REQUEST'):
                self.faults['unexpected status'] += 1
            if reply.modality:
                given = reply.detections if KINDS[kind].detects else reply.hypotheses
                self._check_frame(stamp_of(reply), asked, not_before)
                self._check_labels({each.label for each in given}, name, version)

    def _check_frame(self, stamp: int, asked: int, not_before: int) -> None:
        age = (asked - stamp) / SECOND
        self.oldest_frame = max(self.oldest_frame, age)
        self.faults['from a stale frame'] += age > MAX_FRAME_AGE + TRANSIT or stamp < not_before
        self.faults['from a bad frame'] += stamp in self._camera.bad_stamps

    def _check_labels(self, labels: set[str], name: str, first_version: int) -> None:
        if name in self._tasks:
            allowed = [set(self._tasks[name].labels)]
        else:
            allowed = [
                {f'{version} {label}' for label in self._tasks['scene'].labels}
                for version in range(first_version, self._swaps.begun + 1)
            ]
        self.faults['from the wrong task'] += not any(labels <= each for each in allowed)
