"""End a program on SIGINT or SIGTERM: cleanly if it can, and soon in any case."""

from __future__ import annotations

import os
import signal
import threading
import time
from collections.abc import Callable

# Seconds after a signal. The process then ends as in a crash, which no file is damaged by.
EXIT_TIMEOUT = 1.4


def until_signal(step: Callable[[], None]) -> None:
    signals: list[int] = []
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda number, _: signals.append(number))
    # Python writes to this even while the main thread is held up in a library.
    receiver, sender = os.pipe()
    os.set_blocking(sender, False)
    signal.set_wakeup_fd(sender)
    threading.Thread(target=_exit_after_signal, args=(receiver,), daemon=True).start()
    while not signals:
        step()
    # A second signal, as `ros2 launch` sends, must not kill the process while Python exits.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)


def _exit_after_signal(receiver: int) -> None:
    os.read(receiver, 1)
    time.sleep(EXIT_TIMEOUT)
    os._exit(0)
