"""A typed client for planners. It needs only ROS and NumPy."""

from __future__ import annotations

import asyncio
import atexit
import itertools
import os
import threading
import time
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypedDict, TypeVar, cast

import numpy as np
from builtin_interfaces.msg import Time as Stamp
from rclpy.client import Client
from rclpy.executors import ExternalShutdownException, SingleThreadedExecutor
from rclpy.node import Node
from rclpy.task import Future as RosFuture
from rclpy.time import Time

from triathlon_ros import msg, srv
from triathlon_ros.errors import BadInput, Overdue, TriathlonError, Unrecognized
from triathlon_ros.fewshot.lesson import Forgotten, TaughtView
from triathlon_ros.frames.frame import Box, Frame
from triathlon_ros.ros.conversions import (
    SERVICE_QOS,
    SERVICES,
    outcome_from,
    question_message,
    recast,
    status_name,
)
from triathlon_ros.ros.messages import frame_message, taught_from
from triathlon_ros.tasks.answer import Answer, Outcome, Shape, attempt, error_of, or_raise
from triathlon_ros.tasks.question import Question, check_questions

if TYPE_CHECKING:
    from typing_extensions import Unpack

# How often deadlines are checked.
TICK = 0.05
MAX_COORDINATE = 2**31
_numbers = itertools.count()

T = TypeVar('T')
Self = TypeVar('Self', bound='Calls')


class Pending(Future[T]):
    """A `concurrent.futures.Future` that asyncio and the callbacks of `node` can also await."""

    def __init__(self, settled_by: threading.Thread, node: Node) -> None:
        super().__init__()
        self._settled_by, self._node = settled_by, node
        # A request can't be called back, so neither can this be cancelled.
        self.set_running_or_notify_cancel()

    def result(self, timeout: float | None = None) -> T:
        self._refuse_deadlock()
        return super().result(timeout)

    def exception(self, timeout: float | None = None) -> BaseException | None:
        self._refuse_deadlock()
        return super().exception(timeout)

    def __await__(self) -> Generator[Any, None, T]:
        if asyncio._get_running_loop():
            return (yield from asyncio.wrap_future(self).__await__())
        executor = self._node.executor
        settled = RosFuture(executor=executor)
        self.add_done_callback(settled.set_result)
        if executor:
            self.add_done_callback(lambda _: executor.wake())
        yield from settled.__await__()
        return self.result()

    def _refuse_deadlock(self) -> None:
        if not self.done() and threading.current_thread() is self._settled_by:
            raise TriathlonError("a future's done-callback can't wait for the client")


@dataclass
class _Call:
    client: Client
    request: Any
    convert: Callable[[Any], Any]
    timeout: float
    started: float
    pending: Pending
    reply: RosFuture | None = None

    def send_if_offered(self) -> None:
        if self.reply is None and self.client.service_is_ready():
            try:
                self.reply = self.client.call_async(self.request)
            except (ValueError, TypeError, SystemError) as error:  # Text that isn't Unicode, say.
                self.reply = RosFuture()
                self.reply.set_exception(BadInput(f"the request can't be sent: {error}"))

    def outcome(self) -> Any:
        if self.reply is None:
            raise Overdue(f'nothing offered {self.client.srv_name} in {self.timeout:g} s')
        if not self.reply.done():
            self.client.remove_pending_request(self.reply)
            raise Overdue(f'{self.client.srv_name} did not reply in {self.timeout:g} s')
        return self.convert(self.reply.result())


