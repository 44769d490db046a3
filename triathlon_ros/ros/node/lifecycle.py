"""The lifecycle node: it makes its parts, and starts and stops them at each transition."""

from __future__ import annotations

import traceback
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from rcl_interfaces.msg import SetParametersResult
from rclpy.executors import Executor
from rclpy.lifecycle import LifecycleNode, LifecycleState, TransitionCallbackReturn
from rclpy.parameter import Parameter

from triathlon_ros.errors import BadInput, NotActive, TriathlonError
from triathlon_ros.fewshot.views import default_folder
from triathlon_ros.memory import TRIM_PERIOD, release_memory, trim
from triathlon_ros.ros.node.camera_input import CameraInput
from triathlon_ros.ros.node.diagnostics import Diagnostics
from triathlon_ros.ros.node.parameters import (
    NAMES,
    Parameters,
    declare_parameters,
    parameter_values,
)
from triathlon_ros.ros.node.robot_frames import INSTALL_TF2, RobotFrames, has_tf2
from triathlon_ros.ros.node.runtime import Configured, Runtime
from triathlon_ros.ros.node.services import Perception, Replies
from triathlon_ros.ros.node.task_services import TaskServices
from triathlon_ros.ros.node.topics import Streaming
from triathlon_ros.ros.node.waiting import steady_timer
from triathlon_ros.startup import import_remedy
from triathlon_ros.tasks.catalog import task_folder
from triathlon_ros.toolbox import Toolbox

TICK = 0.1  # seconds, between checks of deadlines and of the publishers' QoS
VIEW_PERIOD = 1.0  # seconds, between views that are kept for questions about the scene


class TriathlonNode(LifecycleNode):
    """Configuring loads and warms up the tasks; activating subscribes to the camera."""

    def __init__(self, executor: Executor, **options: Any) -> None:
        super().__init__('triathlon', **options)
        declare_parameters(self)
        self.autostart = Parameters.from_values(parameter_values(self)).autostart
        self.add_on_set_parameters_callback(self._check_change)
        self._refuse_impossible_transitions()

        # The services exist in every state, so that a caller gets NOT_ACTIVE and not silence.
        self.runtime = Runtime(executor)
        replies = Replies(self)
        TaskServices(self.runtime, replies, Perception(self.runtime, replies), self.get_logger())
        self._streaming = Streaming(self, self.runtime)
        Diagnostics(self, self.runtime)
        steady_timer(self, TICK, self._tick)
        steady_timer(self, TRIM_PERIOD, trim)
        steady_timer(self, VIEW_PERIOD, self._keep_view)
        executor.add_node(self)

    def on_configure(self, state: LifecycleState) -> TransitionCallbackReturn:
        return self._attempt(self._load)

    def on_activate(self, state: LifecycleState) -> TransitionCallbackReturn:
        return self._attempt(self._subscribe)

    def on_deactivate(self, state: LifecycleState) -> TransitionCallbackReturn:
        return self._attempt(self._unsubscribe)

    def on_cleanup(self, state: LifecycleState) -> TransitionCallbackReturn:
        return self._attempt(self._unload)

    on_shutdown = on_error = on_cleanup

    def _load(self) -> None:
        parameters = Parameters.from_values(parameter_values(self))
        for folder in parameters.task_folders:
            if not task_folder(folder):
                raise BadInput(f'the parameter task_folders names {folder}, which is no folder')
        if parameters.publish_tf and not has_tf2():
            raise BadInput(f'the parameter publish_tf needs {INSTALL_TF2}')
        toolbox = Toolbox(
            parameters.tasks,
            parameters.device,
            parameters.backbone,
            parameters.precision,
            parameters.memory_budget,
            require_depth=parameters.require_depth,
            check_depth=parameters.check_depth,
            camera_rotation=parameters.camera_rotation,
            teach_folder=parameters.teach_folder or default_folder(),
            warn=lambda text: self.get_logger().warning(text),
        )
        release_memory()
        self.runtime.setup = Configured(parameters, toolbox)
        self.get_logger().info(f'device: {toolbox.engine.description}')

    def _subscribe(self) -> None:
        setup = self.runtime.configured()
        self.runtime.frames = RobotFrames(self, setup.parameters, self.runtime.signal)
        self.runtime.camera = CameraInput(self, setup.parameters, self.runtime.signal.notify)
        if absent := set(setup.parameters.stream_tasks) - setup.toolbox.tasks.keys():
            self.get_logger().warning(f'the topics wait for the task {min(absent)} of stream_tasks')
        self._streaming.start(setup.parameters)
        self.get_logger().info(
            f'ready: serving {", ".join(setup.toolbox.tasks) or "no task"} '
            f'from {", ".join(self.runtime.camera.topics.values())}'
        )

    def stop_serving(self) -> None:
        self._unsubscribe()
        self.runtime.loader.scheduler.stop(NotActive('the node was cleaned up or shut down'))

    def _unsubscribe(self) -> None:
        self._streaming.stop()
        runtime = self.runtime
        runtime.engine.scheduler.stop(NotActive('the node was deactivated'))
        for part in (runtime.camera, runtime.frames):
            if part:
                part.close()
        runtime.camera = runtime.frames = None

    def _unload(self) -> None:
        self.stop_serving()
        self.runtime.setup = None
        release_memory()

    def _attempt(self, step: Callable[[], None]) -> TransitionCallbackReturn:
        # rclpy would swallow the exception, and the cause with it.
        try:
            step()
        except ImportError as error:
            self.get_logger().error(import_remedy(error))
            return TransitionCallbackReturn.FAILURE
        except Exception as error:
            known = isinstance(error, TriathlonError)
            self.get_logger().error(str(error) if known else traceback.format_exc())
            return TransitionCallbackReturn.FAILURE
        return TransitionCallbackReturn.SUCCESS

    def _tick(self) -> None:
        self.runtime.signal.notify()
        if self.runtime.camera:
            self.runtime.camera.follow_publishers()

    async def _keep_view(self) -> None:
        # Without a frame there is nothing to keep; the diagnostics give the cause.
        with suppress(TriathlonError):
            setup, camera = self.runtime.active()
            if any(task.info.kind == 'scene' for task in setup.toolbox.tasks.values()):
                await self.runtime.engine.run(camera.keep_view, 'views')

    def _check_change(self, changes: list[Parameter]) -> SetParametersResult:
        ours = {change.name: change.value for change in changes if change.name in NAMES}
        if ours and self.runtime.setup:
            reason = f'{min(ours)} is read when the node is configured; clean it up first'
            return SetParametersResult(successful=False, reason=reason)
        try:
            Parameters.from_values(parameter_values(self) | ours)
        except BadInput as error:
            return SetParametersResult(successful=False, reason=str(error))
        return SetParametersResult(successful=True)

    def _refuse_impossible_transitions(self) -> None:
        """Asked to activate twice, rclpy raises out of the executor and never replies."""
        service = next(s for s in self.services if s.srv_name.endswith('change_state'))
        change_state = service.callback

        def guarded(request: Any, reply: Any) -> Any:
            try:
                return change_state(request, reply)
            except RuntimeError:
                reply.success = False
                return reply

        service.callback = guarded
