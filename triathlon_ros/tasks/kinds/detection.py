"""The kind `detect`: labelled boxes. As in FCOS, each location of a pyramid proposes one."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

import cv2
import numpy as np

from triathlon_ros.frames.frame import Box
from triathlon_ros.frames.inputs import InputSpec
from triathlon_ros.frames.observation import Observation
from triathlon_ros.frames.picture_check import BLANK, COVERED
from triathlon_ros.geometry.evidence import overlaps
from triathlon_ros.geometry.layout import layout_of
from triathlon_ros.tasks import pyramid
from triathlon_ros.tasks.answer import Answer, Detection
from triathlon_ros.tasks.folding import Tensors, has_pyramid
from triathlon_ros.tasks.kinds.base import Kind, Query
from triathlon_ros.tasks.kinds.confirming import LEAST_TRIED, can_confirm, confirmed
from triathlon_ros.tasks.kinds.placing import MAX_DETECTIONS, placed_boxes, placed_things
from triathlon_ros.tasks.kinds.standing import LEAST_PROPOSED
from triathlon_ros.tasks.task import MIN_SCORE, Calibration, RotationForm, TaskInfo

EDGES = 4  # left, top, right, bottom
# An output of 0 puts an edge this many strides from its location.
TYPICAL_REACH = 2.5
MAX_LOG_REACH = 4.0
MAX_CANDIDATES = 1000
MAX_OVERLAP = 0.45
# Where colour alone is this sure, true depth alone gives its best places at least this share.
SURE_BY_COLOR, MIN_SUPPORT, PLACES_COMPARED = 0.45, 0.01, 10


@dataclass(frozen=True, eq=False)
class Found:
    """Best first."""

    labels: np.ndarray
    scores: np.ndarray
    boxes: np.ndarray  # x, y, width, height, in the input's pixels


def decode(outputs: np.ndarray, size: tuple[int, int], calibration: Calibration) -> Found:
    """From the outputs at each location to the boxes that no better one of their label overlaps."""
    scores = _scores(outputs, calibration)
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


def _scores(outputs: np.ndarray, calibration: Calibration) -> np.ndarray:
    return _calibrated(outputs[:, :-EDGES], calibration)


def _calibrated(logits: np.ndarray, calibration: Calibration) -> np.ndarray:
    return (1 + np.tanh((logits / calibration.temperature + calibration.offset) / 2)) / 2


def line_up(specs: Iterable[InputSpec]) -> bool:
    """Whether these streams' locations are the same places in a frame."""
    return len({(spec.size, spec.crop, spec.context) for spec in specs}) == 1


class ObjectDetection(Kind):
    """Its outputs at each location: a logit for each label, then the log distances to the edges."""

    takes_box = False
    gives_position = keeps_surfaces = detects = True
    features = pyramid.CHANNELS

    def outputs(self, labels: int, rotation_form: RotationForm) -> int:
        return labels + EDGES

    def read_out(self, query: Query, outputs: np.ndarray, refusal: str) -> Answer:
        if refusal:
            return query.reply(refusal=refusal, detections=())
        seen, info = query.seen, query.task.info
        spec = next(iter(info.inputs.values()))
        is_joined = info.on_supports and layout_of(seen)
        least = LEAST_PROPOSED if is_joined else min(query.min_score, MIN_SCORE)
        confirms = can_confirm(query)
        least = min(least, LEAST_TRIED) if confirms else least
        found = decode(outputs, spec.size, replace(query.calibration, min_score=least))
        boxes = spec.in_frame(found.boxes, query.box, seen.turns)
        detections = []
        for index, score, values in zip(found.labels, found.scores.tolist(), boxes, strict=True):
            label, box = info.labels[index], Box(*values.tolist()).clipped(*seen.frame.size)
            if box.width and box.height:
                detections.append(Detection(label, score, box, None))
        if confirms:
            detections = confirmed(query, detections)
        return (placed_things if info.on_supports else placed_boxes)(query, detections)

    def view_fault(self, seen: Observation, box: Box, spec: InputSpec) -> str:
        """A bare wall is an empty scene, but only depth tells it from a cover over the camera."""
        fault = super().view_fault(seen, box, spec)
        if fault not in (BLANK, COVERED) or seen.frame.depth is None:
            return fault
        sees_depth = np.median(seen.frame.depth[::8, ::8]) > 0 and not seen.depth_fault(box)
        is_wall = sees_depth and seen.picture.is_lit and not seen.picture.is_mostly_black
        return '' if is_wall else fault

    def dispute(self, query: Query, features: Mapping[str, np.ndarray], answer: Answer) -> str:
        """Wrong depth vetoes every box. But so does true depth, where colour is mistaken."""
        task = query.task
        is_empty = answer.recognized and not answer.detections
        if not (is_empty and query.modality == 'rgbd' and features.keys() <= task.heads.keys()):
            return ''
        color, depth = (
            _scores(task.heads[name](features[name]), task.info.calibration[name]).ravel()
            for name in ('rgb', 'depth')
        )
        best = np.argpartition(-color, PLACES_COMPARED)[:PLACES_COMPARED]
        if color.max() < SURE_BY_COLOR or depth[best].sum() > MIN_SUPPORT * color[best].sum():
            return ''
        if super().view_fault(query.seen, query.box, task.info.inputs['rgb']):
            return ''  # What colour alone makes of a bare wall says nothing against depth.
        return (
            'the picture seems to show a thing, and depth shows nothing of it; '
            'if that is so wherever the camera looks, check the scale of its depth'
        )

    def check(self, info: TaskInfo, streams: Mapping[str, Tensors]) -> None:
        if not all(map(has_pyramid, streams.values())):
            raise ValueError('each stream of a task that detects needs a pyramid')
        if not line_up(info.inputs.values()):
            raise ValueError('the streams of a task that detects need one size, crop and context')
        if any(calibration.max_distance for calibration in info.calibration.values()):
            raise ValueError('a task that detects has no clusters')
        if info.on_supports and len(info.labels) > 1:
            raise ValueError('a task that finds whatever is on a support has one label')
