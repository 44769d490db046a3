"""A whole frame, as the search for object models reads it."""

from __future__ import annotations

from functools import lru_cache

import cv2
import numpy as np

from triathlon_ros.frames.frame import Intrinsics
from triathlon_ros.frames.intrinsics import rays, source_pixels
from triathlon_ros.frames.transforms import dot, length
from triathlon_ros.geometry.layout import Layout
from triathlon_ros.geometry.planes import MIN_WALL
from triathlon_ros.geometry.point_cloud import SQUARE
from triathlon_ros.pose.box_view import leeway
from triathlon_ros.pose.hypotheses import Poses
from triathlon_ros.tasks.object_model import ObjectModel, cross, shades_of

# How fast normals must turn towards each other, over four pixels, to part two faces.
CREASE = 0.5
MAX_SHARPER = 1.75  # than a frame of 640x480
MAX_SLOPE = 2.5  # of a ray against the optical axis
# Metres to which the search's weights were fitted, and the log odds that it costs farther off for
# the tolerance to grow by a diameter.
FITTED_RANGE, COARSENESS = 1.4, 100


class FrameView:
    """Each array has a value or a vector for every pixel of the layout's cloud, row after row.

    A face is a piece of what stands that no step or hollow crease cuts. Most are of one thing.
    `largest` is the diameter of what is sought: a smaller plane may be a side of it.
    """

    def __init__(self, layout: Layout, largest: float) -> None:
        cloud, height_map = layout.cloud, layout.height_map
        self.focal, self.size = cloud.intrinsics.fx, cloud.size
        # A fit reads the frame itself, so it can tell more of a small thing in a larger one.
        self.sharpness = self.focal * min(max(0.5 / cloud.scale[0], 1), MAX_SHARPER)
        self._pinhole, self._lookup = _lookup(cloud.intrinsics, cloud.size)
        # What is out of view falls on the border, which has no depth.
        is_border = np.ones(cloud.depth.shape, bool)
        is_border[1:-1, 1:-1] = False
        self.is_border, depth = is_border.ravel(), cloud.depth * ~is_border
        self.points = (cloud.rays * depth).reshape(3, -1)
        self.shades = shades_of(cv2.blur(cloud.color, (2, 2)).reshape(-1, 3))

        is_large = np.array([each.sides[1] > largest for each in layout.supports] + [False])
        is_ground = height_map.is_bare & is_large[height_map.support] | height_map.is_wall & (
            largest < MIN_WALL
        )
        self.is_ground = is_ground.ravel()
        # Depth's edges are a pixel or so off.
        least = cv2.erode(depth + np.float32(1e3) * (depth == 0), SQUARE)
        self.clear = (least * (depth > 0)).ravel()

        smooth = cloud.rays * cv2.bilateralFilter(depth, 5, 0.012, 2)
        normals = _normals(smooth)
        self.normals = normals.reshape(3, -1)
        stands = cloud.is_sound & (depth > 0) & ~is_ground
        self.stands = stands.ravel()
        self.faces = _faces(stands, stands & ~_is_crease(smooth, normals)).ravel()  # 0 is none
        self.face_pixels = np.bincount(self.faces)
        self.by_face = np.argsort(self.faces, kind='stable')
        self._face_starts = np.cumsum(self.face_pixels) - self.face_pixels
        # In metres: an even spread over a width has a variance of a twelfth of its square.
        own, pixels = self.by_face[self.face_pixels[0] :], self.face_pixels.clip(min=1)
        variance = sum(
            np.bincount(self.faces[own], each**2, len(pixels)) / pixels
            - (np.bincount(self.faces[own], each, len(pixels)) / pixels) ** 2
            for each in self.points.take(own, axis=1).astype(float)
        )
        self.face_widths = np.sqrt(12 * np.maximum(variance, 0))

    def pixels_of(self, points: np.ndarray) -> np.ndarray:
        scale = self._pinhole.fx / points[2].clip(min=1e-3)
        rows, columns = self._lookup.shape
        column = (points[0] * scale + (self._pinhole.cx + 0.5)).clip(0, columns - 1)
        row = (points[1] * scale + (self._pinhole.cy + 0.5)).clip(0, rows - 1)
        return self._lookup.take(row.astype(np.int32) * columns + column.astype(np.int32))

    def pixels_on(self, surface: ObjectModel, pose: Poses) -> np.ndarray:
        """Those that stand, and whose points lie on the surface at this single pose."""
        rim = self.pixels_of(pose.to_view(surface.planes[:3, :300]))
        rows, columns = (
            np.arange(each.min(), each.max() + 1) for each in np.divmod(rim, self.size[0])
        )
        pixels = (rows[:, None] * self.size[0] + columns).ravel()
        pixels = pixels[self.stands[pixels]]
        offsets = surface.offsets(pose.to_surface(self.points.take(pixels, axis=1)))[0]
        return pixels[length(offsets)[0] < 1.5 * tolerance_at(pose.centers[0, 2], surface.diameter)]

    def faces_of(self, pixels: np.ndarray) -> np.ndarray:
        """These, and all the pixels of each face that they cover a good part of."""
        is_own = (
            np.bincount(self.faces[pixels], minlength=len(self.face_pixels)) > self.face_pixels / 4
        )
        is_own[0] = False
        return np.append(pixels, np.flatnonzero(is_own[self.faces]))

    def across(self, faces: np.ndarray, count: int) -> np.ndarray:
        """For each face, so many of its pixels, evenly spread."""
        shares = (np.arange(count) + 0.5) / count
        steps = (self.face_pixels[faces, None] * shares).astype(int)
        return self.by_face[self._face_starts[faces, None] + steps]


