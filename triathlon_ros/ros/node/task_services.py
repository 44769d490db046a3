"""The services that list, load and unload tasks."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from triathlon_ros.memory import release_memory
from triathlon_ros.ros.conversions import description_of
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

    async def _list(self, request: Any, reply: Any) -> None:
        toolbox = self._runtime.configured().toolbox
        reply.tasks = [description_of(task, toolbox.defaults) for task in toolbox.tasks.values()]

    async def _load(self, request: Any, reply: Any) -> None:
        setup = self._runtime.configured()
        parameters = setup.parameters

        def load() -> Task:
            folders = [*map(Path, parameters.task_folders), *map(task_folder, parameters.tasks)]
            try:
                return setup.toolbox.load(find_task_within(request.task, filter(None, folders)))
            finally:
                release_memory()

        task = await self._runtime.loader.run(load, parameters.max_requests)
        self._logger.info(f"loaded the task '{task.name}'")
        reply.task = description_of(task, setup.toolbox.defaults)

    async def _unload(self, request: Any, reply: Any) -> None:
        setup = self._runtime.configured()

        def unload() -> None:
            setup.toolbox.unload(request.task)
            release_memory()

        await self._runtime.loader.run(unload, setup.parameters.max_requests)
        self._logger.info(f"unloaded the task '{request.task}'")
