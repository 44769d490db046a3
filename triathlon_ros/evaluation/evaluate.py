"""Measure a task on labelled samples: predict, match, score. docs/cli.md explains each figure."""

from __future__ import annotations

import math
import statistics
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from triathlon_ros.datasets.sample import Sample
from triathlon_ros.evaluation.matching import (
    BoxMatches,
    Match,
    match_boxes,
    match_labels,
    match_poses,
)
from triathlon_ros.evaluation.pose_errors import PoseErrors
from triathlon_ros.evaluation.predictions import Experiment, Prediction, predict
from triathlon_ros.evaluation.scores import (
    by_label,
    calibration_error,
    interval,
    mean_class_accuracy,
    paired_lead,
    percent,
)
from triathlon_ros.frames.files import MILLIMETRE

ROTATION_THRESHOLDS = (5, 10, 20)  # degrees
AUC_LIMIT = 0.1  # metres (Xiang et al., 2018)
MSSD_LIMITS = np.linspace(0.05, 0.5, 10)  # diameters
MSPD_LIMITS = np.linspace(5, 50, 10)  # pixels
# Below this, boxes are so many and so surely wrong that they would hide any miscalibration.
CALIBRATED_SCORE = 0.2


def evaluate(experiment: Experiment, samples: Sequence[Sample]) -> Evaluation:
    if experiment.detects:
        import pycocotools  # noqa: F401 - It is optional, and better missed before the work.
    predictions = predict(experiment, samples)
    if experiment.label == 'absent':
        return Evaluation(_score_absent(experiment, predictions))
    if experiment.detects:
        boxes = match_boxes(experiment, predictions)
        return Evaluation(_score_boxes(experiment, predictions, boxes), boxes=boxes)
    if experiment.searches:
        matches = match_poses(experiment, predictions, samples)
        return Evaluation(_score_search(matches), matches)
    matches = match_labels(experiment, predictions)
    return Evaluation(_score_labels(matches), matches)


@dataclass(frozen=True)
class Evaluation:
    summary: dict[str, Any]  # what `triathlon eval` prints
    matches: Sequence[Match] = ()
    boxes: BoxMatches | None = None  # a detector has these in place of `matches`

    def lead_over(self, other: Evaluation) -> dict[str, Any]:
        """On the same samples, with an interval clustered by group."""
        if self.boxes and other.boxes:
            lead = round(self.boxes.mean_precision - other.boxes.mean_precision, 2)
            spread = _bootstrap_interval(self.boxes.bootstrap - other.boxes.bootstrap)
            return {'points': lead, 'interval': spread}
        mine, theirs = ([m for m in each.matches if m.truth] for each in (self, other))
        correct, rival = (np.array([m.correct() for m in each]) for each in (mine, theirs))
        return paired_lead(correct, rival, np.array([m.group for m in mine]))


def _score_labels(matches: Sequence[Match]) -> dict[str, Any]:
    """A refused answer still counts by its best hypothesis; refusals are reported beside."""
    own = [each for each in matches if each.truth is not None]
    strangers = [each for each in matches if each.truth is None]
    correct = np.array([each.correct() for each in own])
    refused = np.array([each.refused for each in own])
    labels = np.array([each.truth for each in own])
    scores = np.array([o.best.score if o.best else 0 for o in own])
    is_label_right = np.array([each.predicted == each.truth for each in own])
    # An OK about a thing that the task doesn't know is as wrong as any other.
    acted_on = [each.correct() for each in matches if not each.refused]
    mean_class, mean_class_interval = mean_class_accuracy(labels, correct)
    return {
        'samples': len(own),
        'accuracy': percent(correct),
        'accuracy_interval': interval(float(correct.mean()), len(own)),
        'mean_class_accuracy': mean_class,
        'mean_class_interval': mean_class_interval,
        'calibration_error': calibration_error(scores, is_label_right),
        'ok_share': percent([not each.refused for each in matches]),
        'ok_right': _share(acted_on),
        'too_little_depth': sum(each.answer is None for each in own),
        'hallucinated': _hallucinated(own),
        'own_refused': percent(refused),
        'accuracy_when_recognized': _share(correct[~refused]),
        'strangers': len(strangers),
        'strangers_refused': _share([each.refused for each in strangers]),
        **_score_rotations(own),
        'by_label': by_label(labels, correct),
        **_score_poses(matches),
    }


def _score_rotations(own: Sequence[Match]) -> dict[str, Any]:
    pairs = [
        (o.rotation_error, math.degrees(o.answer.pose.orientation_error), o.refused)
        for o in own
        if o.rotation_error is not None and o.answer and o.answer.pose
    ]
    if not pairs:
        return {}
    summary: dict[str, Any] = {
        f'within_{limit}_degrees': percent([each.correct(limit) for each in own])
        for limit in ROTATION_THRESHOLDS
    }
    errors, bounds, refused = map(np.array, zip(*pairs, strict=True))
    summary['median_error_degrees'] = round(float(np.median(errors)), 2)
    errors, bounds = errors[~refused], bounds[~refused]
    if len(errors) > 1:
        ranks = [np.argsort(np.argsort(values)).tolist() for values in (errors, bounds)]
        summary['error_bound_coverage'] = percent(errors <= bounds)
        summary['error_bound_rank_correlation'] = round(statistics.correlation(*ranks), 2)
    return summary


