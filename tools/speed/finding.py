"""Find things with no box: whatever is on a table, and meshes that were just taught."""

from __future__ import annotations

import statistics
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace
from itertools import cycle, islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Protocol

from numpy.random import default_rng

from tools.speed import poses
from tools.speed.report import Figure
from tools.speed.timing import times_in_turns
from triathlon_ros.datasets import bop
from triathlon_ros.datasets.meshes import read_models
from triathlon_ros.datasets.sample import Dataset
from triathlon_ros.errors import BadData
from triathlon_ros.evaluation import scores
from triathlon_ros.fewshot.selection import FINDER
from triathlon_ros.frames.frame import Frame
from triathlon_ros.rendering.scenes import cluttered_scene
from triathlon_ros.tasks.answer import Outcome, or_raise
from triathlon_ros.tasks.backbone import load_backbone
from triathlon_ros.tasks.question import Question
from triathlon_ros.tasks.task_file import write_task
from triathlon_ros.toolbox import Toolbox
from triathlon_ros.training.teach_meshes import taught_task

SCENES, TASK = 6, 'things'


@dataclass(frozen=True, eq=False)
class Scene:
    frame: Frame
    labels: list[str]  # of the meshes in view


class Finder(Protocol):
    def show(self, frame: Frame) -> None: ...

    def ask(self, question: Question) -> Outcome: ...


# Given the tasks to load.
Start = Callable[[Sequence[str | Path]], AbstractContextManager[Finder]]


class InPython:
    def __init__(self, toolbox: Toolbox) -> None:
        self._toolbox = toolbox

    def show(self, frame: Frame) -> None:
        self._frame = replace(frame)  # Another object, of which nothing can have been kept.

    def ask(self, question: Question) -> Outcome:
        return self._toolbox.answer(self._frame, [question])[0]


@contextmanager
def started(backbone: Path | None, device: str, tasks: Sequence[str | Path]) -> Iterator[Finder]:
    yield InPython(Toolbox(tasks, device, backbone))


class Trial:
    """Each call is about the next scene, which is new to the finder."""

    def __init__(self, finder: Finder, scenes: list[Scene], about: Callable[[Scene], Question]):
        self._finder, self._scenes, self._about = finder, cycle(scenes), about
        self.found: dict[Scene, list[str]] = {}

    def show(self) -> None:
        self._scene = next(self._scenes)
        self._finder.show(self._scene.frame)

    def __call__(self) -> None:
        answer = or_raise(self._finder.ask(self._about(self._scene)))
        self.found[self._scene] = [each.label for each in answer.detections or ()]


def tabletop(start: Start, data: Path | None, turns: int) -> list[Figure]:
    scenes = _scenes(data)
    name = 'a {}x{} frame'.format(*scenes[0].frame.size)
    with start([FINDER]) as finder:
        trial = Trial(finder, scenes, lambda _: Question(FINDER))
        times = _medians({name: trial}, len(scenes), turns)
    count = statistics.mean(map(len, trial.found.values()))
    return [Figure(name, times[name], 'ms', at_most=40), Figure('things found in it', count, '')]


def search(start: Start, data: Path | None, backbone: Path | None, turns: int) -> list[Figure]:
    dataset = _models(data)
    scenes, anything = _scenes(data, dataset), Question(TASK, kind='detect')
    one, every = 'one label', f'all {len(dataset.models)} meshes'
    with TemporaryDirectory() as folder:
        file = Path(folder, f'{TASK}.safetensors')
        write_task(taught_task(dataset, load_backbone(backbone).id), file)
        with start([FINDER, file]) as finder:
            trials = {
                one: Trial(finder, scenes, lambda scene: replace(anything, label=scene.labels[0])),
                every: Trial(finder, scenes, lambda _: anything),
            }
            times = _medians(trials, len(scenes), turns)
    figures = []
    # A search that gives up is quick, so its time stands beside what it found.
    for name, limit, sought in ((one, 300, 1), (every, 1000, None)):
        found = trials[name].found
        share = scores.percent([label in found[s] for s in found for label in s.labels[:sought]])
        figures.append(Figure(name, times[name], 'ms', at_most=limit))
        figures.append(Figure(f'{name}: reported, of those in view', share, '%'))
    return figures


def _medians(trials: dict[str, Trial], scenes: int, turns: int) -> dict[str, float]:
    times = times_in_turns(trials, turns, scenes, {n: each.show for n, each in trials.items()})
    return {name: statistics.median(each) for name, each in times.items()}


def _models(data: Path | None) -> Dataset:
    if data is None:
        with TemporaryDirectory() as folder:
            poses.export_things(Path(folder))
            return read_models(Path(folder))
    return read_models(data / 'models' if _has_frames(data) else data)


def _has_frames(data: Path) -> bool:
    if not data.exists():
        raise BadData(f'{data} does not exist')
    return data.is_dir() and bop.matches(data)


def _scenes(data: Path | None, models: Dataset | None = None) -> list[Scene]:
    if data and _has_frames(data):
        return _real_scenes(data)
    return _rendered_scenes(models or _models(data))


def _real_scenes(data: Path) -> list[Scene]:
    """Evenly spaced."""
    dataset = bop.read(data)
    samples = dataset.test or dataset.train
    sources = [*dict.fromkeys(each.source for each in samples if each.source.has_depth)]
    if not sources:
        raise BadData(f'{data} has no frames with depth; give its models/ to render some')
    spaced = dict.fromkeys(sources[step * len(sources) // SCENES] for step in range(SCENES))
    return [Scene(s.load(), [each.label for each in samples if each.source == s]) for s in spaced]


def _rendered_scenes(dataset: Dataset) -> list[Scene]:
    rng, scenes = default_rng(0), list[Scene]()
    labels = {model.mesh: label for label, model in dataset.models.items()}
    meshes = cycle(labels)
    for _ in range(4 * SCENES):
        frame, shown = cluttered_scene([*islice(meshes, poses.IN_A_SCENE)], rng)
        if seen := [labels[s.placement.mesh] for s in shown if s.visible >= poses.MIN_VISIBLE]:
            scenes.append(Scene(frame, seen))
        if len(scenes) == SCENES:
            return scenes
    raise BadData(f'the meshes of {dataset.path} are too large or too small for a table')
