"""A box task's answers about tracked things, without asking about each in every frame."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

from triathlon_ros.frames.frame import Box
from triathlon_ros.tasks.answer import Answer, Detection, Outcome
from triathlon_ros.tasks.question import Question
from triathlon_ros.toolbox import Toolbox
from triathlon_ros.tracking.flow import Flow
from triathlon_ros.tracking.pose_track import PoseTrack, is_fitted

# Seconds after which a thing is asked about again, one thing in a frame.
REFRESH = 1.0
# A box whose side changes by this factor has gained or lost a part, or has joined another.
MAX_GROWTH = 1.3


@dataclass
class _Known:
    outcome: Outcome
    box: Box  # that was asked about
    pose: PoseTrack | None
    age: float = 0.0


class FollowUps:
    """A name or a refusal is kept while its thing stays in sight. A pose is always this frame's."""

    def __init__(self, question: Question) -> None:
        self._task, self._modality = question.box_task, question.modality
        self._known: dict[int, _Known] = {}

    def added(
        self, toolbox: Toolbox, detections: tuple[Detection, ...], flow: Flow
    ) -> tuple[Detection, ...]:
        last, self._known = self._known, {}
        for found in detections:
            if (known := last.get(found.id)) and self._holds(known, found, flow):
                self._known[found.id] = known
        oldest = max(self._known, key=lambda id: self._known[id].age, default=0)
        if oldest and self._known[oldest].age >= REFRESH:
            del self._known[oldest]
        for found in detections:
            if found.id not in self._known:
                self._known[found.id] = self._asked(toolbox, found, flow, last.get(found.id))
        return tuple(replace(each, follow_up=self._known[each.id].outcome) for each in detections)

    def _holds(self, known: _Known, found: Detection, flow: Flow) -> bool:
        known.age += flow.seconds
        if track := known.pose:
            track.advance(flow)
            fit = track.refit(flow.now) if track.is_recent else None
            if not (fit and _holds_center(found.box, fit.box)):
                return False
            track.follow(fit, flow.now.frame)
            assert track.found.follow_up
            known.outcome = track.found.follow_up
            return True
        outcome = known.outcome
        if not isinstance(outcome, Answer) or (outcome.pose and outcome.recognized):
            return False
        # A refused pose would say where the thing was.
        known.outcome = replace(outcome, pose=None)
        growths = found.box.width / known.box.width, found.box.height / known.box.height
        return max(abs(math.log(each)) for each in growths) < math.log(MAX_GROWTH)

    def _asked(self, toolbox: Toolbox, found: Detection, flow: Flow, last: _Known | None) -> _Known:
        predictor = toolbox.predictor(self._task)
        question = Question(self._task, found.box, modality=predictor.task.heeded(self._modality))
        (outcome,) = toolbox.answer(flow.now.frame, [question])
        if not is_fitted(outcome):
            return _Known(outcome, found.box, None)
        track = PoseTrack.of(replace(found, follow_up=outcome), predictor)
        if last and last.pose and last.pose.label == track.label:
            last.pose.adopt(track)  # So that a symmetric one doesn't flip.
            track = last.pose
        return _Known(track.found.follow_up or outcome, found.box, track)


def _holds_center(box: Box, other: Box) -> bool:
    x, y = other.center
    return box.x <= x <= box.x + box.width and box.y <= y <= box.y + box.height
