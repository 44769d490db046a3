"""The kind `detect`: labelled boxes. As in FCOS, each location of a pyramid proposes one."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

import cv2
import numpy as np

from triathlon_ros.frames.blank import is_blank
from triathlon_ros.frames.frame import Box, Frame
from triathlon_ros.frames.inputs import InputSpec
from triathlon_ros.frames.position import surface_position
from triathlon_ros.tasks import pyramid
from triathlon_ros.tasks.answer import Answer, Detection
from triathlon_ros.tasks.folding import Tensors, has_pyramid
from triathlon_ros.tasks.kinds.base import Kind, Query
from triathlon_ros.tasks.task import Calibration, RotationForm, TaskInfo

EDGES = 4  # left, top, right, bottom
# An output of 0 puts an edge this many strides from its location.
TYPICAL_REACH = 2.5
MAX_LOG_REACH = 4.0
MAX_CANDIDATES = 1000
MAX_DETECTIONS = 100
MAX_OVERLAP = 0.45
# Mean grey levels outside of which a picture without detail is a dark or dazzled one.
EXPOSED = (40, 235)


@dataclass(frozen=True, eq=False)
class Found:
    """Best first."""

    labels: np.ndarray
    scores: np.ndarray
    boxes: np.ndarray  # x, y, width, height, in the input's pixels


def decode(outputs: np.ndarray, size: tuple[int, int], calibration: Calibration) -> Found:
    """From the outputs at each location to the boxes that no better one of their label overlaps."""
    logits = outputs[:, :-EDGES] / calibration.temperature + calibration.offset
    scores = (1 + np.tanh(logits / 2)) / 2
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
    return Found(labels[chosen], scores[chosen], boxes[chosen])


def line_up(specs: Iterable[InputSpec]) -> bool:
    """Whether these streams' locations are the same places in a frame."""
    return len({(spec.size, spec.crop, spec.context) for spec in specs}) == 1


class ObjectDetection(Kind):
    """Its outputs at each location: a logit for each label, then the log distances to the edges."""

    def outputs(self, labels: int, rotation_form: RotationForm) -> int:
        return labels + EDGES

    def answer(self, query: Query, outputs: np.ndarray, refusal: str) -> Answer:
        frame, info = query.frame, query.task.info
        spec = next(iter(info.inputs.values()))
        window, found = spec.window(query.box), decode(outputs, spec.size, query.calibration)
        scale = np.divide((window.width, window.height), spec.size)
        boxes = found.boxes * np.tile(scale, 2) + (window.x, window.y, 0, 0)
        detections = []
        for label, score, values in zip(found.labels, found.scores.tolist(), boxes, strict=True):
            box = Box(*values.tolist()).clipped(*frame.size)
            if box.width and box.height:
                position = surface_position(frame, box)
                detections.append(Detection(info.labels[label], score, box, position))
        return replace(query.answer((), refusal), detections=tuple(detections))

    def unseen(self, query: Query, refusal: str) -> Answer:
        return replace(query.answer((), refusal), detections=())

    def is_blind(self, frame: Frame) -> bool:
        """A bare wall is an empty scene, but only depth tells it from a cover over the camera."""
        if not is_blank(frame):
            return False
        sees_depth = frame.depth is not None and np.median(frame.depth[::8, ::8]) > 0
        return not (sees_depth and EXPOSED[0] < frame.color[::8, ::8].mean() < EXPOSED[1])

    def check(self, info: TaskInfo, streams: Mapping[str, Tensors]) -> None:
        if not all(map(has_pyramid, streams.values())):
            raise ValueError('each stream of a task that detects needs a pyramid')
        if not line_up(info.inputs.values()):
            raise ValueError('the streams of a task that detects need one size, crop and context')
        if any(calibration.max_distance for calibration in info.calibration.values()):
            raise ValueError('a task that detects has no clusters')
