"""Answers in the forms that RViz shows. They are given by the names of their tasks."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np
from geometry_msgs.msg import Point, Vector3
from PIL import Image as Picture
from PIL import ImageDraw, ImageFont, ImageOps
from rclpy.duration import Duration
from sensor_msgs.msg import Image
from std_msgs.msg import ColorRGBA, Header
from visualization_msgs.msg import Marker, MarkerArray

from triathlon_ros.camera.capture import Capture
from triathlon_ros.frames import frame
from triathlon_ros.frames.frame import Box
from triathlon_ros.frames.rotations import from_quaternion
from triathlon_ros.ros.messages import has_pose, image_message, pose_message
from triathlon_ros.status import status_of
from triathlon_ros.tasks.answer import Answer, Detection, Hypothesis, Outcome

AXES = ((255, 59, 48), (52, 199, 89), (59, 130, 246))  # x, y, z
INK = {True: '#6ee787', False: '#ffe082'}  # by whether the status is OK
DETECTION_INK = '#7fd8ff'
AXIS_METRES, TEXT_METRES, DETECTION_METRES = 0.1, 0.04, 0.1
# RViz takes a text's scale.x for the width of a space, which is a metre if that isn't set.
SPACE_IN_HEIGHTS = 0.4
DEBUG_SIZE, LINE = (640, 640), 22


def is_ok(outcome: Outcome) -> bool:
    return isinstance(outcome, Answer) and outcome.recognized


def caption(outcome: Outcome) -> str:
    """A refused label is not shown: it would be taken for an answer."""
    if not (isinstance(outcome, Answer) and outcome.recognized):
        return status_of(outcome)[0]
    if outcome.detections is not None:
        return f'{len(outcome.detections)} found'
    return _scored(outcome.hypotheses[0])


def markers(header: Header, outcomes: Mapping[str, Outcome], lifetime: float) -> MarkerArray:
    common = {'header': header, 'lifetime': Duration(seconds=lifetime).to_msg()}

    def text(words: str, at: frame.Point, height: float, ink: ColorRGBA, **name: object) -> Marker:
        marker = Marker(type=Marker.TEXT_VIEW_FACING, text=words, color=ink, **name, **common)
        marker.scale = Vector3(x=SPACE_IN_HEIGHTS * height, z=height)
        marker.pose.position = Point(x=at[0], y=at[1], z=at[2])
        return marker

    answers = [each for each in outcomes.values() if isinstance(each, Answer)]
    pose = next((pose_message(each).pose for each in answers if has_pose(each)), None)
    place = pose.position if pose else Point(z=1.0)
    above, white = (place.x, place.y - 2 * AXIS_METRES, place.z), _ink((255, 255, 255))
    captions = text('\n'.join(_lines(outcomes)), above, TEXT_METRES, white, ns='captions')
    shown = [Marker(header=header, action=Marker.DELETEALL), captions]
    for index, color in enumerate(AXES if pose else ()):
        arrow = Marker(ns='axes', id=index, type=Marker.ARROW, pose=pose, **common)
        arrow.points = [Point(), Point(**{'xyz'[index]: AXIS_METRES})]
        arrow.scale, arrow.color = Vector3(x=AXIS_METRES / 12, y=AXIS_METRES / 6), _ink(color)
        shown.append(arrow)
    for index, found in enumerate(each for answer in answers for each in answer.detections or ()):
        if found.position:
            label = _scored(found), found.position, DETECTION_METRES, _ink((127, 216, 255))
            shown.append(text(*label, ns='detections', id=index))
    return MarkerArray(markers=shown)


def debug_image(capture: Capture, box: Box | None, outcomes: Mapping[str, Outcome]) -> Image:
    pixels = capture.frame(with_depth=False).color
    picture = ImageOps.contain(Picture.fromarray(pixels), DEBUG_SIZE)
    draw, font = ImageDraw.Draw(picture), ImageFont.load_default(16)
    scale = picture.width / pixels.shape[1]
    box = box.scaled(scale, scale) if box else Box(0, 0, picture.width - 1, picture.height - 1)
    draw_box(draw, box, INK[any(map(is_ok, outcomes.values()))])
    for outcome in outcomes.values():
        draw_answer(draw, outcome, box, scale)
    for row, (line, outcome) in enumerate(zip(_lines(outcomes), outcomes.values(), strict=False)):
        ink = INK[is_ok(outcome)]
        draw.text((6, 4 + LINE * row), line, ink, font, stroke_width=2, stroke_fill='black')
    return image_message(np.asarray(picture), 'rgb8', capture.color.header)


def draw_box(draw: ImageDraw.ImageDraw, box: Box, ink: str) -> None:
    draw.rectangle((box.x, box.y, box.x + box.width, box.y + box.height), outline=ink, width=2)


def draw_answer(draw: ImageDraw.ImageDraw, outcome: Outcome, box: Box, scale: float) -> None:
    """Its detections, or its axes in `box`. `scale` takes the frame's pixels to the picture's."""
    if not (isinstance(outcome, Answer) and outcome.recognized):
        return
    font = ImageFont.load_default(14)
    # The best is drawn last, and so stays legible.
    for found in reversed(outcome.detections or ()):
        draw_box(draw, at := found.box.scaled(scale, scale), DETECTION_INK)
        corner, text = (at.x + 4, at.y + at.height - 3), _scored(found)
        draw.text(corner, text, DETECTION_INK, font, 'ld', stroke_width=2, stroke_fill='black')
    if outcome.pose:
        rotation = from_quaternion(outcome.pose.orientation)
        tips = box.center + 0.6 * max(box.width, box.height) * rotation[:2].T
        for tip, ink in zip(tips, AXES, strict=True):
            draw.line([box.center, tuple(tip)], ink, 3)


def _scored(each: Hypothesis | Detection) -> str:
    return f'{each.label} {each.score:.0%}'


def _ink(color: tuple[int, int, int]) -> ColorRGBA:
    return ColorRGBA(r=color[0] / 255, g=color[1] / 255, b=color[2] / 255, a=1.0)


def _lines(outcomes: Mapping[str, Outcome]) -> list[str]:
    return [
        f'{name}: {caption(outcome)}'
        + ' (no depth)' * (isinstance(outcome, Answer) and outcome.modality == 'hallucinated')
        for name, outcome in outcomes.items()
    ] or ['no task is loaded']
