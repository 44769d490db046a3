"""Answers in the forms that RViz shows. They are given by the names of their tasks."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from geometry_msgs.msg import Point, Pose, Vector3
from PIL import Image as Picture
from PIL import ImageDraw, ImageFont, ImageOps
from rclpy.duration import Duration
from sensor_msgs.msg import Image
from std_msgs.msg import ColorRGBA, Header
from visualization_msgs.msg import Marker, MarkerArray

from triathlon_ros.camera.capture import Capture
from triathlon_ros.drawing import AXES, MESH_INK, draw_answer, draw_box, draw_region, named, scored
from triathlon_ros.frames import frame
from triathlon_ros.frames.frame import Box
from triathlon_ros.frames.transforms import RigidTransform, to_quaternion
from triathlon_ros.pose.hypotheses import frames_along
from triathlon_ros.ros.conversions import from_xyz, image_message, pose_at, xyz
from triathlon_ros.ros.messages import extent_pose, has_pose, mesh_box, pose_message
from triathlon_ros.ros.node.robot_frames import is_mesh
from triathlon_ros.tasks.answer import Answer, Detection, Outcome, Plane, status_of
from triathlon_ros.tasks.task import Task

INK = {True: '#6ee787', False: '#ffe082'}  # by whether the status is OK
THING_INK, SUPPORT_INK = (127, 216, 255), (200, 200, 200)
SUPPORT_MARGIN, SUPPORT_THICKNESS = 0.15, 0.002  # metres
AXIS_METRES, TEXT_METRES, DETECTION_METRES = 0.1, 0.04, 0.1
# RViz takes a text's scale.x for the width of a space, which is a metre if that isn't set.
SPACE_IN_HEIGHTS = 0.4
SAME_BOX = 0.5  # IoU
DEBUG_SIZE, LINE = (640, 640), 22


def is_ok(outcome: Outcome) -> bool:
    return isinstance(outcome, Answer) and outcome.recognized


def caption(outcome: Outcome) -> str:
    """A refused label is not shown: it would be taken for an answer."""
    if not (isinstance(outcome, Answer) and outcome.recognized):
        return status_of(outcome)[0]
    if outcome.detections is not None:
        return f'{len(outcome.detections)} found'
    return scored(outcome.hypotheses[0])


def markers(
    header: Header, camera: RigidTransform, outcomes: Mapping[str, Outcome], lifetime: float
) -> MarkerArray:
    """`camera` is its pose in the frame of the header, which the answers are in."""
    common = {'header': header, 'lifetime': Duration(seconds=lifetime).to_msg()}

    def text(words: str, at: frame.Point, height: float, ink: ColorRGBA, **name: object) -> Marker:
        marker = Marker(type=Marker.TEXT_VIEW_FACING, text=words, color=ink, **name, **common)
        marker.scale = Vector3(x=SPACE_IN_HEIGHTS * height, z=height)
        marker.pose.position = from_xyz(Point, at)
        return marker

    answers = _without_repeats(outcomes)
    posed = next(filter(has_pose, answers), None)
    pose = pose_message(posed).pose if posed else None
    place = xyz(pose.position) if pose else camera.moved((0, 0, 1))
    above = RigidTransform(camera.rotation, np.array(place)).moved((0, -2 * AXIS_METRES, 0))
    white = _ink((255, 255, 255))
    captions = text('\n'.join(_lines(outcomes)), above, TEXT_METRES, white, ns='captions')
    shown = [Marker(header=header, action=Marker.DELETEALL), captions]
    # Each round deletes the last one's, so that a thing's markers vanish with it.
    if posed:
        shown += _pose_markers(posed, 0, common)
    detections = [each for answer in answers for each in answer.detections or ()]
    for index, found in enumerate(detections, 1):
        number, then = found.id or index, found.follow_up
        if then and has_pose(then):
            shown += _pose_markers(then, number, common)
        elif extent := found.extent:
            shown.append(
                _cube(
                    extent_pose(extent), extent.size, THING_INK, ns='extents', id=number, **common
                )
            )
        if found.position:
            words, height = (
                named(found),
                TEXT_METRES / 2 if found.extent or then else DETECTION_METRES,
            )
            shown.append(
                text(words, found.position, height, _ink(THING_INK), ns='detections', id=number)
            )
    for index, slab in enumerate(_supports(answers)):
        shown.append(_cube(*slab, SUPPORT_INK, ns='supports', id=index, **common))
    return MarkerArray(markers=shown)


def _without_repeats(outcomes: Mapping[str, Outcome]) -> list[Answer]:
    """A thing that is shown with its mesh isn't shown again, or its two labels would overprint."""
    answers = [each for each in outcomes.values() if isinstance(each, Answer)]
    meshes = [found for each in answers for found in each.detections or () if is_mesh(found, each)]

    def is_shown(found: Detection) -> bool:
        overlaps = (each.box.overlap(found.box) for each in meshes)
        return found in meshes or max(overlaps, default=0) < SAME_BOX

    return [
        replace(each, detections=tuple(filter(is_shown, each.detections or ()))) for each in answers
    ]


