"""From the outputs of `tasks.mask_head` to instance masks.

Any cell can seed a mask: that of the cells which look like its own thing, and see the same box
around it. The most promising cell that no mask has yet seeds the next one.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from itertools import islice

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
# A logit in favour of a cell that surely shows some thing. Without it, more things are split.
LEANING = 1.5
TAKEN = 0.3  # A cell that is this likely part of a mask seeds none.
MIN_PART = 0.2  # of a mask's largest
# Metres from which the score may hold distance and length against a thing.
REACH, HANDY = 1.8, 0.45
MIN_RELIEF = 0.08  # of a thing's width, under which it counts as somewhat flat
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
    cells = _Cells(outputs)
    promise = cells.promise
    peaks = np.argwhere((promise >= cv2.dilate(promise, SQUARE)) & (promise > MIN_PROMISE))
    peaks = peaks[np.argsort(-promise[peaks[:, 0], peaks[:, 1]], kind='stable')]
    taken, total = np.zeros_like(promise), np.zeros_like(promise)
    drawn: list[tuple[_Drawn, float, float]] = []
    seeds = ((row, column) for row, column in peaks.tolist() if taken[row, column] < TAKEN)
    for row, column in islice(seeds, MAX_SEEDS):
        mask = cells.drawn(outputs[:, row, column], cells.boxes[:, row, column])
        mask = cells.redrawn(mask) if mask.inside.any() else mask
        if mask.inside.any():
            drawn.append((mask, promise[row, column], taken[mask.window][mask.inside].mean()))
            np.maximum(taken[mask.window], mask.chances, out=taken[mask.window])
            total[mask.window] += mask.chances * promise[row, column]

    found = []
    for mask, best, covered in drawn:
        features = cells.features(mask) | _in_depth(mask, depth, focal)
        rivals = (total[mask.window] - best * mask.chances)[mask.inside].mean()
        features |= {
            'promise': _logit(best),
            'taken': covered,
            'contested': math.sqrt(max(rivals, 0)),
        }
        scored = np.array([features[name] for name in head.SCORED])
        found.append(Instance(mask.window, mask.chances, features['visible'], scored))
    return found


class _Drawn:
    """A mask, and the box that its seed saw."""

    def __init__(self, box: np.ndarray, window: Window, chances: np.ndarray) -> None:
        self.box, self.window, self.chances, self.inside = box, window, chances, chances > 0.5


class _Cells:
    def __init__(self, outputs: np.ndarray) -> None:
        self.outputs, self.boxes = outputs, _boxes(outputs)
        self._chances = sigmoid(outputs[: head.VISIBLE + 1])
        self.promise = self._chances[head.THING] * self._chances[head.QUALITY]

    def drawn(self, seed: np.ndarray, box: np.ndarray) -> _Drawn:
        window = rows, columns = _around(box)
        logits = mask_logits(
            seed, box, self.outputs[:, rows, columns], self.boxes[:, rows, columns]
        )
        logits += LEANING * (2 * self._chances[head.THING, rows, columns] - 1)
        return _Drawn(box, window, _main_parts(sigmoid(logits)))

    def redrawn(self, mask: _Drawn) -> _Drawn:
        """From the mean of its cells, which is a steadier seed than any one of them."""
        rows, columns = mask.window
        weights = mask.chances * mask.inside * self.promise[mask.window] + np.float32(1e-9)
        weights /= weights.sum()
        parts = self.outputs[:, rows, columns], self.boxes[:, rows, columns]
        return self.drawn(*(np.einsum('cij,ij->c', each, weights) for each in parts))

    def features(self, mask: _Drawn) -> dict[str, float]:
        (rows, columns), inside, area = mask.window, mask.inside, np.count_nonzero(mask.inside)
        thing, quality, visible = (
            self._chances[:, rows, columns][:, inside].sum(1) / area
        ).tolist()
        x, y, width, height = cv2.boundingRect(inside.view(np.uint8))
        x, y, sides = x + columns.start, y + rows.start, np.array([width + 2, height + 2] * 2)
        apart = np.abs(self.boxes[:, rows, columns][:, inside] - mask.box[:, None]).sum(axis=1)
        return {
            'thing': _logit(thing),
            'quality': _logit(quality),
            'visible': visible,
            # How far the mask's own box, and those that its cells see, are from the seed's.
            'misfit': np.abs(((x, y, x + width, y + height) - mask.box) / sides).sum(),
            'discord': (apart / sides).sum() / area,
            'area': math.log(area),
            'thin': 1 - np.count_nonzero(cv2.erode(inside.view(np.uint8), SQUARE)) / area,
        }


def _in_depth(mask: _Drawn, depth: np.ndarray, focal: float) -> dict[str, float]:
    """All are 0 for a frame without depth."""
    near, seen = depth[mask.window], np.count_nonzero(depth) / depth.size
    readings = np.sort(near[mask.inside & (near > 0)])
    distance = float(readings[len(readings) // 2]) if len(readings) else 0
    length = float((mask.box[2:] - mask.box[:2]).max()) * distance / focal
    return {
        'far': min(max(distance - REACH, 0), REACH),
        'large': min(max(length - HANDY, 0), HANDY),
        # Whether its surroundings have less depth than the frame has, as beyond the camera's range.
        'unseen': max(1 - np.count_nonzero(near) / near.size / seen, 0) ** 2 if seen else 0,
        'flat': _flatness(mask, depth, distance / focal) if distance else 0,
    }


def _flatness(mask: _Drawn, depth: np.ndarray, cell_metres: float) -> float:
    """From 0 to 1: how well it and all around it keep to one plane, as a print on a poster does."""
    side = math.sqrt(np.count_nonzero(mask.inside))
    wider = depth[_around(mask.box + side * np.array([-0.5, -0.5, 0.5, 0.5]))]
    step = max(wider.shape) // 24 + 1
    wider = wider[::step, ::step]
    readings = wider[wider > 0]
    if len(readings) < 20:
        return 0
    # Inverse depth is linear on a plane.
    terms = np.array([*np.nonzero(wider), np.ones(len(readings))])
    plane = np.linalg.solve(terms @ terms.T + 1e-6 * np.eye(3), terms @ (1 / readings))
    metres = np.sqrt(np.mean(np.square(readings - plane @ terms * readings**2)))
    return max(1 - metres / (MIN_RELIEF * side * cell_metres), 0)


def left_over(is_left: np.ndarray, given: list[Instance]) -> Box | None:
    """The largest patch of those cells that is part of none of these."""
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
