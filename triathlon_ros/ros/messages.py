"""Messages from the core's types, for programs that talk to the node."""

from __future__ import annotations

import array
from typing import TypeGuard

import numpy as np
from geometry_msgs.msg import PoseStamped
from sensor_msgs.msg import CameraInfo, Image
from std_msgs.msg import Header

from triathlon_ros import msg
from triathlon_ros.errors import BadInput
from triathlon_ros.frames.frame import Frame
from triathlon_ros.ros.conversions import time_from
from triathlon_ros.tasks.answer import Answer, Outcome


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


def frame_message(frame: Frame) -> msg.Frame:
    """For a request's `frame` field."""
    if not isinstance(frame, Frame):
        raise BadInput('a frame must be Frame(color, depth, intrinsics)')
    header = Header(stamp=time_from(frame.stamp), frame_id=frame.frame_id)
    message = msg.Frame(color=image_message(frame.color, 'rgb8', header))
    if frame.depth is not None:
        message.depth = image_message(frame.depth, '32FC1', header)
    if lens := frame.intrinsics:
        info = CameraInfo(header=header, k=lens.matrix().ravel(), d=lens.distortion)
        usual = 'rational_polynomial' if len(lens.distortion) > 5 else 'plumb_bob'
        info.distortion_model = 'equidistant' if lens.fisheye else usual
        # The size of the sensor that a crop is from is not known.
        extent = info.roi if lens.cropped else info
        extent.width, extent.height = frame.size
        message.camera_info = info
    return message


def has_pose(outcome: Outcome) -> TypeGuard[Answer]:
    """A PoseStamped has no way to say less than a recognised object with a position."""
    pose = outcome.pose if isinstance(outcome, Answer) and outcome.recognized else None
    return bool(pose and pose.position)


def pose_message(answer: Answer) -> PoseStamped:
    """With the image's header, as tf2 needs it."""
    if not (answer.recognized and answer.pose and answer.pose.position):
        raise BadInput('the answer has no recognised pose with a position')
    message = PoseStamped(header=Header(stamp=time_from(answer.stamp), frame_id=answer.frame_id))
    point, turn = message.pose.position, message.pose.orientation
    point.x, point.y, point.z = answer.pose.position
    turn.x, turn.y, turn.z, turn.w = answer.pose.orientation
    return message
