"""From the outputs of `tasks.mask_head` to instance masks.

Any cell can seed a mask: that of the cells which look like its own thing, and see the same box
around it. The most promising cell that no mask has yet seeds the next one.
"""

from __future__ import annotations

from dataclasses import dataclass

import cv2
import numpy as np

from triathlon_ros.tasks import mask_head as head

# In cells: an output of 0 puts a box's edge this far away.
TYPICAL_REACH, MAX_LOG_REACH = 5.0, 3.5
# Edges of two boxes are about the same within this share of a side.
SAME_BOX = 0.2
# With all outputs at 0, this is the logit of a cell that sees the seed's own box.
SAME_LOGIT = 3
MIN_PROMISE, MAX_SEEDS = 0.08, 150
Window = tuple[slice, slice]  # rows and columns


@dataclass(frozen=True, eq=False)
class Instance:
    window: Window  # of the cells
    chances: np.ndarray  # in the window: that a cell is part of it
    visible: float
    features: dict[str, float]  # for its score


def instances(outputs: np.ndarray) -> list[Instance]:
    """`outputs` are channels x rows x columns. The masks may overlap."""
    boxes = _boxes(outputs)
    thing, quality = sigmoid(outputs[head.THING]), sigmoid(outputs[head.QUALITY])
    promise = thing * quality
    peaks = np.argwhere((promise >= cv2.dilate(promise, np.ones((3, 3)))) & (promise > MIN_PROMISE))
    peaks = peaks[np.argsort(-promise[peaks[:, 0], peaks[:, 1]], kind='stable')]
    taken, found = np.zeros_like(promise), []
    for row, column in peaks.tolist():
        if taken[row, column] > 0.3 or len(found) == MAX_SEEDS:
            continue
        seed, box = outputs[:, row, column], boxes[:, row, column]
        window = _around(box)
        near, near_boxes = outputs[:, window[0], window[1]], boxes[:, window[0], window[1]]
        chances = sigmoid(mask_logits(seed, box, near, near_boxes))
        inside = chances > 0.5
        if not inside.any():
            continue
        area, own = np.count_nonzero(inside), near[: head.VISIBLE + 1, inside]
        mean_thing, mean_quality, visible = sigmoid(own).mean(axis=1).tolist()
        x, y, width, height = cv2.boundingRect(inside.view(np.uint8))
        x, y = x + window[1].start, y + window[0].start
        drawn, sides = np.array([x, y, x + width, y + height]), np.tile([width + 2, height + 2], 2)
        features = {
            'promise': promise[row, column],
            'thing': mean_thing,
            'quality': mean_quality,
            'visible': visible,
            'crisp': np.count_nonzero(chances > 0.75) / np.count_nonzero(chances > 0.25),
            'taken': taken[window][inside].mean(),
            'misfit': np.abs((drawn - box) / sides).mean(),
            'discord': (np.abs(near_boxes[:, inside] - box[:, None]).mean(axis=1) / sides).mean(),
            'area': np.log(area),
        }
        np.maximum(taken[window], chances, out=taken[window])
        found.append(Instance(window, chances, visible, features))
    return found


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
    boxes = TYPICAL_REACH * np.exp(np.minimum(outputs[head.REACH], MAX_LOG_REACH))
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
