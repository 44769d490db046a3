"""What the passes are timed on."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import cycle

import numpy as np

from triathlon_ros.engines import Engine, Stream
from triathlon_ros.speed.timing import Contender
from triathlon_ros.tasks.catalog import find_task
from triathlon_ros.tasks.folding import Tensors
from triathlon_ros.tasks.task import Task
from triathlon_ros.tasks.task_file import read_task

MANY_TASKS = 50
SIDES = (224, 64)


def shipped_task() -> Task:
    return read_task(find_task('object'))


def picture(side: int) -> np.ndarray:
    return np.random.default_rng(0).standard_normal((3, side, side), np.float32)


def copies(count: int) -> Iterator[Tensors]:
    """Streams that share no memory, as those of different tasks."""
    edits = shipped_task().streams['rgb']
    return ({name: tensor.copy() for name, tensor in edits.items()} for _ in range(count))


def cycling(engine: Engine, streams: Sequence[Stream], image: np.ndarray) -> Contender:
    """Each call is one pass, of the next stream."""
    order = cycle(streams)
    return lambda: engine.run([next(order)], [image])
