"""Questions and answers, to and from our messages. It needs only ROS and NumPy."""

from __future__ import annotations

import array
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from builtin_interfaces.msg import Time
from geometry_msgs.msg import Point, Point32, Quaternion, Vector3
from geometry_msgs.msg import Pose as PoseMessage
from rclpy.qos import QoSProfile
from sensor_msgs.msg import Image, RegionOfInterest
from std_msgs.msg import Header

from triathlon_ros import msg, srv
from triathlon_ros.frames import frame, transforms
from triathlon_ros.frames.frame import SECOND, Box, stamp_of
from triathlon_ros.tasks.answer import (
    Answer,
    Detection,
    Extent,
    Hypothesis,
    Outcome,
    Plane,
    Pose,
    error_of,
    status_of,
)
from triathlon_ros.tasks.question import Question

# The kinds that have a service of their own. Every kind answers through ~/perceive.
SERVICES = {
    'object': (srv.ClassifyObject, 'classify_object'),
    'pose': (srv.EstimatePose, 'estimate_pose'),
    'scene': (srv.ClassifyScene, 'classify_scene'),
    'detect': (srv.DetectObjects, 'detect_objects'),
}
# With the default of 10, the middleware drops the rest of a burst before the node can say BUSY.
SERVICE_QOS = QoSProfile(depth=512)


def time_from(nanoseconds: int) -> Time:
    seconds, rest = divmod(nanoseconds, SECOND)
    return Time(sec=min(seconds, 2**31 - 1), nanosec=rest)


def box_from(roi: RegionOfInterest) -> Box | None:
    values = roi.x_offset, roi.y_offset, roi.width, roi.height
    return Box(*values) if any(values) else None


def roi_message(box: Box | None) -> RegionOfInterest:
    x, y, width, height = map(round, (box.x, box.y, box.width, box.height) if box else [0] * 4)
    return RegionOfInterest(x_offset=x, y_offset=y, width=width, height=height)


def image_message(pixels: np.ndarray, encoding: str, header: Header) -> Image:
    height, width = pixels.shape[:2]
    return Image(
        header=header,
        height=height,
        width=width,
        encoding=encoding,
        step=pixels.nbytes // height,
        # Given bytes, Humble would check them one by one.
        data=array.array('B', pixels.tobytes()),
    )


def mask_message(mask: np.ndarray, header: Header) -> Image:
    return image_message(mask * np.uint8(255), 'mono8', header)


def _mask_from(image: Image) -> np.ndarray | None:
    pixels = np.frombuffer(image.data, np.uint8)
    return pixels.reshape(image.height, image.width) > 0 if pixels.size else None


def xyz(message: Any) -> frame.Point:
    return message.x, message.y, message.z


def xyzw(message: Quaternion) -> transforms.Quaternion:
    return message.x, message.y, message.z, message.w


def from_xyz(kind: Any, values: Sequence[float]) -> Any:
    """A Point, a Vector3 or a Quaternion."""
    return kind(**dict(zip('xyzw', map(float, values), strict=False)))


def pose_at(point: frame.Point, orientation: transforms.Quaternion) -> PoseMessage:
    return PoseMessage(
        position=from_xyz(Point, point), orientation=from_xyz(Quaternion, orientation)
    )


def status_from(outcome: Answer | Exception) -> msg.Status:
    name, message = status_of(outcome)
    return msg.Status(code=getattr(msg.Status, name), message=message)


def status_name(reply: Any) -> str:
    codes = {getattr(msg.Status, name): name for name in dir(type(msg.Status)) if name.isupper()}
    return codes.get(reply.status.code, 'FAILED')


def recast(message: Any, kind: Any, /, **more: Any) -> Any:
    """As another type, with the fields that the two share.

    A single service's request is a part of a Question, and its reply a part of an Answer.
    """
    shared = message.get_fields_and_field_types().keys() & kind.get_fields_and_field_types().keys()
    return kind(**{name: getattr(message, name) for name in shared} | more)


def question_message(question: Question) -> msg.Question:
    names = {name: getattr(question, name) for name in ('task', 'box_task', 'label', 'kind')}
    wishes = {name: bool(getattr(question, name)) for name in ('outlines', 'masks')}
    score, roi, views = float(question.min_score or 0), roi_message(question.box), question.views
    return msg.Question(roi=roi, min_score=score, views=int(views), **wishes, **names)


def question_from(message: msg.Question) -> Question:
    box, score = box_from(message.roi), message.min_score
    names = message.box_task, message.label, message.kind
    wishes = {name: getattr(message, name) for name in ('outlines', 'views', 'masks')}
    return Question(message.task, box, score, *names, **wishes)


def answer_message(outcome: Outcome, question: Question, header: Header) -> msg.Answer:
    """`header` is the image's."""
    roi, status = roi_message(question.box), status_from(outcome)
    message = msg.Answer(header=header, status=status, task=question.task, roi=roi)
    message.image_frame = header.frame_id
    if not isinstance(outcome, Answer):
        return message
    message.header = Header(stamp=header.stamp, frame_id=outcome.frame_id)
    message.task, message.modality, message.views = outcome.task, outcome.modality, outcome.views
    message.causes = msg.Causes(
        refusal=outcome.refusal,
        depth_fault=outcome.depth_fault,
        position_fault=outcome.position_fault,
        left_out=outcome.left_out,
    )
    message.hypotheses = [msg.Hypothesis(**vars(each)) for each in outcome.hypotheses]
    message.detections = [
        _detection_message(each, question.box_task, header) for each in outcome.detections or ()
    ]
    _fill_support(message, outcome.support)
    if outcome.pose:
        _fill_pose(message, outcome.pose)
    return message


