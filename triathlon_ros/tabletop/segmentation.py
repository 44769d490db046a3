"""From the outputs of `tasks.mask_head` to instance masks.

Any cell can seed a mask: that of the cells which look like its own thing, and see the same box
around it. The most promising cell that no mask has yet seeds the next one.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import cv2
import numpy as np

from triathlon_ros.frames.frame import Box
from triathlon_ros.geometry.point_cloud import SQUARE, Window
from triathlon_ros.tasks import mask_head as head

# Edges of two boxes are about the same within this share of a side.
SAME_BOX = 0.2
# With all outputs at 0, this is the logit of a cell that sees the seed's own box.
SAME_LOGIT = 3
MIN_PROMISE, MAX_SEEDS = 0.08, 150
MIN_PART = 0.2  # of a mask's largest
# Metres from which the score may hold distance and length against a thing.
REACH, HANDY = 1.8, 0.45
LEFT_LOGIT, MIN_LEFT_CELLS = 1.0, 60


@dataclass(frozen=True, eq=False)
class Instance:
    window: Window  # of the cells
    chances: np.ndarray  # in the window: that a cell is part of it
    visible: float
    features: np.ndarray  # `mask_head.SCORED`

    @property
    def box(self) -> Box:
        """The window."""
        return Box(self.window[1].start, self.window[0].start, *self.chances.shape[::-1])


def instances(outputs: np.ndarray, depth: np.ndarray, focal: float) -> list[Instance]:
    """`outputs` are channels x rows x columns; `depth` and `focal` are the cells'."""
    boxes, judged = _boxes(outputs), sigmoid(outputs[: head.VISIBLE + 1])
    promise = judged[head.THING] * judged[head.QUALITY]
    peaks = np.argwhere((promise >= cv2.dilate(promise, SQUARE)) & (promise > MIN_PROMISE))
    peaks = peaks[np.argsort(-promise[peaks[:, 0], peaks[:, 1]], kind='stable')]
    has_depth = depth.any()
    taken, tried, found = np.zeros_like(promise), 0, []
    for row, column in peaks.tolist():
        if taken[row, column] > 0.3:
            continue
        if (tried := tried + 1) > MAX_SEEDS:
            break
        seed, box = outputs[:, row, column], boxes[:, row, column]
        window = rows, columns = _around(box)
        near_boxes = boxes[:, rows, columns]
        chances = _main_parts(
            sigmoid(mask_logits(seed, box, outputs[:, rows, columns], near_boxes))
        )
        inside = chances > 0.5
        if not (area := np.count_nonzero(inside)):
            continue
        thing, quality, visible = (judged[:, rows, columns][:, inside].sum(axis=1) / area).tolist()
        x, y, width, height = cv2.boundingRect(inside.view(np.uint8))
        x, y, sides = x + columns.start, y + rows.start, np.array([width + 2, height + 2] * 2)
        readings = np.sort(depth[window][inside & (depth[window] > 0)])
        distance = float(readings[len(readings) // 2]) if len(readings) else 0
        features = {
            'promise': _logit(promise[row, column]),
            'thing': _logit(thing),
            'quality': _logit(quality),
            'visible': visible,
            'crisp': np.count_nonzero(chances > 0.75) / np.count_nonzero(chances > 0.25),
            'taken': taken[window][inside].sum() / area,
            # How far the mask's box, and those that its cells see, are from the seed's.
            'misfit': np.abs(((x, y, x + width, y + height) - box) / sides).sum(),
            'discord': (np.abs(near_boxes[:, inside] - box[:, None]).sum(axis=1) / sides).sum()
            / area,
            'area': math.log(area),
            'far': min(max(distance - REACH, 0), REACH),
            'large': min(max(max(width, height) * distance / focal - HANDY, 0), HANDY),
            'unseen': has_depth * (1 - np.count_nonzero(depth[window]) / inside.size) ** 2,
        }
        np.maximum(taken[window], chances, out=taken[window])
        found.append(
            Instance(window, chances, visible, np.array([features[n] for n in head.SCORED]))
        )
    return found


def left_over(outputs: np.ndarray, given: list[Instance]) -> Box | None:
    """In cells: the largest patch that shows things, and is part of none of these."""
    is_left = outputs[head.THING] > LEFT_LOGIT
    for each in given:
        is_left[each.window] &= each.chances < 0.2
    # The opening takes away the rims of what was given.
    solid = cv2.morphologyEx(is_left.view(np.uint8), cv2.MORPH_OPEN, SQUARE)
    stats = cv2.connectedComponentsWithStats(solid)[2][1:].tolist()
    *box, cells = max(stats, key=lambda row: row[-1], default=[0])
    return Box(*box) if cells >= MIN_LEFT_CELLS else None


def mask_logits(
    seed: np.ndarray, box: np.ndarray, outputs: np.ndarray, boxes: np.ndarray
) -> np.ndarray:
    """For each cell, from its `outputs` and `boxes`, that it shows the same thing as the seed."""
    width, height = SAME_BOX * (box[2:] - box[:2]) + 1
    weights = np.array([width, height, width, height]) ** -2
    apart = np.einsum('e,eij->ij', weights, np.square(boxes - box[:, None, None]))
    alike = np.einsum('f,fij->ij', seed[head.KERNEL], outputs[head.FEATURES])
    strictness = 2 * np.logaddexp(np.float32(0), seed[head.STRICTNESS])
    return alike + (seed[head.BIAS] + SAME_LOGIT) - strictness * np.log(1 + apart)


def sigmoid(logits: np.ndarray) -> np.ndarray:
    return 0.5 + 0.5 * np.tanh(0.5 * logits)


def _boxes(outputs: np.ndarray) -> np.ndarray:
    """Left, top, right and bottom, as each cell sees them."""
    boxes = head.TYPICAL_REACH * np.exp(np.minimum(outputs[head.REACH], head.MAX_LOG_REACH))
    boxes[:2] *= -1
    boxes[::2] += np.arange(outputs.shape[2], dtype=np.float32) + 0.5
    boxes[1::2] += np.arange(outputs.shape[1], dtype=np.float32)[:, None] + 0.5
    return boxes


def _around(box: np.ndarray) -> Window:
    left, top, right, bottom = box.tolist()
    rows, columns = (
        slice(max(int(first - 0.2 * (last - first)) - 1, 0), int(last + 0.2 * (last - first)) + 3)
        for first, last in ((top, bottom), (left, right))
    )
    return rows, columns


def _main_parts(chances: np.ndarray) -> np.ndarray:
    """Without specks, which would stretch its box. What another thing cuts in two keeps both."""
    count, parts = cv2.connectedComponents((chances > 0.3).view(np.uint8))
    if count <= 2:
        return chances
    sizes = np.bincount(parts.ravel(), chances.ravel())
    is_kept = sizes > MIN_PART * sizes[1:].max()
    is_kept[0] = True
    return chances * is_kept[parts]


def _logit(chance: float) -> float:
    return math.log((chance + 0.01) / (1.01 - chance))
