"""Measure a task through the same code that answers the node's requests."""

from __future__ import annotations

import math
import statistics
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from tqdm import tqdm

from triathlon_ros.datasets.sample import Sample, check_samples
from triathlon_ros.errors import BadData, MissingDepth
from triathlon_ros.evaluation import metrics
from triathlon_ros.frames.depth_holes import with_depth_holes
from triathlon_ros.frames.frame import Box, Frame, Intrinsics
from triathlon_ros.frames.rotations import angle_between, from_quaternion
from triathlon_ros.runner import TaskRunner
from triathlon_ros.tables import keyword
from triathlon_ros.tasks.answer import Answer
from triathlon_ros.tasks.symmetry import Symmetry

POSE_LIMIT = 20  # degrees
POSE_THRESHOLDS = (5, 10, 20)


@dataclass(frozen=True)
class Conditions:
    """How the test data is made harder. The damage is random, and the same in every run."""

    modality: str | None = None
    box_error: float = 0.0
    depth_holes: float = 0.0


@dataclass(frozen=True)
class Outcome:
    truth: str | None  # None for a stranger: a thing that is none of the task's labels
    answer: Answer | None  # None where there was too little depth to answer
    rotation_error: float | None = None  # degrees

    @property
    def predicted(self) -> str | None:
        return self.answer.hypotheses[0].label if self.answer else None

    @property
    def refused(self) -> bool:
        return not (self.answer and self.answer.recognized)

    def correct(self, within: float = POSE_LIMIT) -> bool:
        return self.predicted == self.truth and (self.rotation_error or 0) < within


class LabelAssessment:
    def __init__(
        self, runner: TaskRunner, samples: Sequence[Sample], conditions: Conditions, quiet: bool
    ) -> None:
        self._outcomes = list(outcomes_of(runner, samples, conditions, quiet))
        own = [index for index, outcome in enumerate(self._outcomes) if outcome.truth]
        self._correct = np.array([self._outcomes[index].correct() for index in own])
        self._groups = np.array([samples[index].group for index in own])

    def summary(self) -> dict[str, Any]:
        return summarize(self._outcomes)

    def lead_over(self, other: LabelAssessment) -> dict[str, Any]:
        return metrics.paired_lead(self._correct, other._correct, self._groups)


def outcomes_of(
    runner: TaskRunner, samples: Sequence[Sample], conditions: Conditions, quiet: bool = True
) -> Iterator[Outcome]:
    task = runner.task
    with_depth = task.reads_depth(conditions.modality)
    check_samples(samples, with_depth and not task.hallucinates(conditions.modality))
    labels = {keyword(label): label for label in task.info.labels}
    source, frame = None, None
    for index, sample in enumerate(tqdm(samples, 'eval', leave=False, disable=quiet)):
        if frame is None or sample.source != source:
            source, frame = sample.source, sample.source.load(with_depth)
        truth = labels.get(keyword(sample.label))
        if frame.intrinsics is None and sample.rotation is None:
            # No rotation is scored for this sample, so any camera will do.
            frame = replace(frame, intrinsics=Intrinsics(*[frame.size[0]] * 2, *frame.whole.center))
        rng = np.random.default_rng(index)
        box = _shifted(sample.box_in(frame), frame, conditions.box_error, rng)
        damaged = with_depth_holes(frame, conditions.depth_holes, rng)
        try:
            answer = runner.answer(
                damaged, box if runner.kind.takes_box else None, conditions.modality
            )
        except MissingDepth:
            yield Outcome(truth, None)
            continue
        error = None
        if truth and answer.pose and sample.rotation is not None:
            twins = sample.rotation @ task.info.symmetries.get(truth, Symmetry()).rotations()
            error = math.degrees(angle_between(from_quaternion(answer.pose.orientation), twins))
        yield Outcome(truth, answer, error)


def _shifted(box: Box, frame: Frame, error: float, rng: np.random.Generator) -> Box:
    """Moved by `error` of its size in a random direction, and resized by up to as much."""
    angle, (wider, taller) = rng.uniform(0, 2 * math.pi), rng.uniform(-error, error, 2)
    x = box.x + error * box.width * math.cos(angle)
    y = box.y + error * box.height * math.sin(angle)
    moved = replace(box, x=x, y=y).resized(box.width * (1 + wider), box.height * (1 + taller))
    inside = moved.clipped(*frame.size)
    return inside if inside.width and inside.height else box


def summarize(outcomes: Sequence[Outcome]) -> dict[str, Any]:
    """A refused answer still counts by its best hypothesis; refusals are reported beside."""
    own = [outcome for outcome in outcomes if outcome.truth is not None]
    strangers = [outcome for outcome in outcomes if outcome.truth is None]
    if not own:
        raise BadData("the test samples have none of the task's labels")
    correct = np.array([outcome.correct() for outcome in own])
    refused = np.array([outcome.refused for outcome in own])
    labels = np.array([outcome.truth for outcome in own])
    scores = np.array([o.answer.hypotheses[0].score if o.answer else 0 for o in own])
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
        'too_little_depth': sum(outcome.answer is None for outcome in own),
        'hallucinated': sum(o.answer.modality == 'hallucinated' for o in own if o.answer),
        'own_refused': metrics.percent(refused),
        'accuracy_when_recognized': None if refused.all() else metrics.percent(correct[~refused]),
        'strangers': len(strangers),
        'strangers_refused': metrics.percent([o.refused for o in strangers]) if strangers else None,
        **_pose_summary(own),
    }
    by_label = {str(name): metrics.percent(correct[labels == name]) for name in np.unique(labels)}
    return {**summary, 'by_label': by_label}


def _pose_summary(own: Sequence[Outcome]) -> dict[str, Any]:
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
