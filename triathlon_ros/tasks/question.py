"""What a caller wants to know about a frame, and what the frame must bring for that."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum, auto
from numbers import Integral, Real

from triathlon_ros.errors import BadInput
from triathlon_ros.frames.frame import Box

# About one frame. It is room for a question about each box that a detector can give.
MAX_QUESTIONS = 128
MAX_VIEWS = 8


@dataclass(frozen=True)
class Question:
    task: str = ''  # empty: the default task of `kind`
    box: Box | None = None  # around the thing, or the roi to detect in; None: the whole image
    min_score: float | None = None  # None or 0: the task's own, which is at least 0.5
    box_task: str = ''  # a task to run on every detected box
    label: str = ''  # the only one that is wanted
    kind: str = ''  # that the task must be of
    modality: str | None = None  # None: the task's own, or hallucinated where depth fails
    outlines: bool = False  # give each detection its outline
    views: int = 0  # for a scene: the most views to use together, this one included
    masks: bool = False  # give each detection its own pixels

    def check(self) -> None:
        """Whatever the task and the frame."""
        box = self.box
        if box is not None and not (
            isinstance(box, Box) and all(isinstance(n, Real) for n in vars(box).values())
        ):
            raise BadInput('a box must be Box(x, y, width, height)')
        names = self.task, self.box_task, self.label, self.kind, self.modality or ''
        if not all(isinstance(name, str) for name in names):
            raise BadInput('task, box_task, label, kind and modality must be strings')
        if not (isinstance(self.views, Integral) and 0 <= self.views <= MAX_VIEWS):
            raise BadInput(f'views must be from 0 to {MAX_VIEWS}, not {self.views!r}')
        score = self.min_score or 0
        if not (isinstance(score, Real) and 0 <= float(score) <= 1):
            raise BadInput(f'min_score must be from 0 to 1, not {self.min_score!r}')


def check_questions(questions: Sequence[Question]) -> None:
    if not isinstance(questions, Sequence) or not all(isinstance(q, Question) for q in questions):
        raise BadInput('the questions must be a list of Question')
    if not 1 <= len(questions) <= MAX_QUESTIONS:
        raise BadInput(f'ask 1 to {MAX_QUESTIONS} questions at once, not {len(questions)}')


class Depth(IntEnum):
    UNUSED = auto()
    OPTIONAL = auto()  # for a position
    PREFERRED = auto()  # hallucinated where it fails
    REQUIRED = auto()


@dataclass(frozen=True, order=True)
class Needs:
    depth: Depth
    intrinsics: bool = False
    color: bool = True
    ignore: bool = False  # the camera's ignore mask, if it has one

    def __or__(self, other: Needs) -> Needs:
        depth, intrinsics = max(self.depth, other.depth), self.intrinsics or other.intrinsics
        return Needs(depth, intrinsics, self.color or other.color, self.ignore or other.ignore)
