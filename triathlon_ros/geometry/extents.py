"""The thing inside a box: its pixels, its support and the room that it takes up."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cached_property

import cv2
import numpy as np

from triathlon_ros.frames.frame import Box, Point
from triathlon_ros.frames.transforms import dot, to_quaternion
from triathlon_ros.geometry.layout import MAX_GAP, MAX_STACK, OVERHANG, Layout
from triathlon_ros.geometry.masks import SLACK, SURROUNDINGS, Claim, polygon, silhouette, thinned
from triathlon_ros.geometry.planes import Patch
from triathlon_ros.geometry.point_cloud import SQUARE, turned
from triathlon_ros.tasks.answer import Extent, Plane

# Metres. A lower thing may have flat parts. Beside a higher one, colour and depth disagree.
MAX_LOW = 0.035
# Metres that an extent's sides are longer than measured, as depth frays at a thing's edges.
MARGIN = 0.006
# From this share of its pixels on, a thing is measured by what rises from the support alone.
MIN_RAISED = 0.3
# With less of it in depth, such as a glass's rim, its shape is guessed from its outline.
MIN_SEEN = 0.2


def things_in(layout: Layout, boxes: Sequence[Box]) -> list[Thing]:
    """What each box of the frame holds. Things that touch share out the pixels between them."""
    windows = [layout.cloud.window(box, SLACK) for box in boxes]
    claims = [Claim(layout, window, windows) for window in windows]
    return [Thing(layout, box, claim, claims) for box, claim in zip(boxes, claims, strict=True)]


class Thing:
    """Each part is worked out when it is first read. Masks cover `window` of the layout's cloud."""

    def __init__(self, layout: Layout, box: Box, claim: Claim, claims: Sequence[Claim]) -> None:
        self._layout, self._cloud, self._given = layout, layout.cloud, box
        self._claim, self._claims, self._sample = claim, claims, claim.sample
        self.window, self._around = claim.window, self._cloud.window(box, SURROUNDINGS)
        self._depth = self._cloud.depth[self.window]

    @cached_property
    def solid(self) -> np.ndarray:
        """Its pixels that depth tells from the support."""
        return self._claim.against(self._claims)

    @cached_property
    def mask(self) -> np.ndarray:
        """All its pixels, also those that are flat or have no depth. Never empty."""
        return silhouette(self._layout, self._claim, self._around, self.solid, self._is_low)

    @cached_property
    def box(self) -> Box:
        """Tight around the mask, in the frame's pixels."""
        x, y, width, height = cv2.boundingRect(self.mask.view(np.uint8))
        return self._cloud.in_frame(
            x + self.window[1].start, y + self.window[0].start, width, height
        )

    @cached_property
    def outline(self) -> tuple[tuple[int, int], ...]:
        """A polygon in the frame's pixels, inside the box that was given."""
        return polygon(self.mask, self.window, self._cloud, self._given)

    def frame_mask(self) -> np.ndarray:
        """The mask at the size of the whole frame."""
        whole = np.zeros(self._cloud.depth.shape, np.uint8)
        whole[self.window] = 255 * self.mask
        return cv2.resize(whole, self._cloud.frame_size) > 127

    @property
    def support(self) -> Plane | None:
        return self.patch.plane if self.patch else None

    @cached_property
    def patch(self) -> Patch | None:
        """The support that it stands on."""
        height_map = self._layout.height_map
        if self.is_raised:
            patch = self._most_of(height_map.support[self.window][self.solid])
            is_inside = patch and patch.reach(self._measured.mean(axis=1)) < OVERHANG / 2
            return patch if self._heights.min() < (MAX_STACK if is_inside else MAX_GAP) else None
        owners = height_map.support[self._around][height_map.is_bare[self._around]]
        readings = np.count_nonzero(self._cloud.is_valid[self._around])
        if readings < 8:
            return self._layout.support_along(
                self._sample(self._cloud.rays, self.mask).mean(axis=1)
            )
        return self._most_of(owners) if len(owners) > 0.3 * readings else None

    @cached_property
    def is_raised(self) -> bool:
        """Whether depth shows enough of it to go by."""
        solid = np.count_nonzero(self.solid)
        if solid < 6:
            return False
        return self._is_whole or bool(solid > MIN_RAISED * np.count_nonzero(self._depth[self.mask]))

    @property
    def stands_out(self) -> bool:
        """Whether depth shows it apart from what is around, as it doesn't a picture on a wall."""
        pieces = np.unique(self._layout.pieces[self.window][self.solid])
        whole = self._layout.piece_sizes[pieces].sum()
        return self.is_raised and bool(np.count_nonzero(self.solid) > 0.4 * whole)

    @cached_property
    def position(self) -> Point | None:
        """The middle of its visible surface."""
        if self._points is None:
            return None
        middle = np.sort(self._points, axis=1)[:, self._points.shape[1] // 2]
        axes, eye = self._stand
        return tuple((axes.T @ (middle - (0, 0, eye))).tolist())

    @cached_property
    def extent(self) -> Extent | None:
        """None without both depth and a support. With depth alone, it ends where that does."""
        if (points := self._points) is None or self.position is None:
            return None
        axes, eye = self._stand
        pixel = self.position[2] / self._cloud.intrinsics.fx
        least_height = 0.0
        if self.is_raised:
            back = hidden_side(points)[:, ::2]
            is_hidden = self._hides(turned(axes.T, back - np.array([[0], [0], [eye]], np.float32)))
            points = np.hstack([points, back[:, is_hidden]])
        elif self.solid.any() and not self._is_unseen:
            least_height = min(float(self._heights.max()), MAX_LOW)
        elif self._is_unseen:
            area = np.count_nonzero(self.mask) * pixel**2
            least_height = area / (np.hypot(*self.mask.shape) * pixel)
        return extent_around(points, axes, eye, MARGIN + 1.5 * pixel, least_height)

    @cached_property
    def _stand(self) -> tuple[np.ndarray, float]:
        """The axes of what it stands on, and the camera's height over that."""
        if self.patch:
            return self.patch.axes, self.patch.offset
        return self._layout.axes, -float(dot(self._measured, self._layout.axes[2]).min())

    @cached_property
    def _points(self) -> np.ndarray | None:
        """Its visible surface in the axes of `_stand`: measured where it can be, else guessed."""
        if not (self.is_raised or self.patch):
            return None
        axes, eye = self._stand
        if not self.is_raised:
            rays = turned(axes, self._sample(self._cloud.rays, self.mask))
            if rays[2].min() > -0.02:
                return None
            if self._is_unseen or rays[2].max() > -0.02:
                return unseen_surface(rays, eye)
            return ended(rays, eye)
        points = turned(axes, self._measured)
        points[2] += eye
        if self._is_whole:
            return points
        is_rest = self.mask & ~self.solid
        if not self._is_low:
            is_rest = cv2.erode((is_rest & (self._depth == 0)).view(np.uint8), SQUARE).view(bool)
        if not (self.patch and is_rest.any()):
            return points
        rays = turned(axes, self._sample(self._cloud.rays, is_rest))
        if self._is_low and not self._is_unseen:
            return np.hstack([points, ended(rays, eye)])
        if np.count_nonzero(self.solid) < MIN_SEEN * np.count_nonzero(self.mask):
            return np.hstack([points, unseen_surface(rays, eye)])
        # A hole is as far away as the nearest pixel that has depth.
        _, nearest = cv2.distanceTransformWithLabels(
            (~self.solid).view(np.uint8), cv2.DIST_L1, 3, labelType=cv2.DIST_LABEL_PIXEL
        )
        beside = self._cloud.points[:, self.window[0], self.window[1]][:, self.solid]
        beside = turned(axes[:2], beside[:, thinned(nearest[is_rest]) - 1])
        return np.hstack([points, ended(rays, eye, np.hypot(*beside))])

    def _hides(self, points: np.ndarray) -> np.ndarray:
        """For each point, whether it lies behind the thing."""
        rows, columns = self._cloud.pixels_of(points)
        rows, columns = rows - self.window[0].start, columns - self.window[1].start
        height, width = self._depth.shape
        is_inside = (rows >= 0) & (rows < height) & (columns >= 0) & (columns < width)
        places = (rows * width + columns) * is_inside
        is_own = self.solid if self._is_whole else self.mask
        return is_inside & is_own.take(places) & (self._depth.take(places) < points[2] + MARGIN)

    @cached_property
    def _is_whole(self) -> bool:
        """Depth shows all of it, so that measuring it needs no colour."""
        solid, holes = (
            np.count_nonzero(self.solid),
            self._depth.size - np.count_nonzero(self._depth),
        )
        return (
            bool(solid > max(MIN_RAISED * self._depth.size, 10.0 * int(holes))) and not self._is_low
        )

    @cached_property
    def _is_low(self) -> bool:
        return not self.solid.any() or self._heights.max() < MAX_LOW

    @cached_property
    def _heights(self) -> np.ndarray:
        """Of the measured points, over the support that most of them are over."""
        patch = self._most_of(self._layout.height_map.support[self.window][self.solid])
        return patch.heights(self._measured) if patch else np.array([np.inf])

    def _most_of(self, owners: np.ndarray) -> Patch | None:
        counts = np.bincount(owners + 1, minlength=2)[1:]
        is_clear = counts.max() > 0.25 * len(owners)
        return self._layout.supports[counts.argmax()] if is_clear else None

    @cached_property
    def _is_unseen(self) -> bool:
        return bool(np.mean(self._depth[self.mask] > 0) < 0.6)

    @cached_property
    def _measured(self) -> np.ndarray:
        return self._sample(self._cloud.points, self.solid)


# From what the camera sees of a thing to a box around all of it.

MIN_SIDE = 0.008  # metres
# A thing without depth is taken to lie if it would then be this slender, and within these metres.
MIN_SLENDERNESS, MAX_PEN = 4.0, (0.035, 0.35)
# The tangent of the angle from which a camera sees enough of a thing's top to tell its footprint.
SEES_TOP = 0.2

# Here, points are 3 x N in a support's axes: from the camera's foot, with z the height.


def ended(rays: np.ndarray, eye: float, ranges: np.ndarray | float = np.inf) -> np.ndarray:
    """Where rays from the height `eye` meet the support, or else get so far from the foot."""
    landing = eye / np.maximum(-rays[2], 1e-3)
    points = rays * np.minimum(landing, ranges / (np.hypot(rays[0], rays[1]) + 1e-6))
    points[2] += eye
    return points


def unseen_surface(rays: np.ndarray, eye: float) -> np.ndarray:
    """Of a thing without any depth. It stands, as deep as it is wide, unless it is like a pen."""
    flat = ended(rays, eye)
    ranges = np.hypot(flat[0], flat[1])
    foot, span = ranges.argmin(), float(np.ptp(ranges))
    ahead = rays[:2].mean(axis=1)
    aside = (rays[0] * ahead[1] - rays[1] * ahead[0]) / (math.hypot(*ahead) + 1e-6)
    width = float(np.ptp(aside)) * eye / max(-float(rays[2, foot]), 1e-3)
    lies = width < MAX_PEN[0] and MIN_SLENDERNESS * width < span < MAX_PEN[1]
    return flat if lies else ended(rays, eye, ranges[foot] + width)


def hidden_side(points: np.ndarray) -> np.ndarray:
    """Most things are the same when turned half round, which tells how far their backs reach."""
    ahead = points[:2].mean(axis=1)
    distance = math.hypot(*ahead)
    if distance < 0.05:
        return points[:, :0]
    ahead /= distance
    along = points[0] * ahead[0] + points[1] * ahead[1]
    aside = points[0] * ahead[1] - points[1] * ahead[0]
    left, right = aside.min(), aside.max()
    rim = 0.06 * (right - left)
    middle = (along[aside <= left + rim].mean() + along[aside >= right - rim].mean()) / 2
    along, aside, heights = 2 * middle - along, left + right - aside, points[2]
    return np.array(
        [along * ahead[0] + aside * ahead[1], along * ahead[1] - aside * ahead[0], heights]
    )


def extent_around(
    points: np.ndarray, axes: np.ndarray, eye: float, margin: float, least_height: float = 0.0
) -> Extent:
    """It reaches down to the support. The rows of `axes` are the support's."""
    footprint = np.ascontiguousarray(points[:2].T, np.float32)
    (x, y), (length, width), degrees = cv2.minAreaRect(footprint)
    if length < width:
        length, width, degrees = width, length, degrees + 90
    cosine, sine = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    rotation = axes.T @ np.array([[cosine, -sine, 0], [sine, cosine, 0], [0, 0, 1]])
    if rotation[0, 0] < 0:  # Of the two ways round, always the one that points to the right.
        rotation *= (-1, -1, 1)
    height = max(float(points[2].max()) + margin / 2, least_height, MIN_SIDE)
    distance, facing = math.hypot(x, y), cosine * y - sine * x
    if eye - height < SEES_TOP * distance and abs(facing) > distance / 2:
        # Only its front is in view, so it is given some depth behind that.
        more = max(min(length, height) / 2 - width, 0)
        shift = math.copysign(more / 2, facing)
        x, y, width = x - sine * shift, y + cosine * shift, width + more
    center = axes.T @ (x, y, height / 2 - eye)
    size = max(length + margin, MIN_SIDE), max(width + margin, MIN_SIDE), height
    return Extent(tuple(center.tolist()), to_quaternion(rotation), size)
