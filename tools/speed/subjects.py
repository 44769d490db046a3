"""What the passes are timed on."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import cycle
from pathlib import Path

import cv2
import numpy as np

from tools.speed.timing import Contender
from triathlon_ros.frames.frame import Box, Frame, Intrinsics
from triathlon_ros.inference.streams import Engine, EngineStream, Size
from triathlon_ros.rendering.sensor import with_depth_holes
from triathlon_ros.scheduler import Backlog
from triathlon_ros.tasks.catalog import find_task
from triathlon_ros.tasks.folding import Tensors
from triathlon_ros.tasks.question import Question
from triathlon_ros.tasks.task import Task
from triathlon_ros.tasks.task_file import read_task
from triathlon_ros.toolbox import Toolbox

MANY_TASKS, MANY_BOXES = 50, 30
SERVED = ('object', 'pose', 'scene')
SIDES = (224, 64)
SIZES = ((640, 480), (1280, 720), (1920, 1080))


def shipped_task() -> Task:
    return read_task(find_task('object'))


def another(task: Task, number: int) -> Task:
    """Called by that number, and with a colour stream of its own: equal ones would be shared."""
    edits = {name: tensor.copy() for name, tensor in task.streams['rgb'].items()}
    edits['bn1.bias'] += np.float32(number / 1e4)
    return replace(task, name=str(number), streams=task.streams | {'rgb': edits})


def picture(side: int) -> np.ndarray:
    return np.random.default_rng(0).standard_normal((3, side, side), np.float32)


def copies(count: int) -> Iterator[Tensors]:
    """Streams that share no memory, as those of different tasks."""
    edits = shipped_task().streams['rgb']
    return ({name: tensor.copy() for name, tensor in edits.items()} for _ in range(count))


def cycling(engine: Engine, streams: Sequence[EngineStream], image: np.ndarray) -> Contender:
    """Each call is one pass, of the next stream."""
    order = cycle(streams)
    return lambda: engine.run([next(order)], [image])


def camera_frame(size: Size) -> Frame:
    """Coloured blotches before an uneven wall, with a tenth of the depth missing."""
    rng = np.random.default_rng(0)
    color = cv2.resize(rng.integers(0, 256, (24, 32, 3), np.uint8), size)
    depth = cv2.resize(rng.uniform(1, 4, (6, 8)).astype(np.float32), size)
    intrinsics = Intrinsics(0.8 * size[0], 0.8 * size[0], size[0] / 2, size[1] / 2)
    return with_depth_holes(Frame(color, depth, intrinsics, frame_id='camera'), 0.1, rng)


def box_in(frame: Frame) -> Box:
    width, height = frame.size
    return Box(width // 3, height // 4, width // 4, height * 2 // 5)


def resident_megabytes(pid: int | str = 'self') -> float:
    """Without shared memory: that is the buffer of whoever sends the images."""
    sizes = re.findall(r'Rss(?:Anon|File):\s*(\d+)', Path(f'/proc/{pid}/status').read_text())
    return sum(map(int, sizes)) * 1024 / 1e6


def size_name(size: Size) -> str:
    return '{}x{}'.format(*size)


def round_of(frame: Frame) -> list[Question]:
    return [Question(kind=kind, box=None if kind == 'scene' else box_in(frame)) for kind in SERVED]


def boxes_of(frame: Frame, count: int) -> list[Question]:
    """For the object in each of so many boxes, which all differ."""
    box = box_in(frame)
    return [Question(kind='object', box=replace(box, x=box.x + 3 * n)) for n in range(count)]


def passes_of(toolbox: Toolbox, questions: Sequence[Question], frame: Frame) -> Contender:
    """The passes of their answers, and nothing else: the crops are made once."""
    seen, predictors = (
        toolbox.observe(frame),
        [toolbox.predictor(kind=each.kind) for each in questions],
    )

    def run() -> None:
        seen.passes = Backlog()
        for predictor, question in zip(predictors, questions, strict=True):
            predictor.foresee(seen, question)
        for predictor, question in zip(predictors, questions, strict=True):
            streams = predictor.streams_of(predictor.task.info.modality)
            predictor.pool.features(streams, seen, frame.checked_box(question.box))

    return run
