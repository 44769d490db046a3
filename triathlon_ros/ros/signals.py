"""End a program cleanly on SIGINT or SIGTERM."""

from __future__ import annotations

import signal
from collections.abc import Callable


def until_signal(step: Callable[[], None]) -> None:
    signals: list[int] = []
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda number, _: signals.append(number))
    while not signals:
        step()
    # A second signal, as `ros2 launch` sends, must not kill the process while Python exits.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
