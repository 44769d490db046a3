"""What lies inside a box of a frame: its pixels, its 3D position, and a network's input crop.

Training and serving share these.
"""

from __future__ import annotations

import math
from dataclasses import replace

import cv2
import numpy as np

from triathlon_ros.errors import MissingDepth
from triathlon_ros.frames.frame import Box, Frame, Intrinsics, Point, stretched
from triathlon_ros.frames.intrinsics import box_metres, ray, undistorted

# ImageNet's mean colour, which a network sees as zero.
OUTSIDE_COLOR = (124, 116, 104)
# With more pixels than the first for each of a crop's, they are sampled and not all averaged, so
# that a crop takes the same time from any camera. At least the second number are kept.
MAX_AVERAGED, MIN_SAMPLES = 5, 60_000
MAX_POINTS = 500  # of a thing, for a planner
# Of the depth that a position is taken from.
MIN_VALID_SHARE = 0.5
MAX_SAMPLES_A_SIDE = 64


def crop_color(frame: Frame, window: Box, size: tuple[int, int]) -> np.ndarray:
    crop = np.empty((size[1], size[0], 3), np.uint8)
    source, target = _overlap(frame.color, window, crop)
    if target.shape != crop.shape:
        crop[:] = np.full((size[0], 3), OUTSIDE_COLOR, np.uint8)
    target[:] = _resize(_sampled(source, target, cv2.INTER_LINEAR), target)
    return crop


def crop_depth(frame: Frame, window: Box, size: tuple[int, int]) -> np.ndarray:
    """Metres, with 0 for holes and beyond the image. Holes don't bleed into readings."""
    depth, window = _in_depth_pixels(frame, window)
    crop = np.zeros((size[1], size[0]), np.float32)
    source, target = _overlap(depth, window, crop)
    source = _sampled(source, target, cv2.INTER_NEAREST_EXACT)
    weight = _resize((source > 0).astype(np.float32), target)
    total = _resize(source, target)
    np.divide(total, weight, out=target, where=weight > 0.01)
    return crop


def color_inside(frame: Frame, box: Box) -> np.ndarray:
    width, height = frame.size
    return frame.color[span(box.y, box.height, height), span(box.x, box.width, width)]


def depth_inside(frame: Frame, box: Box) -> np.ndarray:
    """The depth pixels that a box covers, at depth's own resolution."""
    depth, box = _in_depth_pixels(frame, box)
    rows, columns = depth.shape
    return depth[span(box.y, box.height, rows), span(box.x, box.width, columns)]


def points_on(frame: Frame, box: Box, mask: np.ndarray) -> np.ndarray:
    """N x 3: at most MAX_POINTS of those that depth measures on a mask of the box's size."""
    assert frame.intrinsics
    depth = stretched(depth_inside(frame, box), (mask.shape[1], len(mask)))
    pixels = np.flatnonzero(mask & (depth > 0))
    pixels = pixels[
        (np.arange(min(len(pixels), MAX_POINTS)) * max(len(pixels) / MAX_POINTS, 1)).astype(int)
    ]
    if not len(pixels):
        return np.zeros((0, 3), np.float32)
    rows, columns = np.divmod(pixels, mask.shape[1])
    slopes = undistorted(
        frame.intrinsics, np.column_stack([columns + box.x, rows + box.y]).astype(float)
    )
    return (np.insert(slopes, 2, 1, axis=1) * depth.take(pixels)[:, None]).astype(np.float32)


def _in_depth_pixels(frame: Frame, box: Box) -> tuple[np.ndarray, Box]:
    if frame.depth is None:
        raise MissingDepth('the frame has no depth')
    rows, columns = frame.depth.shape
    return frame.depth, box.scaled(columns / frame.size[0], rows / frame.size[1])


