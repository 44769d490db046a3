"""How a frame is laid out: its supports, and the things that stand on them."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from weakref import WeakKeyDictionary

import cv2
import numpy as np

from triathlon_ros.frames.frame import Box, Frame, Intrinsics
from triathlon_ros.frames.observation import Observation
from triathlon_ros.geometry.cloud import Cloud
from triathlon_ros.geometry.planes import Cells, Patch, axes_around, find_patches
from triathlon_ros.geometry.relief import MAX_GAP, MAX_STACK, OVERHANG, relief_of
from triathlon_ros.geometry.supports import PICTURE_UP, find_supports, find_walls

MIN_PIXELS, MAX_SEGMENTS = 24, 64
# A segment's highest point, in units of the least rise.
MIN_PEAK = 2.0
MAX_LENGTH = 0.9  # metres, of a thing


@dataclass(frozen=True)
class Segment:
    """A connected piece of what rises from a support. Things that touch may be one."""

    box: Box
    number: int  # in `Layout.pieces`
    pixels: int  # of the cloud


class Layout:
    """`turns` are the clockwise quarter turns that set the picture upright."""

    def __init__(self, frame: Frame, lens: Intrinsics, turns: int = 0) -> None:
        self.cloud = Cloud(frame, lens)
        cells = Cells(self.cloud)
        patches = find_patches(cells)
        self.supports: list[Patch] = find_supports(patches, turns)
        up = self.supports[0].normal if self.supports else PICTURE_UP[turns]
        self.axes = axes_around(up)
        self.relief = relief_of(self.cloud, cells, self.supports, find_walls(patches, up))
        # All that is neither support nor wall, cut at the steps in depth. 0 is none of it.
        is_loose = self.cloud.is_sound & ~(self.relief.is_bare | self.relief.is_wall)
        solid = is_loose & (cv2.blur(is_loose.view(np.uint8) * np.uint8(9), (3, 3)) > 3)
        _, self.pieces, self._stats, _ = cv2.connectedComponentsWithStats(
            solid.view(np.uint8), connectivity=4
        )
        self.piece_sizes = self._stats[:, cv2.CC_STAT_AREA]

    def support_along(self, ray: np.ndarray) -> Patch | None:
        """The first that a ray meets, for where there is no depth at all."""
        for patch in sorted(self.supports, key=lambda each: each.offset):
            slope = -float(patch.normal @ ray)
            if slope > 0.05 and patch.reach(ray * patch.offset / slope) < 1.5 * OVERHANG:
                return patch
        return None

    @cached_property
    def segments(self) -> list[Segment]:
        """Largest first."""
        numbers = 1 + np.argsort(-self.piece_sizes[1:], kind='stable')[: 2 * MAX_SEGMENTS]
        return [
            Segment(self.cloud.in_frame(*self._stats[n, :4].tolist()), n, int(self.piece_sizes[n]))
            for n in numbers[self.piece_sizes[numbers] >= MIN_PIXELS].tolist()
            if self._stands(n)
        ][:MAX_SEGMENTS]

    def _stands(self, number: int) -> bool:
        x, y, width, height, pixels = self._stats[number].tolist()
        window = np.s_[y : y + height, x : x + width]
        own = (self.pieces[window] == number) & self.relief.is_raised[window]
        if np.count_nonzero(own) < 0.6 * pixels or self.relief.height[window][own].max() < MIN_PEAK:
            return False
        step = pixels // 300 + 1
        support = self.supports[np.bincount(self.relief.support[window][own][::step]).argmax()]
        points = np.array([each[window][own][::step] for each in self.cloud.points])
        heights = support.heights(points)
        if np.ptp(points, axis=1).max() > MAX_LENGTH:
            return False
        # From above, or behind another, a thing's foot is out of sight.
        is_inside = support.reach(points.mean(axis=1)) < 0
        return bool(heights.min() < (MAX_STACK if is_inside else MAX_GAP))


_layouts: WeakKeyDictionary[Observation, Layout] = WeakKeyDictionary()


def layout_fault(seen: Observation) -> str:
    """Why the frame has no layout; empty if it has one."""
    return seen.depth_fault(seen.frame.whole) or seen.intrinsics_fault


def layout_of(seen: Observation) -> Layout | None:
    """Made once for an observation. None without depth and intrinsics that can be trusted."""
    if seen not in _layouts:
        if layout_fault(seen):
            return None
        _layouts[seen] = Layout(seen.frame, seen.require_intrinsics(), seen.turns)
    return _layouts[seen]
