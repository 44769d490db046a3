"""The flat patches of a cloud, whichever way they face."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np
from numpy.random import default_rng

from triathlon_ros.frames.transforms import dot, length
from triathlon_ros.geometry.point_cloud import PointCloud
from triathlon_ros.tasks.answer import Plane
from triathlon_ros.tasks.object_model import cross

STRIDE = 4  # cloud pixels to a cell
SEEDS, VOTERS, MAX_PATCHES = 120, 800, 8
MIN_CELLS, MIN_PIECE = 40, 8
# The sine of the angle at which a plane is seen. Any line in the picture is one seen edge on.
MIN_GLANCE = 0.08
MIN_COSINE = 0.87  # between a cell's normal and its plane's


class Cells:
    """A coarse grid of a cloud's points, with normals. Each array is flat."""

    def __init__(self, cloud: PointCloud, is_left_out: np.ndarray | None = None) -> None:
        grid = np.s_[..., ::STRIDE, ::STRIDE]
        self.shape = cloud.depth[grid].shape
        self.rays = cloud.rays[grid].reshape(3, -1)
        self.points = cloud.points[grid].reshape(3, -1)
        # A plane's inverse depth is linear in the picture, so smoothing leaves it a plane.
        valid = cloud.is_valid.astype(np.float32)
        total, count = (
            cv2.blur(each, (5, 5))[grid] for each in (valid / (cloud.depth + 1e-6), valid)
        )
        smooth = cloud.rays[grid] * (count / np.maximum(total, 1e-6))
        across, down = (
            np.array(
                [cv2.Sobel(each, -1, *axis, borderType=cv2.BORDER_REPLICATE) for each in smooth]
            )
            for axis in ((1, 0), (0, 1))
        )
        normals = cross(down, across).reshape(3, -1)
        self.normals = normals / (length(normals) + np.float32(1e-12))
        depth = self.points[2]
        self.is_valid = depth > 0
        if is_left_out is not None:
            self.is_valid &= ~is_left_out[grid].ravel()
        self.tolerance = 0.004 + 0.003 * depth + 0.002 * depth * depth
        self.pixel_area = (STRIDE * depth) ** 2 / (cloud.intrinsics.fx * cloud.intrinsics.fy)


@dataclass(frozen=True, eq=False)
class Patch:
    normal: np.ndarray  # to the camera's side
    offset: float  # the camera's height above it
    cells: np.ndarray  # indices
    points: np.ndarray
    area: float  # square metres in view
    share: float  # of the picture

    def heights(self, points: np.ndarray) -> np.ndarray:
        return dot(points, self.normal) + np.float32(self.offset)

    @cached_property
    def axes(self) -> np.ndarray:
        """Rows: two directions in it, and the normal."""
        return axes_around(self.normal)

    def flat(self, points: np.ndarray) -> np.ndarray:
        """N x 2: where the points lie over it, from the camera's foot."""
        return np.stack([dot(points, self.axes[0]), dot(points, self.axes[1])], axis=-1)

    @cached_property
    def hull(self) -> np.ndarray:
        return cv2.convexHull(self.flat(self.points))[:, 0]

    @cached_property
    def sides(self) -> list[float]:
        """The shorter and the longer, in metres."""
        return sorted(cv2.minAreaRect(self.hull)[1])

    def reach(self, point: np.ndarray) -> float:
        """How far outside its rim a point lies, seen from above; negative inside."""
        return -cv2.pointPolygonTest(self.hull, self.flat(point).tolist(), True)

    @cached_property
    def middle(self) -> np.ndarray:
        middle = self.points.mean(axis=1)
        return middle - self.normal * self.heights(middle)

    @cached_property
    def plane(self) -> Plane:
        return Plane(tuple(self.middle.tolist()), tuple(self.normal.tolist()))


def axes_around(up: np.ndarray) -> np.ndarray:
    first = cross(np.eye(3, dtype=np.float32)[np.abs(up).argmin()], up)
    first /= length(first)
    return np.array([first, cross(up, first), up])


