"""What the camera saw, in the units that the rest of the package relies on."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from triathlon_ros.errors import BadInput

MAX_SIDE = 8192
MAX_PIXELS = 8192 * 4320
ASPECT_TOLERANCE = 0.02
# Metres. Beyond it lie a saturated 16-bit value, and millimetres that were taken for metres.
MAX_DEPTH = 65.0
# So many times brighter than most of an intensity image is a hot pixel or a retro-reflector.
GLARE = 16
_BLACK = np.zeros(3, np.uint8)

Point = tuple[float, float, float]


def check_size(width: int, height: int) -> None:
    if width <= 0 or height <= 0:
        raise BadInput(f'the image has an impossible size, {width}x{height}')
    if max(width, height) > MAX_SIDE or width * height > MAX_PIXELS:
        raise BadInput(f'the image is {width}x{height}, above the limit of 8192x4320 (8K)')


def same_aspect(size: tuple[int, int], other: tuple[int, int]) -> bool:
    return math.isclose(size[0] * other[1], size[1] * other[0], rel_tol=ASPECT_TOLERANCE)


def stretched(image: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """At another width and height, each pixel from the nearest."""
    for axis, side in enumerate(size[::-1]):
        if (own := image.shape[axis]) != side:
            image = image.take((2 * np.arange(side) + 1) * own // (2 * side), axis)
    return image


def grey_to_rgb(intensity: np.ndarray) -> np.ndarray:
    """RGB uint8 from one channel. Beyond 8 bits no white is fixed, so each image sets its own."""
    check_size(*intensity.shape[::-1])
    if intensity.dtype != np.uint8:
        with np.errstate(all='ignore'):
            values = np.fmax(intensity.astype(np.float32), 0)
            intensity = np.fmin(values / _white(values) * 255 + 0.5, 255).astype(np.uint8)
    return np.dstack([intensity] * 3)


def _white(values: np.ndarray) -> float:
    """Glare and highlights saturate, as in an 8-bit camera, and don't darken the rest."""
    sample = values[:: len(values) // 64 + 1, :: len(values[0]) // 64 + 1]
    sample = np.sort(sample[(sample > 0) & (sample < np.inf)])
    if not sample.size:
        return 1
    sample = sample[sample <= GLARE * sample[len(sample) * 8 // 10]]
    return float(min(1.05 * sample[len(sample) * 995 // 1000], 2 * sample[len(sample) * 9 // 10]))


@dataclass(frozen=True)
class Intrinsics:
    """A camera, in pixels. Whole coordinates are pixel centres, as in OpenCV."""

    fx: float
    fy: float
    cx: float
    cy: float
    distortion: tuple[float, ...] = ()  # OpenCV's coefficients; none for a rectified image
    fisheye: bool = False  # they are the four of the equidistant model
    cropped: bool = False  # the image is a part of the camera's, so its centre may be anywhere

    def __post_init__(self) -> None:
        values = (self.fx, self.fy, self.cx, self.cy)
        object.__setattr__(self, 'distortion', tuple(map(float, self.distortion)))
        if not all(map(math.isfinite, values + self.distortion)) or min(self.fx, self.fy) <= 0:
            raise BadInput(
                'the intrinsics are unusable (fx {:g}, fy {:g}, cx {:g}, cy {:g}); '
                'calibrate the camera'.format(*values)
            )
        if len(self.distortion) not in ((4,) if self.fisheye else (0, 4, 5, 8, 12, 14)):
            raise BadInput(f'no model of distortion has {len(self.distortion)} coefficients')

    @classmethod
    def from_matrix(cls, k: Sequence[float]) -> Intrinsics:
        """From the nine row-major values of a camera matrix."""
        return cls(float(k[0]), float(k[4]), float(k[2]), float(k[5]))

    def matrix(self) -> np.ndarray:
        return np.array([[self.fx, 0, self.cx], [0, self.fy, self.cy], [0, 0, 1]], float)

    def scaled(self, x: float, y: float) -> Intrinsics:
        cx, cy = (self.cx + 0.5) * x - 0.5, (self.cy + 0.5) * y - 0.5
        return replace(self, fx=self.fx * x, fy=self.fy * y, cx=cx, cy=cy)


@dataclass(frozen=True)
class Box:
    """A rectangle in colour pixels, from its top left corner."""

    x: float
    y: float
    width: float
    height: float

    @property
    def center(self) -> tuple[float, float]:
        """In the coordinates of `Intrinsics`."""
        return self.x + (self.width - 1) / 2, self.y + (self.height - 1) / 2

    @property
    def area(self) -> float:
        return self.width * self.height

    @property
    def slices(self) -> tuple[slice, slice]:
        """Its rows and columns in an image; at least one of each."""
        rows, columns = (
            slice(max(round(start), 0), max(round(start + side), round(start) + 1, 0))
            for start, side in ((self.y, self.height), (self.x, self.width))
        )
        return rows, columns

    def holds(self, pixel: tuple[float, float]) -> bool:
        x, y = pixel[0] + 0.5 - self.x, pixel[1] + 0.5 - self.y
        return 0 <= x < self.width and 0 <= y < self.height

    def resized(self, width: float, height: float) -> Box:
        """Another size around the same centre."""
        return Box(
            self.x + (self.width - width) / 2, self.y + (self.height - height) / 2, width, height
        )

    def scaled(self, x: float, y: float) -> Box:
        return Box(self.x * x, self.y * y, self.width * x, self.height * y)

    def clipped(self, width: int, height: int) -> Box:
        """The whole pixels of this box inside an image. A side is 0 if there are none."""
        left, right = (min(max(round(x), 0), width) for x in (self.x, self.x + self.width))
        top, bottom = (min(max(round(y), 0), height) for y in (self.y, self.y + self.height))
        return Box(left, top, max(right - left, 0), max(bottom - top, 0))

    def margin_in(self, width: int, height: int) -> float:
        """Its distance from the nearest edge of an image."""
        return min(self.x, self.y, width - self.x - self.width, height - self.y - self.height)

    def overlap(self, other: Box) -> float:
        """Intersection over union."""
        width = min(self.x + self.width, other.x + other.width) - max(self.x, other.x)
        height = min(self.y + self.height, other.y + other.height) - max(self.y, other.y)
        shared = max(width, 0) * max(height, 0)
        return shared and shared / (self.area + other.area - shared)

    def __str__(self) -> str:
        return f'{self.width:g}x{self.height:g} at ({self.x:g}, {self.y:g})'


@dataclass(frozen=True, eq=False)
class Frame:
    """One view of the world.

    `color` is RGB uint8. One channel of intensity, of any type, is converted to that. None, for a
    camera without a picture, becomes black at depth's size, and `has_color` is then false.
    `depth` is in metres and aligned to colour, at any resolution; zero, NaN and 65 m or more mean
    no reading. `intrinsics` are in colour pixels, `stamp` in nanoseconds. `ignore` is aligned like
    depth, and not zero where nothing is to be found, as on the robot's own arm.
    """

    color: np.ndarray
    depth: np.ndarray | None = None
    intrinsics: Intrinsics | None = None
    stamp: int = 0
    frame_id: str = ''
    # Why these are None, if they are.
    no_depth: str = field(default='the frame has no depth', repr=False)
    no_intrinsics: str = field(default='the frame has no intrinsics', repr=False)
    no_color: str = field(default='the frame has only depth', repr=False)
    # It becomes booleans, at colour's size.
    ignore: np.ndarray | None = field(default=None, repr=False)
    ignore_fault: str = field(default='', repr=False)  # why one that is due is missing

    def __post_init__(self) -> None:
        object.__setattr__(self, 'color', self._as_rgb(self.color))
        if not isinstance(self.intrinsics, Intrinsics | None):
            raise BadInput('intrinsics must be Intrinsics(fx, fy, cx, cy)')
        if self.color.dtype != np.uint8 or self.color.shape[2:] != (3,):
            raise BadInput(
                f'colour must be uint8 of shape (height, width, 3), or one channel of intensity, '
                f'not {self.color.dtype} of shape {self.color.shape}'
            )
        check_size(*self.size)
        if self.depth is not None:
            object.__setattr__(self, 'depth', self._checked_depth(np.asarray(self.depth)))
        if self.ignore is not None:
            object.__setattr__(self, 'ignore', self._checked_ignore(np.asarray(self.ignore)))

    def _as_rgb(self, color: np.ndarray | None) -> np.ndarray:
        if color is None:
            if self.depth is None or np.ndim(self.depth) != 2:
                raise BadInput('a frame without colour needs depth of shape (height, width)')
            return np.broadcast_to(_BLACK, (*np.shape(self.depth), 3))
        color = np.asarray(color)
        return grey_to_rgb(color) if color.ndim == 2 and color.dtype.kind in 'uif' else color

    def _checked_depth(self, depth: np.ndarray) -> np.ndarray:
        if depth.dtype.kind != 'f' or depth.ndim != 2:
            raise BadInput(
                f'depth must be floating-point metres of shape (height, width), '
                f'not {depth.dtype} of shape {depth.shape}'
            )
        height, width = depth.shape
        check_size(width, height)
        if not same_aspect((width, height), self.size):
            raise BadInput(
                f'depth is {width}x{height} and colour is {self.size[0]}x{self.size[1]}, '
                'so they do not show the same view; align depth to colour'
            )
        with np.errstate(over='ignore'):
            depth = np.ascontiguousarray(depth, np.float32)
        # As integers, NaN and negative numbers are large too. It is thrice as quick as `where`.
        bits, limit = depth.view(np.uint32), np.float32(MAX_DEPTH).view(np.uint32)
        if depth.flags.owndata and not depth.flags.writeable and bits.max() < limit:
            return depth
        return (bits * (bits < limit)).view(np.float32)

    def _checked_ignore(self, mask: np.ndarray) -> np.ndarray:
        if mask.dtype.kind not in 'bui' or mask.ndim != 2 or not mask.size:
            raise BadInput(
                f'the ignore mask must be booleans or integers of shape (height, width), '
                f'not {mask.dtype} of shape {mask.shape}'
            )
        if not same_aspect(size := (mask.shape[1], len(mask)), self.size):
            raise BadInput(
                f'the ignore mask is {size[0]}x{size[1]} and the image is {self.size[0]}x'
                f"{self.size[1]}; it must show the camera's own view, neither cropped nor rotated"
            )
        return stretched(mask.astype(bool, copy=False), self.size)

    @classmethod
    def from_depth(cls, depth: np.ndarray, *others: Any, **named: Any) -> Frame:
        """`Frame(None, depth, ...)`, for typed code."""
        return cls(None, depth, *others, **named)  # type: ignore[arg-type]

    @property
    def has_color(self) -> bool:
        return self.color.base is not _BLACK

    @property
    def shown(self) -> np.ndarray:
        """RGB to draw answers on: the picture, or else depth in grey."""
        return self.color if self.has_color or self.depth is None else grey_to_rgb(self.depth)

    @property
    def size(self) -> tuple[int, int]:
        """Width and height of the colour image."""
        return self.color.shape[1], self.color.shape[0]

    @property
    def is_read_only(self) -> bool:
        return not any(
            each.flags.writeable for each in (self.color, self.depth) if each is not None
        )

    def read_only(self) -> Frame:
        for each in (self.color, self.depth):
            if each is not None:
                each.flags.writeable = False
        return self

    @property
    def whole(self) -> Box:
        return Box(0, 0, *self.size)

    def checked_box(self, box: Box | None) -> Box:
        """`box`, or the whole image for None.

        A box that sticks out is refused, not clipped: it was probably made for another resolution.
        """
        if box is None:
            return self.whole
        width, height = self.size
        if not (box.width >= 1 and box.height >= 1):
            raise BadInput(f'the box {box} is empty; give it a width and a height')
        if not (0 <= box.x <= width - box.width and 0 <= box.y <= height - box.height):
            raise BadInput(f'the box {box} reaches outside the {width}x{height} image')
        return box


def rows_of(boxes: list[Box]) -> np.ndarray:
    return np.array([[b.x, b.y, b.width, b.height] for b in boxes], float).reshape(-1, 4)


def intersections(boxes: np.ndarray, others: np.ndarray) -> np.ndarray:
    first = np.maximum(boxes[:, None, :2], others[:, :2])
    last = np.minimum((boxes[:, :2] + boxes[:, 2:])[:, None], others[:, :2] + others[:, 2:])
    return (last - first).clip(min=0).prod(axis=2)


def overlaps(boxes: np.ndarray, others: np.ndarray) -> np.ndarray:
    """`Box.overlap` of each with each."""
    shared = intersections(boxes, others)
    joined = boxes[:, 2:].prod(axis=1)[:, None] + others[:, 2:].prod(axis=1) - shared
    return shared / np.where(joined > 0, joined, 1)


# Times in nanoseconds. Messages are read by field name, so rclpy's and a bag's both do.

Message = Any
SECOND = 10**9


def stamp_of(message: Message) -> int:
    return nanoseconds(message.header.stamp)


def nanoseconds(time: Message) -> int:
    return time.sec * SECOND + time.nanosec
