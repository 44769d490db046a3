"""The services that list, load and unload tasks."""

from __future__ import annotations

import math
from pathlib import Path
from typing import Any

from triathlon_ros.errors import UnknownTask
from triathlon_ros.memory import release_memory
from triathlon_ros.msg import TaskDescription
from triathlon_ros.ros.node.replies import Replies
from triathlon_ros.ros.node.runtime import Runtime
from triathlon_ros.srv import ListTasks, LoadTask, UnloadTask
from triathlon_ros.tasks.catalog import find_task_within, task_folder
from triathlon_ros.tasks.task import Task


class TaskServices:
    def __init__(self, runtime: Runtime, replies: Replies, logger: Any) -> None:
        self._runtime, self._logger = runtime, logger
        replies.serve(ListTasks, 'list_tasks', self._list)
        replies.serve(LoadTask, 'load_task', self._load)
        replies.serve(UnloadTask, 'unload_task', self._unload)

    async def _list(self, request: Any) -> Any:
        toolbox = self._runtime.configured().toolbox
        tasks = [_description(task, toolbox.defaults) for task in toolbox.tasks.values()]
        return ListTasks.Response(tasks=tasks)

    async def _load(self, request: Any) -> Any:
        setup = self._runtime.configured()
        parameters = setup.parameters

        def load() -> Task:
            folders = [*map(Path, parameters.task_folders), *map(task_folder, parameters.tasks)]
            try:
                return setup.toolbox.load(find_task_within(request.task, filter(None, folders)))
            except UnknownTask:
                if not setup.toolbox.has_views_of(request.task):
                    raise
                return setup.toolbox.load(request.task)
            finally:
                release_memory()

        task = await self._runtime.change_tasks(load)
        self._logger.info(f"loaded the task '{task.name}'")
        return LoadTask.Response(task=_description(task, setup.toolbox.defaults))

    async def _unload(self, request: Any) -> Any:
        setup = self._runtime.configured()

        def unload() -> None:
            setup.toolbox.unload(request.task)
            release_memory()

        await self._runtime.change_tasks(unload)
        self._logger.info(f"unloaded the task '{request.task}'")
        return UnloadTask.Response()


def _description(task: Task, defaults: dict[str, str]) -> TaskDescription:
    info, taught = task.info, task.examples.by_label if task.examples else {}
    return TaskDescription(
        name=task.name,
        kind=info.kind,
        is_default=defaults.get(info.kind) == task.name,
        labels=list(info.labels),
        modality=info.modality,
        can_hallucinate=task.hallucinates(),
        method=info.method,
        size=task.size,
        accuracy=info.accuracy.get(info.modality, math.nan),
        description=info.description,
        origin=info.origin,
        terms=info.terms,
        taught_labels=[*taught],
        taught_views=[*map(len, taught.values())],
    )
