"""What a task says about a frame."""

from __future__ import annotations

from dataclasses import dataclass, replace

from triathlon_ros.frames.frame import Box
from triathlon_ros.frames.rotations import Quaternion


@dataclass(frozen=True)
class Hypothesis:
    label: str
    score: float  # a calibrated probability


@dataclass(frozen=True)
class Pose:
    orientation: Quaternion  # x y z w; object coordinates to the camera's optical frame
    orientation_error: float  # radians; 90% of answers are closer than this
    position: tuple[float, float, float] | None  # the visible surface's middle, in metres


@dataclass(frozen=True)
class Detection:
    label: str
    score: float  # the calibrated probability that the label is right and the box fits
    box: Box  # whole pixels, inside the image
    position: tuple[float, float, float] | None  # as a pose's
    follow_up: Answer | Exception | None = None  # of the task that was named to run on each box


@dataclass(frozen=True)
class Answer:
    task: str
    modality: str
    stamp: int
    frame_id: str
    hypotheses: tuple[Hypothesis, ...]  # best first
    refusal: str = ''  # why no label fits; empty if one does
    pose: Pose | None = None
    depth_fault: str = ''  # why depth had to be hallucinated
    detections: tuple[Detection, ...] | None = None  # best first; None from a task of another kind

    def blaming(self, fault: str) -> Answer:
        """With this as the reason wherever depth was hallucinated, if there is one."""
        if not fault:
            return self
        detections = self.detections and tuple(
            replace(each, follow_up=each.follow_up.blaming(fault))
            if isinstance(each.follow_up, Answer)
            else each
            for each in self.detections
        )
        return replace(self, depth_fault=self.depth_fault and fault, detections=detections)

    @property
    def recognized(self) -> bool:
        return not self.refusal

    @property
    def label(self) -> str | None:
        """The best label, or None if nothing was recognised."""
        return self.hypotheses[0].label if self.recognized and self.hypotheses else None
