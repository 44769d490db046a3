"""The services that list, load and unload tasks, and that teach and forget labels."""

from __future__ import annotations

import math
from functools import partial
from pathlib import Path
from typing import Any

from triathlon_ros.errors import UnknownTask
from triathlon_ros.fewshot.lesson import Lesson, TaughtView
from triathlon_ros.fewshot.store import checked_lesson
from triathlon_ros.memory import release_memory
from triathlon_ros.msg import Status, TaskDescription
from triathlon_ros.ros.conversions import box_from
from triathlon_ros.ros.messages import taught_message
from triathlon_ros.ros.node.runtime import Runtime
from triathlon_ros.ros.node.services import Perception, Replies, blamed_on_request
from triathlon_ros.srv import Forget, GetModel, ListTasks, LoadTask, Teach, UnloadTask
from triathlon_ros.tasks.answer import attempt, or_raise
from triathlon_ros.tasks.catalog import find_task_within, task_folder
from triathlon_ros.tasks.question import Depth, Needs
from triathlon_ros.tasks.task import Task
from triathlon_ros.toolbox import Toolbox


class TaskServices:
    """Their work is the loader's, so that no answer waits for the disk."""

    def __init__(
        self, runtime: Runtime, replies: Replies, perception: Perception, logger: Any
    ) -> None:
        self._runtime, self._perception, self._logger = runtime, perception, logger
        replies.serve(ListTasks, 'list_tasks', self._list)
        replies.serve(LoadTask, 'load_task', self._load)
        replies.serve(UnloadTask, 'unload_task', self._unload)
        replies.serve(GetModel, 'get_model', self._get_model)
        replies.serve(Teach, 'teach', self._teach)
        replies.serve(Forget, 'forget', self._forget)

    async def _list(self, request: Any) -> Any:
        toolbox = self._runtime.configured().toolbox
        tasks = [_description(task, toolbox) for task in toolbox.tasks.values()]
        return ListTasks.Response(tasks=tasks)

    async def _get_model(self, request: Any) -> Any:
        shape = self._runtime.configured().toolbox.get_model(request.task, request.label)
        return GetModel.Response(**{name: e.ravel().tolist() for name, e in vars(shape).items()})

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
        return LoadTask.Response(task=_description(task, setup.toolbox))

    async def _unload(self, request: Any) -> Any:
        setup = self._runtime.configured()

        def unload() -> None:
            setup.toolbox.unload(request.task)
            release_memory()

        await self._runtime.change_tasks(unload)
        self._logger.info(f"unloaded the task '{request.task}'")
        return UnloadTask.Response()

    async def _teach(self, request: Any) -> Any:
        setup, _ = self._runtime.active()
        lesson = Lesson(request.task, request.label, box_from(request.roi), request.kind)
        kind = checked_lesson(lesson, setup.toolbox.tasks).kind
        needs = Needs(Depth.PREFERRED, ignore=lesson.box is None and lesson.kind != 'scene')
        needs = Needs(Depth.REQUIRED, intrinsics=True, ignore=True) if kind == 'pose' else needs
        capture, is_given = await self._perception.capture(request, needs)

        def teach() -> TaughtView:
            return setup.toolbox.teach(capture.frame(), **vars(lesson))

        taught = await self._runtime.change_tasks(partial(attempt, teach))
        view = or_raise(blamed_on_request(taught) if is_given else taught)
        self._logger.info(view.message)
        return taught_message(view)

    async def _forget(self, request: Any) -> Any:
        setup = self._runtime.configured()
        forgotten = await self._runtime.change_tasks(
            lambda: setup.toolbox.forget(request.task, request.label)
        )
        self._logger.info(forgotten.message)
        return Forget.Response(status=Status(message=forgotten.message), views=forgotten.views)


def _description(task: Task, toolbox: Toolbox) -> TaskDescription:
    info, taught = task.info, toolbox.taught_views(task)
    return TaskDescription(
        name=task.name,
        kind=info.kind,
        is_default=toolbox.defaults.get(info.kind) == task.name,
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
        taught_views=[*taught.values()],
    )
