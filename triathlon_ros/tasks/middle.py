"""Which object is meant when a user teaches or records one and gives no box."""

from __future__ import annotations

import math
from dataclasses import replace

from triathlon_ros.errors import BadFrame
from triathlon_ros.frames.frame import Box
from triathlon_ros.frames.observation import Observation
from triathlon_ros.geometry.held import held_out
from triathlon_ros.tasks.answer import Answer, Detection

FINDER = 'tabletop'  # the task that is asked
TOUCHING = 0.01  # metres
SLAB = 0.3  # of its width: the height of a plate, a book or a turntable that a thing is shown on


def central_object(seen: Observation, found: Answer) -> Detection:
    """The one that is held out in a hand, or else the one of `found` nearest the middle.

    One that only depth shows has a score of 0 and no id. It raises BadFrame if there is none.
    """
    frame = seen.frame
    held = None if seen.depth_fault(frame.whole) else held_out(frame)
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
    """In a picture of that width and height. What stays outside its middle half is a bystander."""
    width, height = size

    def offset(thing: Detection) -> tuple[float, float]:
        x, y = thing.box.center
        return abs(x - width / 2), abs(y - height / 2)

    def gap(thing: Detection) -> tuple[float, float]:
        x, y = offset(thing)
        return max(x - thing.box.width / 2, 0), max(y - thing.box.height / 2, 0)

    things = found.detections if found.recognized and found.detections else ()
    things = tuple(each for each in things if not any(_is_stage(each, on) for on in things))
    near = [each for each in things if gap(each)[0] <= width / 4 and gap(each)[1] <= height / 4]
    # By its edge first, so that a large thing under the middle goes before its small neighbour.
    thing = min(near, key=lambda t: (math.hypot(*gap(t)), math.hypot(*offset(t))), default=None)
    return thing and with_its_parts(thing, found)


def with_its_parts(thing: Detection, found: Answer) -> Detection:
    """A thing of many colours may be found in parts. This is the widest, in a box around all."""
    things = [each for each in found.detections or () if not _is_stage(each, thing)]
    base = max((each for each in things if _bears(each, thing)), key=_footprint, default=thing)
    boxes = [base.box, *(each.box for each in things if _bears(base, each))]
    left, top = min(box.x for box in boxes), min(box.y for box in boxes)
    right, bottom = max(b.x + b.width for b in boxes), max(b.y + b.height for b in boxes)
    return replace(base, box=Box(left, top, right - left, bottom - top))


def _bears(base: Detection, part: Detection) -> bool:
    """Whether the part's middle is over the base, with no gap between the two."""
    if not (base.extent and part.extent):
        return False
    length, width, height = base.extent.size
    reach = replace(base.extent, size=(length, width, height + part.extent.size[2] + 2 * TOUCHING))
    return reach.holds(part.extent.center)


def _is_stage(base: Detection, thing: Detection) -> bool:
    """Whether the thing rises from a slab, which is then no part of it."""
    if not (base.extent and thing.extent):
        return False
    _, width, height = base.extent.size
    is_taller = thing.extent.size[2] > height + 2 * TOUCHING
    return height < SLAB * width and is_taller and _bears(base, thing)


def _footprint(thing: Detection) -> float:
    return math.prod(thing.extent.size[:2]) if thing.extent else 0
