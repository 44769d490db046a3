"""What the soak has seen, and the checks that replies and topics share."""

from __future__ import annotations

import math
import sys
import threading
import time
from collections import Counter
from typing import Any

from tools.soak.camera import UnrulyCamera
from triathlon_ros.frames.frame import SECOND, stamp_of
from triathlon_ros.ros.conversions import xyz

BOAT = 'tugboat'
MAX_ERROR = 0.02  # metres
MAX_TOLD = 10  # of each fault


class Findings:
    """A fault is told at once, and the run goes on."""

    def __init__(self, camera: UnrulyCamera) -> None:
        self._camera, self._lock, self._start = camera, threading.Lock(), time.monotonic()
        self.counts: Counter[str] = Counter()
        self.faults: Counter[str] = Counter()
        self.longest: dict[str, float] = {}

    def tell(self, text: str) -> None:
        print(f'minute {(time.monotonic() - self._start) / 60:.1f}: {text}', file=sys.stderr)

    def count(self, name: str) -> None:
        with self._lock:
            self.counts[name] += 1

    def check(self, fault: str, is_found: bool, detail: object = '') -> None:
        with self._lock:
            self.faults[fault] += is_found
            if is_found and self.faults[fault] <= MAX_TOLD:
                self.tell(f'{fault}: {detail}')

    def check_seconds(self, name: str, seconds: float, limit: float) -> None:
        with self._lock:
            self.longest[name] = max(self.longest.get(name, 0), round(seconds, 3))
        self.check(f'{name} over {limit:g} s', seconds > limit, f'{seconds:.2f} s')

    def check_frame(self, name: str, answer: Any, now: int, limit: float) -> None:
        """Of an answer that looked at one of the camera's frames."""
        stamp = stamp_of(answer)
        self.check_seconds(name, (now - stamp) / SECOND, limit)
        self.check('from a bad frame', stamp in self._camera.bad_stamps, answer.task)
        for found in answer.detections if answer.task == BOAT else ():
            self.count('poses of the boat')
            error = math.dist(xyz(found.follow_up[0].pose.position), self._camera.boat_at[stamp])
            self.check('the boat in the wrong place', error > MAX_ERROR, f'by {error:.3f} m')
