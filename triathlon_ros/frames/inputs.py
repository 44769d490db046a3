"""From a frame and a box to the array that a stream reads."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Literal

import cv2
import numpy as np
from msgspec import Meta

from triathlon_ros.frames.crop import crop_color, crop_depth
from triathlon_ros.frames.frame import Box, Frame

Side = Annotated[int, Meta(ge=32, le=1024)]
Spread = Annotated[float, Meta(gt=0)]


@dataclass(frozen=True)
class InputSpec:
    """How one stream sees a frame. A task file carries one for each stream."""

    size: tuple[Side, Side]  # width, height
    encoding: Literal['color', 'plain', 'normals', 'surface'] = 'color'
    crop: Literal['stretch', 'square', 'fit'] = 'stretch'
    context: Annotated[float, Meta(ge=1, le=8)] = 1.0  # the window's side, in box sides
    mean: tuple[float, float, float] = (0.485, 0.456, 0.406)
    std: tuple[Spread, Spread, Spread] = (0.229, 0.224, 0.225)

    @property
    def reads_depth(self) -> bool:
        return self.encoding != 'color'

    def window(self, box: Box, turns: int = 0) -> Box:
        (across, down), width, height = self._size_as_seen(turns), box.width, box.height
        if self.crop == 'square':
            width = height = max(width, height)
        elif self.crop == 'fit':
            scale = max(width / across, height / down)
            width, height = scale * across, scale * down
        return box.resized(width * self.context, height * self.context)

    def picture(self, frame: Frame, box: Box, turns: int = 0) -> np.ndarray:
        """The encoded crop, after clockwise quarter `turns`: height x width x 3, in 0..1."""
        cut = crop_depth if self.reads_depth else crop_color
        crop = cut(frame, self.window(box, turns), self._size_as_seen(turns))
        crop = np.ascontiguousarray(np.rot90(crop, -turns))
        if self.reads_depth:
            return DEPTH_ENCODINGS[self.encoding](fill_holes(crop))
        return crop * np.float32(1 / 255)

    def in_frame(self, boxes: np.ndarray, box: Box, turns: int = 0) -> np.ndarray:
        """Rows of x, y, width and height, from the pixels of `box`'s picture to the frame's."""
        shares = boxes / np.tile(self.size, 2)
        for _ in range(turns):
            x, y, width, height = shares.T
            shares = np.column_stack([y, 1 - x - width, height, width])
        window = self.window(box, turns)
        return shares * np.tile((window.width, window.height), 2) + (window.x, window.y, 0, 0)

    def normalize(self, picture: np.ndarray) -> np.ndarray:
        """Channels first, scaled as the backbone expects."""
        mean, std = (np.array(x, np.float32)[:, None, None] for x in (self.mean, self.std))
        planes = np.array(picture.transpose(2, 0, 1), np.float32, order='C')
        planes -= mean
        planes /= std
        return planes

    def prepare(self, frame: Frame, box: Box, turns: int = 0) -> np.ndarray:
        return self.normalize(self.picture(frame, box, turns))

    def _size_as_seen(self, turns: int) -> tuple[int, int]:
        return self.size[::-1] if turns % 2 else self.size


# Turn a depth crop into three channels in 0..1 that an ImageNet network can read.
#
# No encoding uses intrinsics, so a picture gets the same answer with and without them.

NEAR, FAR = 0.3, 10.0
# Pixels of an input; and the share of its distance at which standing out is half of the most.
TYPICAL_FOCAL, RELIEF_PIXELS, RELIEF_SHARE = 400, 41, 0.015


def fill_holes(depth: np.ndarray) -> np.ndarray:
    """Fill zeros from ever coarser averages, so that live depth looks like a data set's."""
    valid = depth > 0
    if valid.all():
        return depth
    if not valid.any():
        return np.full_like(depth, FAR)
    rows, columns = depth.shape
    half = ((columns + 1) // 2, (rows + 1) // 2)
    weight = cv2.resize(valid.astype(np.float32), half, interpolation=cv2.INTER_AREA)
    total = cv2.resize(depth, half, interpolation=cv2.INTER_AREA)
    coarse = fill_holes(total / np.maximum(weight, 1e-6))
    return np.where(valid, depth, cv2.resize(coarse, (columns, rows)))


def plain(depth: np.ndarray) -> np.ndarray:
    """Distance on a logarithmic scale, copied into three channels."""
    return np.dstack([_distance(depth)] * 3)


def normals(depth: np.ndarray) -> np.ndarray:
    """Surface directions, with slopes measured against the crop's typical slope."""
    # Smoothing hides the steps that sensors quantise depth into.
    smooth = cv2.GaussianBlur(np.log(depth), (0, 0), 1.0)
    across = cv2.Sobel(smooth, cv2.CV_32F, 1, 0, scale=1 / 8)
    down = cv2.Sobel(smooth, cv2.CV_32F, 0, 1, scale=1 / 8)
    slope = np.hypot(across, down)
    typical = np.float32(max(float(np.median(slope[::2, ::2])), 1e-4))
    direction = np.dstack([across, down, np.full_like(slope, typical)])
    return 0.5 + 0.5 * direction / np.hypot(slope, typical)[..., None]


def surface(depth: np.ndarray) -> np.ndarray:
    """Two channels of `normals` and one of distance, which tells an object's size."""
    encoded = normals(depth)
    encoded[..., 2] = _distance(depth)
    return encoded


def _distance(depth: np.ndarray) -> np.ndarray:
    return np.log(np.clip(depth, NEAR, FAR) / NEAR) / np.float32(np.log(FAR / NEAR))


DEPTH_ENCODINGS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    'plain': plain,
    'normals': normals,
    'surface': surface,
}


def relief(depth: np.ndarray) -> np.ndarray:
    """Slant across and down, and how far a pixel stands out. All three are 0 in a hole.

    Unlike the others, it takes depth with its holes, and puts channels first. Scaling depth
    changes nothing.
    """
    if not depth.any():
        return np.zeros((3, *depth.shape), np.float32)
    # Inverse depth is linear on a plane, so a plane equals its own blur.
    nearness = cv2.GaussianBlur(1 / fill_holes(depth), (5, 5), 1.0)
    across = cv2.Sobel(nearness, cv2.CV_32F, 1, 0, scale=TYPICAL_FOCAL / 8)
    down = cv2.Sobel(nearness, cv2.CV_32F, 0, 1, scale=TYPICAL_FOCAL / 8)
    length = np.sqrt(across * across + down * down + nearness * nearness)
    height = nearness - cv2.blur(nearness, (RELIEF_PIXELS, RELIEF_PIXELS))
    height /= np.abs(height) + RELIEF_SHARE * nearness
    planes = np.array([across / length, down / length, 1 + height])
    # Some cameras measure only a pixel here and there.
    planes *= cv2.morphologyEx((depth > 0).view(np.uint8), cv2.MORPH_CLOSE, np.ones((3, 3)))
    return planes
