"""What stands on a frame's supports: the boxes that a network proposes, and what depth adds.

`python -m recipes.tabletop_weights` fits the weights.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

import cv2
import numpy as np

from triathlon_ros.frames.frame import Box, intersections, overlaps, rows_of
from triathlon_ros.geometry.extents import Thing
from triathlon_ros.geometry.layout import MAX_SEGMENTS, MIN_PIXELS, Layout
from triathlon_ros.geometry.masks import marks
from triathlon_ros.geometry.point_cloud import SQUARE
from triathlon_ros.tasks.answer import Detection
from triathlon_ros.tasks.task import MIN_SCORE

LEAST_PROPOSED = 0.05
# Boxes that overlap by this much are of one thing.
SAME = 0.5
# Of the log odds of a box: one that the network proposed, and one that only the layout did.
PROPOSED = {
    'unseen': -0.36,
    'repeats': -0.11,
    'flat_on_pattern': -2.01,
    'in_a_heap': 0.16,
    'bias': -1.29,
    'network': 1.02,
    'fits_segment': 1.92,
    'fits_blob': 1.92,
    'lone_segment': 0.37,
    'lone_blob': 1.06,
    'raised': 1.36,
    'away': 0.49,
    'crowded': -2.49,
    'marked_around': 0.39,
    'small': -0.09,
    'covered': 0.34,
    'covers': -0.42,
}
UNPROPOSED = {
    'repeats': -3.01,
    'bias': -0.7,
    'fits_segment': 2.12,
    'fits_blob': 0.61,
    'lone_segment': -0.22,
    'lone_blob': 2.44,
    'raised': 0.93,
    'away': -0.26,
    'crowded': -0.23,
    'marked_around': -1.56,
    'small': -6.25,
    'covered': -1.13,
    'covers': -1.49,
}
# What only depth finds, and borders on two supports, is the leg or the edge of the upper one.
FURNITURE = {'between_supports': -5.0}
# Metres from which the odds fall, and their logarithm's fall a metre: the far room, and furniture.
FAR, LARGE = (2.5, 5.0), (0.65, 12.0)
# The log odds that a thing loses for standing on nothing in view, where other supports are or not.
BESIDE_SUPPORTS, WITHOUT_SUPPORTS, ON_A_WALL = 2.0, 0.7, 8.0
Weights = Mapping[str, float]


def standing(layout: Layout, label: str, proposals: Sequence[Detection]) -> list[Detection]:
    """Best first, and without their places."""
    boxes, scores = rows_of([each.box for each in proposals]), [each.score for each in proposals]
    candidates = Candidates(Evidence(layout), boxes, np.array(scores))
    found = [
        Detection(label, score, Box(*row).clipped(*layout.cloud.frame_size), None)
        for score, row in zip(candidates.scores().tolist(), candidates.boxes.tolist(), strict=True)
        if score
    ]
    return sorted(found, key=lambda each: -each.score)


def judged(score: float, thing: Thing, layout: Layout) -> float:
    """Lowered for what is on no support, or too large or too far away to be handled."""
    extent, position = thing.extent, thing.position
    if extent is None or position is None or not (thing.support or thing.stands_out):
        doubt = ON_A_WALL
    else:
        doubt = FAR[1] * max(position[2] - FAR[0], 0) + LARGE[1] * max(
            max(extent.size) - LARGE[0], 0
        )
        if not thing.support:
            doubt += BESIDE_SUPPORTS if layout.supports else WITHOUT_SUPPORTS
    kept = score * math.exp(-doubt)
    return kept / (kept + 1 - score)


class Candidates:
    """The network's boxes, and then the layout's."""

    def __init__(self, evidence: Evidence, boxes: np.ndarray, scores: np.ndarray) -> None:
        # A mark that neither depth nor the network takes for a thing is a stain or a print.
        blobs, segments = evidence.blobs[~evidence.is_flat(evidence.blobs)], evidence.segments
        is_new = overlaps(segments, blobs).max(axis=1, initial=0) < SAME
        self.boxes = np.vstack([boxes, blobs, segments[is_new]])
        self.is_proposed = np.arange(len(self.boxes)) < len(boxes)
        self._is_same = overlaps(self.boxes, self.boxes) >= SAME
        sureness = np.pad(scores, (0, len(self.boxes) - len(boxes))).clip(LEAST_PROPOSED, 0.995)
        self._features = evidence.of(self.boxes) | {
            'bias': np.ones(len(self.boxes)),
            'network': np.log(sureness / (1 - sureness)),
        }

    def features(self, proposed: Weights, unproposed: Weights) -> dict[str, np.ndarray]:
        """With how much of each the likelier ones cover: a part of a thing is none, nor a group."""
        alone = self._scores(self._features, proposed, unproposed)
        shares = intersections(self.boxes, self.boxes) / self.boxes[:, 2:].prod(axis=1)[:, None]
        rivalry = self._distinct(alone) * (alone > alone[:, None]) * ~self._is_same
        return self._features | {
            'covered': (shares * rivalry).sum(axis=1).clip(max=1),
            'repeats': (
                (shares * shares.T) ** 0.5 * np.maximum(shares, shares.T) ** 2 * rivalry
            ).max(axis=1, initial=0),
            'covers': (shares.T**2 * rivalry).sum(axis=1).clip(max=2),
        }

    def scores(self, proposed: Weights = PROPOSED, unproposed: Weights = UNPROPOSED) -> np.ndarray:
        """Zero for a box that another of the same thing stands for."""
        return self._distinct(
            self._scores(self.features(proposed, unproposed), proposed, unproposed)
        )

    def _scores(
        self, features: Mapping[str, np.ndarray], proposed: Weights, unproposed: Weights
    ) -> np.ndarray:
        weights = proposed, {**unproposed, **FURNITURE}
        odds = (sum(each.get(name, 0) * cue for name, cue in features.items()) for each in weights)
        return 1 / (1 + np.exp(-np.where(self.is_proposed, *odds)))

    def _distinct(self, scores: np.ndarray) -> np.ndarray:
        """The network draws the better box, where it is believed at all."""
        rank = scores + (self.is_proposed & (scores >= MIN_SCORE))
        return scores * ~(self._is_same & (rank > rank[:, None])).any(axis=1)


# What a layout says for and against each of many boxes being one whole thing.

RING = 4  # cloud pixels
MAX_MARKED = 0.2  # the share of a plain support


class Evidence:
    """Boxes are rows of x, y, width and height, in the frame's pixels."""

    def __init__(self, layout: Layout) -> None:
        self._cloud, height_map = layout.cloud, layout.height_map
        is_marked = marks(self._cloud, height_map.is_bare & (height_map.support == 0))
        is_raised = height_map.is_raised & (layout.pieces > 0)
        self.segments = rows_of([each.box for each in layout.segments])
        # A pattern would join everything into one blob.
        is_plain = np.count_nonzero(is_marked) < MAX_MARKED * np.count_nonzero(height_map.is_bare)
        self.blobs = self._blobs(is_raised | is_marked) if is_plain else rows_of([])
        masks = {
            'raised': height_map.is_raised,
            # Also what is over no support that is in view.
            'solid': height_map.is_raised | (layout.pieces > 0),
            'marked': is_marked,
            'unseen': ~self._cloud.is_valid,
            'clear': height_map.is_bare & ~is_marked,
            'away': self._cloud.is_valid & ~(height_map.is_bare | height_map.is_raised),
        }
        self._supports = [f'support {index}' for index in range(len(layout.supports))]
        masks |= {
            n: height_map.is_bare & (height_map.support == i) for i, n in enumerate(self._supports)
        }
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
