"""The Python API: load tasks onto one backbone, and ask them about frames."""

from __future__ import annotations

import threading
from collections.abc import Iterable
from pathlib import Path

from triathlon_ros.engines import create_engine
from triathlon_ros.errors import BadTaskFile, UnknownTask
from triathlon_ros.frames.frame import Box, Frame
from triathlon_ros.runner import FollowUp, TaskRunner
from triathlon_ros.tasks.answer import Answer
from triathlon_ros.tasks.backbone import load_backbone
from triathlon_ros.tasks.catalog import SHIPPED, find_task, find_tasks
from triathlon_ros.tasks.task import Task
from triathlon_ros.tasks.task_file import read_task


class Toolbox:
    """Tasks that share one backbone. Any thread may ask, load or unload at any time.

    `tasks` are names of shipped tasks, files or folders. `device` is auto, cpu or cuda.
    `backbone` is the path of the ResNet-18 weights, if they are not the cached default.
    `precision` and `memory_budget` are as the node's parameters.
    """

    def __init__(
        self,
        tasks: Iterable[str | Path] | str | Path = SHIPPED,
        device: str = 'auto',
        backbone: str | Path | None = None,
        precision: str = 'auto',
        memory_budget: int = 0,
    ) -> None:
        files = find_tasks([tasks] if isinstance(tasks, str | Path) else tasks)
        self._backbone = load_backbone(backbone)
        self.engine = create_engine(device, self._backbone, precision, memory_budget)
        self._precision = precision
        self._lock = threading.Lock()
        self._runners: dict[str, TaskRunner] = {}
        self._defaults: dict[str, str] = {}
        for file in files:
            self.load(file)

    @property
    def tasks(self) -> dict[str, Task]:
        return {runner.task.name: runner.task for runner in self.runners()}

    @property
    def defaults(self) -> dict[str, str]:
        """The name of the task that answers for each kind when none is named."""
        with self._lock:
            return {k: name for k, name in self._defaults.items() if self._serves(name, k)}

    def load(self, source: str | Path) -> Task:
        """Add a task, or replace the one of the same name. On failure nothing changes."""
        task = read_task(find_task(source))
        runner = TaskRunner(task, self._backbone, self.engine, self._precision)
        name, kind = task.name, task.info.kind
        with self._lock:
            if name in self._runners and not self._serves(name, kind):
                raise BadTaskFile(
                    f"the new task '{name}' is of kind {kind}, and the loaded one is not; "
                    'rename the file, or unload that one first'
                )
            replaces, self._runners[name] = name in self._runners, runner
            # A default keeps its place while unloaded: callers don't expect another's labels.
            if name == kind or kind not in self._defaults:
                self._defaults[kind] = name
        if replaces:
            runner.warm_up()  # Into the room that the old one has left.
        return task

    def unload(self, name: str) -> None:
        with self._lock:
            self._named(name)
            del self._runners[name]

    def runners(self) -> list[TaskRunner]:
        with self._lock:
            return list(self._runners.values())

    def runner(self, name: str = '', kind: str | None = None) -> TaskRunner:
        """The task called `name`, which must be of `kind`; without a name, that kind's default."""
        with self._lock:
            if kind and not name:
                if not self._serves(self._defaults.get(kind, ''), kind):
                    raise UnknownTask(f'there is no default {kind} task; {self._loaded()}')
                name = self._defaults[kind]
            runner = self._named(name)
        if kind and runner.task.info.kind != kind:
            raise UnknownTask(f"the task '{name}' is of kind {runner.task.info.kind}, not {kind}")
        return runner

    def ask(
        self, task: str, frame: Frame, box: Box | None = None, modality: str | None = None
    ) -> Answer:
        return self.runner(task).answer(frame, box, modality)

    def classify_object(self, frame: Frame, box: Box | None = None, task: str = '') -> Answer:
        return self.runner(task, 'object').answer(frame, box)

    def estimate_pose(self, frame: Frame, box: Box | None = None, task: str = '') -> Answer:
        return self.runner(task, 'pose').answer(frame, box)

    def classify_scene(self, frame: Frame, task: str = '') -> Answer:
        return self.runner(task, 'scene').answer(frame)

    def detect_objects(
        self, frame: Frame, task: str = '', box_task: str = '', min_score: float | None = None
    ) -> Answer:
        """`box_task` names an object or pose task to run on every box."""
        follow_up = FollowUp(self.runner(box_task)) if box_task else None
        return self.runner(task, 'detect').answer(frame, min_score=min_score, follow_up=follow_up)

    def _named(self, name: str) -> TaskRunner:
        if name not in self._runners:
            raise UnknownTask(f"there is no task '{name[:80]}'; {self._loaded()}")
        return self._runners[name]

    def _loaded(self) -> str:
        names = [f'{name} ({runner.task.info.kind})' for name, runner in self._runners.items()]
        return f'loaded: {", ".join(names) or "none"}'

    def _serves(self, name: str, kind: str) -> bool:
        return name in self._runners and self._runners[name].task.info.kind == kind
