"""The services that answer about a frame."""

from __future__ import annotations

import time
from functools import partial
from typing import Any

from triathlon_ros.camera.capture import Capture, Needs
from triathlon_ros.errors import BadFrame, BadInput, Busy, NoFrame, StaleFrame
from triathlon_ros.frames.decoding import nanoseconds
from triathlon_ros.ros.conversions import box_from, capture_from, fill_reply
from triathlon_ros.ros.node.replies import Replies
from triathlon_ros.ros.node.runtime import Runtime
from triathlon_ros.runner import FollowUp
from triathlon_ros.srv import ClassifyObject, ClassifyScene, DetectObjects, EstimatePose
from triathlon_ros.tasks.answer import Answer

SERVICES = {
    'object': (ClassifyObject, 'classify_object'),
    'pose': (EstimatePose, 'estimate_pose'),
    'scene': (ClassifyScene, 'classify_scene'),
    'detect': (DetectObjects, 'detect_objects'),
}
# Without not_before, a request waits only for what is probably on its way, such as a late depth.
GRACE = 0.25


class Perception:
    def __init__(self, runtime: Runtime, replies: Replies) -> None:
        self._runtime = runtime
        self._waiting_for_frames = 0
        for kind, (service, name) in SERVICES.items():
            replies.serve(service, name, partial(self._handle, kind))

    async def _handle(self, kind: str, request: Any, reply: Any) -> None:
        setup, camera = self._runtime.active()
        # Held to the end, so that a swap or an unload can't pull the task from under this call.
        runner = setup.toolbox.runner(request.task, kind)
        modality = setup.modality_of(runner)
        box, follow_up = box_from(getattr(request, 'roi', None)), None
        if box_task := getattr(request, 'box_task', ''):
            on_boxes = setup.toolbox.runner(box_task)
            follow_up = FollowUp(on_boxes, setup.modality_of(on_boxes))
        needs = Needs.of(runner, modality, follow_up)
        question = runner, box, modality, getattr(request, 'min_score', 0) or None, follow_up
        not_before, given = nanoseconds(request.not_before), capture_from(request.frame)

        def from_request(capture: Capture) -> Answer:
            try:
                return capture.answer(*question)
            except BadFrame as error:
                raise BadInput(f'the frame in the request: {error}') from None

        def from_camera() -> Answer:
            # Chosen only now: the frame that ended the wait may have aged in the queue.
            capture = camera.feed.newest(needs, time.monotonic_ns(), not_before)
            return capture.answer(*question)

        if given is None:
            camera.check_senders()
            await self._wait_for_frame(needs, not_before)
        start = time.monotonic()
        work = from_camera if given is None else partial(from_request, given)
        answer = await self._runtime.engine.run(work, setup.parameters.max_requests)
        fill_reply(reply, answer)
        self._runtime.recent.note(time.monotonic() - start, answer if given is None else None)

    async def _wait_for_frame(self, needs: Needs, not_before: int) -> None:
        start = time.monotonic()
        while True:
            setup, camera = self._runtime.active()
            timeout = setup.parameters.frame_timeout
            try:
                camera.feed.newest(needs, time.monotonic_ns(), not_before)
            except (NoFrame, StaleFrame) as error:
                waited = time.monotonic() - start
                if not_before and waited >= timeout:
                    raise NoFrame(f'no frame after not_before in {timeout:g} s: {error}') from None
                if not not_before and waited >= min(GRACE, timeout):
                    raise
            else:
                return
            if self._waiting_for_frames >= setup.parameters.max_requests:
                raise Busy(f'{self._waiting_for_frames} requests are already waiting for a frame')
            self._waiting_for_frames += 1
            try:
                await self._runtime.signal.wait()
            finally:
                self._waiting_for_frames -= 1
