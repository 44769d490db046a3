"""Teach a view over ROS, ask a task of very many views, and teach a folder of photos."""

from __future__ import annotations

import os
import shutil
import statistics
import time
from functools import partial
from itertools import cycle
from pathlib import Path
from tempfile import TemporaryDirectory

from tools.demo.table import boat_on_the_table, table
from tools.harness.camera import Camera
from tools.harness.node_process import NodeProcess
from tools.harness.player import Player
from tools.speed import commands
from tools.speed.node.served import keep_ros_local
from tools.speed.report import Figure, milliseconds
from tools.speed.timing import medians_in_turns, times_in_turns
from triathlon_ros.fewshot.selection import FINDER
from triathlon_ros.frames.frame import Frame
from triathlon_ros.ros.client import TriathlonClient
from triathlon_ros.ros.conversions import time_from
from triathlon_ros.ros.standalone import standalone_node
from triathlon_ros.toolbox import Toolbox

FEW, MANY, VIEWS = 5, 500, 10
CALLS_A_TURN = 3


def measure(backbone: Path | None, device: str, turns: int) -> list[Figure]:
    frame = table(boat_on_the_table(0.7, 0, 30))
    with TemporaryDirectory() as name:
        return [
            *_over_ros(frame, backbone, device, turns),
            *_many_labels(frame, Path(name, 'taught'), backbone, device, turns),
            _photos(Path(name, 'photos'), backbone),
        ]


def _over_ros(frame: Frame, backbone: Path | None, device: str, turns: int) -> list[Figure]:
    """From the request to the reply, of a new frame each time, and with no box."""
    keep_ros_local()
    namespace, labels = f'/speed_{os.getpid()}_teaching', cycle(map(str, range(MANY)))
    with (
        standalone_node('speed') as node,
        NodeProcess(namespace, device=device, backbone=str(backbone or '')) as server,
        Player(node, namespace) as player,
        TriathlonClient(node, f'{namespace}/triathlon', 60) as client,
    ):
        server.wait_for()
        player.wait_for_listener()
        camera = Camera(player, frame)
        camera.stream(1)

        def show() -> None:
            client.classify_scene_async(not_before=time_from(camera.shoot())).exception()

        def teach() -> None:
            client.teach('things', next(labels))

        (times,) = times_in_turns({'': teach}, turns, CALLS_A_TURN, {'': show}).values()
    return [
        Figure('a view over ROS, p50', statistics.median(times), 'ms', at_most=200),
        Figure('a view over ROS, slowest', max(times), 'ms'),
    ]


def _many_labels(
    frame: Frame, root: Path, backbone: Path | None, device: str, turns: int
) -> list[Figure]:
    first = Toolbox(FINDER, device, backbone, teach_folder=root / 'first')
    boxes = [each.box for each in first.detect_objects(frame, FINDER).detections or ()]
    for number, box in enumerate(boxes):
        for _ in range(VIEWS):
            first.teach(frame, 'things', str(number), box)
    toolboxes, seconds = {}, {}
    for count in (FEW, MANY):
        for number in range(count):
            label = root / f'first/things/{number % len(boxes)}'
            shutil.copytree(label, root / f'{count}/things/{number}', copy_function=os.link)
        start = time.perf_counter()
        toolboxes[count] = Toolbox((), device, backbone, teach_folder=root / str(count))
        seconds[count] = time.perf_counter() - start

    def in_turns(what: str, method: str, *arguments: object) -> dict[str, float]:
        calls = {
            f'{what}, {count} labels of {VIEWS} views': partial(getattr(each, method), *arguments)
            for count, each in toolboxes.items()
        }
        return medians_in_turns(calls, turns if method == 'ask' else 1, CALLS_A_TURN)

    answers = in_turns('an answer', 'ask', 'things', frame, boxes[0])
    few, many = answers.values()
    return [
        *milliseconds(answers),
        Figure(f'an answer with {MANY} labels, over {FEW}', many / few, 'x', at_most=1.5),
        *milliseconds(in_turns('a view in a box', 'teach', frame, 'things', 'new', boxes[0])),
        Figure(f'a start with {MANY} labels, beyond {FEW}', seconds[MANY] - seconds[FEW], 's'),
    ]


def _photos(folder: Path, backbone: Path | None) -> Figure:
    command = ['teach', commands.write_photos(folder, commands.PHOTOS), '--kind', 'object']
    command += ['--out', f'{folder}.safetensors', *['--backbone', str(backbone)] * bool(backbone)]
    name = f'teaching a folder of {commands.PHOTO_LABELS} labels of {commands.PHOTOS} photos'
    return Figure(name, commands.run(command)[0], 's', at_most=15)
