"""A frame, or a window of it, as the pose pipeline reads it."""

from __future__ import annotations

import math

import cv2
import numpy as np
from numpy.random import default_rng

from triathlon_ros.frames.frame import Box, Frame, Intrinsics
from triathlon_ros.frames.intrinsics import source_pixels, undistorted
from triathlon_ros.geometry.planes import Cells, Patch, find_patches
from triathlon_ros.geometry.point_cloud import SQUARE, PointCloud
from triathlon_ros.pose.kernels import MASK_SAMPLES, Images
from triathlon_ros.scheduler import unlocked_cached_property

# The most pixels of a whole frame, and of a window around one thing.
FRAME_PIXELS, WINDOW_PIXELS = 640 * 480, 240 * 240
MAX_SLOPE = 2.5  # of a ray against the optical axis
SURROUNDINGS = 0.8  # of a box's longer side
MAX_MASKS, MIN_MASK_PIXELS = 100, 60
# Radians between the readings that tell the noise: a stereo camera's ripples are about that wide.
NOISE_LAG = 0.014


class Scene:
    """Undistorted, and shrunk so that the work doesn't grow with the image.

    Without `reads_color`, only depth is looked at. `box` is where a thing is said to be.
    """

    def __init__(
        self,
        frame: Frame,
        intrinsics: Intrinsics,
        reads_color: bool,
        window: Box | None = None,
        box: Box | None = None,
    ) -> None:
        assert frame.depth is not None
        self.frame, self.intrinsics, self.box = frame, intrinsics, box
        self.window = window or frame.whole
        self._pinhole, self.size = _pinhole(intrinsics, self.window, bool(window))
        depth = self.resampled(frame.depth)
        depth = cv2.medianBlur(np.where(depth > 0, depth, cv2.dilate(depth, SQUARE)), 3)
        depth[[0, -1]] = depth[:, [0, -1]] = 0
        least = cv2.erode(depth + np.float32(1e3) * (depth == 0), SQUARE, iterations=2)
        color = self._picture() if reads_color else np.zeros((*depth.shape, 3), np.uint8)
        is_grey = np.ptp(frame.color[::16, ::16], axis=2).max() < 4
        focal, cx, cy = (float(getattr(self._pinhole, name)) for name in ('fx', 'cx', 'cy'))
        self.images = Images(
            camera=(focal, cx, cy, *self.size),
            depth=depth,
            clear=least * (depth > 0),
            color=color,
            channels=(1 if is_grey else 3) if reads_color else 0,
            labels=np.zeros(depth.shape, np.uint8),
            samples=np.zeros((1, MASK_SAMPLES, 3)),
            noise=depth_noise(frame, intrinsics),
        )

    @classmethod
    def around(cls, frame: Frame, intrinsics: Intrinsics, reads_color: bool, box: Box) -> Scene:
        return cls(frame, intrinsics, reads_color, window_around(box, frame), box)

    def set_masks(self, numbers: np.ndarray) -> None:
        """From an image of the frame that has the number of each pixel's instance."""
        self.images = self.with_masks(self.resampled(numbers))

    def resampled(self, image: np.ndarray) -> np.ndarray:
        """From an image of any size that shows what the frame does."""
        (rows, columns), (width, height) = image.shape[:2], self.frame.size
        intrinsics = self.intrinsics.scaled(columns / width, rows / height)
        pixels = source_pixels(intrinsics, np.eye(3), self._pinhole, self.size)
        return cv2.remap(image, *pixels, cv2.INTER_NEAREST)

    def with_masks(self, numbers: np.ndarray) -> Images:
        """From the number of each pixel's instance, as bytes. Tiny ones are left out."""
        numbers = numbers.view(np.uint8)
        depth, kept = self.images.depth.ravel(), np.zeros(256, np.uint8)
        owned = np.flatnonzero(numbers)
        owned = owned[np.argsort(numbers.ravel()[owned], kind='stable')]
        samples = [self.images.samples[0]]
        for pixels in np.split(owned, np.flatnonzero(np.diff(numbers.ravel()[owned])) + 1):
            if len(pixels) >= MIN_MASK_PIXELS and len(samples) <= MAX_MASKS:
                kept[numbers.flat[pixels[0]]] = len(samples)
                some = _spread(pixels, self.size[0])
                measured = np.sort(depth[some][depth[some] > 0])
                distance = measured[len(measured) // 2] if len(measured) else 0
                rows, columns = np.divmod(some, self.size[0])
                samples.append(np.column_stack([columns, rows, np.full(len(some), distance)]))
        return self.images._replace(labels=cv2.LUT(numbers, kept), samples=np.array(samples))

    def points_at(self, pixels: np.ndarray) -> np.ndarray:
        """3 x ..., for flat indices. A pixel without depth has the point zero."""
        focal, cx, cy, width, _ = self.images.camera
        (rows, columns), depth = np.divmod(pixels, width), self.images.depth.take(pixels)
        return np.array([(columns - cx) / focal * depth, (rows - cy) / focal * depth, depth], 'f4')

    def pixels_of(self, points: np.ndarray) -> np.ndarray:
        """Flat indices, for 3 x ... points. What is out of view falls on the border."""
        focal, cx, cy, width, height = self.images.camera
        scale = focal / points[2].clip(min=1e-3)
        columns = (points[0] * scale + (cx + 0.5)).clip(0, width - 1).astype(np.intp)
        return (points[1] * scale + (cy + 0.5)).clip(0, height - 1).astype(
            np.intp
        ) * width + columns

    @unlocked_cached_property
    def inside_box(self) -> np.ndarray:
        return self.inside(self.box or self.frame.whole)

    def inside(self, box: Box) -> np.ndarray:
        """Booleans: the pixels that show a box of the frame."""
        x, y = source_pixels(self.intrinsics, np.eye(3), self._pinhole, self.size)
        return (np.abs(x + 0.5 - box.center[0]) <= box.width / 2) & (
            np.abs(y + 0.5 - box.center[1]) <= box.height / 2
        )

    @unlocked_cached_property
    def patches(self) -> list[Patch]:
        frame = Frame(self.images.color, self.images.depth, self._pinhole)
        return find_patches(Cells(PointCloud(frame, self._pinhole)))

    @unlocked_cached_property
    def planes(self) -> list[tuple[float, np.ndarray]]:
        """The length of each patch, and its pixels. One that surrounds the box is endless."""
        planes = []
        for patch in self.patches:
            is_around = self.box and self.inside_box.take(self.pixels_of(patch.points)).mean() < 0.3
            length = math.inf if is_around else patch.sides[1]
            planes.append((length, self._lies_on(-patch.normal / patch.offset)))
        return planes

    def _lies_on(self, plane: np.ndarray) -> np.ndarray:
        """Booleans, for the plane whose points p have `plane` . p = 1."""
        focal, cx, cy, width, height = self.images.camera
        plane = plane.astype(float)
        depth, size = self.images.depth, float(np.linalg.norm(plane))
        across = (plane[0] * (np.arange(width) - cx) / focal + plane[2]).astype(np.float32)
        down = (plane[1] * (np.arange(height) - cy) / focal).astype(np.float32)
        limit = size * 0.003 + size * (0.002 + 2 * self.images.noise) * depth * depth
        return np.abs((across + down[:, None]) * depth - 1) < limit

    def _picture(self) -> np.ndarray:
        # Shrinking in two steps keeps a fine texture from aliasing.
        times = min(math.ceil(self.intrinsics.fx / self._pinhole.fx - 0.4), 3) or 1
        larger, lens = (
            (times * self.size[0], times * self.size[1]),
            self._pinhole.scaled(times, times),
        )
        pixels = source_pixels(self.intrinsics, np.eye(3), lens, larger)
        color = cv2.remap(self.frame.color, *pixels, cv2.INTER_LINEAR, None, cv2.BORDER_REPLICATE)
        return cv2.GaussianBlur(
            cv2.resize(color, self.size, interpolation=cv2.INTER_AREA), (3, 3), 0
        )


def window_around(box: Box, frame: Frame) -> Box:
    """With room for a hidden part of the thing in the box, and for its support."""
    more = SURROUNDINGS * max(box.width, box.height) + 8
    return box.resized(box.width + more, box.height + more).clipped(*frame.size)


def depth_noise(frame: Frame, intrinsics: Intrinsics) -> float:
    """Metres at a distance of one, from how depth bends where it is smoothest."""
    assert frame.depth is not None
    lag = max(round(NOISE_LAG * intrinsics.fx * len(frame.depth) / frame.size[1]), 1)
    depth = frame.depth[::lag, ::lag]
    inverse = 1 / np.where((depth > 0) & (depth < 2), depth, np.nan)
    bends = np.abs(np.concatenate([np.diff(inverse, 2, axis).ravel() for axis in (0, 1)]))
    bends = np.sort(bends[np.isfinite(bends)])
    # The least 70% of second differences of unit noise have a mean of 1.16.
    return float(bends[: int(0.7 * len(bends))].mean() / 1.16) if len(bends) > 20 else 0.002


def _pinhole(intrinsics: Intrinsics, box: Box, is_part: bool) -> tuple[Intrinsics, tuple[int, int]]:
    """A camera without distortion that sees the box, and the size of its image."""
    shares = np.array([(x, y) for x in (0, 0.5, 1) for y in (0, 0.5, 1)])
    rim = (box.x, box.y) + shares * (box.width - 1, box.height - 1)
    slopes = undistorted(intrinsics, rim).clip(-MAX_SLOPE, MAX_SLOPE)
    low, sides = slopes.min(axis=0), np.ptp(slopes, axis=0)
    most = WINDOW_PIXELS if is_part else FRAME_PIXELS
    focal = min(intrinsics.fx, math.sqrt(most / (sides.prod() + 1e-12)))
    width, height = np.rint(sides * focal + 1).astype(int).clip(min=3).tolist()
    return Intrinsics(focal, focal, *(-low * focal).tolist()), (width, height)


def _spread(pixels: np.ndarray, width: int) -> np.ndarray:
    """MASK_SAMPLES of them, evenly over their area, in random order."""
    bands = np.array_split(pixels[:: len(pixels) // 600 + 1], 6)
    shares = (np.arange(MASK_SAMPLES // 6) + 0.5) / (MASK_SAMPLES // 6)
    some = [band[np.argsort(band % width)[(shares * len(band)).astype(int)]] for band in bands]
    return np.concatenate(some)[_SHUFFLED]


_SHUFFLED = default_rng(0).permutation(MASK_SAMPLES)
