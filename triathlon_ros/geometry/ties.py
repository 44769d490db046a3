"""Poses that would give the same picture, such as a box whose only label may face down or away.

Noise still favours one of them, and must not be taken for evidence.
"""

from __future__ import annotations

import numpy as np

from triathlon_ros.geometry.poses import Poses
from triathlon_ros.geometry.surface import EVENLY_SPREAD, Surface, length
from triathlon_ros.geometry.view import View

# The shares of points at which two poses may differ: by the view's tolerance; by a step in RGB.
MAX_MOVED, MAX_RECOLORED, COLOR_STEP = 0.006, 0.025, 40
MAX_ABSENT = 0.003  # of the surface


def are_tied(poses: Poses, surface: Surface, view: View) -> np.ndarray:
    """For each pose, whether nothing in view could tell it from the first."""
    offset, _, index = surface.offsets(poses.to_surface(view.cloud))
    distance = length(offset) / view.tolerance
    is_on = np.minimum(distance, distance[0]) < 1
    differs = np.abs(distance - distance[0]) > 1
    is_tied = (differs & is_on).sum(axis=1) <= MAX_MOVED * is_on.sum(axis=1)
    if surface.colors.size:
        colors = surface.colors.T[:, index].astype(np.float32)
        differs = length(colors - colors[:, :1]) > COLOR_STEP
        is_tied &= (differs & is_on).sum(axis=1) <= MAX_RECOLORED * is_on.sum(axis=1)

    # A part on which no point was measured may still stand where there is clearly nothing.
    placed = poses.to_view(surface.planes[:3, :EVENLY_SPREAD])
    is_absent = view.clear_until(3).take(view.pixels_of(placed)) - placed[2] > 3 * view.tolerance
    absent = np.mean(is_absent | (view.heights(placed) < -3 * view.tolerance), axis=1)
    return is_tied & (absent - absent[0] < MAX_ABSENT)
