"""What a task says about a frame."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np

from triathlon_ros.errors import TriathlonError
from triathlon_ros.frames.frame import Box, Point
from triathlon_ros.frames.rotations import Quaternion
from triathlon_ros.geometry.extent import Extent, Plane

T = TypeVar('T')


@dataclass(frozen=True)
class Hypothesis:
    label: str
    score: float  # a calibrated probability


@dataclass(frozen=True)
class Pose:
    orientation: Quaternion  # x y z w; object coordinates to the answer's frame
    orientation_error: float  # radians; 90% of answers are closer than this
    position: Point | None  # the visible surface's middle, in metres
    origin: Point | None = None  # the mesh's own, in metres; None unless it was fitted to depth
    position_error: float = math.inf  # metres; 90% of origins are closer than this
    fit: float = 0.0  # 0..1: the share of the surface in view that depth confirms
    task_has_meshes: bool = False  # without any, there is never an origin
    # The middle and the sides of the box around the mesh, in its own frame, if the label has one.
    mesh_center: Point | None = None
    mesh_size: Point | None = None


@dataclass(frozen=True)
class Detection:
    label: str
    score: float  # the calibrated probability that the label is right and the box fits
    box: Box  # whole pixels, inside the image
    position: Point | None  # as a pose's
    follow_up: Outcome | None = None  # of the task that was named to run on each box
    extent: Extent | None = None
    support: Plane | None = None  # what it stands on
    outline: tuple[tuple[int, int], ...] = ()  # a polygon in pixels, if it was asked for
    id: int = 0  # from a tracker: the same for a thing from frame to frame
    # Its own pixels, if they were asked for: booleans, of the box's height and width.
    mask: np.ndarray | None = field(default=None, compare=False, repr=False)
    visible: float | None = None  # the share of it that is in view, if the task can tell


@dataclass(frozen=True)
class Answer:
    """It has either hypotheses or detections."""

    task: str
    modality: str
    stamp: int
    frame_id: str
    hypotheses: tuple[Hypothesis, ...] = ()  # best first
    refusal: str = ''  # why it must not be acted on; empty if it may
    pose: Pose | None = None
    depth_fault: str = ''  # why depth had to be hallucinated
    detections: tuple[Detection, ...] | None = None  # best first; None from a task of another kind
    position_fault: str = ''  # why a position is missing, or a detection's extent or support
    support: Plane | None = None  # the surface that most of the detected things stand on
    views: int = 1  # that were used together

    @property
    def recognized(self) -> bool:
        return not self.refusal

    @property
    def label(self) -> str | None:
        """The best label, or None if nothing was recognised."""
        return self.hypotheses[0].label if self.recognized and self.hypotheses else None


# One of several questions fails alone: its error stands where its answer would.
Outcome = Answer | TriathlonError


def attempt(work: Callable[..., T], *arguments: Any) -> T | TriathlonError:
    try:
        return work(*arguments)
    except TriathlonError as error:
        return error.with_traceback(None)  # Its frames would keep the images alive.


def or_raise(outcome: T | TriathlonError) -> T:
    if isinstance(outcome, TriathlonError):
        raise outcome
    return outcome
