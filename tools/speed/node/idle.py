"""What a node costs while nobody asks it anything."""

from __future__ import annotations

import subprocess
import sys
import time
from collections.abc import Callable

from tools.harness.camera import Camera
from tools.harness.node_process import NodeProcess
from tools.speed.node import bystander
from tools.speed.report import Figure


def measure(server: NodeProcess, camera: Camera, seconds: float) -> list[Figure]:
    command = [sys.executable, '-m', bystander.__name__, server.namespace]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as listener:
        assert listener.stdout
        listener.stdout.readline()
        camera.stream(2)
        pids = server.process.pid, listener.pid
        ours, least = _percent_of_a_core(pids, lambda: camera.stream(seconds))
        in_silence, _ = _percent_of_a_core(pids, lambda: time.sleep(seconds / 2))
    return [
        Figure('idle with a 30 Hz camera, of one core', ours, '%'),
        Figure('a subscriber that does nothing', least, '%'),
        Figure('idle cost, over that subscriber', ours / least, 'x', at_most=1.2),
        Figure('idle with no camera, of one core', in_silence, '%'),
    ]


def _percent_of_a_core(pids: tuple[int, int], during: Callable[[], None]) -> list[float]:
    start, before = time.monotonic_ns(), [_cpu_nanoseconds(pid) for pid in pids]
    during()
    used = [_cpu_nanoseconds(pid) - earlier for pid, earlier in zip(pids, before, strict=True)]
    return [100 * each / (time.monotonic_ns() - start) for each in used]


def _cpu_nanoseconds(pid: int) -> int:
    # The process's own clock, as clock_getcpuclockid gives it; Python has no call for that.
    return time.clock_gettime_ns(~pid << 3 | 2)
