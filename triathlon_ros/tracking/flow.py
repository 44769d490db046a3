"""How the camera and the things before it have moved between two frames, by optical flow."""

from __future__ import annotations

from functools import cached_property

import cv2
import numpy as np

from triathlon_ros.frames.frame import Box, Frame, Intrinsics
from triathlon_ros.frames.intrinsics import intrinsics_fault, project, undistorted
from triathlon_ros.frames.transforms import RigidTransform

WIDTH = 320  # of the picture that the flow is measured in
WINDOW, LEVELS = (11, 11), 3
MIN_TEXTURE, MAX_MISMATCH = 2e-4, 20  # as OpenCV measures them
MIN_POINTS = 8
# A point within so many pixels of the camera's motion is taken to be still.
INLIER_PIXELS = 1.5


def _grid(across: int, down: int) -> np.ndarray:
    """In shares of a box's sides."""
    steps = ((np.arange(count) + 0.5) / count for count in (across, down))
    return np.dstack(np.meshgrid(*steps)).reshape(-1, 2)


EVERYWHERE, MIDDLE = _grid(10, 8), 0.15 + 0.7 * _grid(4, 4)


class FlowFrame:
    """A frame, with typical intrinsics and a typical distance in place of any that it lacks."""

    def __init__(self, frame: Frame) -> None:
        (width, height), intrinsics = frame.size, frame.intrinsics
        if intrinsics is None or intrinsics_fault(intrinsics, frame.size):
            intrinsics = Intrinsics(width, width, width / 2, height / 2)
        self.frame, self.intrinsics, self.scale = frame, intrinsics, min(WIDTH / max(frame.size), 1)

    @cached_property
    def grey(self) -> np.ndarray:
        size = [max(round(side * self.scale), 1) for side in self.frame.size]
        grey = cv2.cvtColor(self.frame.color, cv2.COLOR_RGB2GRAY)
        return cv2.resize(grey, size, interpolation=cv2.INTER_AREA)

    @cached_property
    def distance(self) -> float:
        depths = self.depths_at(EVERYWHERE * self.frame.size)
        return float(np.median(depths[depths > 0])) if depths.any() else 1.0

    def depths_at(self, pixels: np.ndarray) -> np.ndarray:
        if (depth := self.frame.depth) is None:
            return np.zeros(len(pixels))
        size = np.array(depth.shape[::-1])
        columns, rows = (pixels * size / self.frame.size).clip(0, size - 1).astype(int).T
        return depth[rows, columns]

    def rays(self, pixels: np.ndarray) -> np.ndarray:
        return np.column_stack([undistorted(self.intrinsics, pixels), np.ones(len(pixels))])


class Flow:
    def __init__(self, before: FlowFrame, now: FlowFrame, seconds: float) -> None:
        self.before, self.now, self.seconds = before, now, seconds

    @cached_property
    def camera(self) -> RigidTransform:
        """It takes whatever stands still from the last frame's axes to this one's."""
        starts, ends = self._matches(EVERYWHERE * self.before.frame.size)
        depths = self.before.depths_at(starts)
        if np.count_nonzero(depths) < MIN_POINTS:
            depths = np.full(len(starts), self.before.distance)
        starts, ends, depths = (each[depths > 0] for each in (starts, ends, depths))
        if len(starts) < MIN_POINTS:
            return RigidTransform.of()
        limit = INLIER_PIXELS / self.now.scale
        is_still = cv2.estimateAffine2D(starts, ends, ransacReprojThreshold=limit, maxIters=50)[1]
        if np.count_nonzero(is_still) < MIN_POINTS:
            return RigidTransform.of()
        still = np.flatnonzero(is_still)
        points = self.before.rays(starts[still]) * depths[still, None]
        seen = np.ascontiguousarray(self.now.rays(ends[still])[:, :2])
        rotation, shift = cv2.solvePnPRefineLM(
            points, seen, np.eye(3), np.zeros(4), np.zeros((3, 1)), np.zeros((3, 1))
        )
        return RigidTransform(cv2.Rodrigues(rotation)[0], shift.ravel())

    def own_shift(self, box: Box, distance: float, reach: float) -> np.ndarray | None:
        """Metres that the thing in the box has moved across the view, beyond the camera's motion.

        Its points lie within `reach` of `distance`. None if it shows too little to tell.
        """
        pixels = (box.x, box.y) + MIDDLE * (box.width, box.height)
        depths = self.before.depths_at(pixels)
        starts, ends = self._matches(pixels[(depths == 0) | (np.abs(depths - distance) < reach)])
        still = self.camera(self.before.rays(starts) * distance) if len(starts) > 2 else None
        if still is None or (still[:, 2] <= 0).any():
            return None
        pixels = np.median(ends - project(self.now.intrinsics, still), axis=0)
        return np.append(pixels * distance / (self.now.intrinsics.fx, self.now.intrinsics.fy), 0)

    def _matches(self, pixels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Those that are found again, and where."""
        if not len(pixels):
            return pixels, pixels
        starts = (pixels * self.now.scale).astype(np.float32)
        ends, is_found, mismatch = cv2.calcOpticalFlowPyrLK(
            *(self.before.grey, self.now.grey, starts, starts.copy()),
            winSize=WINDOW,
            maxLevel=LEVELS,
            criteria=(cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 10, 0.03),
            minEigThreshold=MIN_TEXTURE,
        )
        kept = (is_found.ravel() > 0) & (mismatch.ravel() < MAX_MISMATCH)
        return pixels[kept], ends[kept].astype(float) / self.now.scale
