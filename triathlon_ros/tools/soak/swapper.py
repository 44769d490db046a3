"""Replace one task again and again with versions that can be told apart by their labels."""

from __future__ import annotations

import threading
from collections import Counter
from dataclasses import replace
from pathlib import Path

from triathlon_ros.msg import Status
from triathlon_ros.srv import LoadTask
from triathlon_ros.tasks.catalog import find_task
from triathlon_ros.tasks.task_file import SUFFIX, read_task, write_task
from triathlon_ros.tools.harness.caller import Caller

NAME = 'swapped'
DAMAGED_EVERY = 4


class Swapper:
    def __init__(self, folder: Path, period: float) -> None:
        self.file, self._period = folder / f'{NAME}{SUFFIX}', period
        self._template = read_task(find_task('scene'))
        self.counts: Counter[str] = Counter()
        # A reply must be from a version between the one loaded before the call and the one begun.
        self.loaded = self.begun = 0
        self._write(0)

    def run(self, caller: Caller, stop: threading.Event) -> None:
        while not stop.wait(self._period):
            if (self.counts.total() + 1) % DAMAGED_EVERY == 0:
                self.file.write_bytes(self.file.read_bytes()[:-1000])
                expected, outcome = Status.BAD_REQUEST, 'damaged task files refused'
            else:
                self.begun += 1
                self._write(self.begun)
                expected, outcome = Status.OK, 'task swaps'
            status = caller.call(LoadTask, 'load_task', task=NAME).status
            if status.code != expected:
                raise AssertionError(f'load_task answered {status}')
            self.loaded = self.begun
            self.counts[outcome] += 1

    def _write(self, version: int) -> None:
        info = self._template.info
        labels = tuple(f'{version} {label}' for label in info.labels)
        write_task(replace(self._template, info=replace(info, labels=labels)), self.file)
