"""Redraw a depth image as the colour camera would have seen it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from triathlon_ros.errors import BadInput
from triathlon_ros.frames.frame import Intrinsics
from triathlon_ros.frames.lens import rays
from triathlon_ros.frames.rotations import from_quaternion

MAX_BASELINE = 1.0


@dataclass(frozen=True, eq=False)
class Transform:
    """Takes points from the depth camera's optical frame to the colour camera's."""

    rotation: np.ndarray
    translation: np.ndarray

    @classmethod
    def from_values(cls, values: Sequence[float]) -> Transform:
        if (
            len(values) != 7
            or not math.hypot(*values[:3]) <= MAX_BASELINE
            or not math.isclose(math.hypot(*values[3:]), 1, abs_tol=0.01)
        ):
            raise BadInput(
                f'depth_to_color must be x y z in metres (within {MAX_BASELINE:g} m) and then '
                f'a unit quaternion x y z w, not {list(values)}'
            )
        return cls(from_quaternion(np.array(values[3:])), np.array(values[:3], float))


def register(
    depth: np.ndarray,
    depth_camera: Intrinsics,
    transform: Transform,
    color_camera: Intrinsics,
    color_size: tuple[int, int],
) -> np.ndarray:
    """Depth over colour's field of view, bent as colour's lens bends it."""
    # A grid finer than the depth camera's would be left with gaps between the points.
    scale = min(0.95 * depth_camera.fx / color_camera.fx, 0.95 * depth_camera.fy / color_camera.fy)
    width, height = (max(round(side * min(scale, 1)), 1) for side in color_size)
    target = color_camera.scaled(width / color_size[0], height / color_size[1])

    has_reading = np.isfinite(depth) & (depth > 0)
    directions, distance = rays(depth_camera, depth.shape[::-1]), depth[has_reading]
    across, down = directions[..., 0][has_reading], directions[..., 1][has_reading]
    warp, shift = target.matrix() @ transform.rotation, target.matrix() @ transform.translation
    x, y, z = (
        (a * across + b * down + c) * distance + offset
        for (a, b, c), offset in zip(warp, shift, strict=True)
    )
    with np.errstate(all='ignore'):
        u, v = np.rint(x / z), np.rint(y / z)
    seen = (z > 0) & (u >= 0) & (u < width) & (v >= 0) & (v < height)
    nearest = np.full(height * width, np.inf, np.float32)
    np.minimum.at(nearest, (v[seen] * width + u[seen]).astype(int), z[seen].astype(np.float32))
    straight = np.where(np.isfinite(nearest), nearest, np.float32(0)).reshape(height, width)
    if not target.distortion:
        return straight
    sources = cv2.transform(rays(target, (width, height)), target.matrix()[:2])
    return cv2.remap(straight, sources[..., 0], sources[..., 1], cv2.INTER_NEAREST)
