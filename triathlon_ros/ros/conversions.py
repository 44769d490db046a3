"""Between our messages and the core's types."""

from __future__ import annotations

import math
from typing import Any

from builtin_interfaces.msg import Time
from geometry_msgs.msg import Point, Quaternion
from sensor_msgs.msg import RegionOfInterest

from triathlon_ros.camera.capture import Capture, Rig
from triathlon_ros.errors import BadInput, Unrecognized
from triathlon_ros.frames import rotations
from triathlon_ros.frames.decoding import SECOND, stamp_of
from triathlon_ros.frames.frame import Box
from triathlon_ros.msg import Frame, Hypothesis, Status, TaskDescription
from triathlon_ros.status import HALLUCINATING, error_of, status_of
from triathlon_ros.tasks import answer as answers
from triathlon_ros.tasks.answer import Answer, Pose
from triathlon_ros.tasks.task import Task


def box_from(roi: RegionOfInterest | None) -> Box | None:
    values = (roi.x_offset, roi.y_offset, roi.width, roi.height) if roi else ()
    return Box(*values) if any(values) else None


def capture_from(frame: Frame) -> Capture | None:
    """None for an empty frame, which asks for the camera's."""
    color, depth = (
        image if image.width or image.height or image.encoding or len(image.data) else None
        for image in (frame.color, frame.depth)
    )
    if color is None and depth is not None:
        raise BadInput('the frame in the request has depth but no colour image')
    if color is None:
        return None
    info = frame.camera_info if frame.camera_info.width or any(frame.camera_info.k) else None
    return Capture(color, depth, info, rig=Rig(how_to_align='send aligned depth'))


def time_from(nanoseconds: int) -> Time:
    seconds, rest = divmod(nanoseconds, SECOND)
    return Time(sec=min(seconds, 2**31 - 1), nanosec=rest)


def status_from(outcome: Answer | Exception) -> Status:
    name, message = status_of(outcome)
    return Status(code=getattr(Status, name), message=message)


def fill_reply(reply: Any, answer: Answer) -> None:
    reply.status = status_from(answer)
    reply.header.stamp, reply.header.frame_id = time_from(answer.stamp), answer.frame_id
    reply.hypotheses = [Hypothesis(label=h.label, score=h.score) for h in answer.hypotheses]
    reply.modality = answer.modality
    if pose := answer.pose:
        reply.orientation = Quaternion(**dict(zip('xyzw', pose.orientation, strict=True)))
        reply.orientation_error = pose.orientation_error
        reply.has_position = pose.position is not None
        if pose.position:
            reply.position = Point(**dict(zip('xyz', pose.position, strict=True)))


def status_name(reply: Any) -> str:
    names = (name for name in dir(type(Status)) if name.isupper())
    return next((name for name in names if getattr(Status, name) == reply.status.code), 'FAILED')


def orientation_of(reply: Any) -> rotations.Quaternion:
    return reply.orientation.x, reply.orientation.y, reply.orientation.z, reply.orientation.w


def answer_from(reply: Any, task: str) -> Answer:
    """Raises unless the reply is OK."""
    status, message = status_name(reply), reply.status.message
    if status not in ('OK', 'UNRECOGNIZED'):
        raise error_of(status, message)
    pose = None
    if hasattr(reply, 'orientation'):
        position = (
            (reply.position.x, reply.position.y, reply.position.z) if reply.has_position else None
        )
        pose = Pose(orientation_of(reply), reply.orientation_error, position)
    hypotheses = tuple(answers.Hypothesis(each.label, each.score) for each in reply.hypotheses)
    refusal, _, fault = message.partition(HALLUCINATING)
    origin = task, reply.modality, stamp_of(reply), reply.header.frame_id
    answer = Answer(*origin, hypotheses, refusal.removesuffix('; '), pose, fault)
    if status != 'OK':
        raise Unrecognized(answer)
    return answer


def description_of(task: Task, defaults: dict[str, str]) -> TaskDescription:
    info = task.info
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
    )
