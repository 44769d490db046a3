"""What a task says about a frame."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np

from triathlon_ros import errors
from triathlon_ros.errors import TriathlonError
from triathlon_ros.frames.frame import Box, Point
from triathlon_ros.frames.transforms import Quaternion, RigidTransform, from_quaternion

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

    @property
    def matrix(self) -> np.ndarray:
        """4 x 4: it takes the mesh's coordinates to the answer's frame."""
        if self.origin is None:
            raise errors.BadInput('this pose has no origin, since no mesh was fitted to depth')
        return RigidTransform.of(self.orientation, self.origin).matrix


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
    # With its mask: N x 3 points that depth measures there, in the answer's frame.
    points: np.ndarray | None = field(default=None, compare=False, repr=False)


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
    left_out: str = ''  # what the roi, the workspace or the ignore mask keeps out of it
    # Why more may be there than is listed. It ends `position_fault`, or else is the refusal.
    doubt: str = field(default='', compare=False, repr=False)

    @property
    def recognized(self) -> bool:
        return not self.refusal

    @property
    def label(self) -> str | None:
        """The best label, or None if nothing was recognised."""
        return self.hypotheses[0].label if self.recognized and self.hypotheses else None


@dataclass(frozen=True, eq=False)
class Shape:
    """Of a mesh or a scan, in metres, in the frame that its poses place."""

    points: np.ndarray  # N x 3, all over its outside
    normals: np.ndarray
    symmetries: np.ndarray  # K x 4 x 4, the identity first: a pose times each is the same pose
    is_seen: np.ndarray  # N; false where a scan guesses at a side that no view has shown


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


# The room that a thing takes up, and the surface that it stands on.


@dataclass(frozen=True)
class Plane:
    point: Point  # on it, in the middle of what is in view
    normal: Point  # unit; to the side that things are on


@dataclass(frozen=True)
class Extent:
    """A box on the support: z is up, and x is along the longer side of its footprint."""

    center: Point
    orientation: Quaternion
    size: Point  # metres

    def holds(self, point: Point) -> bool:
        along_its_axes = np.subtract(point, self.center) @ from_quaternion(self.orientation)
        return bool((2 * np.abs(along_its_axes) <= self.size).all())


def common_support(detections: Iterable[Detection]) -> Plane | None:
    """The one that most stand on. Each may have been measured apart, to within a centimetre."""
    supports = [each.support for each in detections if each.support]
    points, normals = np.reshape([(e.point, e.normal) for e in supports], (-1, 2, 3)).swapaxes(0, 1)
    heights = normals @ points.T - np.sum(normals * points, axis=1, keepdims=True)
    return supports[np.sum(np.abs(heights) < 0.01, axis=1).argmax()] if supports else None


# The status that each outcome gets, by its name in msg/Status.msg.

HALLUCINATING = 'depth is hallucinated from colour: '
NOTHING_FOUND = 'nothing found: no box scores enough'
COLOUR_ALONE = 'this is from colour alone: '

_STATUSES: dict[type[errors.TriathlonError], str] = {
    errors.BadFrame: 'BAD_FRAME',
    errors.BadInput: 'BAD_REQUEST',
    errors.BadTaskFile: 'BAD_REQUEST',
    errors.NoFrame: 'NO_FRAME',
    errors.StaleFrame: 'STALE_FRAME',
    errors.NoTransform: 'NO_TRANSFORM',
    errors.UnknownTask: 'UNKNOWN_TASK',
    errors.Busy: 'BUSY',
    errors.NotActive: 'NOT_ACTIVE',
}


def status_of(outcome: Answer | Exception) -> tuple[str, str]:
    """The status's name and its message."""
    if isinstance(outcome, Answer):
        return 'OK' if outcome.recognized else 'UNRECOGNIZED', '; '.join(remarks_on(outcome))
    if not isinstance(outcome, errors.TriathlonError):
        return 'FAILED', f'{type(outcome).__name__}: {outcome}'
    names = (name for kind, name in _STATUSES.items() if isinstance(outcome, kind))
    return next(names, 'FAILED'), str(outcome)


def remarks_on(answer: Answer) -> Iterator[str]:
    """Why it lacks whatever it lacks."""
    if answer.refusal:
        yield answer.refusal
    if answer.depth_fault:
        yield (COLOUR_ALONE if answer.modality == 'rgb' else HALLUCINATING) + answer.depth_fault
    if answer.position_fault and _has_all_positions(answer):
        yield answer.position_fault
    elif answer.position_fault:
        is_said = answer.position_fault == answer.depth_fault
        yield 'so there is no position' if is_said else f'no position: {answer.position_fault}'
    if answer.recognized and answer.detections == ():
        yield f'nothing found; {answer.left_out}' if answer.left_out else NOTHING_FOUND
    elif answer.left_out:
        yield answer.left_out


def joined(*remarks: str) -> str:
    return '; '.join(filter(None, remarks))


def error_of(status: str, message: str) -> errors.TriathlonError:
    """The reverse, for a client."""
    kinds = (kind for kind, name in _STATUSES.items() if name == status)
    return next(kinds, errors.TriathlonError)(message)


def _has_all_positions(answer: Answer) -> bool:
    """Then what is missing is a support or an outline."""
    return answer.detections is not None and all(each.position for each in answer.detections)
