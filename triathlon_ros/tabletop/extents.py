"""From a thing's mask and the frame's depth to its position, its extent and its support."""

from __future__ import annotations

from collections.abc import Sequence

import cv2
import numpy as np

from triathlon_ros.frames.frame import Point
from triathlon_ros.frames.transforms import dot
from triathlon_ros.geometry.extents import extent_around, hidden_side, unseen_surface
from triathlon_ros.geometry.layout import is_within_rim
from triathlon_ros.geometry.planes import Cells, Patch, axes_around, find_patches, find_supports
from triathlon_ros.geometry.point_cloud import SQUARE, PointCloud, Window, turned
from triathlon_ros.tabletop.masks import Mask
from triathlon_ros.tabletop.segmentation import REACH
from triathlon_ros.tasks.answer import Extent, Plane

MAX_POINTS = 400
RING = 4  # pixels of the cloud around a thing, which show what it lies on
# With less of a thing in depth, such as a glass's rim, its shape is guessed from its outline.
MIN_SEEN = 0.15
# Metres: how far a thing may reach under its support, over its rim, and how high it may lie on it.
MAX_SUNK, OVERHANG, MAX_STACK = 0.02, 0.15, 0.3
# Square metres of a tote's floor. With the things left out, a small patch is no top of one.
MIN_FLOOR = 0.0025
# The favour of planes that have none of the things on them. With all, it is greater by 1.
UNUSED = 0.25
# What stands out is so many of its support's ripples over that, within these metres.
RIPPLES, RISES = 10, (0.005, 0.03)
MIN_LEVEL = 0.5  # the cosine of its slope, so that it is no wall
BULK = 9  # cells: it fills half of such a square, which a tote's rim doesn't