def tolerance_at(distance: np.ndarray, diameter: float) -> np.ndarray:
    """Metres, about as a view of the thing would allow."""
    return leeway(distance, diameter).astype(np.float32)


def too_far(distance: np.ndarray, diameter: float) -> np.ndarray:
    """The log odds that a find loses where depth is so coarse that other shapes pass for it."""
    growth = tolerance_at(distance, diameter) - tolerance_at(np.array(FITTED_RANGE), diameter)
    return COARSENESS * growth.clip(min=0) / diameter


def _faces(stands: np.ndarray, is_smooth: np.ndarray) -> np.ndarray:
    """Numbered from their cores, so that a narrow gap in a crease doesn't join two."""

    def grown(numbers: np.ndarray, into: np.ndarray) -> np.ndarray:
        return np.where(numbers > 0, numbers, cv2.dilate(numbers, SQUARE) * into)

    cores = cv2.erode(is_smooth.view(np.uint8), SQUARE)
    count, numbers = cv2.connectedComponents(cores, connectivity=4, ltype=cv2.CV_16U)
    numbers = grown(grown(numbers, is_smooth), is_smooth)
    # What is too thin to have a core.
    rest = (is_smooth & (numbers == 0)).view(np.uint8)
    thin = cv2.connectedComponents(rest, connectivity=4, ltype=cv2.CV_16U)[1]
    return grown(numbers + (thin + np.uint16(count - 1)) * rest, stands)


def _normals(points: np.ndarray) -> np.ndarray:
    """From both sides, but for one that lies across an edge."""

    def slope(axis: int) -> np.ndarray:
        ahead = np.roll(points, -2, axis) - points
        behind = np.roll(ahead, 2, axis)
        steps = np.abs(ahead[2]), np.abs(behind[2])
        limit = np.minimum(*steps) + np.float32(0.012)
        return ahead * (steps[0] <= limit) + behind * (steps[1] <= limit)

    normals = cross(slope(1), slope(2))
    return normals / (length(normals) + np.float32(1e-12))


def _is_crease(points: np.ndarray, normals: np.ndarray) -> np.ndarray:
    is_crease = np.zeros(points.shape[1:], bool)
    for before, middle, after in (
        (np.s_[..., :-4], np.s_[..., 2:-2], np.s_[..., 4:]),
        (np.s_[..., :-4, :], np.s_[..., 2:-2, :], np.s_[..., 4:, :]),
    ):
        step = points[after] - points[before]
        is_crease[middle] |= dot(normals[before] - normals[after], step) > CREASE * length(step)
    return is_crease


@lru_cache(4)
def _lookup(intrinsics: Intrinsics, size: tuple[int, int]) -> tuple[Intrinsics, np.ndarray]:
    """A camera without distortion that sees as much, and the cloud's pixel for each of its own."""
    slopes = rays(intrinsics, size).reshape(-1, 2).clip(-MAX_SLOPE, MAX_SLOPE) * intrinsics.fx
    low, high = slopes.min(axis=0), slopes.max(axis=0)
    pinhole = Intrinsics(intrinsics.fx, intrinsics.fx, *(1 - low).tolist())
    width, height = (high - low + 3.5).astype(int).tolist()
    x, y = source_pixels(intrinsics, np.eye(3), pinhole, (width, height))
    column, row = np.rint(x).clip(0, size[0] - 1), np.rint(y).clip(0, size[1] - 1)
    lookup = (row * size[0] + column).astype(np.intp)
    lookup[[0, -1]] = lookup[:, [0, -1]] = 0
    return pinhole, lookup
