"""Where things are wanted: in a request's roi, off the frame's ignore mask, and in a workspace.

Whatever these keep out of an answer, its `left_out` says so.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from triathlon_ros.errors import BadFrame, BadInput
from triathlon_ros.frames.frame import Box, Frame, Point
from triathlon_ros.frames.transforms import RigidTransform
from triathlon_ros.tasks.answer import Answer, Detection, Outcome, common_support, joined
from triathlon_ros.tasks.question import Question

# Pixels. No close-up is smaller: the networks learned from frames of about this length.
MIN_CLOSE_UP = 640
CONTEXT = 1.5  # a close-up's side, in sides of its roi, so that things on the rim are whole
RIM = 0.02  # of a close-up's length: a box so near its edge may be cut off


@dataclass(frozen=True)
class Region:
    """The pixels of a frame in which things are wanted."""

    frame: Frame
    roi: Box | None = None

    def __post_init__(self) -> None:
        if self.frame.ignore_fault:
            raise BadFrame(self.frame.ignore_fault)
        self.frame.checked_box(self.roi)

    @property
    def is_all(self) -> bool:
        return self.roi is None and self.frame.ignore is None

    def excluded(self) -> np.ndarray:
        """Booleans, of the frame's size."""
        pixels, inside = np.ones(self.frame.size[::-1], bool), (self.roi or self.frame.whole).slices
        pixels[inside] = False if self.frame.ignore is None else self.frame.ignore[inside]
        return pixels

    def objection(self, box: Box, mask: np.ndarray | None = None) -> str:
        """Why a thing isn't wanted; empty if it is. Without a mask, its box's middle stands in."""
        if self.roi and not self.roi.holds(box.center):
            return 'outside the roi'
        if (ignore := self.frame.ignore) is None:
            return ''
        if mask is None or not mask.any():
            middle = box.resized(max(box.width / 2, 2), max(box.height / 2, 2))
            covered = ignore[middle.slices]
        else:
            covered = ignore[box.slices][mask]
        return 'under the ignore mask' * bool(2 * np.count_nonzero(covered) > covered.size)

    def own_pixels(self, box: Box, mask: np.ndarray) -> np.ndarray:
        """Without what is ignored. A thing that is left out stays whole, to be counted."""
        if self.frame.ignore is None or self.objection(box, mask):
            return mask
        return mask & ~self.frame.ignore[box.slices]

    def narrowed(self, answer: Answer, masks: bool) -> Answer:
        """With only the wanted things, and their masks only if `masks` were asked for."""
        if self.is_all or not answer.recognized:
            return answer
        detections = answer.detections or ()
        objections = [self.objection(each.box, each.mask) for each in detections]
        trimmed = tuple(
            replace(each, mask=self.own_pixels(each.box, each.mask) if masks else None)
            if each.mask is not None
            else each
            for each in detections
        )
        answer = _without(replace(answer, detections=trimmed), objections)
        if answer.detections or self.frame.ignore is None:
            return answer
        share = self.frame.ignore[(self.roi or self.frame.whole).slices].mean()
        cover = f'the ignore mask covers {share:.0%} of the {"roi" if self.roi else "image"}'
        if share > 0.5:  # That nothing is in the rest would say too little.
            return replace(answer, refusal=joined(answer.refusal, cover))
        return replace(answer, left_out=joined(answer.left_out, cover * bool(share >= 0.005)))

    def close_up(self) -> Box | None:
        """A window of the frame's shape around the roi, if a network sees more in that."""
        if self.roi is None:
            return None
        size, sides = np.array(self.frame.size), np.array([self.roi.width, self.roi.height])
        scale = max(*(CONTEXT * sides / size), MIN_CLOSE_UP / size.max())
        if scale > 0.9:
            return None
        corner = (self.roi.center - scale * size / 2).clip(0, (1 - scale) * size)
        return Box(*corner.tolist(), *(scale * size).tolist()).clipped(*self.frame.size)

    def is_cut(self, box: Box, close_up: Box) -> bool:
        """Whether the thing may go on beyond the close-up."""
        rim = 2 * RIM * max(close_up.width, close_up.height)
        around = box.resized(box.width + rim, box.height + rim).clipped(*self.frame.size)
        return around.overlap(close_up) < around.area / close_up.area


@dataclass(frozen=True)
class Workspace:
    """A box along the axes of some frame, from its least to its greatest corner, in metres."""

    low: Point
    high: Point

    def __post_init__(self) -> None:
        if not (len(self.low) == len(self.high) == 3 and np.less(self.low, self.high).all()):
            raise BadInput(
                'workspace must be the least x, y and z and then the greatest, in metres, '
                f'not {[*self.low, *self.high]}'
            )

    @classmethod
    def from_values(cls, values: Sequence[float]) -> Workspace:
        return cls(tuple(values[:3]), tuple(values[3:]))  # type: ignore[arg-type]

    @staticmethod
    def concerns(outcome: Outcome, question: Question) -> bool:
        """What was searched for. A pose in a box is of a thing that the caller chose."""
        if not (isinstance(outcome, Answer) and outcome.recognized):
            return False
        return outcome.detections is not None or bool(outcome.pose and question.box is None)

    def confine(self, answer: Answer, camera: RigidTransform | None = None) -> Answer:
        """Without what lies outside. `camera` is the pose of the answer's frame in this box's.

        A thing without a position may be inside, so it stays, with a remark.
        """

        def objection(position: Point | None) -> str:
            if position is None:
                return ''
            point = camera.moved(position) if camera else position
            is_inside = np.less_equal(self.low, point) & np.less_equal(point, self.high)
            return '' if is_inside.all() else 'outside the workspace'

        if answer.pose and objection(answer.pose.position):
            refusal = 'the best match is outside the workspace; detect_objects gives those inside'
            return replace(answer, pose=None, refusal=refusal)
        things = [answer.pose] if answer.pose else answer.detections or ()
        if unplaced := sum(each.position is None for each in things):
            remark = f'{_things(unplaced)} without a position may be outside the workspace'
            answer = replace(answer, left_out=joined(answer.left_out, remark))
        return _without(answer, [objection(each.position) for each in answer.detections or ()])


def _without(answer: Answer, objections: Sequence[str]) -> Answer:
    """`objections` are one for each detection: why it goes, or else empty."""
    if not (counts := Counter(filter(None, objections))):
        return answer
    pairs = zip(answer.detections or (), objections, strict=True)
    kept: tuple[Detection, ...] = tuple(found for found, objection in pairs if not objection)
    remarks = (f'left out: {_things(count)} {where}' for where, count in counts.items())
    support, left_out = common_support(kept) or answer.support, joined(answer.left_out, *remarks)
    answer = replace(answer, detections=kept, support=support, left_out=left_out)
    if answer.doubt and not kept:
        fault = answer.position_fault.removesuffix(answer.doubt).removesuffix('; ')
        return replace(answer, refusal=answer.doubt, position_fault=fault)
    return answer


def _things(count: int) -> str:
    return f'{count} thing{"s" * (count != 1)}'