def find_patches(cells: Cells) -> list[Patch]:
    """Largest first, roughly. Each cell proposes its own plane, and the others vote."""
    free = cells.is_valid.copy()
    patches: list[Patch] = []
    rng = default_rng(0)
    # The second round spends its seeds on what the large planes have left.
    for _ in range(2):
        voters = rng.permutation(np.flatnonzero(free))[:VOTERS]
        if len(voters) < MIN_CELLS:
            break
        points, normals = cells.points[:, voters], cells.normals[:, voters]
        seeds = normals[:, :SEEDS, None]
        offsets = -dot(seeds[..., 0], points[:, :SEEDS])
        is_near = np.abs(dot(seeds, points) + offsets[:, None]) < 1.5 * cells.tolerance[voters]
        votes = is_near & (dot(seeds, normals) > MIN_COSINE)
        least = 0.5 * MIN_CELLS * len(voters) / np.count_nonzero(free)
        for _ in range(MAX_PATCHES // 2 + 1):
            votes &= free[voters]
            counts = np.count_nonzero(votes, axis=1)
            if counts.max() < max(least, 4):
                break
            chosen = votes[counts.argmax()].copy()
            if patch := _grown(cells, free, voters[chosen]):
                patches.append(patch)
                free &= np.abs(patch.heights(cells.points)) > np.where(
                    dot(cells.normals, patch.normal) > MIN_COSINE, cells.tolerance, -1
                )
            votes &= ~chosen
    return patches


def _grown(cells: Cells, free: np.ndarray, members: np.ndarray) -> Patch | None:
    for least in (MIN_CELLS / 2, MIN_CELLS, MIN_CELLS):
        normal, offset = _fitted(cells.points.take(members, axis=1))
        is_on = free & (np.abs(dot(cells.points, normal) + offset) < cells.tolerance)
        is_on &= dot(cells.normals, normal) > MIN_COSINE
        before, members = len(members), np.flatnonzero(is_on)
        if len(members) < least:
            return None
        if abs(len(members) - before) < 0.05 * before:
            break
    # Any plane cuts through something far away; those scraps must not stretch it.
    _, pieces = cv2.connectedComponents(is_on.reshape(cells.shape).view(np.uint8))
    pieces = pieces.ravel()[members]
    sizes = np.bincount(pieces)
    members = members[sizes[pieces] >= max(MIN_PIECE, sizes.max() / 30)]
    if len(members) < MIN_CELLS:
        return None
    points = cells.points.take(members, axis=1)
    normal, offset = _fitted(points)
    if offset < MIN_GLANCE * points[2].mean():
        return None
    area = float(np.sum(cells.pixel_area[members] * points[2])) / offset
    return Patch(normal, offset, members, points, area, len(members) / len(free))


def _fitted(points: np.ndarray) -> tuple[np.ndarray, float]:
    middle = points.sum(axis=1) / np.float32(points.shape[1])
    spread = points - middle[:, None]
    normal = np.linalg.eigh(np.einsum('in,jn->ij', spread, spread))[1][:, 0]
    offset = -float(normal @ middle)
    return (normal, offset) if offset > 0 else (-normal, -offset)


# Which of a frame's flat patches things can stand on: tables, shelves and floors.

# Up in the camera's frame, for each count of quarter turns that sets the picture upright.
PICTURE_UP = np.array([[0, -1, 0], [-1, 0, 0], [0, 1, 0], [1, 0, 0]], np.float32)
PARALLEL, ACROSS = math.cos(math.radians(12)), math.sin(math.radians(20))
# How much more a patch is believed to be level for facing up in the picture, as a logarithm.
UPRIGHT_BIAS = 1.6
# Square metres. Below it, a patch may well be the side of a thing, unless it fills such a
# share of the picture.
SURE_AREA, CLOSE_UP = 0.15, 0.3
# Metres. A patch that doesn't face up in the picture is level only if the camera looks down on it
# from nearby, as from a wrist.
MAX_OVERHEAD, MIN_FACING_UP, MIN_LOOKING_DOWN = 1.8, 0.35, 0.45
MAX_FACING_DOWN = 0.7  # Beyond it, a small patch is a tote's far wall, and no floor upside down.
# Metres. A level patch shorter than the first, and less than the second over a support, is a lid.
MAX_LID, MAX_LID_HEIGHT = 0.55, 0.4
MIN_SUPPORT, MIN_WALL, MAX_ROW = 0.2, 0.7, (0.4, 1.2)


def find_supports(
    patches: list[Patch],
    turns: int,
    overhead_area: float = SURE_AREA / 2,
    favour: Callable[[list[Patch]], float] = lambda level: 1,
) -> list[Patch]:
    """The one that fills most of the picture comes first. From above, one needs that area.

    `favour` multiplies the belief that some parallel patches are the level ones.
    """
    candidates = [each for each in patches if _may_be_level(each, PICTURE_UP[turns], overhead_area)]
    if not candidates:
        return []

    def parallel(patch: Patch) -> list[Patch]:
        return [each for each in patches if each.normal @ patch.normal > PARALLEL]

    def belief(patch: Patch) -> float:
        seen = sum(
            each.share * min(each.area / SURE_AREA + each.share, 1) for each in parallel(patch)
        )
        bias = math.exp(UPRIGHT_BIAS * float(patch.normal @ PICTURE_UP[turns]))
        return math.sqrt(seen) * bias * favour(parallel(patch))

    level = sorted(parallel(max(candidates, key=belief)), key=lambda each: -len(each.cells))
    return [
        patch
        for patch in level
        if patch.sides[1] > MIN_SUPPORT or patch is level[0]
        if not any(_lies_on(patch, other) for other in level if other is not patch)
    ]


def find_walls(patches: list[Patch], up: np.ndarray) -> list[Patch]:
    """The upright patches that are too large for the side of a thing, or of a row of things."""
    upright = [each for each in patches if abs(each.normal @ up) < ACROSS and each.area > SURE_AREA]
    return [
        each
        for each in upright
        if each.sides[1] > (MIN_WALL if each.sides[0] > MAX_ROW[0] else MAX_ROW[1])
    ]


def _may_be_level(patch: Patch, picture_up: np.ndarray, overhead_area: float) -> bool:
    area = patch.area if patch.share < CLOSE_UP else math.inf
    facing_up = patch.normal @ picture_up
    if facing_up > MIN_FACING_UP and area >= SURE_AREA / 5:
        return True
    if facing_up < -MAX_FACING_DOWN and area < SURE_AREA / 2:
        return False
    is_overhead = patch.offset < MAX_OVERHEAD and -patch.normal[2] > MIN_LOOKING_DOWN
    return is_overhead and area >= overhead_area


def _lies_on(patch: Patch, other: Patch) -> bool:
    """Whether it is the top of a thing on the other, or a warped part of the other itself."""
    height = float(other.heights(patch.middle))
    if abs(height) < 0.02 + 0.01 * patch.middle[2]:
        return len(patch.cells) < len(other.cells) and other.reach(patch.middle) < 0.1
    # The tops of several things of one height make a long patch with little area.
    is_small = (
        patch.sides[1] < MAX_LID or patch.area < 0.25 * math.prod(patch.sides) or height < 0.08
    )
    is_over = 0 < height < MAX_LID_HEIGHT and other.reach(patch.middle) < 0.05
    return is_over and is_small and patch.area < 2 * other.area
