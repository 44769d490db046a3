"""What a caller wants to teach, and what came of it."""

from __future__ import annotations

from dataclasses import dataclass
from urllib.parse import quote

import numpy as np

from triathlon_ros.errors import BadInput
from triathlon_ros.frames.frame import Box
from triathlon_ros.names import checked_name

MAX_NAME_BYTES = 255
# What a folder's name can't hold on some disk that the views may be copied to, and the escape.
RESERVED = '/\\:*?"<>|%'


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


def storable_name(what: str, typed: str) -> str:
    """A task's or a label's, which is its folder's too."""
    name = checked_name(what, typed)
    if len(folder_name(name).encode()) > MAX_NAME_BYTES:
        raise BadInput(
            f'the {what} {name[:20]!r}... is too long: the limit is {MAX_NAME_BYTES} bytes'
        )
    return name


def folder_name(name: str) -> str:
    """One part of a path, never hidden, which `unquote` turns back."""
    text = ''.join(quote(each, safe='') if each in RESERVED else each for each in name)
    text = text[:-1] + '%2E' if text.endswith('.') else text
    return '%2E' + text[1:] if text.startswith('.') else text
