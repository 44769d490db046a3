"""What the outputs of each kind's head mean.

- `object` and `scene`: a logit for each label, and one for "none".
- `pose`: those, and then the rotation slots.
- `detect`: at each location of a pyramid, as in FCOS, a logit for each label and then the log
  distances to a box's edges.
"""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass

import cv2
import numpy as np

from triathlon_ros.frames.frame import overlaps
from triathlon_ros.frames.inputs import InputSpec
from triathlon_ros.tasks import pyramid
from triathlon_ros.tasks.backbone import FEATURES
from triathlon_ros.tasks.task import Calibration, RotationForm

EDGES = 4  # left, top, right, bottom
# An output of 0 puts an edge this many strides from its location.
TYPICAL_REACH = 2.5
MAX_LOG_REACH = 4.0
MAX_CANDIDATES = 1000
MAX_OVERLAP = 0.45
MAX_DETECTIONS = 100


def head_shape(kind: str, labels: int, rotation_form: RotationForm = '6d') -> tuple[int, int]:
    """The number of outputs, and of the features that each stream gives."""
    if kind == 'detect':
        return labels + EDGES, pyramid.CHANNELS
    rotations = math.prod(rotation_slots(labels, rotation_form)) if kind == 'pose' else 0
    return labels + 1 + rotations, FEATURES


def softmax(logits: np.ndarray) -> np.ndarray:
    exponentials = np.exp(logits - logits.max(axis=-1, keepdims=True))
    return exponentials / exponentials.sum(axis=-1, keepdims=True)


def rotation_slots(labels: int, form: RotationForm) -> tuple[int, int]:
    """The count and length of the slots after the logits: a rotation, then its log error.

    The thesis's head has one quaternion for all labels; a 6D rotation each learns faster.
    """
    return (labels, 7) if form == '6d' else (1, 5)


@dataclass(frozen=True, eq=False)
class Found:
    """Best first."""

    labels: np.ndarray
    scores: np.ndarray
    boxes: np.ndarray  # x, y, width, height, in the input's pixels


def decode(outputs: np.ndarray, size: tuple[int, int], calibration: Calibration) -> Found:
    """From the outputs at each location to the boxes that no better one of their label overlaps."""
    scores = box_scores(outputs, calibration)
    candidates = np.flatnonzero(scores >= calibration.min_score)
    best = np.argsort(-scores.flat[candidates], kind='stable')[:MAX_CANDIDATES]
    places, labels = np.unravel_index(candidates[best], scores.shape)
    points, strides = (each[places] for each in pyramid.locations(size))
    reach = np.exp(outputs[places, -EDGES:].clip(max=MAX_LOG_REACH)) * TYPICAL_REACH
    reach *= strides[:, None]
    first, last = (points - reach[:, :2]).clip(0, size), (points + reach[:, 2:]).clip(0, size)
    boxes, scores = np.hstack([first, last - first]), scores[places, labels]
    kept = cv2.dnn.NMSBoxesBatched(boxes.tolist(), scores.tolist(), labels.tolist(), 0, MAX_OVERLAP)
    chosen = np.array(kept, int)[:MAX_DETECTIONS]
    found = Found(labels[chosen], scores[chosen], boxes[chosen])
    if not calibration.overlap_penalty:
        return found
    return _penalized(found, outputs[places[chosen], found.labels], calibration)


def _penalized(found: Found, logits: np.ndarray, calibration: Calibration) -> Found:
    """A box that overlaps a better one of its label is often a second box on the same thing."""
    is_rival = np.triu(found.labels[:, None] == found.labels, 1)
    overlap = overlaps(found.boxes, found.boxes).max(axis=0, initial=0, where=is_rival)
    scores = _calibrated(logits - calibration.overlap_penalty * overlap**2, calibration)
    kept = np.argsort(-scores, kind='stable')[: np.count_nonzero(scores >= calibration.min_score)]
    return Found(found.labels[kept], scores[kept], found.boxes[kept])


def box_scores(outputs: np.ndarray, calibration: Calibration) -> np.ndarray:
    return _calibrated(outputs[:, :-EDGES], calibration)


def _calibrated(logits: np.ndarray, calibration: Calibration) -> np.ndarray:
    return (1 + np.tanh((logits / calibration.temperature + calibration.offset) / 2)) / 2


def line_up(specs: Iterable[InputSpec]) -> bool:
    """Whether these streams' locations are the same places in a frame."""
    return len({(spec.size, spec.crop, spec.context) for spec in specs}) == 1