def _overlap(image: np.ndarray, window: Box, crop: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Views of what the image and the window share: in the image, and in the crop."""
    sources, targets = [], []
    for axis, (start, length) in enumerate([(window.y, window.height), (window.x, window.width)]):
        source = span(start, length, image.shape[axis])
        first, pixels = round(start), max(round(start + length) - round(start), 1)
        scale = crop.shape[axis] / pixels
        sources.append(source)
        targets.append(
            span(
                (source.start - first) * scale,
                (source.stop - source.start) * scale,
                crop.shape[axis],
            )
        )
    return image[tuple(sources)], crop[tuple(targets)]


def span(start: float, length: float, limit: int, margin: int = 0) -> slice:
    """At least one pixel, inside 0..limit."""
    first = min(max(round(start) - margin, 0), limit - 1)
    return slice(first, min(max(round(start + length) + margin, first + 1), limit))


def _sampled(source: np.ndarray, like: np.ndarray, interpolation: int) -> np.ndarray:
    (rows, columns), pixels = like.shape[:2], source.shape[0] * source.shape[1]
    times = max(math.ceil(math.sqrt(MIN_SAMPLES / (rows * columns))), 2)
    if pixels <= max(MAX_AVERAGED, times**2) * rows * columns:
        return source
    return cv2.resize(source, (times * columns, times * rows), interpolation=interpolation)


def _resize(source: np.ndarray, like: np.ndarray) -> np.ndarray:
    shrinks = source.size > like.size
    return cv2.resize(
        source,
        (like.shape[1], like.shape[0]),
        interpolation=cv2.INTER_AREA if shrinks else cv2.INTER_LINEAR,
    )


def surface_position(frame: Frame, box: Box) -> Point | None:
    """The middle of the visible surface in metres, or None if depth can't tell."""
    if frame.depth is None or frame.intrinsics is None:
        return None
    depth = depth_inside(frame, box)
    down, across = ((np.arange(side) + 0.5) / side - 0.5 for side in depth.shape)
    step = max(depth.shape) // MAX_SAMPLES_A_SIDE + 1
    down, across = np.meshgrid(down[::step], across[::step], indexing='ij')
    depth = depth[::step, ::step]
    # A tight box has the object in its middle and the background in its corners.
    weight = np.exp(-(down**2 + across**2) / (2 * 0.22**2))
    valid = depth > 0
    # Weighted, so that a hole where the object is doesn't pass the background off as the object.
    if weight[valid].sum() < MIN_VALID_SHARE * weight.sum():
        return None
    depth, down, across, weight = depth[valid], down[valid], across[valid], weight[valid]

    # The object hides what is behind it, so it is among the nearer readings.
    near = _weighted_quantile(depth, weight, 0.25)
    extent = box_metres(box, frame.intrinsics, near)
    weight = weight * (np.abs(depth - near) <= extent / 3)
    u, v = box.center
    direction = ray(
        frame.intrinsics,
        u + box.width * float(np.average(across, weights=weight)),
        v + box.height * float(np.average(down, weights=weight)),
    )
    x, y, z = (direction * _weighted_quantile(depth, weight, 0.5)).tolist()
    return x, y, z


def _weighted_quantile(values: np.ndarray, weights: np.ndarray, share: float) -> float:
    order = np.argsort(values)
    cumulative = np.cumsum(weights[order])
    return float(values[order[np.searchsorted(cumulative, share * cumulative[-1])]])


def upright(frame: Frame, box: Box, turns: int) -> tuple[Frame, Box]:
    """As an upright camera would have seen them: after clockwise quarter `turns`."""
    for _ in range(turns):
        height, intrinsics = frame.size[1], frame.intrinsics
        color = np.ascontiguousarray(np.rot90(frame.color, -1))
        depth = None if frame.depth is None else np.rot90(frame.depth, -1)
        frame = replace(
            frame, color=color, depth=depth, intrinsics=intrinsics and _rotated(intrinsics, height)
        )
        box = Box(height - box.y - box.height, box.x, box.height, box.width)
    return frame, box


def _rotated(intrinsics: Intrinsics, height: int) -> Intrinsics:
    distortion = intrinsics.distortion
    if distortion and not intrinsics.fisheye:
        # The tangential terms turn too. Those of a thin prism or a tilted sensor are dropped.
        k1, k2, p1, p2, *radial = distortion[:8]
        distortion = (k1, k2, p2, -p1, *radial)
    fx, fy, cx, cy = intrinsics.fy, intrinsics.fx, height - 1 - intrinsics.cy, intrinsics.cx
    return replace(intrinsics, fx=fx, fy=fy, cx=cx, cy=cy, distortion=distortion)
