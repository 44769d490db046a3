"""Things without their backgrounds, and new crops of them as a robot's camera would give."""

from __future__ import annotations

import math

import cv2
import numpy as np
from numpy.random import Generator

from triathlon_ros.frames.crop import OUTSIDE_COLOR
from triathlon_ros.frames.frame import Frame, Intrinsics
from triathlon_ros.frames.inputs import InputSpec
from triathlon_ros.frames.transforms import about_axis
from triathlon_ros.rendering.mesh import Light, Mesh, Placement, looking_from, render
from triathlon_ros.rendering.textures import drawing

SPEC = InputSpec((96, 96), crop='square', context=1.15)
SIDE, RENDERED_SIDE = SPEC.size[0], 80
TUMBLED_SHARE = 0.12

Cutout = np.ndarray  # RGBA, and black where it is clear


def rendered(mesh: Mesh, rng: Generator) -> Cutout:
    rotation = looking_from(rng.uniform(0, 7), rng.uniform(0.25, 1.35))
    if rng.random() < TUMBLED_SHARE:
        rotation = rotation @ about_axis((1, 0, 0), rng.uniform(0, 7))
    placement = Placement(mesh, rotation, np.array([0, 0, mesh.radius * rng.uniform(4, 12)]))
    box = placement.box(Intrinsics(1, 1, -0.5, -0.5))
    focal = (RENDERED_SIDE - 3) / max(box.width, box.height)
    intrinsics = Intrinsics(focal, focal, 1 - focal * box.x, 1 - focal * box.y)
    size = math.ceil(focal * box.height) + 3, math.ceil(focal * box.width) + 3, 3
    frame, mask = render(
        Frame(np.zeros(size, np.uint8), None, intrinsics), placement, Light.random(rng)
    )
    return np.dstack([frame.color, mask * np.uint8(255)]) if mask.any() else rendered(mesh, rng)


def off_white(photo: np.ndarray) -> Cutout | None:
    """The thing in a shop's photo; None if it isn't on white."""
    is_white = np.pad(photo.min(axis=2) > 238, 1, constant_values=True).astype(np.uint8)
    if np.mean([is_white[[1, -2]].mean(), is_white[:, [1, -2]].mean()]) < 0.85:
        return None
    _, parts = cv2.connectedComponents(is_white, connectivity=4)
    is_clear = (parts == parts[0, 0])[1:-1, 1:-1]
    if photo[~is_clear].sum() < 170 * 3 * np.count_nonzero(~is_clear):
        is_clear = is_white[1:-1, 1:-1] > 0  # White inside a dark thing is a hole.
    mask = cv2.erode((~is_clear).astype(np.uint8), np.ones((2, 2), np.uint8))
    if mask.mean() < 0.02:
        return None
    x, y, width, height = cv2.boundingRect(mask)
    cutout = np.dstack([photo * mask[..., None], mask * 255])[y : y + height, x : x + width]
    scale = min(SIDE / max(width, height), 1)
    size = math.ceil(width * scale), math.ceil(height * scale)
    return cv2.resize(cutout, size, interpolation=cv2.INTER_AREA)


def staged(
    cutout: Cutout, others: list[Cutout], walls: list[np.ndarray], rng: Generator
) -> np.ndarray:
    """On a table or before a wall, among other things, and perhaps partly hidden. In 0..1."""

    def neighbour() -> np.ndarray:
        angle, size = rng.uniform(0, 7), rng.uniform(0.5, 1.3)
        away = (0.3 + 0.35 * size + rng.uniform(0, 0.2)) * np.array([np.cos(angle), np.sin(angle)])
        return _placed(others[rng.integers(len(others))], size, away, rng)

    picture = _ground(walls, rng)
    layers = [neighbour() for _ in range(rng.choice(4, p=(0.45, 0.3, 0.15, 0.1)))]
    size = math.exp(rng.normal(0, 0.08)) / SPEC.context
    layers.append(_placed(cutout, size, rng.normal(0, 0.03, 2), rng))
    layers += [neighbour() for _ in range(rng.random() < 0.25)]
    for layer in layers:
        shadow = np.roll(cv2.blur(layer[..., 3], (9, 9)), rng.integers(-2, 6, 2), (0, 1))
        clear = (1 - layer[..., 3]) * (1 - shadow * rng.uniform(0, 0.6))
        picture = picture * clear[..., None] + layer[..., :3]
    picture = photographed(picture, rng)
    if rng.random() < 0.08:
        np.rot90(picture, int(rng.integers(4)))[: rng.integers(4, 30)] = np.divide(
            OUTSIDE_COLOR, 255
        )
    return picture


