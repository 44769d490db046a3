"""The status that each outcome gets, by its name in msg/Status.msg."""

from __future__ import annotations

from triathlon_ros import errors
from triathlon_ros.tasks.answer import Answer

HALLUCINATING = 'depth is hallucinated from colour: '

_STATUSES: dict[type[Exception], str] = {
    errors.BadFrame: 'BAD_FRAME',
    errors.BadInput: 'BAD_REQUEST',
    errors.BadTaskFile: 'BAD_REQUEST',
    errors.NoFrame: 'NO_FRAME',
    errors.StaleFrame: 'STALE_FRAME',
    errors.UnknownTask: 'UNKNOWN_TASK',
    errors.Busy: 'BUSY',
    errors.NotActive: 'NOT_ACTIVE',
}


def status_of(outcome: Answer | Exception) -> tuple[str, str]:
    """The status's name and its message."""
    if isinstance(outcome, Answer):
        remarks = outcome.refusal, outcome.depth_fault and HALLUCINATING + outcome.depth_fault
        return 'OK' if outcome.recognized else 'UNRECOGNIZED', '; '.join(filter(None, remarks))
    if not isinstance(outcome, errors.TriathlonError):
        return 'FAILED', f'{type(outcome).__name__}: {outcome}'
    names = (name for kind, name in _STATUSES.items() if isinstance(outcome, kind))
    return next(names, 'FAILED'), str(outcome)


def error_of(status: str, message: str) -> Exception:
    """The reverse, for a client."""
    kinds = (kind for kind, name in _STATUSES.items() if name == status)
    return next(kinds, errors.TriathlonError)(message)
