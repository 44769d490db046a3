"""The failures that a user can act on. Each message names the cause."""

from typing import Any


class TriathlonError(Exception):
    """Base of every failure that is reported as a sentence, not as a traceback."""


class BadInput(TriathlonError):
    """An image, a box, intrinsics or an option that can't be used."""


class BadFrame(BadInput):
    """The frame is at fault, not the question about it."""


class MissingColor(BadFrame):
    """The task needs a picture, and the frame has only depth."""


class MissingDepth(BadFrame):
    """The task reads depth, and there is none or too little."""


class MissingIntrinsics(BadFrame):
    """The task needs the camera's intrinsics."""


class GpuFailure(BadInput):
    """The GPU that was asked for can't be used."""


class UnknownTask(TriathlonError):
    """No task of the right kind has this name."""


class BadTaskFile(TriathlonError):
    """A task file is damaged, too new, or made for another backbone."""


class BadData(TriathlonError):
    """A data set or a bag can't be read."""


class NoFrame(TriathlonError):
    """The camera has not delivered a frame that fits the request."""


class StaleFrame(TriathlonError):
    """The camera's newest frame is too old to answer from."""


class NoTransform(TriathlonError):
    """An answer can't be given in the frame that was asked for."""


class Busy(TriathlonError):
    """Too many requests are waiting."""


class Overdue(TriathlonError):
    """Work on a request did not finish in time."""


class Unrecognized(TriathlonError):
    """The node answered, but none of the task's labels fits."""

    def __init__(self, answer: Any) -> None:
        super().__init__(answer.refusal)
        self.answer = answer


class NotActive(TriathlonError):
    """The node is not in its active state."""
