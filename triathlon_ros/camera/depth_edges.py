"""Show whether depth lies on colour: its edges should trace the outlines in the picture."""

from __future__ import annotations

import cv2
import numpy as np

# Neighbours whose depths differ by more than this share lie on different things.
STEP = 0.05
GREEN = (0, 255, 0)


def draw_depth_edges(color: np.ndarray, depth: np.ndarray) -> np.ndarray:
    """Marks the nearer side of each step. The rim of a hole is no step: it follows no outline."""
    depth = cv2.resize(depth, color.shape[1::-1], interpolation=cv2.INTER_NEAREST_EXACT)
    farthest = cv2.dilate(depth, np.ones((3, 3), np.uint8))
    picture = color.copy()
    picture[(depth > 0) & (farthest > depth * (1 + STEP))] = GREEN
    return picture
