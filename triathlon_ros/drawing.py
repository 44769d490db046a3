"""Draw answers on their picture. Their poses and extents must be in the camera's frame."""

from __future__ import annotations

import itertools
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from triathlon_ros.files import replacing
from triathlon_ros.frames.frame import MAX_SIDE, Box, Frame, Intrinsics, stretched
from triathlon_ros.frames.intrinsics import project
from triathlon_ros.frames.transforms import RigidTransform, from_quaternion
from triathlon_ros.tasks.answer import Answer, Detection, Hypothesis, Outcome
from triathlon_ros.tasks.object_model import ObjectModel, outline
from triathlon_ros.tasks.task import Task

AXES = ((255, 59, 48), (52, 199, 89), (59, 130, 246))  # x, y, z
DETECTION_INK, MESH_INK = '#7fd8ff', (255, 92, 244)
MASK_INKS = ('#ff595e', '#ffca3a', '#8ac926', '#1982c4', '#c77dff', '#ff924c', '#2ec4b6')
NEAREST = 0.01  # metres
CORNERS = np.array([*itertools.product((-0.5, 0.5), repeat=3)])
EDGES = [(a, b) for a, b in itertools.combinations(range(8), 2) if a ^ b in (1, 2, 4)]


def draw_region(draw: ImageDraw.ImageDraw, frame: Frame, roi: Box | None, scale: float) -> None:
    """What is ignored is darkened."""
    if frame.ignore is not None:
        _tint(draw, frame.ignore, frame.whole.scaled(scale, scale), 'black', 170)
    if roi:
        draw_box(draw, roi.scaled(scale, scale), 'white')


def _tint(draw: ImageDraw.ImageDraw, mask: np.ndarray, box: Box, ink: str, opacity: int) -> None:
    shown = stretched(mask, (max(round(box.width), 1), max(round(box.height), 1)))
    draw.bitmap((round(box.x), round(box.y)), Image.fromarray(shown * np.uint8(opacity)), ink)


def draw_answer(
    draw: ImageDraw.ImageDraw,
    outcome: Outcome | None,
    box: Box,
    scale: float,
    intrinsics: Intrinsics | None,
    tasks: Mapping[str, Task],
) -> None:
    """Its detections, its fitted mesh, or else its axes in `box`.

    `scale` takes the frame's pixels to the picture's.
    """
    if not (isinstance(outcome, Answer) and outcome.recognized):
        return
    for index, found in enumerate(outcome.detections or ()):
        if found.mask is not None:
            tint = MASK_INKS[(found.id or index) % len(MASK_INKS)]
            _tint(draw, found.mask, found.box.scaled(scale, scale), tint, 110)
    # The best is drawn last, and so stays legible.
    for found in reversed(outcome.detections or ()):
        _draw_detection(draw, found, scale, intrinsics)
        draw_answer(draw, found.follow_up, found.box.scaled(scale, scale), scale, intrinsics, tasks)
    if outcome.pose and outcome.pose.origin and intrinsics:
        surface = tasks[outcome.task].surfaces[outcome.hypotheses[0].label]
        pose = RigidTransform.of(outcome.pose.orientation, outcome.pose.origin)
        _draw_fit(draw, surface, pose, intrinsics.scaled(scale, scale))
    elif outcome.pose:
        rotation = from_quaternion(outcome.pose.orientation)
        tips = box.center + 0.6 * max(box.width, box.height) * rotation[:2].T
        for tip, ink in zip(tips, AXES, strict=True):
            draw.line([box.center, tuple(tip)], ink, 3)


def scored(each: Hypothesis | Detection) -> str:
    return f'{each.label} {each.score:.0%}'


def named(found: Detection) -> str:
    """By its follow-up's label if there is one, and with its id."""
    then = found.follow_up
    text = scored(then.hypotheses[0] if isinstance(then, Answer) and then.label else found)
    return f'{text} #{found.id}' if found.id else text


def draw_box(draw: ImageDraw.ImageDraw, box: Box, ink: str) -> None:
    draw.rectangle((box.x, box.y, box.x + box.width, box.y + box.height), outline=ink, width=2)


def save_picture(picture: Image.Image, path: Path) -> None:
    with replacing(path) as temporary:
        picture.save(temporary, Image.registered_extensions().get(path.suffix.lower()))


def _draw_detection(
    draw: ImageDraw.ImageDraw, found: Detection, scale: float, intrinsics: Intrinsics | None
) -> None:
    box = found.box.scaled(scale, scale)
    corners = None
    if (extent := found.extent) and intrinsics:
        pose = RigidTransform.of(extent.orientation, extent.center)
        corners = _pixels(pose(CORNERS * extent.size), intrinsics.scaled(scale, scale))
    if corners is None:
        draw_box(draw, box, DETECTION_INK)
    else:
        for edge in EDGES:
            draw.line(corners[[*edge]].ravel().tolist(), DETECTION_INK)
    if found.outline:
        closed = scale * np.array([*found.outline, found.outline[0]])
        draw.line(closed.ravel().tolist(), 'white', 2)
    # Above the box where there is room, so that it hides nothing of a small thing.
    font, corner = ImageFont.load_default(14), (box.x + 2, max(box.y - 2, 18))
    draw.text(corner, named(found), DETECTION_INK, font, 'ld', stroke_width=2, stroke_fill='black')


def _draw_fit(
    draw: ImageDraw.ImageDraw, surface: ObjectModel, pose: RigidTransform, intrinsics: Intrinsics
) -> None:
    for polygon in outline(surface, pose.rotation, pose.translation, intrinsics):
        draw.line(np.vstack([polygon, polygon[:1]]).ravel().tolist(), MESH_INK, 2)
    ends = pose(np.vstack([np.zeros(3), surface.diameter / 2 * np.eye(3)]))
    if (pixels := _pixels(ends, intrinsics)) is not None:
        for tip, ink in zip(pixels[1:], AXES, strict=True):
            draw.line([*pixels[0].tolist(), *tip.tolist()], ink, 3)


def _pixels(points: np.ndarray, intrinsics: Intrinsics) -> np.ndarray | None:
    """None if any is out of reach: a mesh's origin may even be behind the camera."""
    if not (points[:, 2] > NEAREST).all():
        return None
    pixels = project(intrinsics, points)
    return pixels if np.abs(pixels).max() < MAX_SIDE else None
