"""Pair predictions with the truth: labels one to one, poses by ADD(-S), and boxes by overlap."""

from __future__ import annotations

import io
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import redirect_stdout
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby
from typing import Any

import numpy as np

from triathlon_ros.datasets.sample import Sample
from triathlon_ros.evaluation.pose_errors import ROTATION_LIMIT, Model, PoseErrors
from triathlon_ros.evaluation.predictions import Experiment, Prediction, true_pose
from triathlon_ros.frames.files import MILLIMETRE
from triathlon_ros.frames.frame import rows_of
from triathlon_ros.frames.transforms import RigidTransform, from_quaternion
from triathlon_ros.names import keyword
from triathlon_ros.tasks.answer import Answer, Hypothesis
from triathlon_ros.tasks.heads import MAX_DETECTIONS, Found
from triathlon_ros.tasks.object_model import Symmetry

MIN_IOU = 0.5
RECALLS = np.linspace(0, 1, 101)
RESAMPLES = 300
MSPD_WIDTH = 640  # pixels: errors are scaled to an image of this width


@dataclass(frozen=True)
class Match:
    """An object or a scene, and the answer about it."""

    truth: str | None  # None for a stranger, and where a search found what isn't there
    answer: Answer | None  # None where there was too little depth, or a search found nothing
    group: str = ''
    rotation_error: float | None = None  # degrees
    pose_errors: PoseErrors | None = None  # None where no 6-DoF pose is judged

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

    def correct(self, within: float = ROTATION_LIMIT) -> bool:
        return self.predicted == self.truth and (self.rotation_error or 0) < within


def match_labels(experiment: Experiment, predictions: Sequence[Prediction]) -> list[Match]:
    """Each sample with its own answer."""
    gives_poses, matches = experiment.task.info.kind == 'pose', []
    judge = _PoseJudge(experiment)
    for prediction in predictions:
        sample, answer = prediction.sample, prediction.answer
        truth = experiment.own_label(sample.label)
        rotation_error = pose_errors = None
        if gives_poses and sample.rotation is not None:
            rotation_error = judge.rotation_error(sample, answer)
        can_fit = gives_poses and experiment.fits and sample.source.has_depth
        if can_fit and (truth is None or true_pose(sample)):
            pose_errors = judge.pose_errors(sample, answer)
        matches.append(Match(truth, answer, sample.group, rotation_error, pose_errors))
    return matches


def match_poses(
    experiment: Experiment, predictions: Sequence[Prediction], samples: Sequence[Sample]
) -> list[Match]:
    """What a search found, with the objects of each frame."""
    listed = defaultdict(list)
    for sample in (*samples, *experiment.occluded):
        if experiment.own_label(sample.label):
            listed[sample.source].append(sample)
    sought, judge = set(filter(true_pose, samples)), _PoseJudge(experiment)
    matches: list[Match] = []
    for source, of_frame in groupby(predictions, lambda each: each.sample.source):
        answers = [answer for each in of_frame for answer in each.poses]
        matches += _nearest_first(judge, answers, listed[source], sought)
    return matches


def _nearest_first(
    judge: _PoseJudge, answers: list[Answer], listed: list[Sample], sought: set[Sample]
) -> Iterator[Match]:
    """Each object and each pose once. An object that isn't sought takes only a right pose."""
    labels = {sample: judge.experiment.own_label(sample.label) for sample in listed}
    pairs = [
        (judge.pose_errors(sample, answer), sample, index)
        for sample in listed
        for index, answer in enumerate(answers)
        if answer.label == labels[sample]
    ]
    matched: dict[Sample, Match] = {}
    spare = dict(enumerate(answers))
    for errors, sample, index in sorted(pairs, key=lambda pair: pair[0].add):
        if index in spare and sample not in matched and (errors.is_right or sample in sought):
            matched[sample] = Match(labels[sample], spare.pop(index), pose_errors=errors)
    for answer in spare.values():
        # Data may leave out whole labels, so a pose of one that it doesn't list isn't judged.
        is_judged = answer.label in labels.values()
        yield Match(None, answer, pose_errors=PoseErrors() if is_judged else None)
    for sample in listed:
        if sample in sought:
            yield matched.get(sample, Match(labels[sample], None, pose_errors=PoseErrors()))


