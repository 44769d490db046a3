"""The commands as a user types them, on their usual input and on ten times as much."""

from __future__ import annotations

import os
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile

import cv2
import numpy as np
from rosbags.rosbag2 import Writer
from rosbags.typesys import Stores, get_typestore

from tools.speed import subjects
from tools.speed.report import Figure
from triathlon_ros.errors import TriathlonError
from triathlon_ros.frames.files import to_millimetres
from triathlon_ros.frames.frame import SECOND

PHOTO_LABELS, PHOTOS, BAG_FRAMES = 8, 40, 60
MORE = 10


def measure(backbone: Path | None, device: str) -> list[Figure]:
    weights = ['--backbone', str(backbone)] * bool(backbone)
    machine = ['--device', device, *weights]
    with TemporaryDirectory() as name:
        root = Path(name)
        usual, large = (_commands(root / str(times), times) for times in (1, MORE))
        figures = [_predicted(root, size, machine) for size in subjects.SIZES]
        for command in usual:
            options = weights if command == 'teach' else machine
            small, big = (run([command, *each[command], *options]) for each in (usual, large))
            for what, unit, few, many in zip(
                ('time', 'memory'), ('s', 'MB'), small, big, strict=True
            ):
                figures += [
                    Figure(f'{command}: {what}', few, unit),
                    Figure(
                        f'{command}: {what} for {MORE}x the input', many / few, 'x', at_most=MORE
                    ),
                ]
    return figures


def run(words: Sequence[object]) -> tuple[float, float]:
    """The whole command's seconds, and its most megabytes."""
    command, start = [sys.executable, '-m', 'triathlon_ros.cli', *map(str, words)], time.monotonic()
    with TemporaryFile('w+') as errors:
        process, peak = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=errors), 0.0
        # The kernel's own peak would count this process too, from before the command replaced it.
        while not os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT):
            peak = max(peak, subjects.resident_megabytes(process.pid))
            time.sleep(0.02)
        if process.wait():
            errors.seek(0)
            raise TriathlonError(errors.read())
    return time.monotonic() - start, peak


def write_photos(folder: Path, count: int) -> Path:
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
    photos, others = (write_photos(root / name, times * PHOTOS) for name in ('photos', 'others'))
    trained = root / 'trained.safetensors'
    return {
        'teach': [photos, '--kind', 'object', '--out', root / 'taught.safetensors'],
        'train': [photos, '--kind', 'object', '--epochs', 1, '--out', trained],
        'eval': [trained, others],
        'replay': [_write_bag(root / 'bag', times * BAG_FRAMES), '--tasks', 'scene', 'object'],
    }


def _predicted(root: Path, size: tuple[int, int], machine: list[str]) -> Figure:
    frame, color, depth = subjects.camera_frame(size), root / 'color.jpg', root / 'depth.png'
    assert frame.depth is not None
    cv2.imwrite(str(color), frame.color)
    cv2.imwrite(str(depth), to_millimetres(frame.depth))
    seconds, _ = run(['predict', 'scene', color, '--depth', depth, *machine])
    return Figure(f'predict at {subjects.size_name(size)}', seconds, 's')


def _write_bag(path: Path, frames: int) -> Path:
    store, frame = get_typestore(Stores.ROS2_HUMBLE), subjects.camera_frame((640, 480))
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
