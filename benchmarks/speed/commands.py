"""Whole processes: the commands as a user types them, and the memory of many tasks."""

from __future__ import annotations

import os
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryFile

import cv2
import numpy as np
from rosbags.rosbag2 import Writer
from rosbags.typesys import Stores, get_typestore

from speed.bench import Bench, Figure, resident_megabytes
from speed.scenes import ROUND, SIZES, camera_frame
from triathlon_ros.errors import TriathlonError
from triathlon_ros.frames.files import to_millimetres
from triathlon_ros.frames.frame import SECOND
from triathlon_ros.memory import release_memory
from triathlon_ros.tasks.catalog import find_task
from triathlon_ros.tasks.task import Task
from triathlon_ros.tasks.task_file import read_task
from triathlon_ros.toolbox import Toolbox

PHOTO_LABELS, PHOTOS, BAG_FRAMES = 8, 40, 60
MORE = 10


def scaling(bench: Bench) -> Iterator[Figure]:
    """On their usual input, and on ten times as much."""
    weights = ['--backbone', str(bench.backbone)] * bool(bench.backbone)
    machine = ['--device', bench.device, *weights]
    color, depth = bench.folder / 'color.jpg', bench.folder / 'depth.png'
    for name, size in SIZES.items():
        frame = camera_frame(size)
        assert frame.depth is not None
        cv2.imwrite(str(color), frame.color)
        cv2.imwrite(str(depth), to_millimetres(frame.depth))
        seconds, _ = _run(['predict', 'scene', color, '--depth', depth, *machine])
        yield Figure(f'predict at {name}', seconds, 's')
    usual, large = (_commands(bench.folder / str(times), times) for times in (1, MORE))
    for command in usual:
        options = weights if command == 'teach' else machine
        few, many = (_run([command, *each[command], *options]) for each in (usual, large))
        for index, (what, unit) in enumerate((('time', 's'), ('memory', 'MB'))):
            yield Figure(f'{command}: {what}', few[index], unit)
            growth = many[index] / few[index]
            yield Figure(f'{command}: {what} for {MORE}x the input', growth, 'x', at_most=MORE)


def print_memory_of_tasks(backbone: str, count: str) -> None:
    """With a round's tasks, and then with `count`. Call it in a process that has no peers in it."""
    toolbox, frame = Toolbox(ROUND, 'cpu', backbone), camera_frame()
    for total in (len(ROUND), int(count)):
        for number in range(len(ROUND), total):
            toolbox.load(another(replace(read_task(find_task('pose')), surfaces={}), number))
        release_memory()  # As the node does after a load.
        for name in [*toolbox.tasks] * 2:
            toolbox.ask(name, frame)
        print(resident_megabytes())


def another(task: Task, number: int) -> Task:
    """Called by that number, and with a colour stream of its own: equal ones would be shared."""
    edits = {name: tensor.copy() for name, tensor in task.streams['rgb'].items()}
    edits['bn1.bias'] += np.float32(number / 1e4)
    return replace(task, name=str(number), streams=task.streams | {'rgb': edits})


def _run(words: Sequence[object]) -> tuple[float, float]:
    """The whole command's seconds, and its most megabytes."""
    command, start = [sys.executable, '-m', 'triathlon_ros.cli', *map(str, words)], time.monotonic()
    with TemporaryFile('w+') as errors:
        process, peak = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=errors), 0.0
        # The kernel's own peak would count this process too, from before the command replaced it.
        while not os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT):
            peak = max(peak, resident_megabytes(process.pid))
            time.sleep(0.02)
        if process.wait():
            errors.seek(0)
            raise TriathlonError(errors.read())
    return time.monotonic() - start, peak


def _write_photos(folder: Path, count: int) -> Path:
    """640x480 mosaics, `count` of each label."""
    rng = np.random.default_rng([*folder.name.encode()])
    for label in range(PHOTO_LABELS):
        (folder / f'thing_{label}').mkdir(parents=True)
        for number in range(count):
            tiles = rng.integers(0, 256, (6, 8, 3), np.uint8)
            photo = cv2.resize(tiles, (640, 480), interpolation=cv2.INTER_NEAREST)
            cv2.imwrite(str(folder / f'thing_{label}/{number}.jpg'), photo)
    return folder


def _commands(root: Path, times: int) -> dict[str, list[object]]:
    photos, others = (_write_photos(root / name, times * PHOTOS) for name in ('photos', 'others'))
    trained = root / 'trained.safetensors'
    return {
        'teach': [photos, '--kind', 'object', '--out', root / 'taught.safetensors'],
        'train': [photos, '--kind', 'object', '--epochs', 1, '--out', trained],
        'eval': [trained, others],
        'replay': [_write_bag(root / 'bag', times * BAG_FRAMES), '--tasks', 'scene', 'object'],
    }


def _write_bag(path: Path, frames: int) -> Path:
    store, frame = get_typestore(Stores.ROS2_HUMBLE), camera_frame()
    names = 'builtin_interfaces/msg/Time', 'std_msgs/msg/Header', 'sensor_msgs/msg/Image'
    stamp_type, header_type, image_type = (store.types[name] for name in names)
    assert frame.depth is not None
    images = {'color': (frame.color, 'rgb8'), 'depth': (to_millimetres(frame.depth), '16UC1')}
    with Writer(path, version=8) as bag:
        topics = {n: bag.add_connection(f'/{n}/image', names[2], typestore=store) for n in images}
        for stamp in range(SECOND, SECOND + frames * (SECOND // 30), SECOND // 30):
            header = header_type(stamp_type(*divmod(stamp, SECOND)), frame.frame_id)
            for name, (pixels, encoding) in images.items():
                layout = *pixels.shape[:2], encoding, 0, pixels.strides[0]
                image = image_type(header, *layout, pixels.view(np.uint8).ravel())
                bag.write(topics[name], stamp, store.serialize_cdr(image, names[2]))
    return path
