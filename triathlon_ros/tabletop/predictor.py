"""The predictor of `tabletop`: a network proposes boxes, and depth has a say in each."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from triathlon_ros.detection.detector import Detector, measured, summary, things_of, wanted_of
from triathlon_ros.frames.observation import Observation
from triathlon_ros.geometry.layout import layout_fault, layout_of
from triathlon_ros.inference.predictor import Query
from triathlon_ros.tabletop.scoring import LEAST_PROPOSED, judged, standing
from triathlon_ros.tasks.answer import Answer, Detection
from triathlon_ros.tasks.heads import MAX_DETECTIONS
from triathlon_ros.tasks.question import Question
from triathlon_ros.tasks.task import MIN_SCORE

NO_SUPPORT = 'no table, shelf or floor is in view'
UNSUPPORTED = 'no support is in view under the thing'


class Tabletop(Detector):
    def _query(self, seen: Observation, question: Question) -> Query:
        """Its network may read only colour, but it leaves to depth whatever that misses."""
        query = super()._query(seen, question)
        has_depth = seen.frame.depth is not None
        return replace(query, depth_fault=seen.depth_fault(query.box)) if has_depth else query

    def read_out(self, query: Query, outputs: np.ndarray) -> Answer:
        least = LEAST_PROPOSED if layout_of(query.seen) else min(query.min_score, MIN_SCORE)
        return placed_things(query, self._boxes(query, outputs, least))


def placed_things(query: Query, proposals: Sequence[Detection]) -> Answer:
    """Even a thing without depth has a place."""
    layout = layout_of(query.seen)
    if layout is None:
        wanted = tuple(wanted_of(query, proposals))
        return query.reply(detections=wanted, position_fault=layout_fault(query.seen))
    detections = standing(layout, query.task.info.labels[0], proposals)[:MAX_DETECTIONS]
    things, placed = things_of(layout, detections), []
    for each in wanted_of(query, detections):
        thing = things[each.box]
        if (score := judged(each.score, thing, layout)) >= query.min_score:
            found = replace(each, score=score, position=thing.position)
            placed.append(measured(found, thing, query))
    placed.sort(key=lambda each: -each.score)
    faults = ['' if each.support and each.extent else UNSUPPORTED for each in placed]
    answer = query.reply_with(placed, summary(faults) if layout.supports else NO_SUPPORT)
    if layout.supports and not answer.support:
        return replace(answer, support=layout.supports[0].plane)
    return answer
