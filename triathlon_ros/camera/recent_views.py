"""The camera's last few different views, for questions about the place."""

from __future__ import annotations

from dataclasses import dataclass, replace

import cv2
import numpy as np

from triathlon_ros.camera.capture import Capture
from triathlon_ros.camera.feed import captured
from triathlon_ros.camera.pairing import Arrival
from triathlon_ros.frames.frame import SECOND, Frame
from triathlon_ros.recognition.multiview import ViewSignature
from triathlon_ros.tasks.question import MAX_VIEWS

# A robot can be in another room after this.
MAX_AGE = 15 * SECOND
# Views are kept about this wide: enough for a scene's stream, and under a megabyte each.
WIDTH = 320


@dataclass(frozen=True)
class _View:
    frame: Frame
    signature: ViewSignature
    arrival: Arrival


class RecentViews:
    """For one thread. `now` is on the steady clock."""

    def __init__(self) -> None:
        self._views: list[_View] = []  # newest first

    def note(self, capture: Capture, now: int, node_time: int) -> None:
        frame = capture.frame(with_depth=False)
        signature, last = ViewSignature(frame), next(iter(self._views), None)
        # A camera that stands still costs no more than this check, but its view must not expire.
        if last and signature.is_like(last.signature) and now - last.arrival.arrived < MAX_AGE / 3:
            return
        arrival = Arrival(None, frame.stamp, now, node_time)
        view = _View(_shrunk(capture.frame()), signature, arrival)
        others = [each for each in self._views if not signature.is_like(each.signature)]
        self._views = [view, *others][:MAX_VIEWS]

    def before(self, frame: Frame, now: int, not_before: int) -> list[Frame]:
        """Newest first."""
        return [
            view.frame
            for view in self._views
            if now - view.arrival.arrived <= MAX_AGE
            and view.frame.frame_id == frame.frame_id
            and (not not_before or captured(view.arrival, not_before) >= not_before)
        ]


def _shrunk(frame: Frame) -> Frame:
    scale, depth, intrinsics = min(WIDTH / frame.size[0], 1), frame.depth, frame.intrinsics
    width, height = np.maximum(np.rint(np.multiply(frame.size, scale)), 1).astype(int).tolist()
    color = cv2.resize(frame.color, (width, height), interpolation=cv2.INTER_AREA)
    if depth is not None:
        depth = cv2.resize(depth, (width, height), interpolation=cv2.INTER_NEAREST_EXACT)
    intrinsics = intrinsics and intrinsics.scaled(width / frame.size[0], height / frame.size[1])
    return replace(frame, color=color, depth=depth, intrinsics=intrinsics).read_only()
