"""Follow the one object that `triathlon record` saves. None means that it isn't surely there."""

from __future__ import annotations

import math
from contextlib import suppress
from dataclasses import replace
from operator import itemgetter

import cv2
import numpy as np

from triathlon_ros.errors import BadFrame
from triathlon_ros.fewshot.selection import FINDER, central_object, with_its_parts
from triathlon_ros.frames.crop import color_inside
from triathlon_ros.frames.frame import SECOND, Box, Frame
from triathlon_ros.tasks.answer import Answer, Detection
from triathlon_ros.toolbox import Toolbox
from triathlon_ros.tracking.tracker import Tracker

# For TabletopFollower.
# Out of sight for longer, a thing may have been changed for one that looks like it.
MAX_UNSEEN, MIN_MISSES = SECOND, 2
# Of its longest side. Beyond this, a hand or a neighbour has joined it, or hides most of it.
MAX_GROWTH = 1.4
EDGE = 2  # pixels
CORE = 0.7  # of a box's sides: the part that shows little of the table

# For BoxTracker.
SIDE = 40  # pixels; pictures are shrunk until the first box is about this large
ZOOMS = (1.0, 0.9, 1.1, 0.8, 1.25)
LEVELS = 8  # of each channel, in a histogram of colours
MIN_CORRELATION = 0.8
REACH = 0.4  # of its size: how far from where it is expected an object's colours are sought
MIN_PEAK = 0.1  # of the phase correlation that gives the camera's motion
# Of a box's colours with the object's, as Bhattacharyya's coefficient.
MIN_SIMILARITY = 0.8
# How much of the first box's contrast with its surroundings a later one must have.
KEPT_CONTRAST = 0.75
# With less, an object can't be told from its surroundings by colour.
MIN_CONTRAST = 0.15
# Surroundings are still if few of their pixels changed by more than these grey levels.
STILL_LEVELS, MAX_CHANGED = 20, 0.15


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
        self._ids = set[int]()  # of it and its parts, which come and go as it rotates
        self._length, self._last_stamp, self._misses = 0.0, 0, 0
        self._last_crop = np.zeros((0, 0, 3), np.uint8)

    def __call__(self, frame: Frame) -> Box | None:
        if self.is_lost:
            return None
        found = self._tracker.update(frame)
        if self.first is None:
            if not (thing := self._chosen(frame, found)):
                return None
            self.first, self._ids = thing, {thing.id}
            self._last_stamp, self._last_crop = frame.stamp, _core(thing.box, frame)
        wholes = {each.id: with_its_parts(each, found) for each in found.detections or ()}
        same = (whole for id, whole in wholes.items() if id in self._ids)
        thing = next((t for t in same if found.recognized and self._is_same_object(t, frame)), None)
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

    def _is_same_object(self, thing: Detection, frame: Frame) -> bool:
        """Stricter than its id: a skipped view costs little, and a wrong one is learned."""
        if not _share_colors(_core(thing.box, frame), self._last_crop):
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


