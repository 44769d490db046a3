"""The outline of a surface at a pose, to draw."""

from __future__ import annotations

import cv2
import numpy as np

from triathlon_ros.frames.frame import Intrinsics, Point
from triathlon_ros.frames.lens import project
from triathlon_ros.geometry.surface import Surface

# Of the mask that is traced. The points lie about two of its pixels apart.
SIDE, GAP = 160, 7


def outline(
    surface: Surface, rotation: np.ndarray, origin: Point | np.ndarray, lens: Intrinsics
) -> list[np.ndarray]:
    """Closed polygons, each N x 2 whole pixels, as `cv2.polylines` takes them."""
    points = np.einsum('ij,nj->ni', rotation, surface.points) + origin
    pixels = project(lens, points[points[:, 2] > 1e-3])
    if len(pixels) < 3:
        return []
    scale = SIDE / max(np.ptp(pixels, axis=0).max(), 1)
    corner = pixels.min(axis=0) - GAP / scale
    columns, rows = np.rint((pixels - corner) * scale).astype(int).T
    mask = np.zeros((SIDE + 2 * GAP + 1,) * 2, np.uint8)
    mask[rows, columns] = 1
    closed = cv2.morphologyEx(mask, cv2.MORPH_CLOSE, np.ones((GAP, GAP), np.uint8))
    contours, _ = cv2.findContours(closed, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    smooth = (cv2.approxPolyDP(contour, 1.0, closed=True)[:, 0] for contour in contours)
    return [np.rint(each / scale + corner).astype(np.int32) for each in smooth if len(each) > 2]
