"""Which object is meant when a user teaches or records one and gives no box."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import cv2
import numpy as np

from triathlon_ros.errors import BadFrame
from triathlon_ros.frames.frame import Box, Frame
from triathlon_ros.frames.observation import Observation
from triathlon_ros.tasks.answer import Answer, Detection

FINDER = 'tabletop'  # the task that detects the candidates
TOUCHING = 0.01  # metres
SLAB = 0.3  # of its width: the height of a plate, a book or a turntable that a thing is shown on

# For an object in a hand. It stands on nothing, so only depth sets it apart.
WIDTH = 160  # pixels, that depth is shrunk to
# Metres: the farthest that it is held, how deep it is, and how far behind it the rest begins.
REACH, THICKNESS, GAP = 1.5, 0.1, 0.15
MIN_FREE = 0.75  # the share of its rim that has that gap behind it
MIN_PIXELS = 60
MAX_HELD = 0.5  # of the picture: more is a table or a tote from above, which has no rim in view
ARM = 0.8  # of the object's width: what is thinner is cut off, if it leaves the picture


def central_object(seen: Observation, found: Answer) -> Detection:
    """The object that is held out in a hand, or else the detection nearest the middle.

    A held object that wasn't detected has a score of 0 and no id. With neither, it raises BadFrame.
    """
    frame = seen.cleared
    held = None if seen.depth_fault(frame.whole) else _hand_held(frame)
    if held and held.box is None:
        raise BadFrame(
            "what is in the middle can't be told from what holds it; hold it out towards "
            'the camera, put it down, or give a box around it'
        )
    if held:
        # What stands behind it isn't meant. A box on it leaves out more of the hand.
        on_it = [each for each in found.detections or () if held.is_most_of(each.box)]
        found = replace(found, detections=tuple(on_it))
    if detection := nearest_the_middle(found, frame.size):
        return detection
    if fault := seen.picture.fault:
        raise BadFrame(f"this view can't be taught: {fault}")
    if held and held.box:
        return Detection('', 0.0, held.box, None)
    raise BadFrame(
        'no thing was found near the middle of the picture'
        + f' ({found.refusal})' * bool(found.refusal)
        + '; put it there on a table, hold it out, or give a box around it'
    )


def nearest_the_middle(found: Answer, size: tuple[int, int]) -> Detection | None:
    """In a picture of that width and height. Objects outside its middle half are ignored."""
    width, height = size

    def offset(thing: Detection) -> tuple[float, float]:
        x, y = thing.box.center
        return abs(x - width / 2), abs(y - height / 2)

    def gap(thing: Detection) -> tuple[float, float]:
        x, y = offset(thing)
        return max(x - thing.box.width / 2, 0), max(y - thing.box.height / 2, 0)

    things = found.detections if found.recognized and found.detections else ()
    things = tuple(each for each in things if not any(_is_stand(each, on) for on in things))
    near = [each for each in things if gap(each)[0] <= width / 4 and gap(each)[1] <= height / 4]
    # By its edge first, so that a large thing under the middle goes before its small neighbour.
    thing = min(near, key=lambda t: (math.hypot(*gap(t)), math.hypot(*offset(t))), default=None)
    return thing and with_its_parts(thing, found)


def with_its_parts(thing: Detection, found: Answer) -> Detection:
    """A thing of many colours may be found in parts. This is the widest, in a box around all."""
    things = [each for each in found.detections or () if not _is_stand(each, thing)]
    base = max((each for each in things if _supports(each, thing)), key=_footprint, default=thing)
    boxes = [base.box, *(each.box for each in things if _supports(base, each))]
    left, top = min(box.x for box in boxes), min(box.y for box in boxes)
    right, bottom = max(b.x + b.width for b in boxes), max(b.y + b.height for b in boxes)
    return replace(base, box=Box(left, top, right - left, bottom - top))


def _supports(base: Detection, part: Detection) -> bool:
    """Whether the part's middle is over the base, with no gap between the two."""
    if not (base.extent and part.extent):
        return False
    length, width, height = base.extent.size
    reach = replace(base.extent, size=(length, width, height + part.extent.size[2] + 2 * TOUCHING))
    return reach.holds(part.extent.center)