class BoxTracker:
    """Keeps a box on its object while the camera moves or the object rotates. It never guesses.

    Optical flow slides off an object that rotates, and a template that is always renewed drifts.
    So it matches the first view; then, if that faces away, the object's colour histogram.
    """

    def __init__(self, color: np.ndarray, box: Box) -> None:
        self._shrink = min(SIDE / math.sqrt(box.width * box.height), 1)
        self._last = self._shrunk(color)
        self._box = self._inside(box.scaled(self._shrink, self._shrink))
        self._template = _crop(self._last, self._box)
        self._first_distinctness = _distinctness(self._last, self._box)
        self._is_lost = False
        self._learn_colors()

    def find(self, color: np.ndarray) -> Box | None:
        picture = self._shrunk(color)
        if picture.shape != self._last.shape:
            return None
        in_place = self._rotated_in_place(picture)
        box = self._by_template(picture) or in_place or self._by_colors(picture)
        self._is_lost = box is None
        if box is None:
            return None
        self._last, self._box = picture, box
        if box is in_place:
            self._learn_colors()
        return box.scaled(1 / self._shrink, 1 / self._shrink).clipped(*color.shape[1::-1])

    def _by_template(self, picture: np.ndarray) -> Box | None:
        found = []
        for width, height in self._sizes(self._box):
            view = cv2.resize(self._template, (width, height), interpolation=cv2.INTER_AREA)
            _, score, _, (x, y) = cv2.minMaxLoc(
                cv2.matchTemplate(picture, view, cv2.TM_CCOEFF_NORMED)
            )
            found.append((score - _zoom_cost(width, self._box), Box(x, y, width, height)))
        score, box = max(found, key=itemgetter(0))
        # Correlation ignores colour, and any edge or blob has some with a plain object.
        is_alike = _share_colors(_crop(picture, box), self._template)
        return box if score >= MIN_CORRELATION and is_alike else None

    def _rotated_in_place(self, picture: np.ndarray) -> Box | None:
        """The camera stands still, and something still stands out in the box."""
        changed = cv2.absdiff(picture, self._last).max(axis=2) > STILL_LEVELS
        near = self._box.resized(3 * self._box.width, 3 * self._box.height)
        around = _crop(changed, near).sum() - _crop(changed, self._box).sum()
        is_still = around <= MAX_CHANGED * self._box.width * self._box.height
        stands_out = _distinctness(picture, self._box) >= KEPT_CONTRAST * self._first_distinctness
        return self._box if is_still and stands_out else None

    def _by_colors(self, picture: np.ndarray) -> Box | None:
        """Only where the camera's motion took it, or where it just was: other things look alike."""
        last = self._carried(self._learned, self._core, self._box)
        greys = (each.mean(axis=2, dtype=np.float32) for each in (self._last, picture))
        (x, y), certainty = cv2.phaseCorrelate(*greys)
        places = [replace(last, x=last.x + x, y=last.y + y)] * (certainty > MIN_PEAK)
        places += [last] * (not self._is_lost)
        if not places:
            return None
        contrast, core = max(
            (self._core_near(picture, p, REACH) for p in places), key=itemgetter(0)
        )
        box = self._carried(self._core, self._learned, core)
        inside = self._inside(box)
        is_found = (
            contrast >= KEPT_CONTRAST * self._contrast >= KEPT_CONTRAST * MIN_CONTRAST
            and inside.width * inside.height >= 0.9 * box.width * box.height
            and _bhattacharyya(_histogram(_crop(picture, inside)), self._colors) >= MIN_SIMILARITY
        )
        return inside if is_found else None

    def _learn_colors(self) -> None:
        """The core is where the object's own colours are densest. The box moves with it."""
        inside, around = _histograms_in_and_around(self._last, self._box)
        self._colors = inside
        self._object_probability = ((inside + 1e-4) / (inside + around + 3e-4)).astype('f4')
        self._learned = self._core = self._box
        for _ in range(3):
            self._contrast, self._core = self._core_near(self._last, self._core, reach=0.15)

    def _core_near(self, picture: np.ndarray, last: Box, reach: float) -> tuple[float, Box]:
        own = self._object_probability[_bins(picture)]
        near = last.resized((1 + 2 * reach) * last.width, (1 + 2 * reach) * last.height)
        found = []
        for width, height in self._sizes(last):
            wider = (width + 2 * (width // 4 + 1), height + 2 * (height // 4 + 1))
            inner, outer = (cv2.blur(own, size) for size in ((width, height), wider))
            share = width * height / math.prod(wider)
            contrast = inner - (outer - share * inner) / (1 - share)
            middles = self._inside(near.resized(near.width - last.width, near.height - last.height))
            _, best, _, (x, y) = cv2.minMaxLoc(_crop(contrast, middles))
            corner = middles.x + x - width // 2, middles.y + y - height // 2
            found.append((best * (1 - _zoom_cost(width, last)), Box(*corner, width, height)))
        return max(found, key=itemgetter(0))

    @staticmethod
    def _carried(one: Box, other: Box, moved: Box) -> Box:
        """`other`, under the shift and scaling that take `one` to `moved`."""
        x, y = moved.width / one.width, moved.height / one.height
        box = replace(other, x=other.x - one.x, y=other.y - one.y).scaled(x, y)
        return replace(box, x=box.x + moved.x, y=box.y + moved.y)

    def _sizes(self, box: Box) -> list[tuple[int, int]]:
        """In the first view's proportions, so that rounding never adds up."""
        (rows, columns), (height, width) = self._template.shape[:2], self._last.shape[:2]
        now = math.sqrt(box.width * box.height / (rows * columns))
        return [
            (min(max(round(columns * z), 2), width), min(max(round(rows * z), 2), height))
            for z in (now * zoom for zoom in ZOOMS)
        ]

    def _inside(self, box: Box) -> Box:
        """At least one pixel."""
        height, width = self._last.shape[:2]
        box = box.clipped(width, height)
        return Box(
            min(box.x, width - 1), min(box.y, height - 1), max(box.width, 1), max(box.height, 1)
        )

    def _shrunk(self, color: np.ndarray) -> np.ndarray:
        size = [max(round(side * self._shrink), 1) for side in color.shape[1::-1]]
        return cv2.resize(color, size, interpolation=cv2.INTER_AREA)


def _share_colors(one: np.ndarray, other: np.ndarray) -> bool:
    """As two pictures of one thing would, even if it has rotated a little."""
    return _bhattacharyya(_histogram(one), _histogram(other)) >= MIN_SIMILARITY


def _zoom_cost(width: int, last: Box) -> float:
    """A part of an object matches more readily than all of it, so a box would shrink."""
    return 0.3 * abs(math.log(width / last.width))


def _crop(image: np.ndarray, box: Box) -> np.ndarray:
    box = box.clipped(*image.shape[1::-1])
    return image[int(box.y) : int(box.y + box.height), int(box.x) : int(box.x + box.width)]


def _bins(picture: np.ndarray) -> np.ndarray:
    return (picture // (256 // LEVELS)) @ np.array([LEVELS**2, LEVELS, 1])


def _counts(picture: np.ndarray) -> np.ndarray:
    """Spread to the neighbouring colours, so that a change of light moves it smoothly."""
    counts: np.ndarray = np.bincount(_bins(picture).ravel(), minlength=LEVELS**3).reshape(
        (LEVELS,) * 3
    )
    spread = np.eye(LEVELS) + 0.15 * (np.eye(LEVELS, k=1) + np.eye(LEVELS, k=-1))
    for _ in range(3):
        counts = np.tensordot(counts, spread, (0, 0))
    return counts.ravel()


def _histogram(picture: np.ndarray) -> np.ndarray:
    return _normalized(_counts(picture))


def _histograms_in_and_around(picture: np.ndarray, box: Box) -> tuple[np.ndarray, np.ndarray]:
    inner = _counts(_crop(picture, box))
    outer = _counts(_crop(picture, box.resized(2 * box.width, 2 * box.height)))
    return _normalized(inner), _normalized((outer - inner).clip(min=0))


def _normalized(counts: np.ndarray) -> np.ndarray:
    return counts / max(counts.sum(), 1)


def _bhattacharyya(one: np.ndarray, other: np.ndarray) -> float:
    return float(np.sqrt(one * other).sum())


def _distinctness(picture: np.ndarray, box: Box) -> float:
    """The share of the box whose colours its surroundings don't account for."""
    inner, around = _histograms_in_and_around(picture, box)
    return float((inner - around).clip(min=0).sum())
