"""A box and its surroundings, as a perfect camera that looks straight at it would see them."""

from __future__ import annotations

import math
from functools import cached_property

import cv2
import numpy as np
from numpy.random import default_rng

from triathlon_ros.frames.frame import Box, Frame, Intrinsics
from triathlon_ros.frames.intrinsics import ray, ray_to_camera, source_pixels
from triathlon_ros.frames.transforms import dot, length
from triathlon_ros.tasks.object_model import cross, shades_of

# A larger box is shrunk to this many pixels. The view reaches a share of that beyond each side.
BOX_PIXELS, SURROUNDINGS = 88, 0.3
SAMPLES, MIN_SAMPLES = 1000, 30


def leeway(distance: np.ndarray, size: float) -> np.ndarray:
    """Metres. Depth's noise grows with the square of the distance, and no mesh is exact either."""
    return np.hypot(0.002 + 0.0025 * distance**2, 0.012 * size).clip(max=0.1 * size)


class BoxView:
    """Vectors lie along the first axis. `cloud` is a sample, in random order, of what stands in
    the box; `normals` and `shades` are its points'.
    """

    def __init__(self, frame: Frame, box: Box, intrinsics: Intrinsics) -> None:
        self.to_camera = ray_to_camera(box, intrinsics)
        self.reach = self._half_sides(box, intrinsics)  # of the box, at depth 1
        longer = 2 * float(self.reach.max())
        assert frame.depth is not None
        rows, columns = frame.depth.shape
        depth_lens = intrinsics.scaled(columns / frame.size[0], rows / frame.size[1])
        self.focal = min(BOX_PIXELS / longer, max(depth_lens.fx, depth_lens.fy))
        self.middle = np.ceil((self.reach + SURROUNDINGS * longer) * self.focal).astype(int) + 2
        self.size = tuple((2 * self.middle + 1).tolist())
        self._intrinsics = Intrinsics(self.focal, self.focal, *self.middle.tolist())
        x, y = np.meshgrid(*((np.arange(2 * m + 1) - m) / self.focal for m in self.middle))
        self.rays = np.array([x, y, np.ones_like(x)], np.float32)
        self.depth = self._depth_from(frame.depth, depth_lens)
        color = self._color_from(frame.color, intrinsics)
        self.points = (self.rays * self.depth).reshape(3, -1)

        # How far out each pixel is: 1 on the box's sides.
        across, down = np.abs(x / self.reach[0]).ravel(), np.abs(y / self.reach[1]).ravel()
        out, is_valid = np.maximum(across, down), self.depth.ravel() > 0
        self.out = out
        core = self.points[:, is_valid & (out < 0.7)]
        self.distance = float(np.median(core[2])) if core.size else 1.0
        self.width = longer * self.distance
        self.tolerance = float(leeway(np.array(self.distance), self.width))

        # A box that fills the picture has only its own rim to show the support.
        rim = 1 if np.mean(is_valid[out > 1]) > 0.1 else 0.75
        self.plane = support_plane(self.points[:, is_valid & (out > rim)], core, self.tolerance)
        self.stands = is_valid & (self.heights(self.points) > self.tolerance)
        self.color = registered(color, self.depth, 4 * self.tolerance)
        # A tight box has its object in the middle, and the neighbours in its corners.
        weights = self.stands * np.exp(-(across**2 + down**2) / 1.2) * (out < 1.3)
        pixels = np.flatnonzero(weights)
        order = np.argsort(default_rng(0).exponential(size=len(pixels)) / weights[pixels])
        self.pixels = pixels[order[:SAMPLES]]
        self.cloud = self.points.take(self.pixels, axis=1)
        self._neighbours: dict[int, np.ndarray] = {}

    @property
    def is_empty(self) -> bool:
        return len(self.pixels) < MIN_SAMPLES

    def heights(self, points: np.ndarray) -> np.ndarray:
        """Above the support; a metre where there is none."""
        return dot(points, self.plane) + self.plane[3]

    def pixels_of(self, points: np.ndarray) -> np.ndarray:
        """Flat indices. What is out of view falls on the border, which has no depth."""
        scale = self.focal / points[2].clip(min=1e-3)
        column, row = (
            (along * scale + (middle + 0.5)).clip(0, 2 * middle).astype(np.intp)
            for along, middle in zip(points[:2], self.middle.tolist(), strict=True)
        )
        return row * self.size[0] + column

    def clear_until(self, radius: int) -> np.ndarray:
        """For each pixel, the least depth within so many pixels; 0 where it has none itself."""
        far = np.where(self.depth > 0, self.depth, np.float32(np.inf))
        least = cv2.erode(far, np.ones((2 * radius + 1,) * 2, np.uint8))
        return np.where(self.depth > 0, least, 0).ravel()

    @cached_property
    def depths(self) -> np.ndarray:
        """Of the cloud's near end, its middle, and its far end."""
        return np.quantile(self.cloud[2], (0.1, 0.5, 0.9))

    @cached_property
    def clear(self) -> np.ndarray:
        """Depth's edges are a pixel or so off."""
        return self.clear_until(1)

    @cached_property
    def normals(self) -> np.ndarray:
        smooth = self.rays * cv2.bilateralFilter(self.depth, 7, 2 * self.tolerance, 3)
        points, step = smooth.reshape(3, -1), self.size[0]

        def slope(stride: int) -> np.ndarray:
            """From both sides, but for one that lies across an edge."""
            here = points.take(self.pixels, axis=1)
            ahead = points.take(self.pixels + stride, axis=1, mode='clip') - here
            behind = here - points.take(self.pixels - stride, axis=1, mode='clip')
            limit = np.minimum(np.abs(ahead[2]), np.abs(behind[2])) + 2 * self.tolerance
            return ahead * (np.abs(ahead[2]) <= limit) + behind * (np.abs(behind[2]) <= limit)

        normals = cross(slope(2 * step), slope(2))
        return normals / (length(normals) + np.float32(1e-12))

    @cached_property
    def shades(self) -> np.ndarray:
        """About as blurred as a surface's colours are."""
        sigma = max(self.width * self.focal / self.distance / 110, 0.5)
        return shades_of(cv2.GaussianBlur(self.color, (0, 0), sigma).reshape(-1, 3)[self.pixels])

    def neighbours(self, count: int) -> np.ndarray:
        """For each of the cloud's first points, one of them a few pixels away."""
        if count not in self._neighbours:
            row, column = np.array(np.divmod(self.pixels[:count], self.size[0]), np.int16)
            wanted = round(0.06 * self.width * self.focal / self.distance)
            gaps = np.abs(row[:, None] - row) + np.abs(column[:, None] - column)
            self._neighbours[count] = np.abs(gaps - wanted).argmin(axis=1)
        return self._neighbours[count]

    def _half_sides(self, box: Box, intrinsics: Intrinsics) -> np.ndarray:
        (u, v), across, down = box.center, box.width / 2, box.height / 2
        sides = (u - across, v), (u + across, v), (u, v - down), (u, v + down)
        x, y, z = (np.array([ray(intrinsics, *side) for side in sides]) @ self.to_camera).T
        return np.abs([x[1] / z[1] - x[0] / z[0], y[3] / z[3] - y[2] / z[2]]) / 2

    def _depth_from(self, depth: np.ndarray, intrinsics: Intrinsics) -> np.ndarray:
        pixels = source_pixels(intrinsics, self.to_camera, self._intrinsics, self.size)
        forwards = dot(self.rays, self.to_camera[2].astype(np.float32))
        depth = cv2.remap(depth, *pixels, cv2.INTER_NEAREST) / forwards.clip(min=0.05)
        depth[[0, -1]] = depth[:, [0, -1]] = 0
        return depth

    def _color_from(self, color: np.ndarray, intrinsics: Intrinsics) -> np.ndarray:
        # Shrinking in two steps keeps fine print from aliasing.
        times = min(math.ceil(intrinsics.fx / self.focal - 0.2), 3) or 1
        larger = times * self.size[0], times * self.size[1]
        pixels = source_pixels(
            intrinsics, self.to_camera, self._intrinsics.scaled(times, times), larger
        )
        color = cv2.remap(color, *pixels, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
        return cv2.resize(color, self.size, interpolation=cv2.INTER_AREA)


# The plane that things stand on.

TRIALS, POINTS = 128, 300
# The shares of the surroundings that must lie on it, and of the box's middle that may lie below.
MIN_ON, MAX_BELOW = 0.2, 0.08
NO_PLANE = np.array([0, 0, 0, 1], np.float32)


def support_plane(around: np.ndarray, inside: np.ndarray, tolerance: float) -> np.ndarray:
    """Its upward normal and its offset, from 3 x N points around a box and in its middle."""
    if around.shape[1] < POINTS / 3 or not inside.size:
        return NO_PLANE
    rng = default_rng(0)
    around, inside = (
        each[:, rng.integers(each.shape[1], size=POINTS)] for each in (around, inside)
    )
    first, second, third = around[:, rng.integers(POINTS, size=(3, TRIALS))].transpose(1, 0, 2)
    normals = cross(second - first, third - first)
    normals *= -np.sign(dot(normals, first)) / (length(normals) + 1e-12)

    def heights(points: np.ndarray) -> np.ndarray:
        return dot(normals[..., None], points[:, None]) - dot(normals, first)[:, None]

    is_on = np.abs(heights(around)) < tolerance
    is_under = np.mean(heights(inside) < -2 * tolerance, axis=1) < MAX_BELOW
    shares = is_on.mean(axis=1) * is_under * (length(normals) > 0.5)
    if shares.max() < MIN_ON:
        return NO_PLANE
    on = around[:, is_on[shares.argmax()]]
    middle = on.mean(axis=1)
    normal = np.linalg.eigh(np.cov(on))[1][:, 0]
    normal *= -np.sign(normal @ middle)
    return np.append(normal, -normal @ middle).astype(np.float32)


# Lay a picture's edges onto its depth's. Cameras leave the two a few pixels apart.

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