class Surroundings:
    """A frame's points and supports. No part of `things` is taken for a support."""

    def __init__(self, cloud: PointCloud, things: Sequence[Mask], turns: int = 0) -> None:
        self._cloud = cloud
        is_thing, middles = np.zeros(cloud.depth.shape, bool), []
        for window, pixels in map(self._shrunk, things):
            is_thing[window] |= pixels
            if (own := pixels & cloud.is_valid[window]).any():
                middles.append(_medians(cloud.points[:, window[0], window[1]][:, _sampled(own)]))

        def favour(level: list[Patch]) -> float:
            held = sum(any(_is_on(each, middle[:, None]) for each in level) for middle in middles)
            return UNUSED + held / max(len(middles), 1)

        self._cells = Cells(cloud, is_thing)
        self._patches = find_patches(self._cells)
        self.supports = find_supports(self._patches, turns, MIN_FLOOR, favour)

    def standing_out(self) -> np.ndarray:
        """For each cell of the cloud, whether it is of a bulk that is no thing, support or wall."""
        cells = self._cells
        is_raised = np.full_like(cells.is_valid, not self.supports)
        is_left = cells.is_valid & (cells.points[2] < REACH)
        for patch in self.supports or self._patches:
            gaps = np.abs(heights := patch.heights(cells.points))
            ripple = np.median(gaps[cells.is_valid & (gaps < RISES[1])])
            is_left &= gaps > np.clip(RIPPLES * ripple, *RISES)
            is_over = is_within_rim(patch, cells.points[..., None])[:, 0]
            is_over &= (heights > 0) & (heights < MAX_STACK)
            is_raised |= is_over & (dot(cells.normals, patch.normal) > MIN_LEVEL)
        shares = (is_left & is_raised).reshape(cells.shape).astype(np.float32)
        return cv2.blur(shares, (BULK, BULK), borderType=cv2.BORDER_CONSTANT) > 0.5

    def place(self, mask: Mask) -> tuple[Point | None, Extent | None, Plane | None]:
        window, pixels = self._shrunk(mask)
        rays = self._cloud.rays[:, window[0], window[1]]
        sampled = _sampled(pixels)
        if (depth := self._own_depth(window, pixels)) is None:
            return self._place_unseen(rays[:, sampled])
        points = rays[:, sampled] * depth[sampled]
        support = self._support_under(points)
        axes = support.axes if support else self._axes_of(points)
        upright = turned(axes, points)
        position = tuple((axes.T @ _medians(upright)).tolist())

        # It reaches down to what is around it, which is the support unless it lies on others.
        lowest, floor = float(upright[2].min()), -support.offset if support else -np.inf
        is_around = cv2.dilate(pixels.view(np.uint8), SQUARE, iterations=RING).view(bool) & ~pixels
        is_around &= self._cloud.is_valid[window]
        around = np.sort(axes[2] @ self._cloud.points[:, window[0], window[1]][:, is_around])
        beneath = float(around[len(around) // 5]) if len(around) else floor
        if beneath < floor + MAX_SUNK / 2:
            beneath = floor
        if not support:  # What is behind it may be far away.
            beneath = max(beneath, float(upright[2].max() - np.ptp(upright[:2], axis=1).min()))
        eye = -max(min(beneath, lowest), floor)
        upright[2] += eye

        back = hidden_side(upright)[:, ::2]
        behind = turned(axes.T, back - np.array([[0], [0], [eye]], np.float32))
        upright = np.hstack([upright, back[:, self._hides(window, depth * pixels, behind)]])
        return (
            position,
            extent_around(upright, axes, eye, margin=0),
            support.plane if support else None,
        )

    def _shrunk(self, mask: Mask) -> tuple[Window, np.ndarray]:
        """In the cloud's pixels, with room for the ring. It is never empty."""
        rows, columns = window = self._cloud.window(mask.box, RING)
        across, down = (1 / each for each in self._cloud.scale)
        x = (columns.start + 0.5) * across - 0.5 - mask.box.x
        y = (rows.start + 0.5) * down - 0.5 - mask.box.y
        shares = cv2.warpAffine(
            mask.pixels.view(np.uint8) * np.uint8(255),
            np.array([[across, 0, x], [0, down, y]]),
            (columns.stop - columns.start, rows.stop - rows.start),
            flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP,
        )
        return window, shares >= min(shares.max(), 128)

    def _own_depth(self, window: Window, pixels: np.ndarray) -> np.ndarray | None:
        """Depth frays at an outline, so that and holes get the nearest reading from inside."""
        depth, is_sound = self._cloud.depth[window], self._cloud.is_sound[window] & pixels
        if np.count_nonzero(self._cloud.is_valid[window] & pixels) < MIN_SEEN * pixels.sum():
            return None
        inward = cv2.distanceTransform(pixels.view(np.uint8), cv2.DIST_L1, 3)
        is_own = is_sound & (inward > min(inward.max() / 2, 2))
        if not is_own.any():
            is_own = self._cloud.is_valid[window] & pixels
        # A mask may stray onto what is far behind. No thing is much deeper than it is wide.
        readings = np.sort(depth[is_own])
        low, middle, high = readings[[len(readings) * n // 10 for n in (1, 5, 9)]]
        width = max(pixels.shape) * middle / self._cloud.intrinsics.fx
        slack = 0.6 * (high - low) + 0.005
        is_own &= (depth >= max(low - slack, middle - width)) & (
            depth <= min(high + slack, middle + width)
        )
        _, nearest = cv2.distanceTransformWithLabels(
            (~is_own).view(np.uint8), cv2.DIST_L1, 3, labelType=cv2.DIST_LABEL_PIXEL
        )
        return cv2.medianBlur(depth[is_own][nearest - 1], 3)

    def _support_under(self, points: np.ndarray) -> Patch | None:
        """The highest that it is on or over."""
        under = (each for each in self.supports if _is_on(each, points))
        return min(under, key=lambda each: each.offset, default=None)

    def _axes_of(self, points: np.ndarray) -> np.ndarray:
        """Without a support, z is across the visible surface, towards the camera."""
        middle = points.mean(axis=1)
        if points.shape[1] < 10:
            return axes_around(-middle / np.linalg.norm(middle))
        normal = np.linalg.eigh(np.cov(points))[1][:, 0].astype(np.float32)
        return axes_around(normal if normal @ middle < 0 else -normal)

    def _place_unseen(self, rays: np.ndarray) -> tuple[Point | None, Extent | None, Plane | None]:
        """A thing without depth is on the first support that the line of sight meets."""
        for patch in sorted(self.supports, key=lambda each: each.offset):
            upright = turned(patch.axes, rays)
            foot = upright[2].argmin()
            if (slope := -upright[2, foot]) < 0.05:
                continue
            if patch.reach(rays[:, foot] * patch.offset / slope) < OVERHANG:
                points = unseen_surface(upright, patch.offset)
                position = patch.axes.T @ (_medians(points) - (0, 0, patch.offset))
                extent = extent_around(points, patch.axes, patch.offset, margin=0)
                return tuple(position.tolist()), extent, patch.plane
        return None, None, None

    def _hides(self, window: Window, depth: np.ndarray, points: np.ndarray) -> np.ndarray:
        """For each point, whether it lies behind the thing that has this depth in the window."""
        rows, columns = self._cloud.pixels_of(points)
        rows, columns = rows - window[0].start, columns - window[1].start
        is_inside = (
            (rows >= 0) & (rows < depth.shape[0]) & (columns >= 0) & (columns < depth.shape[1])
        )
        front = depth.take((rows * depth.shape[1] + columns) * is_inside)
        return is_inside & (front > 0) & (front < points[2])


def _is_on(patch: Patch, points: np.ndarray) -> bool:
    heights = np.sort(patch.heights(points))
    is_over = -MAX_SUNK < heights[len(heights) // 10] < MAX_STACK
    return is_over and patch.reach(points.mean(axis=1)) < OVERHANG


def _sampled(pixels: np.ndarray) -> np.ndarray:
    """Evenly, about MAX_POINTS of them."""
    places, sampled = np.flatnonzero(pixels), np.zeros(pixels.shape, bool)
    sampled.flat[places[:: len(places) // MAX_POINTS + 1]] = True
    return sampled


def _medians(points: np.ndarray) -> np.ndarray:
    return np.sort(points, axis=1)[:, points.shape[1] // 2]
