"""A typed client for planners."""

from __future__ import annotations

import atexit
import itertools
import os
import threading
import time
from collections.abc import Generator
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypedDict

from builtin_interfaces.msg import Time as Stamp
from rclpy.client import Client
from rclpy.executors import ExternalShutdownException, SingleThreadedExecutor
from rclpy.node import Node
from rclpy.task import Future as Reply
from rclpy.time import Time

from triathlon_ros.errors import BadInput, Overdue, TriathlonError
from triathlon_ros.frames.frame import Box, Frame
from triathlon_ros.ros.conversions import answer_from, roi_message
from triathlon_ros.ros.messages import frame_message
from triathlon_ros.ros.node.perception import SERVICES
from triathlon_ros.ros.node.replies import SERVICE_QOS
from triathlon_ros.tasks.answer import Answer

if TYPE_CHECKING:
    from typing_extensions import Unpack

# How often deadlines are checked.
TICK = 0.05
_numbers = itertools.count()


class Options(TypedDict, total=False):
    task: str  # default: the kind's default task
    not_before: Time | Stamp  # wait for a frame captured at or after this
    frame: Frame  # ask about this, not the camera's
    timeout: float  # seconds


class PendingAnswer(Future[Answer]):
    """A `concurrent.futures.Future` that asyncio and rclpy's callbacks can also await."""

    def __init__(self, settled_by: threading.Thread) -> None:
        super().__init__()
        self._settled_by = settled_by
        # A request can't be called back, so neither can this be cancelled.
        self.set_running_or_notify_cancel()

    def result(self, timeout: float | None = None) -> Answer:
        self._refuse_deadlock()
        return super().result(timeout)

    def exception(self, timeout: float | None = None) -> BaseException | None:
        self._refuse_deadlock()
        return super().exception(timeout)

    def __await__(self) -> Generator[None, None, Answer]:
        # A bare yield is all that asyncio and rclpy have in common. Both come back to it at once.
        while not self.done():
            time.sleep(0.001)
            yield
        return self.result()

    def _refuse_deadlock(self) -> None:
        if not self.done() and threading.current_thread() is self._settled_by:
            raise TriathlonError("a future's done-callback can't wait for the client")


@dataclass
class _Call:
    client: Client
    request: Any
    timeout: float
    started: float
    answer: PendingAnswer
    reply: Reply | None = None


class TriathlonClient:
    """Asks the node `target`, which is looked for in the namespace of `node`.

    It spins a small node of its own on its own thread, so any thread or callback may block on it.
    Anything but a recognised answer raises a `TriathlonError`.
    """

    def __init__(self, node: Node, target: str = 'triathlon', timeout: float = 5.0) -> None:
        self._timeout, self._calls = timeout, list[_Call]()
        self._lock, self._closed = threading.Lock(), False
        self._node = Node(
            f'_triathlon_client_{os.getpid()}_{next(_numbers)}',
            context=node.context,
            use_global_arguments=False,
            start_parameter_services=False,
        )
        self._clients = {
            kind: self._node.create_client(
                service, node.resolve_service_name(f'{target}/{name}'), qos_profile=SERVICE_QOS
            )
            for kind, (service, name) in SERVICES.items()
        }
        self._executor = SingleThreadedExecutor(context=node.context)
        self._executor.add_node(self._node)
        self._thread = threading.Thread(target=self._spin, daemon=True)
        self._thread.start()
        # A thread that is still inside rclpy when Python ends would abort the process.
        atexit.register(self._stop)

    def __enter__(self) -> TriathlonClient:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        atexit.unregister(self._stop)
        self._stop()
        self._executor.shutdown()
        self._node.destroy_node()

    def _stop(self) -> None:
        self._closed = True
        self._thread.join()

    def classify_scene(self, **options: Unpack[Options]) -> Answer:
        return self.classify_scene_async(**options).result()

    def classify_object(self, box: Box | None = None, **options: Unpack[Options]) -> Answer:
        return self.classify_object_async(box, **options).result()

    def estimate_pose(self, box: Box | None = None, **options: Unpack[Options]) -> Answer:
        return self.estimate_pose_async(box, **options).result()

    def detect_objects(
        self, box_task: str = '', min_score: float = 0, **options: Unpack[Options]
    ) -> Answer:
        """`box_task` names an object or pose task to run on every box."""
        return self.detect_objects_async(box_task, min_score, **options).result()

    def classify_scene_async(self, **options: Unpack[Options]) -> PendingAnswer:
        return self._ask('scene', None, **options)

    def classify_object_async(
        self, box: Box | None = None, **options: Unpack[Options]
    ) -> PendingAnswer:
        return self._ask('object', box, **options)

    def estimate_pose_async(
        self, box: Box | None = None, **options: Unpack[Options]
    ) -> PendingAnswer:
        return self._ask('pose', box, **options)

    def detect_objects_async(
        self, box_task: str = '', min_score: float = 0, **options: Unpack[Options]
    ) -> PendingAnswer:
        if not 0 <= min_score <= 1:
            raise BadInput(f'min_score must be from 0 to 1, not {min_score}')
        return self._ask('detect', None, box_task=box_task, min_score=float(min_score), **options)

    def _ask(
        self,
        kind: str,
        box: Box | None,
        task: str = '',
        not_before: Time | Stamp | None = None,
        frame: Frame | None = None,
        timeout: float | None = None,
        **fields: Any,
    ) -> PendingAnswer:
        request = SERVICES[kind][0].Request(task=task, **fields)
        if box is not None:
            if not isinstance(box, Box):
                raise BadInput('a box must be Box(x, y, width, height)')
            # All zero would ask about the whole image, and a negative number doesn't fit.
            if not (min(box.x, box.y) >= 0 and min(box.width, box.height) >= 1):
                raise BadInput(f'the box {box} is empty, or reaches outside the image')
            request.roi = roi_message(box)
        if not_before is not None:
            request.not_before = (
                not_before if isinstance(not_before, Stamp) else not_before.to_msg()
            )
        if frame is not None:
            request.frame = frame_message(frame)
        answer, seconds = PendingAnswer(self._thread), self._timeout if timeout is None else timeout
        with self._lock:
            if self._closed:
                raise TriathlonError('the client is closed')
            self._calls.append(
                _Call(self._clients[kind], request, seconds, time.monotonic(), answer)
            )
        self._executor.create_task(lambda: None)  # Wakes the thread, which sends it.
        return answer

    def _spin(self) -> None:
        try:
            with suppress(ExternalShutdownException):
                while not self._closed and self._node.context.ok():
                    self._executor.spin_once(TICK)
                    for call in [*self._calls]:
                        self._advance(call)
        finally:
            with self._lock:
                self._closed = True
            for call in self._calls:
                call.answer.set_exception(TriathlonError('the client was closed'))

    def _advance(self, call: _Call) -> None:
        if call.reply is None and call.client.service_is_ready():
            call.reply = call.client.call_async(call.request)
        is_answered = call.reply is not None and call.reply.done()
        if not is_answered and time.monotonic() < call.started + call.timeout:
            return
        self._calls.remove(call)
        try:
            call.answer.set_result(_outcome(call))
        except TriathlonError as error:
            call.answer.set_exception(error)


def _outcome(call: _Call) -> Answer:
    if call.reply is None:
        raise Overdue(f'nothing offered {call.client.srv_name} in {call.timeout:g} s')
    if not call.reply.done():
        call.client.remove_pending_request(call.reply)
        raise Overdue(f'{call.client.srv_name} did not reply in {call.timeout:g} s')
    return answer_from(call.reply.result(), call.request.task)