def outcome_from(reply: Any) -> Outcome:
    """From an Answer message, or from any part of one."""
    message = recast(reply, msg.Answer)
    if (status := status_name(message)) not in ('OK', 'UNRECOGNIZED'):
        return error_of(status, message.status.message)
    causes = message.causes
    return Answer(
        *(message.task, message.modality, stamp_of(message), message.header.frame_id),
        hypotheses=tuple(Hypothesis(each.label, each.score) for each in message.hypotheses),
        detections=None if message.hypotheses else tuple(map(_detection_from, message.detections)),
        pose=_pose_from(message) if message.has_orientation else None,
        refusal='' if status == 'OK' else causes.refusal or message.status.message or status,
        depth_fault=causes.depth_fault,
        position_fault=causes.position_fault,
        left_out=causes.left_out,
        support=_support_of(message),
        views=message.views or 1,
    )


def _fill_pose(message: msg.Answer, pose: Pose) -> None:
    message.has_orientation, message.orientation_error = True, float(pose.orientation_error)
    message.orientation = from_xyz(Quaternion, pose.orientation)
    _place(message, pose.position)
    message.task_has_meshes = pose.task_has_meshes
    if pose.origin:
        message.has_pose, message.pose = True, pose_at(pose.origin, pose.orientation)
        message.position_error, message.fit = float(pose.position_error), float(pose.fit)
    if pose.mesh_center and pose.mesh_size:
        message.mesh_center = from_xyz(Point, pose.mesh_center)
        message.mesh_size = from_xyz(Vector3, pose.mesh_size)


def _pose_from(message: msg.Answer) -> Pose:
    pose = Pose(xyzw(message.orientation), message.orientation_error, _position_of(message))
    if message.has_pose:
        origin = xyz(message.pose.position)
        pose = replace(pose, origin=origin, position_error=message.position_error, fit=message.fit)
    if any(size := xyz(message.mesh_size)):
        pose = replace(pose, mesh_center=xyz(message.mesh_center), mesh_size=size)
    return replace(pose, task_has_meshes=message.task_has_meshes)


def _detection_message(found: Detection, box_task: str, header: Header) -> msg.Detection:
    message = msg.Detection(label=found.label, score=float(found.score), roi=roi_message(found.box))
    message.id = int(found.id)
    message.outline.points = [from_xyz(Point32, corner) for corner in found.outline]
    if found.mask is not None:
        message.mask = mask_message(found.mask, header)
    if found.points is not None:
        message.points = array.array('f', found.points.astype(np.float32).tobytes())
    message.has_visible, message.visible = found.visible is not None, float(found.visible or 0)
    _place(message, found.position)
    _fill_support(message, found.support)
    if extent := found.extent:
        pose, size = pose_at(extent.center, extent.orientation), from_xyz(Vector3, extent.size)
        message.has_extent, message.extent = True, msg.Extent(pose=pose, size=size)
    if found.follow_up is not None:
        if found.id and isinstance(found.follow_up, Answer):  # It may be from an earlier image.
            header = Header(stamp=time_from(found.follow_up.stamp), frame_id=header.frame_id)
        answer = answer_message(found.follow_up, Question(box_task, found.box), header)
        message.follow_up = [recast(answer, msg.Result)]
    return message


def _detection_from(message: msg.Detection) -> Detection:
    box, position = box_from(message.roi) or Box(0, 0, 0, 0), _position_of(message)
    pose, size = message.extent.pose, xyz(message.extent.size)
    extent = Extent(xyz(pose.position), xyzw(pose.orientation), size)
    return Detection(
        *(message.label, message.score, box, position),
        follow_up=next(map(outcome_from, message.follow_up), None),
        extent=extent if message.has_extent else None,
        support=_support_of(message),
        outline=tuple((round(corner.x), round(corner.y)) for corner in message.outline.points),
        id=message.id,
        mask=_mask_from(message.mask),
        visible=message.visible if message.has_visible else None,
        points=np.reshape(message.points, (-1, 3)) if message.points else None,
    )


def _fill_support(message: Any, plane: Plane | None) -> None:
    if plane:
        point, normal = from_xyz(Point, plane.point), from_xyz(Vector3, plane.normal)
        message.has_support, message.support = True, msg.Plane(point=point, normal=normal)


def _support_of(message: Any) -> Plane | None:
    plane = message.support
    return Plane(xyz(plane.point), xyz(plane.normal)) if message.has_support else None


def _place(message: Any, position: frame.Point | None) -> None:
    if position:
        message.has_position = True
        message.position = from_xyz(Point, position)


def _position_of(message: Any) -> frame.Point | None:
    return xyz(message.position) if message.has_position else None
