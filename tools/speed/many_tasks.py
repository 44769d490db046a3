"""The memory that many tasks add. It is measured in a new process, which has no peers in it."""

from __future__ import annotations

import subprocess
import sys
from dataclasses import replace
from pathlib import Path

from tools.speed.report import Figure
from tools.speed.subjects import MANY_TASKS, SERVED, another, camera_frame, resident_megabytes
from triathlon_ros.memory import release_memory
from triathlon_ros.tasks.catalog import find_task
from triathlon_ros.tasks.task_file import read_task
from triathlon_ros.toolbox import Toolbox

LAPS = 2


def measure(backbone: Path | None) -> list[Figure]:
    command = [sys.executable, '-m', __name__, str(backbone or '')]
    few, many = map(float, subprocess.check_output(command).split())
    added = Figure(
        f'added by {MANY_TASKS - len(SERVED)} more of one stream', many - few, 'MB', at_most=120
    )
    return [Figure('a Toolbox with three tasks', few, 'MB'), added]


def _sizes(backbone: str) -> tuple[float, float]:
    toolbox, frame = Toolbox(SERVED, 'cpu', backbone), camera_frame((640, 480))

    def size_in_use() -> float:
        release_memory()  # As the node does after a load.
        for name in [*toolbox.tasks] * LAPS:
            toolbox.ask(name, frame)
        return resident_megabytes()

    few = size_in_use()
    for number in range(len(SERVED), MANY_TASKS):
        toolbox.load(another(replace(read_task(find_task('pose')), surfaces={}), number))
    return few, size_in_use()


if __name__ == '__main__':
    print(*_sizes(sys.argv[1]))
