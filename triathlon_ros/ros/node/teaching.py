"""The services that teach a view and forget a label."""

from __future__ import annotations

from typing import Any

from triathlon_ros.errors import BadFrame, BadInput
from triathlon_ros.msg import Status
from triathlon_ros.ros.conversions import box_from
from triathlon_ros.ros.lessons import taught_message
from triathlon_ros.ros.node.perception import Perception
from triathlon_ros.ros.node.replies import Replies
from triathlon_ros.ros.node.runtime import Runtime
from triathlon_ros.srv import Forget, Teach
from triathlon_ros.tasks.question import Depth, Needs
from triathlon_ros.taught.lesson import Lesson, TaughtView
from triathlon_ros.taught.teacher import checked_lesson


class Teaching:
    """The work is the loader's, so that no answer waits for the disk."""

    def __init__(
        self, runtime: Runtime, replies: Replies, perception: Perception, logger: Any
    ) -> None:
        self._runtime, self._perception, self._logger = runtime, perception, logger
        replies.serve(Teach, 'teach', self._teach)
        replies.serve(Forget, 'forget', self._forget)

    async def _teach(self, request: Any) -> Any:
        setup, _ = self._runtime.active()
        lesson = Lesson(request.task, request.label, box_from(request.roi), request.kind)
        checked_lesson(lesson, setup.toolbox.tasks)
        capture, is_given = await self._perception.capture(request, Needs(Depth.PREFERRED))

        def teach() -> TaughtView:
            try:
                return setup.toolbox.teach(capture.frame(), **vars(lesson))
            except BadFrame as error:
                if is_given:
                    raise BadInput(f'the frame in the request: {error}') from None
                raise

        view = await self._runtime.change_tasks(teach)
        self._logger.info(view.message)
        return taught_message(view)

    async def _forget(self, request: Any) -> Any:
        setup = self._runtime.configured()
        forgotten = await self._runtime.change_tasks(
            lambda: setup.toolbox.forget(request.task, request.label)
        )
        self._logger.info(forgotten.message)
        return Forget.Response(status=Status(message=forgotten.message), views=forgotten.views)
