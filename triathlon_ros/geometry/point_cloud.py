"""A whole frame as points, shrunk so that the work doesn't grow with the image."""

from __future__ import annotations

import math
from functools import cached_property

import cv2
import numpy as np

from triathlon_ros.frames.crop import span
from triathlon_ros.frames.frame import Box, Frame, Intrinsics
from triathlon_ros.frames.intrinsics import project, rays

PIXELS = 320 * 240
SQUARE = np.ones((3, 3), np.uint8)
_LOGARITHMS = np.log(np.arange(16, 272, dtype=np.float32))  # The tint of black is only noise.
Window = tuple[slice, slice]  # rows and columns of a cloud


class PointCloud:
    """Vectors lie along the first axis. A pixel without depth has the point zero."""

    def __init__(self, frame: Frame, intrinsics: Intrinsics) -> None:
        assert frame.depth is not None
        self._color, self.frame_size = frame.color, frame.size
        shrink = min(math.sqrt(PIXELS / math.prod(frame.size)), 1)
        self.size = max(round(frame.size[0] * shrink), 1), max(round(frame.size[1] * shrink), 1)
        self.scale = self.size[0] / frame.size[0], self.size[1] / frame.size[1]
        self.intrinsics = intrinsics.scaled(*self.scale)
        self.depth = cv2.resize(frame.depth, self.size, interpolation=cv2.INTER_NEAREST_EXACT)
        self.is_valid = self.depth > 0
        self.rays = np.ones((3, *self.depth.shape), np.float32)
        self.rays[:2] = rays(self.intrinsics, self.size).transpose(2, 0, 1)
        self.points = self.rays * self.depth

    @cached_property
    def color(self) -> np.ndarray:
        return cv2.resize(self._color, self.size)

    @cached_property
    def shades(self) -> np.ndarray:
        """The logarithm of brightness, and two axes of tint that shadow leaves alone."""
        red, green, blue = (cv2.LUT(each, _LOGARITHMS) for each in cv2.split(self.color))
        return np.array([green, red - green, green - blue])

    @cached_property
    def is_sound(self) -> np.ndarray:
        """It has depth, and is not just behind a step, where readings trail off into the air."""
        nearest = cv2.erode(self.depth + np.float32(1e3) * ~self.is_valid, SQUARE)
        step = np.float32(0.006) + self.depth * np.float32(0.008 + 3 / self.intrinsics.fx)
        return self.is_valid & (self.depth - nearest < step)

    def pixels_of(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Rows and columns, which may lie outside."""
        ahead = points.copy()
        np.maximum(ahead[2], 0.01, out=ahead[2])
        columns, rows = np.rint(project(self.intrinsics, ahead.T).T).astype(int)
        return rows, columns

    def window(self, box: Box, margin: int = 0) -> Window:
        """The pixels, one at least, under a box of the frame and `margin` around it."""
        (width, height), inner = self.size, box.scaled(*self.scale)
        rows = span(inner.y, inner.height, height, margin)
        return rows, span(inner.x, inner.width, width, margin)

    def in_frame(self, x: int, y: int, width: int, height: int) -> Box:
        """The frame's whole pixels under this rectangle of the cloud."""
        box = Box(x, y, width, height).scaled(1 / self.scale[0], 1 / self.scale[1])
        return box.clipped(*self.frame_size)


def overlap_of(one: Window, other: Window) -> Window | None:
    rows, columns = (
        slice(max(a.start, b.start), min(a.stop, b.stop)) for a, b in zip(one, other, strict=True)
    )
    return (rows, columns) if rows.start < rows.stop and columns.start < columns.stop else None


def within(inner: Window, outer: Window) -> Window:
    rows, columns = (
        slice(a.start - b.start, a.stop - b.start) for a, b in zip(inner, outer, strict=True)
    )
    return rows, columns


def turned(axes: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    """In the axes that are these rows."""
    return np.einsum('ij,jn->in', axes, vectors)