def reframed(photo: np.ndarray, rng: Generator) -> np.ndarray:
    """A photo as a box in a larger picture, or as a whole image, which has nothing around it."""
    size = rng.uniform(0.85, 1.25) / SPEC.context
    height, width = photo.shape[:2]
    turn = rng.normal(0, 8) * (rng.random() < 0.5) + 90 * rng.integers(4) * (rng.random() < 0.1)
    matrix = cv2.getRotationMatrix2D((width / 2, height / 2), turn, size * SIDE / max(photo.shape))
    matrix[:, 2] += SIDE * rng.normal(0.5, 0.03, 2) - (width / 2, height / 2)
    border = cv2.BORDER_CONSTANT if rng.random() < 0.6 else cv2.BORDER_REFLECT
    picture = cv2.warpAffine(photo, matrix, SPEC.size, borderMode=border, borderValue=OUTSIDE_COLOR)
    return photographed(picture[:, :: rng.choice([-1, 1])] / np.float32(255), rng, 0.5)


def photographed(picture: np.ndarray, rng: Generator, strength: float = 1.0) -> np.ndarray:
    gain = np.exp(strength * (rng.normal(0, 0.27) + rng.normal(0, 0.06, 3)))
    saturation = 1 + strength * rng.uniform(-0.25, 0.2)
    mixing = gain[:, None] * (saturation * np.eye(3) + (1 - saturation) / 3)
    picture = cv2.transform(picture, np.column_stack([mixing, np.full(3, rng.uniform(0, 0.05))]))
    picture = picture.clip(1e-4, 1) ** np.float32(math.exp(strength * rng.normal(0, 0.15)))
    side = round(SIDE * 0.3 ** (rng.random() * strength))  # A far thing has few pixels.
    small = cv2.resize(picture, (side, side), interpolation=cv2.INTER_AREA)
    small += rng.standard_normal(small.shape, np.float32) * np.float32(0.03 * rng.random() ** 2)
    small = cv2.GaussianBlur(small, (3, 3), rng.uniform(0.2, 0.9))
    return cv2.resize(small, SPEC.size).clip(0, 1)


def _placed(cutout: Cutout, size: float, offset: np.ndarray, rng: Generator) -> np.ndarray:
    """Turned and slanted. Its box's longer side and its offset are shares of the picture's side."""
    angle = rng.uniform(0, 7) if rng.random() < 0.4 else rng.normal(0, 0.2)
    turn = about_axis((0, 0, 1), angle)[:2, :2] * (rng.choice([-1, 1]), 1)
    linear = rng.normal(np.eye(2), 0.08) @ turn
    corners = cv2.findNonZero(cutout[..., 3]).reshape(-1, 2)[::3] @ linear.T
    low, high = np.array([(each.min(), each.max() + 1) for each in corners.T]).T
    scale = size * SIDE / (high - low).max()
    matrix = np.column_stack([scale * linear, SIDE * (0.5 + offset) - scale * (low + high - 1) / 2])
    return cv2.warpAffine(cutout, matrix, SPEC.size) * np.float32(1 / 255)


def _ground(walls: list[np.ndarray], rng: Generator) -> np.ndarray:
    wall = drawing(rng) if rng.random() < 0.2 else walls[rng.integers(len(walls))]
    side = int(min(wall.shape[:2]) * rng.uniform(0.15, 0.8))
    top, left = rng.integers(np.subtract(wall.shape[:2], side))
    ground = cv2.resize(wall[top : top + side, left : left + side], SPEC.size) / np.float32(255)
    if rng.random() < 0.6:
        tint = rng.uniform(0.1, 0.95) * np.exp(rng.normal(0, 0.25 * rng.random(), 3))
        tint = ground[0, 0] if rng.random() < 0.5 else tint
        grain = rng.normal(1, 0.1 * rng.random() ** 2, (*rng.integers(2, 40, 2), 1))
        edge = rng.integers(SIDE // 2) * (rng.random() < 0.3)
        ground[edge:] = cv2.resize((grain * tint).astype(np.float32), SPEC.size)[edge:]
    return ground
