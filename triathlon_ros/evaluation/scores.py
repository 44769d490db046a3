"""The figures that `eval` and `compare` print. docs/cli.md explains each."""

from __future__ import annotations

import math
import statistics
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from triathlon_ros.evaluation.matching import BoxMatches, Match
from triathlon_ros.evaluation.pose_errors import PoseErrors
from triathlon_ros.evaluation.predictions import Experiment, Prediction
from triathlon_ros.frames.files import MILLIMETRE

ROTATION_THRESHOLDS = (5, 10, 20)  # degrees
AUC_LIMIT = 0.1  # metres (Xiang et al., 2018)
MSSD_LIMITS = np.linspace(0.05, 0.5, 10)  # diameters
MSPD_LIMITS = np.linspace(5, 50, 10)  # pixels
# Below this, boxes are so many and so surely wrong that they would hide any miscalibration.
CALIBRATED_SCORE = 0.2


def score_labels(matches: Sequence[Match]) -> dict[str, Any]:
    """A refused answer still counts by its best hypothesis; refusals are reported beside."""
    own = [each for each in matches if each.truth is not None]
    strangers = [each for each in matches if each.truth is None]
    correct = np.array([each.correct() for each in own])
    refused = np.array([each.refused for each in own])
    labels = np.array([each.truth for each in own])
    scores = np.array([o.best.score if o.best else 0 for o in own])
    # An OK about a thing that the task doesn't know is as wrong as any other.
    acted_on = [each.correct() for each in matches if not each.refused]
    mean_class, mean_class_interval = mean_class_accuracy(labels, correct)
    return {
        'samples': len(own),
        'accuracy': percent(correct),
        'accuracy_interval': interval(float(correct.mean()), len(own)),
        'mean_class_accuracy': mean_class,
        'mean_class_interval': mean_class_interval,
        'calibration_error': calibration_error(
            scores, np.array([each.predicted == each.truth for each in own])
        ),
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
    oriented = [
        errors.orientation_holds for errors in placed if errors.orientation_holds is not None
    ]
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


def score_search(matches: Sequence[Match]) -> dict[str, Any]:
    summary = _score_poses(matches)
    del summary['add_recall_with_refused']  # A search gives no refused poses.
    unlisted = sorted(each.best.label for each in matches if each.best and not each.pose_errors)
    return {
        'samples': sum(each.truth is not None for each in matches),
        **summary,
        'found_but_not_listed': dict(Counter(unlisted)),
    }


def score_boxes(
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
        'accuracy_interval': _interval(matches.bootstrap),
        'precision': _share(given),
        'recall': round(100 * int(given.sum()) / max(boxes, 1), 2),
        'calibration_error': calibration_error(scores, judged) if len(judged) else None,
        'ok_share': percent([each.is_ok for each in predictions]),
        'ok_right': _share(given),
        'too_little_depth': sum(each.answer is None for each in predictions),
        'hallucinated': _hallucinated(predictions),
        'by_label': {labels[label]: each for label, each in matches.precisions.items()},
    }


def score_absent(experiment: Experiment, predictions: Sequence[Prediction]) -> dict[str, Any]:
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


def label_lead(matches: Sequence[Match], others: Sequence[Match]) -> dict[str, Any]:
    """Over other answers on the same samples, with an interval clustered by group."""
    correct, other = (
        np.array([m.correct() for m in each if m.truth]) for each in (matches, others)
    )
    return paired_lead(correct, other, np.array([m.group for m in matches if m.truth]))


def box_lead(matches: BoxMatches, others: BoxMatches) -> dict[str, Any]:
    """The same in mean average precision."""
    lead = round(matches.mean_precision - others.mean_precision, 2)
    return {'points': lead, 'interval': _interval(matches.bootstrap - others.bootstrap)}


def _hallucinated(answered: Sequence[Match | Prediction]) -> int:
    return sum(each.answer.modality == 'hallucinated' for each in answered if each.answer)


def _share(flags: Sequence[bool] | np.ndarray) -> float | None:
    return percent(flags) if len(flags) else None


def _interval(bootstrap: np.ndarray) -> list[float]:
    return np.quantile(bootstrap, [0.025, 0.975]).round(2).tolist()


# Figures from lists of outcomes, in percent.

Z_95 = 1.96
CALIBRATION_BINS = 10


def percent(flags: Sequence[bool] | np.ndarray) -> float:
    return round(100 * float(np.mean(flags)), 2)


def by_label(labels: np.ndarray, flags: np.ndarray) -> dict[str, float]:
    return {str(name): percent(flags[labels == name]) for name in np.unique(labels)}


def interval(share: float, samples: float) -> list[float]:
    """Wilson's 95% interval. It takes the samples to be independent."""
    spread = Z_95**2 / samples
    middle = (share + spread / 2) / (1 + spread)
    half = math.sqrt(spread * (share * (1 - share) + spread / 4)) / (1 + spread)
    return [round(100 * (middle - half), 2), round(100 * (middle + half), 2)]


def mean_class_accuracy(labels: np.ndarray, correct: np.ndarray) -> tuple[float, list[float]]:
    """The figure and its interval."""
    classes = [correct[labels == label] for label in np.unique(labels)]
    mean = float(np.mean([hits.mean() for hits in classes]))
    # Weighing the classes equally leaves fewer effective samples.
    effective = len(classes) ** 2 / sum(1 / len(hits) for hits in classes)
    return round(100 * mean, 2), interval(mean, effective)


def calibration_error(scores: np.ndarray, correct: np.ndarray) -> float:
    """The expected gap between the best score and being right, over bins of equal width."""
    bins = np.minimum((scores * CALIBRATION_BINS).astype(int), CALIBRATION_BINS - 1)
    gaps = np.bincount(bins, weights=scores - correct)
    return round(100 * float(np.abs(gaps).sum()) / len(scores), 2)


def paired_lead(correct: np.ndarray, other: np.ndarray, groups: np.ndarray) -> dict[str, Any]:
    """In points, on the same samples. Its 95% interval lets samples of one group be alike."""
    differences = 100 * (correct.astype(float) - other)
    lead = float(differences.mean())
    by_group = np.bincount(np.unique(groups, return_inverse=True)[1], differences - lead)
    small_sample = len(by_group) / max(len(by_group) - 1, 1)
    half = Z_95 * math.sqrt(small_sample * np.sum(by_group**2)) / len(differences)
    return {'points': round(lead, 2), 'interval': [round(lead - half, 2), round(lead + half, 2)]}
