"""Strain a node with clients, task swaps, teaching, tracking and a camera's faults."""

from __future__ import annotations

import argparse
import json
import os
import statistics
import sys
import tempfile
import threading
import time
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from diagnostic_msgs.msg import DiagnosticArray

from tools.harness.caller import Caller
from tools.harness.node_process import NodeProcess
from tools.soak.camera import UnrulyCamera
from tools.soak.findings import BOAT, Findings
from tools.soak.planner import Planner
from tools.soak.swapper import Swapper
from tools.soak.tutor import Tutor
from tools.soak.watcher import PARAMETERS, TOPICS, Watcher
from triathlon_ros.ros.standalone import standalone_node
from triathlon_ros.tasks.catalog import SHIPPED

NAMESPACE = f'/soak_{os.getpid()}'
TARGET = f'{NAMESPACE}/triathlon'
CLIENTS = 4
MAX_GROWTH = 5.0
# A node that did none of one of these has not passed, though nothing was wrong.
WORK = {'replies: OK', 'poses of the boat', 'views taught', *(f'answers on ~/{t}' for t in TOPICS)}
# The run is cut into equal parts. The first is the warm-up; the others' memory is compared.
MIN_PARTS, PART_SECONDS = 6, 600


def main() -> int:
    parser = argparse.ArgumentParser(prog='scripts/soak', description=__doc__)
    parser.add_argument('--minutes', type=float, default=30.0, help='default: 30')
    seconds = 60 * parser.parse_args().minutes
    if not 10 <= seconds <= 24 * 3600:
        parser.error('--minutes must give between 10 seconds and 24 hours')
    report = soak(seconds)
    print(json.dumps(report, indent=2))
    passed = (
        not any(report['faults'].values())
        and report.keys() >= WORK
        and report['memory_spread_percent'] <= MAX_GROWTH
    )
    print('passed' if passed else 'FAILED', file=sys.stderr)
    return 0 if passed else 1


def soak(seconds: float) -> dict[str, Any]:
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        taught = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        node = stack.enter_context(standalone_node('soak', namespace=NAMESPACE))
        node.create_subscription(DiagnosticArray, '/diagnostics', lambda _: None, 1)
        camera = UnrulyCamera(node, NAMESPACE, spell=min(20, seconds / 8))
        findings = Findings(camera)
        swaps = Swapper(folder, min(15, seconds / 8), findings)
        tutor = Tutor(min(3, seconds / 12), findings)
        planners = [Planner(seed, camera.frames[0], swaps, findings) for seed in range(CLIENTS)]
        clients: list[Swapper | Tutor | Planner] = [swaps, tutor, *planners]

        tasks, stop = [*SHIPPED, BOAT, folder], threading.Event()
        with (
            NodeProcess(NAMESPACE, None, tasks=tasks, teach_folder=taught, **PARAMETERS) as server,
            ThreadPoolExecutor(len(clients) + 1) as pool,
        ):
            server.wait_for()
            try:
                jobs = [pool.submit(camera.run, stop)] + [
                    pool.submit(client.run, stack.enter_context(Caller(node, TARGET)), stop)
                    for client in clients
                ]
                memory = _watch(server, Watcher(node, TARGET, findings), findings, jobs, seconds)
            finally:
                stop.set()
        findings.check('tracebacks', 'Traceback' in server.log, server.log)
        findings.check('an unclean exit', server.process.returncode != 0, server.log[-2000:])
        for error in (job.exception() for job in jobs):
            findings.check('a client gave up', error is not None, repr(error))

        with NodeProcess(f'{NAMESPACE}_again', None, tasks=[BOAT], teach_folder=taught) as again:
            again.wait_for()
            tutor.check_list(stack.enter_context(Caller(node, f'{again.namespace}/triathlon')))

    medians = [statistics.median(part) for part in memory[1:] or memory]
    return {
        'minutes': round(seconds / 60, 2),
        **dict(sorted((camera.counts + findings.counts).items())),
        'faults': dict(findings.faults),
        'longest_s': findings.longest,
        'memory_mb': [round(median) for median in medians],
        'memory_spread_percent': round(100 * (max(medians) / min(medians) - 1), 1),
        'peak_memory_mb': round(max(map(max, memory))),
    }


def _watch(
    server: NodeProcess, watcher: Watcher, findings: Findings, jobs: list[Future], seconds: float
) -> list[list[float]]:
    """Gives the node's memory in each part of the run, which ends early if a client has."""
    count, start = max(MIN_PARTS, round(seconds / PART_SECONDS)), time.monotonic()
    parts = list[list[float]]()
    for number in range(1, count + 1):
        parts.append([server.memory()])
        while time.monotonic() < start + seconds * number / count:
            if any(job.done() for job in jobs):
                return parts
            time.sleep(0.5)
            watcher.check_silence()
            parts[-1].append(server.memory())
        findings.tell(f'{statistics.median(parts[-1]):.0f} MB, {findings.faults.total()} faults')
    return parts


if __name__ == '__main__':
    sys.exit(main())
