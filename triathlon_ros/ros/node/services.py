"""The services that answer about a frame. Each converts, asks the toolbox, and converts back."""

from __future__ import annotations

import time
import traceback
from collections.abc import Awaitable, Callable, Hashable, Sequence
from functools import partial
from typing import Any, TypeVar

from rclpy.callback_groups import ReentrantCallbackGroup
from rclpy.node import Node
from std_msgs.msg import Header

from triathlon_ros import msg
from triathlon_ros.camera.capture import Capture, Choice, Rig
from triathlon_ros.camera.topics import IGNORE
from triathlon_ros.errors import BadFrame, BadInput, NoFrame, TriathlonError
from triathlon_ros.frames.frame import nanoseconds
from triathlon_ros.msg import Status
from triathlon_ros.ros.conversions import (
    SERVICE_QOS,
    SERVICES,
    answer_message,
    question_from,
    recast,
    status_from,
)
from triathlon_ros.ros.node.runtime import Runtime
from triathlon_ros.scheduler import checkpoint
from triathlon_ros.srv import Perceive
from triathlon_ros.tasks.answer import Outcome, attempt, or_raise
from triathlon_ros.tasks.question import Needs, Question, check_questions

T = TypeVar('T')

# Without not_before, a request waits only for what is probably on its way, such as a late depth.
GRACE = 0.25
# Up to so many questions are checked and converted on the executor, which that holds up.
FEW = 4
WARNING_PERIOD = 5.0  # seconds, between log lines of one service and status


class Perception:
    def __init__(self, runtime: Runtime, replies: Replies) -> None:
        self._runtime = runtime
        replies.serve(Perceive, 'perceive', self._perceive)
        for kind, (service, name) in SERVICES.items():
            replies.serve(service, name, partial(self._single, kind, service))

    async def _single(self, kind: str, service: Any, request: Any) -> Any:
        reply = await self._reply([recast(request, msg.Question, kind=kind)], request)
        return recast(reply.answers[0], service.Response)

    async def _perceive(self, request: Any) -> Any:
        return await self._reply(request.questions, request)

    async def _reply(self, messages: Sequence[msg.Question], request: Any) -> Any:
        setup, camera = self._runtime.active()
        check_questions(asked := [*map(question_from, messages)])
        questions = [*dict.fromkeys(asked)]  # Equal ones are answered once.
        # Held to the end, so that a swap or an unload can't pull a task from under this call.
        toolbox, not_before = setup.toolbox.snapshot(), nanoseconds(request.not_before)
        limit = setup.parameters.max_requests
        needs = await self._each(partial(attempt, toolbox.needs), questions, limit)

        async def reply(header: Header, outcomes: Sequence[Outcome]) -> Any:
            pairs = [*zip(outcomes, questions, strict=True)]
            answers = await self._each(lambda pair: answer_message(pair[0], pair[1], header), pairs)
            by_question = dict(zip(questions, answers, strict=True))
            return _reply_from(header, [by_question[each] for each in asked])

        frames = self._runtime.robot_frames()
        target = frames.target(request.target_frame)

        given = _capture_in(request.frame)
        if given and any(question.views > 1 for question in questions):
            raise BadInput("views are the camera's; leave out either views or the frame")
        choice = Choice(given, needs)
        if given is None:
            camera.check_senders()
            choice = await self._wait_for_frame(needs, not_before)
        if choice.capture is None:
            return await reply(Header(), choice.answers(toolbox, questions))

        def newest() -> Choice:
            return choice if given else camera.feed.choose(choice.needs, _now(), not_before)

        def work() -> tuple[Capture | None, list[Outcome]]:
            # Chosen anew: the frame that ended the wait may have aged in the queue.
            used = newest()
            outcomes = used.answers(
                toolbox, questions, partial(camera.views.before, now=_now(), not_before=not_before)
            )
            if given:
                outcomes = [*map(blamed_on_request, outcomes)]
            self._runtime.note_answers(time.monotonic() - start, [] if given else outcomes)
            return used.capture, outcomes

        pairs = zip(questions, choice.needs, strict=True)
        kinds = (
            toolbox.predictor(q.task, q.kind).task.info.kind
            for q, met in pairs
            if isinstance(met, Needs)
        )
        if not given and any(map(target.concerns_kind, kinds)):
            await frames.catch_up(target, lambda: newest().capture)
        start = time.monotonic()
        capture, outcomes = await self._runtime.engine.run(work, _lane(questions, request), limit)
        self._runtime.active()  # A deactivation has cut them short.
        if capture is None:
            return await reply(Header(), outcomes)
        outcomes = await frames.confine(outcomes, questions, capture.image)
        placed = await frames.place(outcomes, target, capture.image)
        frames.broadcast(outcomes, capture.image)
        return await reply(capture.image.header, placed)

    async def _each(
        self, work: Callable[[Any], T], items: Sequence[Any], limit: int = 0
    ) -> list[T]:
        def in_turn() -> list[T]:
            results = []
            for item in items:
                checkpoint()
                results.append(work(item))
            return results

        if len(items) <= FEW:
            return in_turn()
        return await self._runtime.engine.run(in_turn, (limit, len(items).bit_length()), limit)

    async def capture(self, request: Any, needs: Needs) -> tuple[Capture, bool]:
        """The one that a request brings or else the camera's, and whether it was brought."""
        if given := _capture_in(request.frame):
            return given, True
        self._runtime.active()[1].check_senders()
        choice = await self._wait_for_frame([needs], nanoseconds(request.not_before))
        or_raise(choice.needs[0])
        assert choice.capture
        return choice.capture, False

    async def _wait_for_frame(
        self, needs: Sequence[Needs | TriathlonError], not_before: int
    ) -> Choice:
        """Until one would do for every sound question, or the time is up."""
        start = time.monotonic()
        while True:
            setup, camera = self._runtime.active()
            timeout = setup.parameters.frame_timeout
            choice = camera.feed.choose(needs, _now(), not_before)
            if list(choice.needs) == list(needs):
                return choice
            if time.monotonic() - start >= (timeout if not_before else min(GRACE, timeout)):
                break
            await self._runtime.signal.wait_for('a frame', setup.parameters.max_requests)
        if not not_before or camera.feed.has_image_since(not_before):
            return choice
        late = f'no frame after not_before in {timeout:g} s'
        pairs = zip(choice.needs, needs, strict=True)
        return Choice(choice.capture, [a if a is b else NoFrame(f'{late}: {a}') for a, b in pairs])


