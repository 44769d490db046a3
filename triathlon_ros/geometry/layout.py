"""How a frame is laid out: its supports, and the things that stand on them."""

from __future__ import annotations

from dataclasses import dataclass
from weakref import WeakKeyDictionary

import cv2
import numpy as np

from triathlon_ros.frames.frame import Frame, Intrinsics
from triathlon_ros.frames.observation import Observation
from triathlon_ros.frames.transforms import dot
from triathlon_ros.geometry.planes import (
    PICTURE_UP,
    Cells,
    Patch,
    axes_around,
    find_patches,
    find_supports,
    find_walls,
)
from triathlon_ros.geometry.point_cloud import PointCloud

MAX_LENGTH = 0.9  # metres, of a thing


class Layout:
    """`turns` are the clockwise quarter turns that set the picture upright."""

    def __init__(self, frame: Frame, intrinsics: Intrinsics, turns: int = 0) -> None:
        self.cloud = PointCloud(frame, intrinsics)
        cells = Cells(self.cloud)
        patches = find_patches(cells)
        self.supports: list[Patch] = find_supports(patches, turns)
        up = self.supports[0].normal if self.supports else PICTURE_UP[turns]
        self.axes = axes_around(up)
        self.height_map = height_map_of(self.cloud, cells, self.supports, find_walls(patches, up))
        # All that is neither support nor wall, cut at the steps in depth. 0 is none of it.
        is_loose = self.cloud.is_sound & ~(self.height_map.is_bare | self.height_map.is_wall)
        solid = is_loose & (cv2.blur(is_loose.view(np.uint8) * np.uint8(9), (3, 3)) > 3)
        _, self.pieces, stats, _ = cv2.connectedComponentsWithStats(
            solid.view(np.uint8), connectivity=4
        )
        self.piece_sizes = stats[:, cv2.CC_STAT_AREA]

    def support_along(self, ray: np.ndarray) -> Patch | None:
        """The first that a ray meets, for where there is no depth at all."""
        for patch in sorted(self.supports, key=lambda each: each.offset):
            slope = -float(patch.normal @ ray)
            if slope > 0.05 and patch.reach(ray * patch.offset / slope) < 1.5 * OVERHANG:
                return patch
        return None


_layouts: WeakKeyDictionary[Observation, Layout] = WeakKeyDictionary()


def layout_fault(seen: Observation) -> str:
    """Why the frame has no layout; empty if it has one."""
    return seen.depth_fault(seen.frame.whole) or seen.intrinsics_fault


def layout_of(seen: Observation) -> Layout | None:
    """Made once for an observation. None without depth and intrinsics that can be trusted."""
    if seen not in _layouts:
        if layout_fault(seen):
            return None
        _layouts[seen] = Layout(seen.cleared, seen.require_intrinsics(), seen.turns)
    return _layouts[seen]


# For each pixel of a cloud: which support it is over, and how high.

# Metres: the tallest thing, and how far one may stick out over its support's rim.
MAX_HEIGHT, OVERHANG = 0.7, 0.08
# Metres under a thing's lowest point in view: at a support's rim, and where its foot may be hidden.
MAX_GAP, MAX_STACK = 0.07, 0.3
MIN_RISE, NOISE_WIDTHS = 0.004, 3.0
PLAN = 96  # pixels a side, of a support seen from above


@dataclass(frozen=True, eq=False)
class HeightMap:
    support: np.ndarray  # the index of the highest one that the pixel is on or over; else -1
    height: np.ndarray  # over that support, in units of the least rise that noise doesn't explain
    is_bare: np.ndarray  # it shows a support, or something too flat to tell from one
    is_wall: np.ndarray
    is_raised: np.ndarray  # it is over a support, and no wall


def height_map_of(
    cloud: PointCloud, cells: Cells, supports: list[Patch], walls: list[Patch]
) -> HeightMap:
    shape = cloud.depth.shape
    owner, height = np.full(shape, -1, np.int8), np.zeros(shape, np.float32)
    # From the lowest, so that a table takes its things from the floor.
    for index in sorted(range(len(supports)), key=lambda i: -supports[i].offset):
        support = supports[index]
        warp, noise = _warp(support, cells, cloud)
        heights = support.heights(cloud.points) - warp
        rises = heights / np.maximum(cloud.depth * noise, np.float32(MIN_RISE))
        is_over = cloud.is_valid & (rises > -2.5) & (heights < MAX_HEIGHT)
        is_over &= is_within_rim(support, cloud.points)
        np.copyto(owner, index, where=is_over)
        np.copyto(height, rises, where=is_over)
    is_wall = np.zeros(shape, bool)
    for wall in walls:
        is_on = np.abs(wall.heights(cloud.points)) < 0.008 + 0.012 * cloud.depth
        is_wall |= is_on & is_within_rim(wall, cloud.points)
    is_bare = (owner >= 0) & (height <= 1)
    is_wall &= cloud.is_valid & ~is_bare
    return HeightMap(owner, height, is_bare, is_wall, (height > 1) & ~is_wall)


def _warp(support: Patch, cells: Cells, cloud: PointCloud) -> tuple[np.ndarray, np.float32]:
    """Cameras bend a plane by some millimetres. That, and the noise that is left, at 1 m."""
    x, y, one = cells.rays
    terms = np.array([one, x, y, x * x, x * y, y * y])
    own, heights = terms.take(support.cells, axis=1), support.heights(support.points)
    weights = np.ones_like(heights)
    for _ in range(2):
        weighted = own * weights
        square = np.einsum('in,jn->ij', weighted, own) + 1e-3 * np.eye(6)
        shape = np.linalg.solve(square, np.einsum('in,n->i', weighted, heights)).astype(np.float32)
        errors = np.abs(heights - np.einsum('i,in->n', shape, own)) / support.points[2]
        noise = 1.48 * np.median(errors) + 1e-6
        weights = (errors < 2 * noise).astype(np.float32)
    coarse = np.einsum('i,in->n', shape, terms)
    limit = float(cells.tolerance[support.cells].mean())
    coarse = coarse.clip(-limit, limit).reshape(cells.shape)
    return cv2.resize(coarse, cloud.size), np.float32(NOISE_WIDTHS * noise)


def is_within_rim(support: Patch, points: np.ndarray) -> np.ndarray:
    low = support.hull.min(axis=0) - 2 * OVERHANG
    scale = PLAN / float((support.hull.max(axis=0) + 2 * OVERHANG - low).max())
    corners = [np.rint((support.hull - low) * scale).astype(np.int32)]
    plan = cv2.fillPoly(np.zeros((PLAN, PLAN), np.uint8), corners, (1,))
    cv2.polylines(plan, corners, True, (1,), max(round(2 * OVERHANG * scale), 1))
    x, y = (dot(points, support.axes[i] * scale) - low[i] * scale for i in range(2))
    return cv2.remap(plan, x, y, cv2.INTER_NEAREST).view(bool)