class _PoseJudge:
    """Measures a pose's errors, by the data set's mesh and symmetries, or else by the task's."""

    def __init__(self, experiment: Experiment) -> None:
        self.experiment = experiment
        self._models: dict[str, Model] = {}

    def rotation_error(self, sample: Sample, answer: Answer | None) -> float:
        label = self.experiment.own_label(sample.label)
        if not (label and answer and answer.pose and sample.rotation is not None):
            return 180.0
        estimate = from_quaternion(answer.pose.orientation)
        return math.degrees(self._symmetry(sample, label).error(estimate, sample.rotation))

    def pose_errors(self, sample: Sample, answer: Answer | None) -> PoseErrors:
        label, truth = self.experiment.own_label(sample.label), true_pose(sample)
        pose = answer.pose if answer and Match(label, answer).predicted == label else None
        if not (pose and pose.origin and truth and label):
            return PoseErrors()
        model = self._model(sample, label)
        estimate = RigidTransform.of(pose.orientation, pose.origin)
        is_listed = bool(model.symmetry.turns or model.symmetry.axes)
        is_named = keyword(label) in map(keyword, self.experiment.symmetric)
        add = (model.add_s if is_listed or is_named else model.add)(estimate, truth)
        frame = sample.source.load(with_depth=False)
        pixels = model.mspd(estimate, truth, frame.intrinsics) if frame.intrinsics else math.inf
        angle = model.symmetry.error(estimate.rotation, truth.rotation)
        return PoseErrors(
            add,
            add / model.diameter,
            model.mssd(estimate, truth) / model.diameter,
            pixels * MSPD_WIDTH / frame.size[0],
            model.origin_error(estimate, truth) <= pose.position_error,
            None if is_named and not is_listed else angle <= pose.orientation_error,
        )

    def _model(self, sample: Sample, label: str) -> Model:
        if label not in self._models:
            if file := self.experiment.meshes.get(sample.label):
                from triathlon_ros.rendering.mesh_files import read_shape  # Slow to import.

                points = np.asarray(read_shape(file)[0].vertices) * MILLIMETRE
            else:
                points = self.experiment.task.surfaces[label].points.astype(float)
            self._models[label] = Model(points, self._symmetry(sample, label))
        return self._models[label]

    def _symmetry(self, sample: Sample, label: str) -> Symmetry:
        in_task = self.experiment.task.info.symmetries.get(label, Symmetry())
        return self.experiment.symmetries.get(sample.label, in_task)


@dataclass(frozen=True, eq=False)
class Wanted:
    """One frame's truth."""

    labels: np.ndarray
    boxes: np.ndarray  # x, y, width, height
    is_crowd: np.ndarray


@dataclass(frozen=True, eq=False)
class BoxMatches:
    precisions: dict[int, float]  # the average, in percent, for each label that has a true box
    # These four have an entry for each detection that isn't on a crowd, best first.
    frames: np.ndarray
    labels: np.ndarray
    scores: np.ndarray
    is_right: np.ndarray
    true_boxes: np.ndarray  # how many; frames x labels
    groups: Sequence[str] = ()  # of each frame

    @property
    def mean_precision(self) -> float:
        return round(float(np.mean([*self.precisions.values()] or 0)), 2)

    @cached_property
    def bootstrap(self) -> np.ndarray:
        """The mean precision on groups drawn with replacement. The draws are always the same."""
        names, groups = np.unique(self.groups, return_inverse=True)
        shares = [1 / len(names)] * len(names)
        draws = np.random.default_rng(0).multinomial(len(names), shares, RESAMPLES)
        return np.array([self.resampled(draw[groups]) for draw in draws])

    def resampled(self, repeats: np.ndarray) -> float:
        """The mean precision with each frame repeated so often. pycocotools would take seconds."""
        precisions = []
        for label, wanted in enumerate(repeats @ self.true_boxes):
            is_own = self.labels == label
            weights = repeats[self.frames[is_own]]
            right = np.cumsum(weights * self.is_right[is_own])
            curve = np.append(right / np.cumsum(weights).clip(min=1), 0)
            best_from_here = np.maximum.accumulate(curve[::-1])[::-1]
            if wanted:
                precisions.append(best_from_here[np.searchsorted(right / wanted, RECALLS)].mean())
        return 100 * float(np.mean(precisions or 0))


