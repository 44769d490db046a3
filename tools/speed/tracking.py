"""Track four things through the rendered sequence."""

from __future__ import annotations

import statistics
import time
from collections.abc import Sequence
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory

from tools.sequences import Shot, moving_scene
from tools.speed.report import Figure
from tools.speed.shapes import things
from triathlon_ros.datasets.meshes import read_models
from triathlon_ros.tasks.answer import Answer
from triathlon_ros.tasks.backbone import load_backbone
from triathlon_ros.tasks.task_file import write_task
from triathlon_ros.toolbox import Toolbox
from triathlon_ros.tracking.tracker import Tracker
from triathlon_ros.training.teach_meshes import taught_task

RATE, TASK = 30, 'things'
LABELS = 'boat', 'carton', 'can'
CROSSING, LIFTED, HIDDEN = 'can', 'boat', 'carton'
MIN_OVERLAP, IN_PLAIN_SIGHT = 0.5, 0.9


def measure(backbone: Path | None, device: str) -> list[Figure]:
    with TemporaryDirectory() as name:
        file, shots = staged(Path(name), backbone, RATE)
        return _in_python(Toolbox([file, 'tabletop'], device, backbone), shots)


def staged(folder: Path, backbone: Path | None, rate: float) -> tuple[Path, list[Shot]]:
    """The file of a task that knows the sequence's meshes, and the sequence."""
    for label, shape in zip(LABELS, islice(things(), len(LABELS)), strict=True):
        shape.export(folder / f'{label}.ply')
    dataset, file = read_models(folder), folder / f'{TASK}.safetensors'
    write_task(taught_task(dataset, load_backbone(backbone).id), file)
    meshes = [dataset.mesh_of(label) for label in (CROSSING, LIFTED, HIDDEN)]
    return file, list(moving_scene([mesh for mesh in meshes if mesh], rate))


def ids_of(shots: Sequence[Shot], answers: Sequence[Answer]) -> list[list[int]]:
    """For each thing, its id in each frame; 0 where no detection lies on it."""

    def id_in(shot: Shot, answer: Answer, index: int) -> int:
        shown, detections = shot.shown[index], answer.detections or ()
        overlaps = {each.id: each.box.overlap(shown.box) for each in detections}
        best = max(overlaps, key=overlaps.__getitem__, default=0)
        is_its_own = best and overlaps[best] > MIN_OVERLAP and shown.visible > 0.5
        return best if is_its_own else 0

    pairs = list(zip(shots, answers, strict=True))
    return [[id_in(*pair, index) for pair in pairs] for index in range(len(shots[0].shown))]


def _in_python(toolbox: Toolbox, shots: list[Shot]) -> list[Figure]:
    answers, each, _ = _timed(Tracker(toolbox, TASK), shots)
    _, alone, _ = _timed(Tracker(toolbox, TASK, label=LIFTED), shots)
    things, _, with_ids = _timed(Tracker(toolbox, 'tabletop'), shots)
    plain = []
    for shot in shots:
        start = time.perf_counter()
        toolbox.detect_objects(shot.frame, 'tabletop')
        plain.append(1000 * (time.perf_counter() - start))
    return [
        Figure('a tracked pose, among four', each, 'ms', at_most=10),
        Figure('a tracked pose, alone', alone, 'ms', at_most=10),
        *(figure.under('poses') for figure in _constancy(shots, answers)),
        Figure("a frame's ids, beyond tabletop", with_ids - statistics.median(plain), 'ms'),
        *(figure.under('tabletop') for figure in _constancy(shots, things)),
    ]


def _timed(tracker: Tracker, shots: list[Shot]) -> tuple[list[Answer], float, float]:
    """With the median milliseconds an object and a frame, which leave the few searches out."""
    answers, times = [], []
    for shot in shots:
        start = time.perf_counter()
        answers.append(tracker.update(shot.frame))
        times.append(1000 * (time.perf_counter() - start))
    shares = [
        ms / max(len(each.detections or ()), 1) for ms, each in zip(times, answers, strict=True)
    ]
    return answers, statistics.median(shares), statistics.median(times)


def _constancy(shots: list[Shot], answers: list[Answer]) -> list[Figure]:
    ids = ids_of(shots, answers)
    given = [set(row) - {0} for row in ids]
    faults = sum(len(own) != 1 or given.count(own) > 1 for own in given)
    reported = [
        bool(id)
        for index, row in enumerate(ids)
        for id, shot in zip(row, shots, strict=True)
        if shot.shown[index].visible > IN_PLAIN_SIGHT
    ]
    return [
        Figure('things lost or swapped', faults, '', at_most=0),
        Figure('reported while in plain sight', 100 * statistics.mean(reported), '%'),
    ]
