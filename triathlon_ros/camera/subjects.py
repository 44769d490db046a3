"""Where the recorded object is in each frame. None means that it isn't surely there."""

from __future__ import annotations

from contextlib import suppress

import numpy as np

from triathlon_ros.datasets.box_tracker import BoxTracker, share_colors
from triathlon_ros.errors import BadFrame
from triathlon_ros.frames.crop import color_inside
from triathlon_ros.frames.frame import Box, Frame
from triathlon_ros.frames.stamps import SECOND
from triathlon_ros.tasks.answer import Answer, Detection
from triathlon_ros.tasks.middle import FINDER, central_object, with_its_parts
from triathlon_ros.toolbox import Toolbox
from triathlon_ros.tracking.tracker import Tracker

# Out of sight for longer, a thing may have been changed for one that looks like it.
MAX_UNSEEN, MIN_MISSES = SECOND, 2
# Of its longest side. Beyond this, a hand or a neighbour has joined it, or hides most of it.
MAX_GROWTH = 1.4
EDGE = 2  # pixels
CORE = 0.7  # of a box's sides: the part that shows little of the table


class BoxFollower:
    """The box marks it in the first frame. It may be anything, and needs no depth."""

    def __init__(self, box: Box) -> None:
        self._box = box
        self._tracker: BoxTracker | None = None

    def __call__(self, frame: Frame) -> Box | None:
        if self._tracker:
            return self._tracker.find(frame.color)
        box = frame.checked_box(self._box).clipped(*frame.size)
        self._tracker = BoxTracker(frame.color, box)
        return box


class TabletopFollower:
    """The one nearest the middle, followed by its id. Once it is lost, no other takes its place."""

    def __init__(self, toolbox: Toolbox) -> None:
        self._tracker = Tracker(toolbox, FINDER)
        self.first: Detection | None = None
        self.is_lost = False
        self._ids = set[int]()  # of it and its parts, which come and go as it turns
        self._length, self._last_stamp, self._misses = 0.0, 0, 0
        self._last_crop = np.zeros((0, 0, 3), np.uint8)

    def __call__(self, frame: Frame) -> Box | None:
        if self.is_lost:
            return None
        found = self._tracker.update(frame)
        if self.first is None:
            if not (thing := self._chosen(frame, found)):
                return None
            self.first, self._last_stamp, self._last_crop = (
                thing,
                frame.stamp,
                _core(thing.box, frame),
            )
            self._ids = {thing.id}
        wholes = {each.id: with_its_parts(each, found) for each in found.detections or ()}
        same = (whole for id, whole in wholes.items() if id in self._ids)
        thing = next((t for t in same if found.recognized and self._is_it(t, frame)), None)
        is_late = frame.stamp - self._last_stamp > MAX_UNSEEN and self._misses >= MIN_MISSES
        self.is_lost = is_late or not any(map(self._tracker.remembers, self._ids))
        if thing is None or self.is_lost:
            self._misses += 1
            return None
        self._last_stamp, self._misses, self._last_crop = frame.stamp, 0, _core(thing.box, frame)
        self._ids |= {id for id, whole in wholes.items() if whole.id == thing.id}
        return None if _is_cut_off(thing.box, frame) else thing.box

    def _chosen(self, frame: Frame, found: Answer) -> Detection | None:
        """As `teach` chooses, if the tracker has an id for it and it shows whole."""
        with suppress(BadFrame):
            thing = central_object(self._tracker.toolbox.observe(frame), found)
            if thing.id and not _is_cut_off(thing.box, frame):
                return thing
        return None

    def _is_it(self, thing: Detection, frame: Frame) -> bool:
        """Stricter than its id: a skipped view costs little, and a wrong one is learned."""
        if not share_colors(_core(thing.box, frame), self._last_crop):
            return False
        if thing.extent is None:
            return True
        length = max(thing.extent.size)
        self._length = self._length or length
        return self._length / MAX_GROWTH <= length <= self._length * MAX_GROWTH


def _core(box: Box, frame: Frame) -> np.ndarray:
    core = box.resized(CORE * box.width + 1, CORE * box.height + 1).clipped(*frame.size)
    return color_inside(frame, core).copy()


def _is_cut_off(box: Box, frame: Frame) -> bool:
    return box.margin_in(*frame.size) < EDGE