def match_boxes(experiment: Experiment, predictions: Sequence[Prediction]) -> BoxMatches:
    """What a detector found, with the boxes of each frame."""
    index = {label: number for number, label in enumerate(experiment.task.info.labels)}
    found, wanted = [], []
    for prediction in predictions:
        given = (prediction.answer and prediction.answer.detections) or ()
        labels = np.array([index[each.label] for each in given], int)
        scores = np.array([each.score for each in given])
        found.append(Found(labels, scores, rows_of([each.box for each in given])))

        own = [(n, t) for t in prediction.sample.things if (n := experiment.own_label(t.label))]
        labels = np.array([index[label] for label, _ in own], int)
        is_crowd = np.array([thing.is_crowd for _, thing in own], bool)
        wanted.append(Wanted(labels, rows_of([thing.box for _, thing in own]), is_crowd))
    groups = [each.sample.group for each in predictions]
    return replace(match(found, wanted, len(index)), groups=groups)


def match(found: Sequence[Found], wanted: Sequence[Wanted], labels: int) -> BoxMatches:
    """Boxes at 0.5 IoU, as COCO matches them."""
    from pycocotools.cocoeval import COCOeval

    truths = [_rows(i, w.labels, w.boxes, iscrowd=w.is_crowd) for i, w in enumerate(wanted)]
    answers = [_rows(i, f.labels, f.boxes, score=f.scores) for i, f in enumerate(found)]
    with redirect_stdout(io.StringIO()):
        evaluation = COCOeval(_coco(truths, labels), _coco(answers, labels), 'bbox')
        settings = evaluation.params
        settings.iouThrs, settings.maxDets = np.array([MIN_IOU]), [MAX_DETECTIONS]
        settings.areaRng, settings.areaRngLbl = settings.areaRng[:1], ['all']
        evaluation.evaluate()
        evaluation.accumulate()
    means = evaluation.eval['precision'][0, :, :, 0, 0].mean(axis=0).tolist()
    judged = [
        (each['image_id'], each['category_id'], score, partner)
        for each in filter(None, evaluation.evalImgs)
        for score, partner, is_ignored in zip(
            each['dtScores'], each['dtMatches'][0], each['dtIgnore'][0], strict=True
        )
        if not is_ignored
    ]
    frames, given, scores, partners = np.reshape(sorted(judged, key=lambda row: -row[2]), (-1, 4)).T
    precisions = {label: round(100 * mean, 2) for label, mean in enumerate(means) if mean >= 0}
    counts = [np.bincount(w.labels[~w.is_crowd].astype(int), minlength=labels) for w in wanted]
    is_right = partners > 0
    return BoxMatches(precisions, frames.astype(int), given, scores, is_right, np.array(counts))


def _rows(
    image: int, labels: np.ndarray, boxes: np.ndarray, **columns: np.ndarray
) -> list[dict[str, Any]]:
    return [
        {'image_id': image, 'category_id': int(label), 'bbox': box, 'area': box[2] * box[3]}
        | {name: values[row].item() for name, values in columns.items()}
        for row, (label, box) in enumerate(zip(labels, boxes.tolist(), strict=True))
    ]


def _coco(by_image: list[list[dict[str, Any]]], labels: int) -> Any:
    from pycocotools.coco import COCO

    rows = (row for rows in by_image for row in rows)
    coco = COCO()
    coco.dataset = {
        'images': [{'id': image} for image in range(len(by_image))],
        'categories': [{'id': label} for label in range(labels)],
        # From 1: a match with the id 0 would count as none.
        'annotations': [row | {'id': number} for number, row in enumerate(rows, 1)],
    }
    coco.createIndex()
    return coco
