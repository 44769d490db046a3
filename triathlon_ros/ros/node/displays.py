"""Results in the forms that RViz shows."""

from __future__ import annotations

from typing import Any

import numpy as np
from geometry_msgs.msg import Point, Pose, PoseStamped, Vector3
from PIL import Image as Picture
from PIL import ImageDraw, ImageFont, ImageOps
from rclpy.duration import Duration
from sensor_msgs.msg import Image
from std_msgs.msg import ColorRGBA
from visualization_msgs.msg import Marker, MarkerArray

from triathlon_ros.frames.decoding import Message, decode_color
from triathlon_ros.frames.frame import Box
from triathlon_ros.frames.rotations import from_quaternion
from triathlon_ros.msg import Result, Status
from triathlon_ros.ros.conversions import box_from, orientation_of, status_name
from triathlon_ros.ros.messages import image_message

AXES = ((255, 59, 48), (52, 199, 89), (59, 130, 246))  # x, y, z
INK = {True: '#6ee787', False: '#ffe082'}  # by whether the status is OK
DETECTION_INK = '#7fd8ff'
AXIS_METRES, TEXT_METRES, DETECTION_METRES = 0.1, 0.04, 0.1
DEBUG_SIZE, LINE = (640, 640), 22


def caption(reply: Any) -> str:
    """A refused label is not shown: it would be taken for an answer."""
    if reply.status.code != Status.OK:
        return status_name(reply)
    if hasattr(reply, 'detections'):
        return f'{len(reply.detections)} found'
    return _scored(reply.hypotheses[0])


def _scored(answer: Any) -> str:
    return f'{answer.label} {answer.score:.0%}'


def pose_stamped(result: Result) -> PoseStamped | None:
    """Only for a recognised object with a position: this message has no way to say less."""
    if result.status.code != Status.OK or not result.has_position:
        return None
    pose = Pose(position=result.position, orientation=result.orientation)
    return PoseStamped(header=result.header, pose=pose)


def markers(results: dict[str, Any], lifetime: float) -> MarkerArray:
    header, pose = results['pose'].header, pose_stamped(results['pose'])
    common = {'header': header, 'lifetime': Duration(seconds=lifetime).to_msg()}
    text = Marker(ns='captions', type=Marker.TEXT_VIEW_FACING, **common)
    text.text = '\n'.join(line for line, _ in _lines(results))
    text.scale.z, text.color = TEXT_METRES, ColorRGBA(r=1.0, g=1.0, b=1.0, a=1.0)
    place = pose.pose.position if pose else Point(z=1.0)
    text.pose.position = Point(x=place.x, y=place.y - 2 * AXIS_METRES, z=place.z)
    shown = [Marker(header=header, action=Marker.DELETEALL), text]
    for index, (red, green, blue) in enumerate(AXES if pose else ()):
        arrow = Marker(ns='axes', id=index, type=Marker.ARROW, pose=pose and pose.pose, **common)
        arrow.points = [Point(), Point(**{'xyz'[index]: AXIS_METRES})]
        arrow.scale = Vector3(x=AXIS_METRES / 12, y=AXIS_METRES / 6)
        arrow.color = ColorRGBA(r=red / 255, g=green / 255, b=blue / 255, a=1.0)
        shown.append(arrow)
    for index, detection in enumerate(results['detect'].detections):
        if detection.has_position:
            label = Marker(ns='detections', id=index, type=Marker.TEXT_VIEW_FACING, **common)
            label.text, label.pose.position = _scored(detection), detection.position
            label.scale.z, label.color = DETECTION_METRES, ColorRGBA(r=0.5, g=0.85, b=1.0, a=1.0)
            shown.append(label)
    return MarkerArray(markers=shown)


def debug_image(color: Message, results: dict[str, Any]) -> Image:
    pixels = decode_color(color)
    picture = ImageOps.contain(Picture.fromarray(pixels), DEBUG_SIZE)
    draw, font, pose = ImageDraw.Draw(picture), ImageFont.load_default(16), results['pose']
    scale, box = picture.width / pixels.shape[1], box_from(pose.roi)
    box = box.scaled(scale, scale) if box else Box(0, 0, picture.width - 1, picture.height - 1)
    draw_detections(draw, results['detect'], scale)
    draw_box(draw, box, INK[Status.OK in (pose.status.code, results['object'].status.code)])
    if pose.status.code == Status.OK:
        draw_axes(draw, box, pose)
    for row, (line, is_ok) in enumerate(_lines(results)):
        ink = INK[is_ok]
        draw.text((6, 4 + LINE * row), line, ink, font, stroke_width=2, stroke_fill='black')
    return image_message(np.asarray(picture), 'rgb8', color.header)


def draw_box(draw: ImageDraw.ImageDraw, box: Box, ink: str) -> None:
    draw.rectangle((box.x, box.y, box.x + box.width, box.y + box.height), outline=ink, width=2)


def draw_detections(draw: ImageDraw.ImageDraw, reply: Any, scale: float) -> None:
    font = ImageFont.load_default(14)
    # The best is drawn last, and so stays legible.
    for detection in reversed(reply.detections):
        if box := box_from(detection.roi):
            box = box.scaled(scale, scale)
            draw_box(draw, box, DETECTION_INK)
            corner, text = (box.x + 4, box.y + box.height - 3), _scored(detection)
            draw.text(corner, text, DETECTION_INK, font, 'ld', stroke_width=2, stroke_fill='black')


def draw_axes(draw: ImageDraw.ImageDraw, box: Box, reply: Any) -> None:
    rotation = from_quaternion(orientation_of(reply))
    tips = box.center + 0.6 * max(box.width, box.height) * rotation[:2].T
    for tip, ink in zip(tips, AXES, strict=True):
        draw.line([box.center, tuple(tip)], ink, 3)


def _lines(results: dict[str, Any]) -> list[tuple[str, bool]]:
    """Each with whether it is OK. Kinds without a task are left out, unless all are."""
    loaded = {kind: result for kind, result in results.items() if result.task} or results
    return [
        (
            f'{result.task or kind}: {caption(result)}'
            + ' (no depth)' * (result.modality == 'hallucinated'),
            result.status.code == Status.OK,
        )
        for kind, result in loaded.items()
    ]
