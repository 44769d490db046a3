"""What a layout says for and against each of many boxes being one whole thing."""

from __future__ import annotations

import cv2
import numpy as np

from triathlon_ros.frames.frame import Box
from triathlon_ros.geometry.cloud import SQUARE
from triathlon_ros.geometry.contrast import marks
from triathlon_ros.geometry.layout import MAX_SEGMENTS, MIN_PIXELS, Layout

RING = 4  # cloud pixels
MAX_MARKED = 0.2  # the share of a plain support


class Evidence:
    """Boxes are rows of x, y, width and height, in the frame's pixels."""

    def __init__(self, layout: Layout) -> None:
        self._cloud, relief = layout.cloud, layout.relief
        is_marked = marks(self._cloud, relief.is_bare & (relief.support == 0))
        is_raised = relief.is_raised & (layout.pieces > 0)
        self.segments = rows_of([each.box for each in layout.segments])
        # A pattern would join everything into one blob.
        is_plain = np.count_nonzero(is_marked) < MAX_MARKED * np.count_nonzero(relief.is_bare)
        self.blobs = self._blobs(is_raised | is_marked) if is_plain else rows_of([])
        masks = {
            'raised': relief.is_raised,
            # Also what is over no support that is in view.
            'solid': relief.is_raised | (layout.pieces > 0),
            'marked': is_marked,
            'unseen': ~self._cloud.is_valid,
            'clear': relief.is_bare & ~is_marked,
            'away': self._cloud.is_valid & ~(relief.is_bare | relief.is_raised),
        }
        self._supports = [f'support {index}' for index in range(len(layout.supports))]
        masks |= {n: relief.is_bare & (relief.support == i) for i, n in enumerate(self._supports)}
        self._sums = {name: cv2.integral(mask.view(np.uint8)) for name, mask in masks.items()}

    def of(self, boxes: np.ndarray) -> dict[str, np.ndarray]:
        """Each from 0 to 1."""
        inside, area = self._counts(boxes, 0)
        near, near_area = self._counts(boxes, 1)
        around, around_area = self._counts(boxes, 1 + RING)
        ring = {n: (around[n] - near[n]) / np.maximum(around_area - near_area, 1) for n in near}
        fits_segment, fits_blob = (
            overlaps(boxes, each).max(axis=1, initial=0) for each in (self.segments, self.blobs)
        )
        raised = np.sqrt(inside['solid'] / area)
        crowded = np.sqrt(ring['solid'])
        bare = np.sort([*(ring[name] for name in self._supports), 0 * area, 0 * area], axis=0)
        return {
            'between_supports': (bare[-2] > 0.01) * 1.0,
            'fits_segment': fits_segment,
            'fits_blob': fits_blob,
            'lone_segment': fits_segment * (1 - crowded),
            'lone_blob': fits_blob * ring['clear'] ** 4,
            'raised': raised,
            'away': inside['away'] / area,
            'unseen': inside['unseen'] / area,
            'crowded': crowded,
            'in_a_heap': crowded * (1 - fits_segment) * raised,
            'flat_on_pattern': np.sqrt(ring['marked']) * (1 - raised) ** 2,
            'marked_around': np.sqrt(ring['marked']),
            'small': 1 / (1 + (inside['solid'] + inside['marked']) / 60),
        }

    def is_flat(self, boxes: np.ndarray) -> np.ndarray:
        counts, _ = self._counts(boxes, 0)
        return counts['raised'] < np.maximum(MIN_PIXELS / 2, counts['marked'] / 8)

    def _blobs(self, stands_out: np.ndarray) -> np.ndarray:
        """Unlike segments, they hold what is flat or has no depth, and ignore steps in depth."""
        closed = cv2.morphologyEx(stands_out.view(np.uint8), cv2.MORPH_CLOSE, SQUARE)
        rims, _ = cv2.findContours(closed, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)
        large = [rim for rim in rims if cv2.contourArea(rim) + len(rim) / 2 >= MIN_PIXELS]
        boxes = [cv2.boundingRect(rim) for rim in sorted(large, key=len)[-MAX_SEGMENTS:]]
        return np.reshape(boxes, (-1, 4)) / np.tile(self._cloud.scale, 2)

    def _counts(self, boxes: np.ndarray, margin: int) -> tuple[dict[str, np.ndarray], np.ndarray]:
        scale, size = self._cloud.scale, self._cloud.size
        left, top = (np.rint(boxes[:, :2] * scale) - margin).clip(0, size).astype(int).T
        ends = np.rint((boxes[:, :2] + boxes[:, 2:]) * scale) + margin
        right, bottom = ends.clip(0, size).astype(int).T
        counts = {
            name: sums[bottom, right] - sums[top, right] - sums[bottom, left] + sums[top, left]
            for name, sums in self._sums.items()
        }
        return counts, np.maximum((right - left) * (bottom - top), 1)


def rows_of(boxes: list[Box]) -> np.ndarray:
    return np.array([[b.x, b.y, b.width, b.height] for b in boxes], float).reshape(-1, 4)


def intersections(boxes: np.ndarray, others: np.ndarray) -> np.ndarray:
    first = np.maximum(boxes[:, None, :2], others[:, :2])
    last = np.minimum((boxes[:, :2] + boxes[:, 2:])[:, None], others[:, :2] + others[:, 2:])
    return (last - first).clip(min=0).prod(axis=2)


def overlaps(boxes: np.ndarray, others: np.ndarray) -> np.ndarray:
    """`Box.overlap` of each with each."""
    shared = intersections(boxes, others)
    joined = boxes[:, 2:].prod(axis=1)[:, None] + others[:, 2:].prod(axis=1) - shared
    return shared / np.where(joined > 0, joined, 1)
