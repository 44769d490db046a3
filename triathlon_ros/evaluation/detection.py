"""The figures of a task that detects."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import astuple, replace
from functools import cached_property
from typing import Any

import numpy as np

from triathlon_ros.datasets.sample import Sample
from triathlon_ros.errors import BadData
from triathlon_ros.evaluation import metrics
from triathlon_ros.evaluation.assessment import Trial
from triathlon_ros.evaluation.matching import Wanted, match
from triathlon_ros.frames.frame import Box
from triathlon_ros.tables import keyword
from triathlon_ros.tasks.answer import Answer
from triathlon_ros.tasks.heads import Found

# Average precision ranks all that a task finds, however unsure.
RANKED_SCORE = 0.005
# Below this, boxes are so many and so surely wrong that they would hide any miscalibration.
CALIBRATED_SCORE = 0.2
RESAMPLES = 300


class DetectionAssessment:
    def __init__(self, trial: Trial, samples: Sequence[Sample]) -> None:
        self._task = task = trial.task
        own_least = task.least_score(task.checked_modality(trial.question.modality))
        self._min_score = trial.question.min_score or own_least
        self._index = {keyword(label): index for index, label in enumerate(task.info.labels)}
        wanted = list(map(self._wanted, samples))
        if not any(len(each.labels) for each in wanted):
            raise BadData("the test samples have none of the task's labels")
        ranking = replace(trial, question=replace(trial.question, min_score=RANKED_SCORE))
        self._answers = list(ranking.answers(samples))
        # A frame that has no box at the least score may be refused for that, so it is asked again.
        sure = {i for i, each in enumerate(self._answers) if self._has_a_box(each)}
        self._is_ok = [
            i in sure or bool(each and each.recognized)
            for i, each in enumerate(trial.answers(samples, skipped=sure))
        ]
        self._matches = match(list(map(self._found, self._answers)), wanted, len(task.info.labels))
        self._groups = np.unique([sample.group for sample in samples], return_inverse=True)[1]

    def summary(self) -> dict[str, Any]:
        matches, info, answers = self._matches, self._task.info, list(filter(None, self._answers))
        is_given = matches.scores >= self._min_score
        is_judged, boxes = matches.scores >= CALIBRATED_SCORE, int(matches.true_boxes.sum())
        given, judged = matches.is_right[is_given], matches.is_right[is_judged]
        precision = metrics.percent(given) if len(given) else None
        return {
            'samples': len(self._answers),
            'boxes': boxes,
            'accuracy': matches.mean_precision,
            'accuracy_interval': _interval(self._resampled),
            'precision': precision,
            'recall': round(100 * int(given.sum()) / max(boxes, 1), 2),
            'calibration_error': (
                metrics.calibration_error(matches.scores[is_judged], judged)
                if len(judged)
                else None
            ),
            'ok_share': metrics.percent(self._is_ok),
            'ok_right': precision,
            'too_little_depth': len(self._answers) - len(answers),
            'hallucinated': sum(answer.modality == 'hallucinated' for answer in answers),
            'by_label': {info.labels[label]: each for label, each in matches.precisions.items()},
        }

    def lead_over(self, other: DetectionAssessment) -> dict[str, Any]:
        lead = round(self._matches.mean_precision - other._matches.mean_precision, 2)
        return {'points': lead, 'interval': _interval(self._resampled - other._resampled)}

    @cached_property
    def _resampled(self) -> np.ndarray:
        """The accuracy on groups drawn with replacement. The draws are always the same."""
        count = self._groups.max() + 1
        draws = np.random.default_rng(0).multinomial(count, [1 / count] * count, RESAMPLES)
        return np.array([self._matches.resampled(draw[self._groups]) for draw in draws])

    def _has_a_box(self, answer: Answer | None) -> bool:
        return any(each.score >= self._min_score for each in (answer and answer.detections) or ())

    def _wanted(self, sample: Sample) -> Wanted:
        things, info = sample.things, self._task.info
        if info.on_supports:  # Anything is a thing.
            things = tuple(replace(thing, label=info.labels[0]) for thing in things)
        own = [thing for thing in things if keyword(thing.label) in self._index]
        labels = np.array([self._index[keyword(thing.label)] for thing in own], int)
        is_crowd = np.array([thing.is_crowd for thing in own], bool)
        return Wanted(labels, _rows([thing.box for thing in own]), is_crowd)

    def _found(self, answer: Answer | None) -> Found:
        detections = (answer and answer.detections) or ()
        return Found(
            np.array([self._index[keyword(each.label)] for each in detections], int),
            np.array([each.score for each in detections]),
            _rows([each.box for each in detections]),
        )


def _rows(boxes: list[Box]) -> np.ndarray:
    return np.reshape(list(map(astuple, boxes)), (-1, 4))


def _interval(resampled: np.ndarray) -> list[float]:
    return np.quantile(resampled, [0.025, 0.975]).round(2).tolist()
