"""Which pixels inside a box are its thing's: depth gives the solid ones, and colour the rest."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property

import cv2
import numpy as np

from triathlon_ros.frames.frame import Box
from triathlon_ros.geometry.layout import Layout
from triathlon_ros.geometry.point_cloud import (
    SQUARE,
    PointCloud,
    Window,
    overlap_of,
    turned,
    within,
)

MAX_POINTS = 450
CONTESTED = 0.1  # the weight of a pixel that is in another box too


class Claim:
    """Masks cover `window` of the layout's cloud. `windows` are those of all the boxes."""

    def __init__(self, layout: Layout, window: Window, windows: Sequence[Window]) -> None:
        self._layout, self._cloud, self.window, self._windows = (
            layout,
            layout.cloud,
            window,
            windows,
        )
        self._depth = self._cloud.depth[window]

    def against(self, others: Sequence[Claim]) -> np.ndarray:
        """Its pixels, less those that are likelier to be another's."""
        solid = self.pixels.copy()
        for other in others:
            if other is self or not (shared := overlap_of(self.window, other.window)):
                continue
            mine, theirs = within(shared, self.window), within(shared, other.window)
            contested = self.pixels[mine] & other.pixels[theirs]
            if contested.any():
                points = self._cloud.points[:, shared[0], shared[1]][:, contested]
                plan = turned(self._layout.axes[:2], points)
                solid[mine][contested] &= self._remoteness(plan) <= other._remoteness(plan)
        is_enough = np.count_nonzero(solid) > 0.2 * np.count_nonzero(self.pixels)
        return solid if is_enough else self.pixels

    def _remoteness(self, plan: np.ndarray) -> np.ndarray:
        """How unlikely points are to be its own. Things stand side by side, so it goes by plan."""
        middle, inverse, breadth = self._footprint
        offsets = plan - middle
        return np.einsum('in,in->n', offsets, turned(inverse, offsets)) + breadth

    @cached_property
    def _footprint(self) -> tuple[np.ndarray, np.ndarray, float]:
        """A Gaussian over the plan of its pixels. Those in other boxes too count for little."""
        weights = self.central.copy()
        for other in self._windows:
            if other is not self.window and (shared := overlap_of(self.window, other)):
                weights[within(shared, self.window)] *= CONTESTED
        plan = turned(self._layout.axes[:2], self.sample(self._cloud.points, self.pixels))
        weights = thinned(weights[self.pixels])
        weights /= weights.sum()
        middle = np.einsum('in,n->i', plan, weights)[:, None]
        spread = np.einsum('in,jn->ij', (plan - middle) * weights, plan - middle) + 5e-5 * np.eye(2)
        return middle, np.linalg.inv(spread), float(np.log(np.linalg.det(spread)))

    @cached_property
    def pixels(self) -> np.ndarray:
        pieces, weights = self._layout.pieces[self.window], self.central
        numbers = pieces.ravel()
        inside = np.bincount(numbers)
        shares = inside / self._layout.piece_sizes[: len(inside)].clip(min=1)
        # A neighbour reaches in from outside, and keeps to the corners.
        claims = np.bincount(numbers, weights.ravel()) * np.sqrt(shares)
        claims[0] = 0
        main = int(claims.argmax())
        if claims[main] < 0.02 * weights.sum():
            return np.zeros(pieces.shape, bool)
        is_main = pieces == main
        distance = float(np.average(self._depth[is_main], weights=weights[is_main]))
        is_own = (shares > 0.7) | (claims > 0.5 * claims[main])
        is_own[0] = False
        reach = max(pieces.shape) * distance / self._cloud.intrinsics.fx
        return is_own[pieces] & (np.abs(self._depth - distance) < max(reach, 0.04))

    @cached_property
    def central(self) -> np.ndarray:
        """A tight box has its thing in the middle."""
        down, across = (
            np.exp(-2 * ((np.arange(side, dtype=np.float32) + 0.5) * (2 / side) - 1) ** 2)
            for side in self._depth.shape
        )
        return down[:, None] * across

    def sample(self, vectors: np.ndarray, mask: np.ndarray) -> np.ndarray:
        rows, columns = np.divmod(thinned(np.flatnonzero(mask)), mask.shape[1])
        return vectors[:, rows + self.window[0].start, columns + self.window[1].start]


