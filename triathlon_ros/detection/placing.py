"""Give detected boxes their place in the world: position, extent, support and outline."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from triathlon_ros.frames.frame import Box
from triathlon_ros.frames.lens import box_metres
from triathlon_ros.frames.observation import Observation
from triathlon_ros.geometry.layout import MAX_LENGTH, Layout, layout_fault, layout_of
from triathlon_ros.geometry.thing import Thing
from triathlon_ros.tasks.answer import Answer, Detection
from triathlon_ros.tasks.kinds.base import Query
from triathlon_ros.tasks.kinds.standing import judged, standing
from triathlon_ros.tasks.task import MIN_SCORE

MAX_DETECTIONS = 100
NO_SUPPORT = 'no table, shelf or floor is in view'
UNSUPPORTED = 'no support is in view under the thing'
NOT_STANDING = f'only a thing of up to {MAX_LENGTH:g} m on a surface in view has an outline'


def placed_things(query: Query, proposals: Sequence[Detection]) -> Answer:
    """For a task that finds what stands on supports. Even a thing without depth has a place."""
    layout = layout_of(query.seen)
    if layout is None:
        wanted = tuple(_wanted(query, proposals))
        return query.reply(detections=wanted, position_fault=layout_fault(query.seen))
    detections = standing(layout, query.task.info.labels[0], proposals)[:MAX_DETECTIONS]
    things, placed = _things(layout, detections), []
    for each in _wanted(query, detections):
        thing = things[each.box]
        if (score := judged(each.score, thing, layout)) >= query.min_score:
            found = replace(each, score=score, position=thing.position)
            placed.append(_measured(found, thing, query))
    placed.sort(key=lambda each: -each.score)
    faults = ['' if each.support and each.extent else UNSUPPORTED for each in placed]
    answer = with_support(query, placed, _summary(faults) if layout.supports else NO_SUPPORT)
    if layout.supports and not answer.support:
        return replace(answer, support=layout.supports[0].plane)
    return answer


def placed_boxes(query: Query, detections: Sequence[Detection]) -> Answer:
    """For any other detector. Furniture isn't measured: most of it is hidden or out of view."""
    seen, wanted = query.seen, _wanted(query, detections)
    places = [seen.position(each.box) for each in wanted]
    placed = [replace(each, position=at) for each, (at, _) in zip(wanted, places, strict=True)]
    if any(_is_small(seen, each) for each in placed) and (layout := layout_of(seen)):
        things = _things(layout, detections)
        for index, each in enumerate(placed):
            if _is_small(seen, each) and things[each.box].patch:
                placed[index] = _measured(each, things[each.box], query)
    faults = [fault for _, fault in places]
    if query.outlines and not any(faults):
        faults = ['' if each.outline else NOT_STANDING for each in placed]
    return with_support(query, placed, _summary(faults))


def _wanted(query: Query, detections: Sequence[Detection]) -> list[Detection]:
    return [d for d in detections if d.score >= query.min_score and query.label in ('', d.label)]


def _things(layout: Layout, detections: Sequence[Detection]) -> dict[Box, Thing]:
    """The likely ones share out their pixels, wanted or not, so a wish only cuts the list."""
    likely = [each.box for each in detections if each.score >= MIN_SCORE]
    things = {each.box: layout.thing_in(each.box) for each in detections if each.score < MIN_SCORE}
    return things | dict(zip(likely, layout.things_in(likely), strict=True))


def _is_small(seen: Observation, found: Detection) -> bool:
    lens = seen.frame.intrinsics
    return bool(
        lens and found.position and box_metres(found.box, lens, found.position[2]) < MAX_LENGTH
    )


def _measured(found: Detection, thing: Thing, query: Query) -> Detection:
    outline = thing.outline if query.outlines else ()
    return replace(found, extent=thing.extent, support=thing.support, outline=outline)


def with_support(query: Query, placed: Sequence[Detection], fault: str = '') -> Answer:
    supports = Counter(each.support for each in placed if each.support)
    support = max(supports, key=supports.__getitem__, default=None)
    return query.reply(detections=tuple(placed), position_fault=fault, support=support)


def _summary(faults: Sequence[str]) -> str:
    """Of one fault or none for each box."""
    found = [fault for fault in faults if fault]
    if 0 < len(found) < len(faults):
        return f'for {len(found)} of {len(faults)} boxes, {found[0]}'
    return next(iter(found), '')
