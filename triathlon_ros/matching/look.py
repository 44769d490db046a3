"""The colours, the size and the axis of the thing in a box, which a network's features hardly tell.

Colour alone says which pixels are the thing's, so that views with and without depth compare.
"""

from __future__ import annotations

import math
from functools import cached_property

import cv2
import numpy as np

from triathlon_ros.frames.crop import crop_color, depth_inside
from triathlon_ros.frames.frame import Box, Frame
from triathlon_ros.frames.observation import Observation
from triathlon_ros.geometry.layout import layout_of
from triathlon_ros.geometry.thing import things_in
from triathlon_ros.matching.rod import MIN_SLENDERNESS, Rod, rod_in
from triathlon_ros.tasks.examples import COLOR_BINS

# Pixels that the box is resized to, and that are taken around it.
SIDE, MARGIN = 32, 5
# Shadows change lightness, so that counts for less.
LAB_SCALE, UNLIKE = np.array([0.35, 1, 1], np.float32), 9.0
SURROUNDING_SAMPLES, SURROUNDING_SHARE = 60, 0.07
# From RGB as shares of their sum to red against green, and yellow against blue, both about -1..1.
OPPONENTS = np.array([[2, -2, 0], [1.1, 1.1, -2.2]], np.float32)
MIN_IN_DEPTH = 0.1

_ACROSS = (np.arange(-MARGIN, SIDE + MARGIN, dtype=np.float32) + 0.5) / SIDE - 0.5
_INSIDE = np.s_[MARGIN:-MARGIN, MARGIN:-MARGIN]
_CENTRAL = np.exp(-(_ACROSS[:, None] ** 2 + _ACROSS**2) / (2 * 0.3**2))[_INSIDE]
_RIM = np.pad(np.pad(np.zeros((SIDE - 2, SIDE - 2), bool), 1, constant_values=True), MARGIN)


class Look:
    def __init__(self, frame: Frame, box: Box) -> None:
        self._frame, self._box, scale = frame, box, len(_ACROSS) / SIDE
        window = box.resized(box.width * scale, box.height * scale)
        picture = crop_color(frame, window, (len(_ACROSS), len(_ACROSS)))
        self._pixels = picture[_INSIDE].reshape(-1, 3).T.astype(np.float32, order='C')
        self._lab = cv2.cvtColor(picture, cv2.COLOR_RGB2LAB) * LAB_SCALE
        is_around = self._surroundings()
        self._is_surrounded = np.count_nonzero(is_around) >= SURROUNDING_SAMPLES
        self._own = self._unlike(is_around) if self._is_surrounded else np.ones_like(_CENTRAL)
        self._weights = (_CENTRAL * self._own).ravel()

    @cached_property
    def rod(self) -> Rod | None:
        """None unless the thing is slender."""
        short, long = sorted([self._box.width, self._box.height])
        # A photo of a fork must compare with a box around it, and has only its rim to go by.
        is_photo = not self._is_surrounded and long < MIN_SLENDERNESS * short
        return rod_in(self._box, self._unlike(_RIM) if is_photo else self._own, _CENTRAL)

    def colors(self) -> np.ndarray:
        """The root of a histogram, of length 1. A pixel is shared between the nearest bins."""
        lifted = self._pixels + 15  # The hue of a black pixel is noise.
        total = lifted.sum(axis=0)
        hues = np.einsum('oc,cn->on', OPPONENTS, lifted / total)
        axes = *(np.sign(hues) * np.abs(hues) ** 0.75), np.log(total / 300) / 0.9
        red, yellow, light = (
            (1 - np.abs((axis.clip(-1, 1) + 1) * ((bins - 1) / 2) - _numbers(bins))).clip(min=0)
            for axis, bins in zip(axes, COLOR_BINS, strict=True)
        )
        counts = np.einsum('ryn,ln->ryl', red[:, None] * yellow, light * self._weights).ravel()
        return np.sqrt(counts / counts.sum())

    def metres(self, seen: Observation) -> tuple[float, float]:
        """The diagonals of its extent and of its box, each 0 if it isn't known."""
        if not (diagonal := self._diagonal(seen)) or not (layout := layout_of(seen)):
            return 0, diagonal
        (thing,) = things_in(layout, [self._box])
        # Off a support, the extent would take in the hand that holds it.
        return math.hypot(*thing.extent.size) if thing.support and thing.extent else 0, diagonal

    def _diagonal(self, seen: Observation) -> float:
        """The box's diagonal at the thing's distance. 0 without depth, or if it may be cut off."""
        box, lens = self._box, self._frame.intrinsics
        room = box.margin_in(*self._frame.size)
        if room < 1 or lens is None or seen.intrinsics_fault or seen.depth_fault(box):
            return 0
        inside = depth_inside(self._frame, box)
        depth = cv2.resize(inside, (SIDE, SIDE), interpolation=cv2.INTER_NEAREST).ravel()
        order = np.argsort(depth)
        weights = np.cumsum((self._weights * (depth > 0))[order])
        if weights[-1] < MIN_IN_DEPTH * self._weights.sum():
            return 0
        distance = float(depth[order[np.searchsorted(weights, weights[-1] / 2)]])
        return distance * math.hypot(box.width / lens.fx, box.height / lens.fy)

    def _surroundings(self) -> np.ndarray:
        box, (width, height) = self._box, self._frame.size
        x, y = box.x + (_ACROSS + 0.5) * box.width, box.y + (_ACROSS + 0.5) * box.height
        is_around = ((y > 0) & (y < height))[:, None] & (x > 0) & (x < width)
        is_around[_INSIDE] = False
        return is_around

    def _unlike(self, is_around: np.ndarray) -> np.ndarray:
        """From 0 to 1, for each pixel in the box."""
        around = self._lab[is_around]
        around = around[np.linspace(0, len(around) - 1, SURROUNDING_SAMPLES).astype(int)]
        inside = self._lab[_INSIDE].reshape(-1, 3)
        distances = sum((inside[:, None, axis] - around[:, axis]) ** 2 for axis in range(3))
        rank = round(SURROUNDING_SHARE * SURROUNDING_SAMPLES)
        nearest = np.partition(distances, rank, axis=1)[:, rank].reshape(SIDE, SIDE)
        return (1 - np.exp(-nearest / (2 * UNLIKE**2))) ** 2 + 0.003


def _numbers(count: int) -> np.ndarray:
    return np.arange(count, dtype=np.float32)[:, None]
