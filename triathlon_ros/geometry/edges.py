"""Lay a picture's edges onto its depth's. Cameras leave the two a few pixels apart."""

from __future__ import annotations

import cv2
import numpy as np

# Pixels; and the share of the match that a shift must gain for each of its pixels squared.
MAX_SHIFT, RELUCTANCE = 3, 0.004
_SQUARE = np.ones((3, 3), np.uint8)


def registered(color: np.ndarray, depth: np.ndarray, least_step: float) -> np.ndarray:
    """The picture, shifted. `least_step` is the metres between neighbours that make an edge."""
    filled = np.where(depth > 0, depth, cv2.dilate(depth, _SQUARE, iterations=2))
    is_step = cv2.morphologyEx(filled, cv2.MORPH_GRADIENT, _SQUARE) > least_step
    steps = (is_step & (cv2.erode(filled, _SQUARE) > 0))[MAX_SHIFT:-MAX_SHIFT, MAX_SHIFT:-MAX_SHIFT]
    if not steps.any():
        return color
    red, green, blue = cv2.split(cv2.morphologyEx(color, cv2.MORPH_GRADIENT, _SQUARE))
    edges = np.sqrt(red.astype(np.float32) + green + blue + 1)
    match = cv2.matchTemplate(edges, steps.astype(np.float32), cv2.TM_CCORR)
    down, across = np.indices(match.shape) - MAX_SHIFT
    best = np.argmax(match * (1 - RELUCTANCE * (down**2 + across**2)))
    return np.roll(color, (-down.flat[best], -across.flat[best]), axis=(0, 1))
