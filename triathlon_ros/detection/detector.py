"""The predictor of a `detect` task: labelled boxes."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from triathlon_ros.detection.confirming import LEAST_TRIED, can_confirm, confirmed
from triathlon_ros.detection.placing import placed_boxes
from triathlon_ros.frames.frame import Box
from triathlon_ros.inference.predictor import (
    Features,
    Predictor,
    Query,
    picture_fault,
    search_fault,
)
from triathlon_ros.tasks.answer import Answer, Detection
from triathlon_ros.tasks.heads import box_scores, decode
from triathlon_ros.tasks.question import Depth, Needs, Question
from triathlon_ros.tasks.task import MIN_SCORE

# Where colour alone is this sure, true depth alone gives its best places at least this share.
SURE_BY_COLOR, MIN_SUPPORT, PLACES_COMPARED = 0.45, 0.01, 10


class Detector(Predictor):
    def needs(self, question: Question) -> Needs:
        return super().needs(question) | Needs(Depth.OPTIONAL)

    def answer(self, query: Query) -> Answer:
        spec = self._color_input(query)
        if spec and (refusal := search_fault(query.seen, spec)):
            return query.reply(refusal=refusal, detections=())
        features, outputs = self._infer(query)
        answer = self.read_out(query, outputs)
        if query.seen.checks_depth and (refusal := self._dispute(query, features, answer)):
            return query.reply(refusal=refusal, detections=())
        if query.depth_fault and query.seen.frame.depth is not None and not answer.detections:
            return replace(answer, refusal="colour shows nothing, and depth can't be used")
        return answer

    def read_out(self, query: Query, outputs: np.ndarray) -> Answer:
        return placed_boxes(query, self._boxes(query, outputs, min(query.min_score, MIN_SCORE)))

    def _boxes(self, query: Query, outputs: np.ndarray, least: float) -> list[Detection]:
        """In the frame's pixels, from the score `least` up."""
        seen, info = query.seen, query.task.info
        spec = next(iter(info.inputs.values()))
        confirms = can_confirm(query)
        least = min(least, LEAST_TRIED) if confirms else least
        found = decode(outputs, spec.size, replace(query.calibration, min_score=least))
        boxes = spec.in_frame(found.boxes, query.box, seen.turns)
        detections = []
        for index, score, values in zip(found.labels, found.scores.tolist(), boxes, strict=True):
            label, box = info.labels[index], Box(*values.tolist()).clipped(*seen.frame.size)
            if box.width and box.height:
                detections.append(Detection(label, score, box, None))
        return confirmed(query, detections) if confirms else detections

    def _dispute(self, query: Query, features: Features, answer: Answer) -> str:
        """Wrong depth vetoes every box. But so does true depth, where colour is mistaken."""
        task = query.task
        is_empty = answer.recognized and not answer.detections
        if not (is_empty and query.modality == 'rgbd' and features.keys() <= task.heads.keys()):
            return ''
        color, depth = (
            box_scores(task.heads[name](features[name]), task.info.calibration[name]).ravel()
            for name in ('rgb', 'depth')
        )
        best = np.argpartition(-color, PLACES_COMPARED)[:PLACES_COMPARED]
        if color.max() < SURE_BY_COLOR or depth[best].sum() > MIN_SUPPORT * color[best].sum():
            return ''
        if picture_fault(query.seen, query.box, task.info.inputs['rgb'], is_scene=True):
            return ''  # What colour alone makes of a bare wall says nothing against depth.
        return (
            'the picture seems to show a thing, and depth shows nothing of it; '
            'if that is so wherever the camera looks, check the scale of its depth'
        )
