"""Which points of a mesh a camera can see, and from which side.

Exported faces wind either way, and an assembly has faces inside it.
"""

from __future__ import annotations

import cv2
import numpy as np
from numpy.random import default_rng

from triathlon_ros.geometry.poses import frames_along

VIEWS, PIXELS = 30, 96


def outside(points: np.ndarray, normals: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Whether each of these dense points shows from somewhere, and the normals turned that way."""
    scaled = (points / np.linalg.norm(points, axis=1).max() * (PIXELS / 2 - 1)).astype(np.float32)
    directions = default_rng(0).normal(size=(VIEWS, 3))
    front, back = np.zeros((2, len(points)))
    for axes in frames_along(directions / np.linalg.norm(directions, axis=1, keepdims=True)):
        x, y, z = axes.T.astype(np.float32) @ scaled.T
        pixels = (y + PIXELS / 2).astype(int) * PIXELS + (x + PIXELS / 2).astype(int)
        facing = normals @ axes[:, 2]
        for side in (1, -1):
            top = np.full(PIXELS**2, -PIXELS, np.float32)
            np.maximum.at(top, pixels, side * z)
            # A pixel that by chance has no point of the near side is no window.
            closed = cv2.morphologyEx(top.reshape(PIXELS, -1), cv2.MORPH_CLOSE, np.ones((2, 2)))
            shows = side * z > np.maximum(top, closed.ravel())[pixels] - 1
            front += shows * (side * facing - 0.3).clip(min=0)
            back += shows * (-side * facing - 0.3).clip(min=0)
    # A sheet or a thin wall shows from both sides. Its points then face either way, by turns.
    is_two_sided = np.minimum(front, back) > 0.5 * np.maximum(front, back)
    is_flipped = np.where(is_two_sided, np.arange(len(points)) % 2, back > front)
    return front + back > 0, np.where(is_flipped[:, None], -normals, normals)
