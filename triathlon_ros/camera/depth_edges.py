"""Show whether depth lies on colour: its edges should trace the outlines in the picture."""

from __future__ import annotations

import cv2
import numpy as np

# Neighbours whose depths differ by more than this share lie on different things.
STEP = 0.05
# Pixels across which a step is still seen. A sensor leaves a shadow without depth beside each.
SHADOW = 8
GREEN = (0, 255, 0)


def draw_depth_edges(color: np.ndarray, depth: np.ndarray) -> np.ndarray:
    """Marks the nearer side of each step. A hole within one surface is no step."""
    depth = cv2.resize(depth, color.shape[1::-1], interpolation=cv2.INTER_NEAREST_EXACT)
    behind = cv2.dilate(depth, np.ones((2 * SHADOW + 1,) * 2, np.uint8))
    farthest = cv2.dilate(np.where(depth > 0, depth, behind), np.ones((3, 3), np.uint8))
    picture = color.copy()
    picture[(depth > 0) & (farthest > depth * (1 + STEP))] = GREEN
    return picture
