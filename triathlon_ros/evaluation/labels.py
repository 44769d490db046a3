"""The figures of a task that gives one label, and perhaps a rotation."""

from __future__ import annotations

import math
import statistics
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from triathlon_ros.datasets.sample import Sample
from triathlon_ros.errors import BadData
from triathlon_ros.evaluation import metrics
from triathlon_ros.evaluation.assessment import Trial
from triathlon_ros.frames.rotations import from_quaternion
from triathlon_ros.tables import keyword
from triathlon_ros.tasks.answer import Answer, Hypothesis
from triathlon_ros.tasks.symmetry import Symmetry

POSE_LIMIT = 20  # degrees
POSE_THRESHOLDS = (5, 10, 20)


@dataclass(frozen=True)
class Graded:
    truth: str | None  # None for a stranger: a thing that is none of the task's labels
    answer: Answer | None  # None where there was too little depth to answer
    rotation_error: float | None = None  # degrees

    @property
    def predicted(self) -> str | None:
        return self.best.label if self.best else None

    @property
    def best(self) -> Hypothesis | None:
        return self.answer.hypotheses[0] if self.answer and self.answer.hypotheses else None

    @property
    def is_fitted(self) -> bool:
        return bool(self.answer and self.answer.pose and self.answer.pose.origin)

    @property
    def refused(self) -> bool:
        return not (self.answer and self.answer.recognized)

    def correct(self, within: float = POSE_LIMIT) -> bool:
        return self.predicted == self.truth and (self.rotation_error or 0) < within


class LabelAssessment:
    def __init__(self, trial: Trial, samples: Sequence[Sample]) -> None:
        self._outcomes = list(graded(trial, samples))
        own = [index for index, outcome in enumerate(self._outcomes) if outcome.truth]
        self._correct = np.array([self._outcomes[index].correct() for index in own])
        self._groups = np.array([samples[index].group for index in own])

    def summary(self) -> dict[str, Any]:
        return summarize(self._outcomes)

    def lead_over(self, other: LabelAssessment) -> dict[str, Any]:
        return metrics.paired_lead(self._correct, other._correct, self._groups)


def graded(trial: Trial, samples: Sequence[Sample]) -> Iterator[Graded]:
    info = trial.task.info
    labels = {keyword(label): label for label in info.labels}
    for sample, answer in zip(samples, trial.answers(samples), strict=True):
        truth, error = labels.get(keyword(sample.label)), None
        if truth and answer and answer.pose and sample.rotation is not None:
            symmetry = trial.symmetries.get(sample.label, info.symmetries.get(truth, Symmetry()))
            estimate = from_quaternion(answer.pose.orientation)
            error = math.degrees(symmetry.error(estimate, sample.rotation))
        elif sample.rotation is not None and info.kind == 'pose':
            error = 180.0
        yield Graded(truth, answer, error)


def summarize(outcomes: Sequence[Graded]) -> dict[str, Any]:
    """A refused answer still counts by its best hypothesis; refusals are reported beside."""
    own = [outcome for outcome in outcomes if outcome.truth is not None]
    strangers = [outcome for outcome in outcomes if outcome.truth is None]
    if not own:
        raise BadData("the test samples have none of the task's labels")
    correct = np.array([outcome.correct() for outcome in own])
    refused = np.array([outcome.refused for outcome in own])
    labels = np.array([outcome.truth for outcome in own])
    scores = np.array([o.best.score if o.best else 0 for o in own])
    # An OK about a thing that the task doesn't know is as wrong as any other.
    acted_on = [outcome.correct() for outcome in outcomes if not outcome.refused]
    mean_class, mean_class_interval = metrics.mean_class_accuracy(labels, correct)
    summary: dict[str, Any] = {
        'samples': len(own),
        'accuracy': metrics.percent(correct),
        'accuracy_interval': metrics.interval(float(correct.mean()), len(own)),
        'mean_class_accuracy': mean_class,
        'mean_class_interval': mean_class_interval,
        'calibration_error': metrics.calibration_error(
            scores, np.array([outcome.predicted == outcome.truth for outcome in own])
        ),
        'ok_share': metrics.percent([not outcome.refused for outcome in outcomes]),
        'ok_right': metrics.percent(acted_on) if acted_on else None,
        'too_little_depth': sum(outcome.answer is None for outcome in own),
        'hallucinated': sum(o.answer.modality == 'hallucinated' for o in own if o.answer),
        'own_refused': metrics.percent(refused),
        'accuracy_when_recognized': None if refused.all() else metrics.percent(correct[~refused]),
        'strangers': len(strangers),
        'strangers_refused': metrics.percent([o.refused for o in strangers]) if strangers else None,
        **_pose_summary(own),
    }
    return {**summary, 'by_label': metrics.by_label(labels, correct)}


def _pose_summary(own: Sequence[Graded]) -> dict[str, Any]:
    pairs = [
        (o.rotation_error, math.degrees(o.answer.pose.orientation_error), o.refused)
        for o in own
        if o.rotation_error is not None and o.answer and o.answer.pose
    ]
    if not pairs:
        return {}
    summary: dict[str, Any] = {
        f'within_{limit}_degrees': metrics.percent([outcome.correct(limit) for outcome in own])
        for limit in POSE_THRESHOLDS
    }
    errors, bounds, refused = map(np.array, zip(*pairs, strict=True))
    summary['median_error_degrees'] = round(float(np.median(errors)), 2)
    errors, bounds = errors[~refused], bounds[~refused]
    if len(errors) > 1:
        ranks = [np.argsort(np.argsort(values)).tolist() for values in (errors, bounds)]
        summary['error_bound_coverage'] = metrics.percent(errors <= bounds)
        summary['error_bound_rank_correlation'] = round(statistics.correlation(*ranks), 2)
    return summary