class Calls:
    """To the services of the node `target`, which is looked for in the namespace of `node`."""

    def __init__(self, node: Node, target: str = 'triathlon', timeout: float = 5.0) -> None:
        self._owner, self._target, self._timeout = node, target, timeout
        self._calls, self._clients = list[_Call](), dict[str, Client]()
        self._lock, self._closed = threading.Lock(), False
        self._node = Node(
            f'_triathlon_client_{os.getpid()}_{next(_numbers)}',
            context=node.context,
            use_global_arguments=False,
            start_parameter_services=False,
        )
        self._executor = SingleThreadedExecutor(context=node.context)
        self._executor.add_node(self._node)
        self._thread = threading.Thread(target=self._spin, daemon=True)
        self._thread.start()
        # A thread that is still inside rclpy when Python ends would abort the process.
        atexit.register(self._stop)

    def __enter__(self: Self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        atexit.unregister(self._stop)
        self._stop()
        self._executor.shutdown()
        self._node.destroy_node()

    def send(
        self,
        service: Any,
        name: str,
        request: Any,
        convert: Callable[[Any], T],
        timeout: float | None = None,
    ) -> Pending[T]:
        """It gives what `convert` makes of the reply. The service may appear within the time."""
        pending = Pending[T](self._thread, self._owner)
        seconds = self._timeout if timeout is None else timeout
        with self._lock:
            if self._closed:
                raise TriathlonError('the client is closed')
            call = _Call(
                self._client(service, name), request, convert, seconds, time.monotonic(), pending
            )
            self._calls.append(call)
            call.send_if_offered()
        return pending

    def settled(self, result: T) -> Pending[T]:
        pending = Pending[T](self._thread, self._owner)
        pending.set_result(result)
        return pending

    def _client(self, service: Any, name: str) -> Client:
        if name not in self._clients:
            path = self._owner.resolve_service_name(f'{self._target}/{name}')
            self._clients[name] = self._node.create_client(service, path, qos_profile=SERVICE_QOS)
        return self._clients[name]

    def _stop(self) -> None:
        self._closed = True
        self._thread.join()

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
                call.pending.set_exception(TriathlonError('the client was closed'))

    def _advance(self, call: _Call) -> None:
        with self._lock:
            call.send_if_offered()
        is_answered = call.reply is not None and call.reply.done()
        if not is_answered and time.monotonic() < call.started + call.timeout:
            return
        self._calls.remove(call)
        try:
            call.pending.set_result(call.outcome())
        except TriathlonError as error:
            call.pending.set_exception(error)


class Moment(TypedDict, total=False):
    not_before: Time | Stamp  # wait for a frame captured at or after this
    target_frame: str  # to answer in, at the image's time; default: the client's
    timeout: float  # seconds


class Options(Moment, total=False):
    task: str  # default: the kind's default task
    frame: Frame  # ask about this, not the camera's
    label: str  # the only one that is wanted; for a pose or detection
    outlines: bool  # give each detection its outline
    masks: bool  # give each detection its own pixels
    roi: Box | None  # detect only the things whose middle is in here
    views: int  # for a scene: the camera's last few different views together


class Showing(TypedDict, total=False):
    frame: Frame  # teach this, not the camera's
    not_before: Time | Stamp
    timeout: float


class TriathlonClient(Calls):
    """Asks the node `target`, which is looked for in the namespace of `node`.

    Any thread or callback may block on it. The four verbs raise a `TriathlonError` for anything
    but a recognised answer. With no `target_frame`, answers come in that of the node's parameter.
    """

    def __init__(
        self, node: Node, target: str = 'triathlon', timeout: float = 5.0, target_frame: str = ''
    ) -> None:
        super().__init__(node, target, timeout)
        self._target_frame = target_frame
        # Now, so that the first call doesn't wait for discovery.
        for service, name in [*SERVICES.values(), (srv.Perceive, 'perceive')]:
            self._client(service, name)

    def answer(
        self, frame: Frame | None, questions: Sequence[Question], **moment: Unpack[Moment]
    ) -> list[Outcome]:
        """As `Toolbox.answer`. With None for the `frame`, it is about the camera's."""
        return self.answer_async(frame, questions, **moment).result()

    def classify_scene(self, *, min_score: float = 0, **options: Unpack[Options]) -> Answer:
        return self.classify_scene_async(min_score=min_score, **options).result()

    def classify_object(
        self, box: Box | None = None, *, min_score: float = 0, **options: Unpack[Options]
    ) -> Answer:
        return self.classify_object_async(box, min_score=min_score, **options).result()

    def estimate_pose(
        self, box: Box | None = None, *, min_score: float = 0, **options: Unpack[Options]
    ) -> Answer:
        return self.estimate_pose_async(box, min_score=min_score, **options).result()

    def detect_objects(
        self, box_task: str = '', min_score: float = 0, **options: Unpack[Options]
    ) -> Answer:
        """`box_task` names a task to run on every box. A pose task as `task` finds its meshes."""
        return self.detect_objects_async(box_task, min_score, **options).result()

    def answer_async(
        self, frame: Frame | None, questions: Sequence[Question], **moment: Unpack[Moment]
    ) -> Pending[list[Outcome]]:
        check_questions(questions)
        if unknown := moment.keys() - Moment.__annotations__:
            raise TypeError(f'answer takes no {min(unknown)}; it may belong in a Question')
        messages = [attempt(_message_of, question) for question in questions]
        sound = [each for each in messages if not isinstance(each, TriathlonError)]
        if not sound:
            return self.settled(messages)

        def outcomes(reply: Any) -> list[Outcome]:
            answers = map(outcome_from, reply.answers or _checked(reply).answers)
            return [m if isinstance(m, TriathlonError) else next(answers) for m in messages]

        request = srv.Perceive.Request(questions=sound, **self._about(frame, moment))
        return self.send(srv.Perceive, 'perceive', request, outcomes, moment.get('timeout'))

    def classify_scene_async(
        self, *, min_score: float = 0, **options: Unpack[Options]
    ) -> Pending[Answer]:
        return self._ask('scene', None, min_score, '', options)

    def classify_object_async(
        self, box: Box | None = None, *, min_score: float = 0, **options: Unpack[Options]
    ) -> Pending[Answer]:
        return self._ask('object', box, min_score, '', options)

    def estimate_pose_async(
        self, box: Box | None = None, *, min_score: float = 0, **options: Unpack[Options]
    ) -> Pending[Answer]:
        return self._ask('pose', box, min_score, '', options)

    def detect_objects_async(
        self, box_task: str = '', min_score: float = 0, **options: Unpack[Options]
    ) -> Pending[Answer]:
        return self._ask('detect', options.get('roi'), min_score, box_task, options)

    def teach(
        self, task: str, label: str, box: Box | None = None, kind: str = '', **how: Unpack[Showing]
    ) -> TaughtView:
        """As `Toolbox.teach`, of the camera's frame unless one is given."""
        return self.teach_async(task, label, box, kind, **how).result()

    def teach_async(
        self, task: str, label: str, box: Box | None = None, kind: str = '', **how: Unpack[Showing]
    ) -> Pending[TaughtView]:
        if unknown := how.keys() - Showing.__annotations__:
            raise TypeError(f'teach takes no {min(unknown)}')
        question = _message_of(Question(task, box, label=label, kind=kind))
        about = self._about(how.get('frame'), cast(Moment, how))
        del about['target_frame']
        request, timeout = recast(question, srv.Teach.Request, **about), how.get('timeout')
        return self.send(srv.Teach, 'teach', request, lambda r: taught_from(_checked(r)), timeout)

    def get_model(self, task: str, label: str) -> Shape:
        """Of a pose task's mesh or scan, to plan grasps on."""
        Question(task, label=label).check()
        reply = self._manage(srv.GetModel, 'get_model', task=task, label=label)
        points, normals = (np.reshape(each, (-1, 3)) for each in (reply.points, reply.normals))
        return Shape(
            points, normals, np.reshape(reply.symmetries, (-1, 4, 4)), np.array(reply.is_seen)
        )

    def forget(self, task: str, label: str) -> Forgotten:
        Question(task, label=label).check()
        reply = self._manage(srv.Forget, 'forget', task=task, label=label)
        return Forgotten(reply.views, reply.status.message)

    @property
    def tasks(self) -> dict[str, msg.TaskDescription]:
        """Those that the node has loaded, by name."""
        return {each.name: each for each in self._manage(srv.ListTasks, 'list_tasks').tasks}

    def load(self, source: str | Path, timeout: float = 60) -> msg.TaskDescription:
        """A shipped task, a file in one of the node's task folders, or a taught task."""
        return self._manage(srv.LoadTask, 'load_task', timeout, task=str(source)).task

    def unload(self, name: str) -> None:
        self._manage(srv.UnloadTask, 'unload_task', task=name)

    def _ask(
        self, kind: str, box: Box | None, min_score: float, box_task: str, options: Options
    ) -> Pending[Answer]:
        service, name = SERVICES[kind]
        fields = service.Request.get_fields_and_field_types()
        # The other verbs take their box as an argument.
        known = {*fields, 'timeout'} - ({'roi'} if kind != 'detect' else set())
        if unknown := options.keys() - known:
            raise TypeError(f'{name} takes no {min(unknown)}')
        task, label = options.get('task', ''), options.get('label', '')
        outlines, views = options.get('outlines', False), options.get('views', 0)
        asked = Question(task, box, min_score, box_task, label, outlines=outlines, views=views)
        question = _message_of(replace(asked, masks=options.get('masks', False)))
        request = recast(question, service.Request, **self._about(options.get('frame'), options))
        return self.send(service, name, request, _recognized, options.get('timeout'))

    def _about(self, frame: Frame | None, moment: Moment) -> dict[str, Any]:
        """The request's fields that say which image is meant, and which frame to answer in."""
        fields: dict[str, Any] = {'target_frame': moment.get('target_frame') or self._target_frame}
        if not isinstance(fields['target_frame'], str):
            raise BadInput('target_frame must be a string')
        if frame is not None:
            fields['frame'] = frame_message(frame)
        if (time := moment.get('not_before')) is not None:
            if not isinstance(time, Stamp | Time):
                raise BadInput("not_before must be an rclpy Time, or a header's stamp")
            fields['not_before'] = time if isinstance(time, Stamp) else time.to_msg()
        return fields

    def _manage(self, service: Any, name: str, timeout: float | None = None, **fields: str) -> Any:
        return self.send(service, name, service.Request(**fields), _checked, timeout).result()


def _message_of(question: Question) -> msg.Question:
    question.check()
    if question.modality:
        raise BadInput(
            'the node chooses the modality; its parameter require_depth insists on depth'
        )
    # All zero would ask about the whole image, and a negative number doesn't fit the message.
    if (box := question.box) and not (
        all(0 <= each < MAX_COORDINATE for each in (box.x, box.y))
        and all(1 <= each < MAX_COORDINATE for each in (box.width, box.height))
    ):
        raise BadInput(f'the box {box} is empty, or reaches outside the image')
    return question_message(question)


def _checked(reply: Any) -> Any:
    if reply.status.code != msg.Status.OK:
        raise error_of(status_name(reply), reply.status.message)
    return reply


def _recognized(reply: Any) -> Answer:
    answer = or_raise(outcome_from(reply))
    if not answer.recognized:
        raise Unrecognized(answer)
    return answer
