"""What stands on a frame's supports: the boxes that a network proposes, and what depth adds.

`python -m triathlon_ros.training.standing_weights` fits the weights.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

import numpy as np

from triathlon_ros.frames.frame import Box
from triathlon_ros.geometry.evidence import Evidence, intersections, overlaps, rows_of
from triathlon_ros.geometry.layout import Layout
from triathlon_ros.geometry.thing import Thing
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
        self._cues = evidence.of(self.boxes) | {
            'bias': np.ones(len(self.boxes)),
            'network': np.log(sureness / (1 - sureness)),
        }

    def cues(self, proposed: Weights, unproposed: Weights) -> dict[str, np.ndarray]:
        """With how much of each the likelier ones cover: a part of a thing is none, nor a group."""
        alone = self._scores(self._cues, proposed, unproposed)
        shares = intersections(self.boxes, self.boxes) / self.boxes[:, 2:].prod(axis=1)[:, None]
        rivalry = self._distinct(alone) * (alone > alone[:, None]) * ~self._is_same
        return self._cues | {
            'covered': (shares * rivalry).sum(axis=1).clip(max=1),
            'repeats': (
                (shares * shares.T) ** 0.5 * np.maximum(shares, shares.T) ** 2 * rivalry
            ).max(axis=1, initial=0),
            'covers': (shares.T**2 * rivalry).sum(axis=1).clip(max=2),
        }

    def scores(self, proposed: Weights = PROPOSED, unproposed: Weights = UNPROPOSED) -> np.ndarray:
        """Zero for a box that another of the same thing stands for."""
        return self._distinct(self._scores(self.cues(proposed, unproposed), proposed, unproposed))

    def _scores(
        self, cues: Mapping[str, np.ndarray], proposed: Weights, unproposed: Weights
    ) -> np.ndarray:
        weights = proposed, {**unproposed, **FURNITURE}
        odds = (sum(each.get(name, 0) * cue for name, cue in cues.items()) for each in weights)
        return 1 / (1 + np.exp(-np.where(self.is_proposed, *odds)))

    def _distinct(self, scores: np.ndarray) -> np.ndarray:
        """The network draws the better box, where it is believed at all."""
        rank = scores + (self.is_proposed & (scores >= MIN_SCORE))
        return scores * ~(self._is_same & (rank > rank[:, None])).any(axis=1)