def _lane(questions: Sequence[Question], request: Any) -> Hashable:
    """Requests that are alike in all this take about equally long."""
    kinds = {
        (q.task, q.kind, q.box_task, bool(q.box), bool(q.label), q.views > 1) for q in questions
    }
    size = len(request.frame.color.data) or len(request.frame.depth.data)
    return frozenset(kinds), len(questions).bit_length(), size.bit_length()


def _now() -> int:
    return time.monotonic_ns()


def _capture_in(frame: msg.Frame) -> Capture | None:
    """None for an empty frame, which asks for the camera's."""
    color, depth, ignore = (
        image if image.width or image.height or image.encoding or len(image.data) else None
        for image in (frame.color, frame.depth, frame.ignore)
    )
    if color is None and depth is None:
        if ignore is not None:
            raise BadInput(f"the frame has an ignore mask and no image; the camera's is {IGNORE}")
        return None
    info = frame.camera_info
    info = info if info.width or any(info.k) or any(info.p) else None
    return Capture(color, depth, info, rig=Rig(how_to_align='send aligned depth'), ignore=ignore)


def blamed_on_request(outcome: T) -> T | BadInput:
    """A bad frame that came with the request is no fault of the camera's."""
    is_bad = isinstance(outcome, BadFrame)
    return BadInput(f'the frame in the request: {outcome}') if is_bad else outcome


def _reply_from(header: Header, answers: list[msg.Answer]) -> Any:
    """`header` is the image's."""
    # Where not one question was answered, a planner that checks only this status must hear so.
    is_answered = any(answer.modality for answer in answers)
    status = msg.Status() if is_answered else answers[0].status
    header = next((answer.header for answer in answers if answer.header != header), header)
    return Perceive.Response(status=status, header=header, answers=answers)


class Replies:
    """The one place where a failure becomes a status."""

    def __init__(self, node: Node) -> None:
        self._node = node
        self._last_warning: dict[tuple[str, int], float] = {}

    def serve(self, kind: Any, name: str, handle: Callable[[Any], Awaitable[Any]]) -> None:
        """Offer `~/name`. `handle` gives the reply, or raises."""

        async def callback(request: Any, reply: Any) -> Any:
            trace = ''
            try:
                reply = await handle(request)
            except Exception as error:
                reply = kind.Response(status=status_from(error))
                trace = '' if isinstance(error, TriathlonError) else traceback.format_exc()
            if reply.status.code not in (Status.OK, Status.UNRECOGNIZED):
                self._warn(name, reply.status, trace)
            return reply

        self._node.create_service(
            kind,
            f'~/{name}',
            callback,
            qos_profile=SERVICE_QOS,
            # So that the next request is taken while this one awaits something.
            callback_group=ReentrantCallbackGroup(),
        )

    def _warn(self, service: str, status: Status, trace: str) -> None:
        # rclpy throttles by call site, so one noisy failure would hide all others.
        now, code = time.monotonic(), status.code
        if now - self._last_warning.get((service, code), -WARNING_PERIOD) < WARNING_PERIOD:
            return
        self._last_warning[service, code] = now
        if trace:
            self._node.get_logger().error(f'{service}: {trace}')
        else:
            self._node.get_logger().warning(f'{service}: {status.message}')
