"""What a caller wants to teach, and what came of it. The client needs only this of `fewshot`."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from triathlon_ros.frames.frame import Box


@dataclass(frozen=True)
class Lesson:
    task: str
    label: str
    box: Box | None = None  # None: the thing nearest the middle, or for a scene the image
    kind: str = ''  # empty: the task's own, or object for a new one


@dataclass(frozen=True, eq=False)
class TaughtView:
    task: str
    views: int  # that the label has now
    resembles: str  # another label that this view looks like; empty if there is none
    box: Box  # that was taken
    crop: np.ndarray  # what is in it, RGB
    stamp: int
    frame_id: str
    message: str  # all of this in a sentence, with where the view is kept


@dataclass(frozen=True)
class Forgotten:
    views: int  # that were removed
    message: str  # with how to undo it
