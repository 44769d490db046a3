"""Replace one task again and again with versions that can be told apart by their labels."""

from __future__ import annotations

import itertools
import threading
from dataclasses import replace
from pathlib import Path

from tools.harness.caller import Caller
from tools.soak.findings import Findings
from triathlon_ros.msg import Status
from triathlon_ros.srv import LoadTask
from triathlon_ros.tasks.catalog import find_task
from triathlon_ros.tasks.task_file import SUFFIX, read_task, write_task

NAME = 'swapped'
DAMAGED_EVERY = 4


class Swapper:
    def __init__(self, folder: Path, period: float, findings: Findings) -> None:
        self.file, self._period, self._findings = folder / f'{NAME}{SUFFIX}', period, findings
        self._template = read_task(find_task('scene'))
        self.loaded = self._begun = 0
        self._write(0)

    def run(self, caller: Caller, stop: threading.Event) -> None:
        for number in itertools.count(1):
            if stop.wait(self._period):
                return
            if number % DAMAGED_EVERY == 0:
                self.file.write_bytes(self.file.read_bytes()[:-1000])
                expected, outcome = Status.BAD_REQUEST, 'damaged task files refused'
            else:
                self._begun += 1
                self._write(self._begun)
                expected, outcome = Status.OK, 'task swaps'
            status = caller.call(LoadTask, 'load_task', task=NAME).status
            self._findings.check('unexpected status', status.code != expected, status)
            self.loaded = self._begun
            self._findings.count(outcome)

    def since(self, first: int) -> list[tuple[str, ...]]:
        """The labels of each version that may have served, from this one on."""
        return [self._labels(version) for version in range(first, self._begun + 1)]

    def _labels(self, version: int) -> tuple[str, ...]:
        return tuple(f'{version} {label}' for label in self._template.info.labels)

    def _write(self, version: int) -> None:
        info = replace(self._template.info, labels=self._labels(version))
        write_task(replace(self._template, info=info), self.file)
