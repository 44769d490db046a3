"""Give detected boxes their place in the world: position, extent, support and outline."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from triathlon_ros.frames.frame import Box
from triathlon_ros.frames.lens import box_metres
from triathlon_ros.frames.observation import Observation
from triathlon_ros.geometry.layout import MAX_LENGTH, Layout, layout_of
from triathlon_ros.geometry.thing import Thing, things_in
from triathlon_ros.inference.predictor import Query
from triathlon_ros.tasks.answer import Answer, Detection
from triathlon_ros.tasks.task import MIN_SCORE

NOT_STANDING = f'only a thing of up to {MAX_LENGTH:g} m on a surface in view has an outline'


def placed_boxes(query: Query, detections: Sequence[Detection]) -> Answer:
    """Furniture isn't measured: most of it is hidden or out of view."""
    seen, wanted = query.seen, wanted_of(query, detections)
    places = [seen.position(each.box) for each in wanted]
    placed = [replace(each, position=at) for each, (at, _) in zip(wanted, places, strict=True)]
    if any(_is_small(seen, each) for each in placed) and (layout := layout_of(seen)):
        things = things_of(layout, detections)
        for index, each in enumerate(placed):
            if _is_small(seen, each) and things[each.box].patch:
                placed[index] = measured(each, things[each.box], query)
    faults = [fault for _, fault in places]
    if query.outlines and not any(faults):
        faults = ['' if each.outline else NOT_STANDING for each in placed]
    return query.reply_with(placed, summary(faults))


def wanted_of(query: Query, detections: Sequence[Detection]) -> list[Detection]:
    return [d for d in detections if d.score >= query.min_score and query.label in ('', d.label)]


def things_of(layout: Layout, detections: Sequence[Detection]) -> dict[Box, Thing]:
    """The likely ones share out their pixels, wanted or not, so a wish only cuts the list."""
    likely = [each.box for each in detections if each.score >= MIN_SCORE]
    unlikely = [each.box for each in detections if each.score < MIN_SCORE]
    things = {box: things_in(layout, [box])[0] for box in unlikely}
    return things | dict(zip(likely, things_in(layout, likely), strict=True))


def _is_small(seen: Observation, found: Detection) -> bool:
    lens = seen.frame.intrinsics
    return bool(
        lens and found.position and box_metres(found.box, lens, found.position[2]) < MAX_LENGTH
    )


def measured(found: Detection, thing: Thing, query: Query) -> Detection:
    outline = thing.outline if query.outlines else ()
    return replace(found, extent=thing.extent, support=thing.support, outline=outline)


def summary(faults: Sequence[str]) -> str:
    """Of one fault or none for each box."""
    found = [fault for fault in faults if fault]
    if 0 < len(found) < len(faults):
        return f'for {len(found)} of {len(faults)} boxes, {found[0]}'
    return next(iter(found), '')