def thinned(values: np.ndarray) -> np.ndarray:
    return values[:: len(values) // MAX_POINTS + 1]


# All of a thing's pixels: depth gives the solid ones, and colour the flat and the dark.

# Cloud pixels around a box: where the thing may still be, and where its surroundings are sampled.
SLACK, SURROUNDINGS = 1, 5
MAX_PATTERNED = 0.3


def silhouette(
    layout: Layout, claim: Claim, around: Window, solid: np.ndarray, is_low: bool
) -> np.ndarray:
    """A mask over the claim's window. It is never empty."""
    height_map = layout.height_map
    is_hole = layout.cloud.depth[claim.window] == 0
    is_open = is_hole | height_map.is_bare[claim.window]
    if _fills(solid, 0.85 if is_low else 0.6):
        # Depth frays at the edges, where colour is sharp.
        is_near = cv2.dilate(solid.view(np.uint8), SQUARE, iterations=2).view(bool)
        is_open = is_hole | (is_near & (layout.pieces[claim.window] == 0))
    mask = solid | (is_open & _differs(layout, claim, around))
    if not _fills(mask) or np.average(is_hole, weights=claim.central) > 0.45:
        mask = mask | is_hole  # Glass has the colour of what is behind it.
    closed = cv2.morphologyEx(mask.view(np.uint8), cv2.MORPH_CLOSE, SQUARE)
    count, parts = cv2.connectedComponents(closed)
    claims = np.bincount(parts.ravel(), claim.central.ravel(), count)
    claims[0] = 0
    mask = (claims > 0.15 * claims.max())[parts] | solid
    return mask if _fills(mask, 0.3) else claim.central > np.exp(-2.0)


def polygon(
    mask: np.ndarray, window: Window, cloud: PointCloud, box: Box
) -> tuple[tuple[int, int], ...]:
    """Around a mask, in the frame's pixels and inside the box."""
    contours, _ = cv2.findContours(mask.view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    corners = max(contours, key=len)
    if 3 * sum(map(len, contours)) > 4 * len(corners):
        corners = cv2.convexHull(np.vstack(contours))
    corners = cv2.approxPolyDP(corners, 0.6, closed=True)[:, 0]
    box = box.clipped(*cloud.frame_size)
    low, high = (box.x, box.y), (box.x + box.width - 1, box.y + box.height - 1)
    if len(corners) < 3:
        pixels = np.array([low, (high[0], low[1]), high, (low[0], high[1])])
    else:
        start = window[1].start + 0.5, window[0].start + 0.5
        pixels = ((corners + start) / cloud.scale).clip(low, high)
    return tuple(map(tuple, pixels.astype(int).tolist()))


def _differs(layout: Layout, claim: Claim, around: Window) -> np.ndarray:
    """The pixels whose colour is neither the support's nor that of a shadow on it."""
    inner = within(claim.window, around)
    is_bare = layout.height_map.is_bare[around].copy()
    is_bare[inner] = False
    shades = layout.cloud.shades[:, around[0], around[1]]
    samples = np.sort(shades[:, is_bare][:, ::3], axis=1)
    if samples.shape[1] < 3:
        return np.ones(claim.central.shape, bool)
    differs = is_unlike(shades, samples[:, samples.shape[1] // 2, None, None])
    # On a patterned support, colour tells nothing.
    is_patterned = differs[is_bare].mean() > MAX_PATTERNED
    return (
        layout.cloud.depth[claim.window] == 0
        if is_patterned and claim.pixels.any()
        else differs[inner]
    )


def _fills(mask: np.ndarray, share: float = 0.6) -> bool:
    """Whether the box around it is this share of the window, less the slack."""
    _, _, width, height = cv2.boundingRect(mask.view(np.uint8))
    rows, columns = (max(side - 2 * SLACK, 1) for side in mask.shape)
    return width * height >= share * rows * columns


# What colour shows on a support, where depth shows nothing.

# How far a colour must be from the support's: in tint, and in the logarithm of brightness.
MIN_TINT, MIN_DARKER, MIN_BRIGHTER = 0.12, 0.5, 0.2
# The support's own colour is a median of so many samples a side, which lie so many pixels apart.
SAMPLES, SPACING = 5, 8


def is_unlike(shades: np.ndarray, usual: np.ndarray) -> np.ndarray:
    """Which of a cloud's `shades` are neither the usual ones nor a shadow on those."""
    brighter, first, second = shades - usual
    # Shadows are lit by other lamps, so they have a tint of their own.
    least_tint = np.float32(MIN_TINT) - np.float32(0.3) * np.minimum(brighter, 0)
    is_tinted = np.abs(first) + np.abs(second) > least_tint
    return is_tinted | (brighter < -MIN_DARKER) | (brighter > MIN_BRIGHTER)


def marks(cloud: PointCloud, is_bare: np.ndarray) -> np.ndarray:
    """The flat pixels and holes inside a support's rim whose colour stands out from its own."""
    grid = np.s_[SPACING // 2 :: SPACING, SPACING // 2 :: SPACING]
    known = cv2.erode(is_bare.view(np.uint8), np.ones((3, 3), np.uint8))[grid]
    if not known.any():
        return np.zeros_like(is_bare)
    _, nearest = cv2.distanceTransformWithLabels(
        1 - known, cv2.DIST_L1, 3, labelType=cv2.DIST_LABEL_PIXEL
    )
    filled = (each[grid][known.view(bool)][nearest - 1] for each in cloud.shades)
    usual = [cv2.resize(cv2.medianBlur(each, SAMPLES), cloud.size) for each in filled]
    rim = cv2.convexHull(cv2.findNonZero(known)) * SPACING + SPACING // 2
    is_inside = cv2.fillConvexPoly(np.zeros(is_bare.shape, np.uint8), rim, (1,)).view(bool)
    return is_unlike(cloud.shades, np.array(usual)) & is_inside & (is_bare | ~cloud.is_valid)