def _pose_markers(answer: Answer, number: int, common: dict[str, Any]) -> list[Marker]:
    shown, pose = [], pose_message(answer).pose
    for index, color in enumerate(AXES):
        arrow = Marker(ns='axes', id=3 * number + index, type=Marker.ARROW, pose=pose, **common)
        arrow.points = [Point(), Point(**{'xyz'[index]: AXIS_METRES})]
        arrow.scale, arrow.color = Vector3(x=AXIS_METRES / 12, y=AXIS_METRES / 6), _ink(color)
        shown.append(arrow)
    if answer.pose and (box := mesh_box(answer.pose)):
        shown.append(_cube(box[0], xyz(box[1]), MESH_INK, ns='mesh', id=number, **common))
    return shown


def _cube(pose: Pose, size: frame.Point, ink: tuple[int, int, int], **fields: Any) -> Marker:
    scale = from_xyz(Vector3, size)
    return Marker(type=Marker.CUBE, pose=pose, scale=scale, color=_ink(ink, 0.3), **fields)


def _supports(answers: list[Answer]) -> Iterator[tuple[Pose, frame.Point]]:
    """A plane has no edges, so each is a slab that reaches a little beyond what stands on it."""
    points: dict[Plane, list[frame.Point]] = {}
    for answer in answers:
        if answer.support:
            points.setdefault(answer.support, [])
        for found in answer.detections or ():
            if found.support and found.position:
                points.setdefault(found.support, []).append(found.position)
    for plane, standing in points.items():
        axes = frames_along(np.array([plane.normal]))[0]
        flat = (np.array([plane.point, *standing]) - plane.point) @ axes[:, :2]
        middle = plane.point + axes[:, :2] @ (flat.min(axis=0) + flat.max(axis=0)) / 2
        width, length = (np.ptp(flat, axis=0) + 2 * SUPPORT_MARGIN).tolist()
        yield pose_at(middle, to_quaternion(axes)), (width, length, SUPPORT_THICKNESS)


def debug_image(
    capture: Capture,
    box: Box | None,
    outcomes: Mapping[str, Outcome],
    tasks: Mapping[str, Task],
    roi: Box | None = None,
) -> Image:
    seen = capture.frame(with_depth=False)
    pixels = seen.shown
    picture = ImageOps.contain(Picture.fromarray(pixels), DEBUG_SIZE)
    draw, font = ImageDraw.Draw(picture), ImageFont.load_default(16)
    scale = picture.width / pixels.shape[1]
    box = box.scaled(scale, scale) if box else Box(0, 0, picture.width - 1, picture.height - 1)
    draw_box(draw, box, INK[any(map(is_ok, outcomes.values()))])
    draw_region(draw, seen, roi, scale)
    for answer in _without_repeats(outcomes):
        draw_answer(draw, answer, box, scale, seen.intrinsics, tasks)
    for row, (line, outcome) in enumerate(zip(_lines(outcomes), outcomes.values(), strict=False)):
        ink = INK[is_ok(outcome)]
        draw.text((6, 4 + LINE * row), line, ink, font, stroke_width=2, stroke_fill='black')
    return image_message(np.asarray(picture), 'rgb8', capture.image.header)


def _ink(color: tuple[int, int, int], opacity: float = 1.0) -> ColorRGBA:
    return ColorRGBA(r=color[0] / 255, g=color[1] / 255, b=color[2] / 255, a=opacity)


def _lines(outcomes: Mapping[str, Outcome]) -> list[str]:
    return [
        f'{name}: {caption(outcome)}'
        + ' (no depth)' * (isinstance(outcome, Answer) and outcome.modality == 'hallucinated')
        for name, outcome in outcomes.items()
    ] or ['no task is loaded']