def _is_stand(base: Detection, thing: Detection) -> bool:
    """Whether the base is a slab that the object is shown on, and so no part of it."""
    if not (base.extent and thing.extent):
        return False
    _, width, height = base.extent.size
    is_taller = thing.extent.size[2] > height + 2 * TOUCHING
    return height < SLAB * width and is_taller and _supports(base, thing)


def _footprint(thing: Detection) -> float:
    return math.prod(thing.extent.size[:2]) if thing.extent else 0


@dataclass(frozen=True, eq=False)
class _HandHeld:
    mask: np.ndarray  # of the thing and the hand, without the arm
    holes: np.ndarray  # where depth has no reading
    scale: float  # the frame's pixels in one of the mask's
    box: Box | None  # None: the thing can't be told from the arm

    def is_most_of(self, box: Box) -> bool:
        """Whether a box of the frame is about this, and not about something behind or beside it."""
        box = box.scaled(1 / self.scale, 1 / self.scale).clipped(*self.mask.shape[::-1])
        inside = np.s_[int(box.y) : int(box.y + box.height), int(box.x) : int(box.x + box.width)]
        mask, holes = self.mask[inside], self.holes[inside]
        # The top of a carton seems to float too, where its steep sides have no depth.
        return bool(mask.sum() > self.mask.sum() / 2 and (mask | holes).mean() > 0.5)


def _hand_held(frame: Frame) -> _HandHeld | None:
    assert frame.depth is not None
    scale = frame.size[0] / WIDTH
    height = max(round(frame.size[1] / scale), 8)
    depth = cv2.resize(frame.depth, (WIDTH, height), interpolation=cv2.INTER_NEAREST)
    middle = np.zeros(depth.shape, bool)
    middle[3 * height // 8 : 5 * height // 8, 3 * WIDTH // 8 : 5 * WIDTH // 8] = True
    readings = depth[middle & (depth > 0)]
    if len(readings) < MIN_PIXELS or (front := np.quantile(readings, 0.05)) > REACH:
        return None
    mask = _component_in((depth > 0) & (depth < front + THICKNESS), middle)
    # A camera has no readings right at an edge, so the rim is a little way out.
    rim = depth[_dilated(mask, 3) & ~_dilated(mask, 1) & (depth > 0)]
    is_free = rim > front + THICKNESS + GAP
    if mask.sum() < MIN_PIXELS or is_free.sum() < MIN_FREE * len(rim):
        return None

    thing = mask
    if _leaves_the_picture(thing):
        if mask.mean() > MAX_HELD:
            return None
        room = cv2.distanceTransform(mask.astype(np.uint8), cv2.DIST_L2, 5)
        radius = ARM * room[middle].max()
        core = _component_in(room > radius, middle)
        thing = mask & _dilated(core, round(1.4 * radius) + 1)  # Out to a box's corners.
    box = Box(*cv2.boundingRect(thing.astype(np.uint8))).scaled(scale, scale).clipped(*frame.size)
    return _HandHeld(thing, depth == 0, scale, None if _leaves_the_picture(thing) else box)


def _component_in(mask: np.ndarray, place: np.ndarray) -> np.ndarray:
    """The connected component with the most pixels in `place`."""
    _, parts = cv2.connectedComponents(mask.astype(np.uint8))
    return mask & (parts == np.bincount(parts[place & mask], minlength=1).argmax())


def _dilated(mask: np.ndarray, radius: int) -> np.ndarray:
    return cv2.distanceTransform((~mask).astype(np.uint8), cv2.DIST_L2, 5) <= radius


def _leaves_the_picture(mask: np.ndarray) -> bool:
    # Aligned depth often ends before the picture does.
    margin = WIDTH // 20
    return bool(mask.sum() > mask[margin:-margin, margin:-margin].sum())