def _score_poses(matches: Sequence[Match]) -> dict[str, Any]:
    """A refusal is a miss in every recall. An OK pose of an unknown thing is a wrong one."""
    measured = [(each, each.pose_errors) for each in matches if each.pose_errors]
    own = [(each, errors) for each, errors in measured if each.truth]
    if not own:
        return {}
    counted = [PoseErrors() if each.refused else errors for each, errors in own]
    labels = np.array([each.truth for each, _ in own])
    right = np.array([errors.is_right for errors in counted])
    distances = np.array([errors.add for errors in counted])
    acted_on = [errors for each, errors in measured if each.is_fitted and not each.refused]
    placed = [errors for errors in acted_on if math.isfinite(errors.add)]
    oriented = [e.orientation_holds for e in placed if e.orientation_holds is not None]
    median = float(np.median([errors.add for errors in placed])) if placed else None
    return {
        'add_recall': percent(right),
        'add_recall_interval': interval(float(right.mean()), len(right)),
        'add_recall_with_refused': percent([errors.is_right for _, errors in own]),
        'add_auc': percent(np.maximum(1 - distances / AUC_LIMIT, 0)),
        'median_add_mm': median and round(median / MILLIMETRE, 1),
        'mssd_recall': percent(np.less.outer([e.mssd for e in counted], MSSD_LIMITS)),
        'mspd_recall': percent(np.less.outer([e.mspd for e in counted], MSPD_LIMITS)),
        'ok_poses': len(acted_on),
        'ok_poses_wrong': _share([not errors.is_right for errors in acted_on]),
        'position_error_coverage': _share([errors.position_holds for errors in placed]),
        'orientation_error_coverage': _share(oriented),
        'add_recall_by_label': by_label(labels, right),
    }


def _score_search(matches: Sequence[Match]) -> dict[str, Any]:
    summary = _score_poses(matches)
    del summary['add_recall_with_refused']  # A search gives no refused poses.
    unlisted = sorted(each.best.label for each in matches if each.best and not each.pose_errors)
    return {
        'samples': sum(each.truth is not None for each in matches),
        **summary,
        'found_but_not_listed': dict(Counter(unlisted)),
    }


def _score_boxes(
    experiment: Experiment, predictions: Sequence[Prediction], matches: BoxMatches
) -> dict[str, Any]:
    labels, boxes = experiment.task.info.labels, int(matches.true_boxes.sum())
    is_judged = matches.scores >= CALIBRATED_SCORE
    scores, judged = matches.scores[is_judged], matches.is_right[is_judged]
    given = matches.is_right[matches.scores >= experiment.min_score]
    return {
        'samples': len(predictions),
        'boxes': boxes,
        'accuracy': matches.mean_precision,
        'accuracy_interval': _bootstrap_interval(matches.bootstrap),
        'precision': _share(given),
        'recall': round(100 * int(given.sum()) / max(boxes, 1), 2),
        'calibration_error': calibration_error(scores, judged) if len(judged) else None,
        'ok_share': percent([each.is_ok for each in predictions]),
        'ok_right': _share(given),
        'too_little_depth': sum(each.answer is None for each in predictions),
        'hallucinated': _hallucinated(predictions),
        'by_label': {labels[label]: each for label, each in matches.precisions.items()},
    }


def _score_absent(experiment: Experiment, predictions: Sequence[Prediction]) -> dict[str, Any]:
    """Every question asked for a label that its frame lacks, so there is nothing to match."""
    summary = {'samples': len(predictions)}
    if experiment.searches:
        name, flags = 'absent_reported', np.array([bool(each.poses) for each in predictions])
    else:
        name, flags = 'absent_refused', np.array([not each.is_ok for each in predictions])
        summary['hallucinated'] = _hallucinated(predictions)
    return {
        **summary,
        name: percent(flags),
        f'{name}_interval': interval(float(flags.mean()), len(flags)),
        'by_wanted_label': by_label(np.array([each.label for each in predictions]), flags),
    }


def _hallucinated(answered: Sequence[Match | Prediction]) -> int:
    return sum(each.answer.modality == 'hallucinated' for each in answered if each.answer)


def _share(flags: Sequence[bool] | np.ndarray) -> float | None:
    return percent(flags) if len(flags) else None


def _bootstrap_interval(bootstrap: np.ndarray) -> list[float]:
    return np.quantile(bootstrap, [0.025, 0.975]).round(2).tolist()
