"""Between our messages and the core's types."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

from builtin_interfaces.msg import Time
from geometry_msgs.msg import Point, Quaternion
from sensor_msgs.msg import RegionOfInterest
from std_msgs.msg import Header

from triathlon_ros.camera.capture import Capture, Rig
from triathlon_ros.errors import BadInput, Unrecognized
from triathlon_ros.frames import rotations
from triathlon_ros.frames.decoding import SECOND, stamp_of
from triathlon_ros.frames.frame import Box
from triathlon_ros.msg import Detection, Frame, Hypothesis, Result, Status, TaskDescription
from triathlon_ros.status import HALLUCINATING, error_of, status_of
from triathlon_ros.tasks import answer as answers
from triathlon_ros.tasks.answer import Answer, Pose
from triathlon_ros.tasks.task import Task


def box_from(roi: RegionOfInterest | None) -> Box | None:
    values = (roi.x_offset, roi.y_offset, roi.width, roi.height) if roi else ()
    return Box(*values) if any(values) else None


def roi_message(box: Box) -> RegionOfInterest:
    x, y, width, height = map(round, (box.x, box.y, box.width, box.height))
    return RegionOfInterest(x_offset=x, y_offset=y, width=width, height=height)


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
    reply.modality = answer.modality
    if answer.detections is not None:
        reply.detections = [_detection_message(each, reply.header) for each in answer.detections]
        return
    reply.hypotheses = [Hypothesis(label=h.label, score=h.score) for h in answer.hypotheses]
    if pose := answer.pose:
        reply.orientation = Quaternion(**dict(zip('xyzw', pose.orientation, strict=True)))
        reply.orientation_error = pose.orientation_error
        _fill_position(reply, pose.position)


def _detection_message(detection: answers.Detection, header: Header) -> Detection:
    roi = roi_message(detection.box)
    message = Detection(label=detection.label, score=detection.score, roi=roi)
    _fill_position(message, detection.position)
    if (outcome := detection.follow_up) is not None:
        result = Result(header=header, status=status_from(outcome), roi=roi)
        if isinstance(outcome, Answer):
            result.task = outcome.task
            fill_reply(result, outcome)
        message.follow_up = [result]
    return message


def _fill_position(message: Any, position: tuple[float, float, float] | None) -> None:
    message.has_position = position is not None
    if position:
        message.position = Point(**dict(zip('xyz', position, strict=True)))


def status_name(reply: Any) -> str:
    names = (name for name in dir(type(Status)) if name.isupper())
    return next((name for name in names if getattr(Status, name) == reply.status.code), 'FAILED')


def orientation_of(reply: Any) -> rotations.Quaternion:
    return reply.orientation.x, reply.orientation.y, reply.orientation.z, reply.orientation.w


def answer_from(reply: Any, task: str) -> Answer:
    """Raises unless the reply is OK."""
    outcome = _outcome_from(reply, task)
    if isinstance(outcome, Exception):
        raise outcome
    if not outcome.recognized:
        raise Unrecognized(outcome)
    return outcome


def _outcome_from(reply: Any, task: str) -> Answer | Exception:
    status, message = status_name(reply), reply.status.message
    if status not in ('OK', 'UNRECOGNIZED'):
        return error_of(status, message)
    refusal, _, fault = message.partition(HALLUCINATING)
    origin = task, reply.modality, stamp_of(reply), reply.header.frame_id
    answer = Answer(*origin, (), refusal.removesuffix('; '), depth_fault=fault)
    if hasattr(reply, 'detections'):
        return replace(answer, detections=tuple(map(_detection_from, reply.detections)))
    hypotheses = tuple(answers.Hypothesis(each.label, each.score) for each in reply.hypotheses)
    # A Result has a pose's fields whatever its task, and no pose is without error.
    if not hasattr(reply, 'orientation') or (
        isinstance(reply, Result) and not reply.orientation_error
    ):
        return replace(answer, hypotheses=hypotheses)
    pose = Pose(orientation_of(reply), reply.orientation_error, _position_of(reply))
    return replace(answer, hypotheses=hypotheses, pose=pose)


def _detection_from(message: Detection) -> answers.Detection:
    roi = message.roi
    box = Box(roi.x_offset, roi.y_offset, roi.width, roi.height)
    follow_up = next((_outcome_from(result, result.task) for result in message.follow_up), None)
    return answers.Detection(message.label, message.score, box, _position_of(message), follow_up)


def _position_of(message: Any) -> tuple[float, float, float] | None:
    point = message.position
    return (point.x, point.y, point.z) if message.has_position else None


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
