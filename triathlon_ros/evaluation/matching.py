"""Match detections to the truth, and give average precision at 0.5 IoU, through pycocotools."""

from __future__ import annotations

import io
from collections.abc import Sequence
from contextlib import redirect_stdout
from dataclasses import dataclass
from typing import Any

import numpy as np
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from triathlon_ros.tasks.heads import MAX_DETECTIONS, Found

MIN_IOU = 0.5
RECALLS = np.linspace(0, 1, 101)


@dataclass(frozen=True, eq=False)
class Wanted:
    """One frame's truth."""

    labels: np.ndarray
    boxes: np.ndarray  # x, y, width, height
    is_crowd: np.ndarray


@dataclass(frozen=True, eq=False)
class Matches:
    precisions: dict[int, float]  # the average, in percent, for each label that has a true box
    # These four have an entry for each detection that isn't on a crowd, best first.
    frames: np.ndarray
    labels: np.ndarray
    scores: np.ndarray
    is_right: np.ndarray
    true_boxes: np.ndarray  # how many; frames x labels

    @property
    def mean_precision(self) -> float:
        return round(float(np.mean([*self.precisions.values()] or 0)), 2)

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


def match(found: Sequence[Found], wanted: Sequence[Wanted], labels: int) -> Matches:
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
    return Matches(precisions, frames.astype(int), given, scores, partners > 0, np.array(counts))


def _rows(
    image: int, labels: np.ndarray, boxes: np.ndarray, **columns: np.ndarray
) -> list[dict[str, Any]]:
    return [
        {'image_id': image, 'category_id': int(label), 'bbox': box, 'area': box[2] * box[3]}
        | {name: values[row].item() for name, values in columns.items()}
        for row, (label, box) in enumerate(zip(labels, boxes.tolist(), strict=True))
    ]


def _coco(by_image: list[list[dict[str, Any]]], labels: int) -> COCO:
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
