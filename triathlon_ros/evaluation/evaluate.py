"""Measure a task on labelled samples: predict, match, score."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from triathlon_ros.datasets.sample import Sample
from triathlon_ros.evaluation.matching import (
    BoxMatches,
    Match,
    match_boxes,
    match_labels,
    match_poses,
)
from triathlon_ros.evaluation.predictions import Experiment, predict
from triathlon_ros.evaluation.scores import (
    box_lead,
    label_lead,
    score_absent,
    score_boxes,
    score_labels,
    score_search,
)


@dataclass(frozen=True)
class Evaluation:
    summary: dict[str, Any]  # what `triathlon eval` prints
    matches: Sequence[Match] = ()
    boxes: BoxMatches | None = None  # a detector has these in place of `matches`

    def lead_over(self, other: Evaluation) -> dict[str, Any]:
        if self.boxes and other.boxes:
            return box_lead(self.boxes, other.boxes)
        return label_lead(self.matches, other.matches)


def evaluate(experiment: Experiment, samples: Sequence[Sample]) -> Evaluation:
    if experiment.detects:
        import pycocotools  # noqa: F401 - It is optional, and better missed before the work.
    predictions = predict(experiment, samples)
    if experiment.label == 'absent':
        return Evaluation(score_absent(experiment, predictions))
    if experiment.detects:
        boxes = match_boxes(experiment, predictions)
        return Evaluation(score_boxes(experiment, predictions, boxes), boxes=boxes)
    if experiment.searches:
        matches = match_poses(experiment, predictions, samples)
        return Evaluation(score_search(matches), matches)
    matches = match_labels(experiment, predictions)
    return Evaluation(score_labels(matches), matches)
