"""One answer about a place from several views of it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Container, Iterable, Iterator, Sequence
from dataclasses import replace

import cv2
import numpy as np

from triathlon_ros.frames.frame import Frame
from triathlon_ros.recognition.classifier import unwanted
from triathlon_ros.tasks.answer import Answer, Hypothesis
from triathlon_ros.tasks.examples import LEAST_SCORE

# Asked with this least score, a view is refused only if it is useless or strange.
ANY_SCORE = 1e-9
# A present view this sure of another label suggests that the robot has left the room.
SURE = 0.8
# Most rooms were never taught, so no label is sure there. The present view must score this much.
TAUGHT_PRESENT = 0.3
THUMBNAIL = (16, 12)
SAME_VIEW = 0.6  # a correlation of thumbnails


def different_views(frame: Frame, earlier: Iterable[Frame]) -> Iterator[Frame]:
    """Those that are unlike the frame and each other: a view counted twice would vote twice."""
    signatures = [ViewSignature(frame)]
    for each in earlier:
        if not any(map((signature := ViewSignature(each)).is_like, signatures)):
            signatures.append(signature)
            yield each


def averaged(answers: Sequence[Answer], min_score: float, label: str) -> Answer:
    """The present view's answer comes first.

    Scores are averaged and not multiplied, since views of one room make the same mistakes.
    """
    present, totals = answers[0], Counter[str]()
    for answer in answers:
        totals.update({each.label: each.score for each in answer.hypotheses})
    ranked = totals.most_common(len(present.hypotheses))
    hypotheses = tuple(Hypothesis(name, total / len(answers)) for name, total in ranked)
    best, own = hypotheses[0], present.hypotheses[0]
    if own.label != best.label and own.score >= SURE:
        refusal = f'this view shows {own.label}, and the earlier ones {best.label}'
    elif best.score < min_score:
        refusal = (
            f"no label of the task '{present.task}' fits {len(answers)} views: the best, "
            f'{best.label}, scores {best.score:.3f}, below {min_score:.3f}'
        )
    else:
        refusal = unwanted(label, best)
    return replace(present, hypotheses=hypotheses, refusal=refusal, views=len(answers))


def overreaches(joint: Answer, present: Answer, taught: Container[str], min_score: float) -> bool:
    """Whether earlier views made `joint` OK with too little from the present one, or in all."""
    best = joint.hypotheses[0]
    if not joint.recognized or not (best.label in taught or present.hypotheses[0].label in taught):
        return False
    own = sum(each.score for each in present.hypotheses if each.label == best.label)
    return own < TAUGHT_PRESENT or best.score < (min_score or LEAST_SCORE)


class ViewSignature:
    """A frame's coarse pattern of light, whatever its exposure."""

    def __init__(self, frame: Frame) -> None:
        step = max(frame.size[0] // (8 * THUMBNAIL[0]), 1)
        small = cv2.resize(frame.color[::step, ::step], THUMBNAIL, interpolation=cv2.INTER_AREA)
        pattern = small.mean(axis=2).ravel() - small.mean()
        self._pattern = pattern / max(float(np.linalg.norm(pattern)), 1e-6)

    def is_like(self, other: ViewSignature) -> bool:
        return float(self._pattern @ other._pattern) > SAME_VIEW
