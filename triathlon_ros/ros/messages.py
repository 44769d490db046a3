"""Messages from the core's types, for programs that talk to the node with only ROS and NumPy."""

from __future__ import annotations

from typing import Any, TypeGuard

import numpy as np
from geometry_msgs.msg import Pose as PoseMessage
from geometry_msgs.msg import PoseStamped, Vector3
from sensor_msgs.msg import CameraInfo
from std_msgs.msg import Header

from triathlon_ros import msg
from triathlon_ros.errors import BadInput
from triathlon_ros.fewshot.lesson import TaughtView
from triathlon_ros.frames.frame import Box, Frame, Point, stamp_of
from triathlon_ros.frames.transforms import RigidTransform
from triathlon_ros.msg import Status
from triathlon_ros.ros.conversions import (
    box_from,
    from_xyz,
    image_message,
    mask_message,
    pose_at,
    roi_message,
    time_from,
)
from triathlon_ros.srv import Teach
from triathlon_ros.tasks.answer import Answer, Extent, Outcome, Pose


def frame_message(frame: Frame) -> msg.Frame:
    """For a request's `frame` field."""
    if not isinstance(frame, Frame):
        raise BadInput('a frame must be Frame(color, depth, intrinsics)')
    header = Header(stamp=time_from(frame.stamp), frame_id=frame.frame_id)
    message = msg.Frame()
    if frame.has_color:
        message.color = image_message(frame.color, 'rgb8', header)
    if frame.depth is not None:
        message.depth = image_message(frame.depth, '32FC1', header)
    if frame.ignore is not None:
        message.ignore = mask_message(frame.ignore, header)
    if intrinsics := frame.intrinsics:
        info = CameraInfo(header=header, k=intrinsics.matrix().ravel(), d=intrinsics.distortion)
        usual = 'rational_polynomial' if len(intrinsics.distortion) > 5 else 'plumb_bob'
        info.distortion_model = 'equidistant' if intrinsics.fisheye else usual
        # The size of the sensor that a crop is from is not known.
        extent = info.roi if intrinsics.cropped else info
        extent.width, extent.height = frame.size
        message.camera_info = info
    return message


def has_pose(outcome: Outcome) -> TypeGuard[Answer]:
    """A PoseStamped has no way to say less than a recognised object and its place."""
    pose = outcome.pose if isinstance(outcome, Answer) and outcome.recognized else None
    return bool(pose and _place_of(pose))


def pose_message(answer: Answer) -> PoseStamped:
    """The mesh's own frame; from a task that keeps no meshes, the visible surface's middle."""
    if not (answer.recognized and answer.pose and (place := _place_of(answer.pose))):
        cause = answer.refusal or answer.position_fault or 'it is not about a pose'
        raise BadInput(f'the answer has no recognised pose with a place: {cause}')
    header = Header(stamp=time_from(answer.stamp), frame_id=answer.frame_id)
    return PoseStamped(header=header, pose=pose_at(place, answer.pose.orientation))


def mesh_box(pose: Pose) -> tuple[PoseMessage, Vector3] | None:
    """The middle and the sides of the box around a fitted mesh."""
    if not (pose.origin and pose.mesh_center and pose.mesh_size):
        return None
    middle = RigidTransform.of(pose.orientation, pose.origin).moved(pose.mesh_center)
    return pose_at(middle, pose.orientation), from_xyz(Vector3, pose.mesh_size)


def extent_pose(extent: Extent) -> PoseMessage:
    """Of its middle, as a box of MoveIt's or a marker wants it."""
    return pose_at(extent.center, extent.orientation)


def _place_of(pose: Pose) -> Point | None:
    # One task has one meaning: the surface never stands in for an origin that wasn't fitted.
    return pose.origin or (None if pose.task_has_meshes else pose.position)


def taught_message(view: TaughtView) -> Any:
    """The reply of `~/teach`."""
    header = Header(stamp=time_from(view.stamp), frame_id=view.frame_id)
    return Teach.Response(
        status=Status(message=view.message),
        header=header,
        task=view.task,
        views=view.views,
        resembles=view.resembles,
        roi=roi_message(view.box),
        crop=image_message(view.crop, 'rgb8', header),
    )


def taught_from(reply: Any) -> TaughtView:
    crop = np.frombuffer(reply.crop.data, np.uint8).reshape(reply.crop.height, reply.crop.width, 3)
    box, origin = box_from(reply.roi) or Box(0, 0, 0, 0), (stamp_of(reply), reply.header.frame_id)
    return TaughtView(
        reply.task, reply.views, reply.resembles, box, crop, *origin, reply.status.message
    )
