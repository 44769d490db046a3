"""Encode a view as a vector: the network's features, a colour histogram, and sizes in metres.

tasks/examples.py has the vector's layout, and the embedder's weights.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from triathlon_ros.errors import BadInput
from triathlon_ros.frames.crop import OUTSIDE_COLOR, crop_color, depth_inside
from triathlon_ros.frames.frame import Box, Frame
from triathlon_ros.frames.inputs import InputSpec
from triathlon_ros.frames.observation import Observation
from triathlon_ros.geometry.extents import things_in
from triathlon_ros.geometry.layout import layout_of
from triathlon_ros.inference.predictor import picture_fault
from triathlon_ros.inference.streams import Stream, Streams
from triathlon_ros.tasks.examples import COLOR_BINS, Embedder, Example, Projection
from triathlon_ros.tasks.task import BOXED_KINDS

# An elongated object's (quarter turns, mirrored): upright, it may still face any of four ways.
UPRIGHT_VARIANTS = ((0, False), (0, True), (2, False), (2, True))

# The foreground is found in a patch: the box at SIDE x SIDE pixels, with a MARGIN of background.
SIDE, MARGIN = 32, 5
# Shadows change lightness, so that counts for less in a distance between Lab colours.
LAB_SCALE, COLOR_SIGMA = np.array([0.35, 1, 1], np.float32), 9.0
# A pixel is background if it is near in colour to this share of the samples around the box.
BACKGROUND_SAMPLES, BACKGROUND_SHARE = 60, 0.07
# From RGB as shares of their sum to red against green, and yellow against blue, both about -1..1.
OPPONENTS = np.array([[2, -2, 0], [1.1, 1.1, -2.2]], np.float32)
MIN_DEPTH_SHARE = 0.1  # of the foreground, to measure its distance

# An elongated object's length in widths, and the share of that rectangle which it fills.
MIN_ELONGATION, MIN_FILL = 3.3, 0.38
# A connected component is part of the object if it has this share of the heaviest one's weight.
MIN_COMPONENT = 0.25
MAX_SUPERSAMPLING = 3
# The frame's pixels. A slanted edge has steps, which widening would make into teeth.
BLUR_ALONG = 1.8

_OFFSETS = (np.arange(-MARGIN, SIDE + MARGIN, dtype=np.float32) + 0.5) / SIDE - 0.5  # in box sides
_INSIDE = np.s_[MARGIN:-MARGIN, MARGIN:-MARGIN]
_CENTER_PRIOR = np.exp(-(_OFFSETS[:, None] ** 2 + _OFFSETS**2) / (2 * 0.3**2))[_INSIDE]
_BORDER = np.pad(np.pad(np.zeros((SIDE - 2, SIDE - 2), bool), 1, constant_values=True), MARGIN)


class ViewEncoder:
    """Runs an embedder. Its streams stay loaded for as long as this is kept."""

    def __init__(self, embedder: Embedder, kind: str, pool: Streams) -> None:
        self.id, self.takes_box, self._pool = embedder.id, kind in BOXED_KINDS, pool
        self._finest_input = embedder.parts['kind'].info.input
        self._parts = {p: pool.load(p.stream, p.info.input) for p in embedder.parts.values()}

    def example(self, seen: Observation, box: Box) -> Example:
        """To store: its features are averaged over turned and mirrored copies of the crop."""
        foreground = Foreground(seen.frame, box)
        parts = [part(self._augmented(part, seen, box, foreground)) for part in self._parts]
        return self._joined(parts, foreground, seen).astype(np.float16)

    def checked_example(self, seen: Observation, box: Box | None = None) -> Example:
        """It raises BadInput for a picture that no answer would be given from."""
        if box is not None and not self.takes_box and box != seen.frame.whole:
            raise BadInput('a scene is taught by the whole image, and takes no box')
        box = seen.frame.checked_box(box)
        if fault := self.picture_fault(seen, box):
            raise BadInput(f"this view can't be taught: {fault}")
        return self.example(seen, box)

    def query(self, seen: Observation, box: Box, with_depth: bool = True) -> Example:
        """To answer from. It takes one forward pass a stream."""
        foreground, parts = Foreground(seen.frame, box), []
        for part, stream in self._parts.items():
            if part.info.widening is None or not foreground.axis:
                parts.append(part(self._features(stream, seen, box)[None]))
                continue
            if (key := (stream, box, part.info.widening)) not in seen.passes:
                crop = foreground.axis.crop(seen.frame, stream.spec, part.info.widening)
                seen.passes[key] = self._turned(stream, crop, 0, False)
            parts.append(part(seen.passes[key][None]))
        return self._joined(parts, foreground, seen if with_depth else None)

    def picture_fault(self, seen: Observation, box: Box) -> str:
        return picture_fault(seen, box, self._finest_input, is_scene=not self.takes_box)

    def _augmented(
        self, part: Projection, seen: Observation, box: Box, foreground: Foreground
    ) -> np.ndarray:
        """A row of the stream's features for each variant of the crop."""
        stream, info = self._parts[part], part.info
        if info.widening is not None and foreground.axis:
            crop = foreground.axis.crop(seen.frame, stream.spec, info.widening)
            rows = [self._turned(stream, crop, *each) for each in UPRIGHT_VARIANTS]
            # Also as it lies: among clutter, a query's long axis may not be found.
            return np.stack([*rows, self._features(stream, seen, box)])
        crop = seen.crop(stream.spec, box)
        rows = [
            self._turned(stream, crop, *each) if any(each) else self._features(stream, seen, box)
            for each in info.variants
        ]
        return np.stack(rows)

    def _turned(self, stream: Stream, crop: np.ndarray, turns: int, mirrored: bool) -> np.ndarray:
        crop = np.rot90(crop[..., :: -1 if mirrored else 1], turns, (1, 2))
        return self._pool.run([stream], [np.ascontiguousarray(crop)])[0]

    def _features(self, stream: Stream, seen: Observation, box: Box) -> np.ndarray:
        return self._pool.features({'rgb': stream}, seen, box)['rgb']

    def _joined(
        self, parts: list[np.ndarray], foreground: Foreground, seen: Observation | None
    ) -> Example:
        """It has sizes only if `seen` is given."""
        sizes = foreground.sizes(seen) if seen and self.takes_box else (0, 0)
        return np.concatenate([*parts, foreground.histogram(), sizes], dtype=np.float32)


class Foreground:
    """The object in a box, with the colours, size and long axis that a network hardly tells.

    Colour alone says which pixels are the object's, so that views with and without depth compare.
    """

    def __init__(self, frame: Frame, box: Box) -> None:
        self._frame, self._box, scale = frame, box, len(_OFFSETS) / SIDE
        window = box.resized(box.width * scale, box.height * scale)
        picture = crop_color(frame, window, (len(_OFFSETS), len(_OFFSETS)))
        self._pixels = picture[_INSIDE].reshape(-1, 3).T.astype(np.float32, order='C')
        self._lab = cv2.cvtColor(picture, cv2.COLOR_RGB2LAB) * LAB_SCALE
        is_background = self._background()
        self._has_background = np.count_nonzero(is_background) >= BACKGROUND_SAMPLES
        whole = np.ones_like(_CENTER_PRIOR)
        self._mask = self._soft_mask(is_background) if self._has_background else whole
        self._weights = (_CENTER_PRIOR * self._mask).ravel()

    @cached_property
    def axis(self) -> _LongAxis | None:
        """None unless the object is elongated."""
        short, long = sorted([self._box.width, self._box.height])
        # A photo of a fork must match a box around it, and has only its border as background.
        is_photo = not self._has_background and long < MIN_ELONGATION * short
        return _long_axis(self._box, self._soft_mask(_BORDER) if is_photo else self._mask)

    def histogram(self) -> np.ndarray:
        """The square root of its colour histogram, which has length 1."""
        lifted = self._pixels + 15  # The hue of a black pixel is noise.
        total = lifted.sum(axis=0)
        hues = np.einsum('oc,cn->on', OPPONENTS, lifted / total)
        axes = *(np.sign(hues) * np.abs(hues) ** 0.75), np.log(total / 300) / 0.9
        red, yellow, light = map(_soft_bins, axes, COLOR_BINS)
        counts = np.einsum('ryn,ln->ryl', red[:, None] * yellow, light * self._weights).ravel()
        return np.sqrt(counts / counts.sum())

    def sizes(self, seen: Observation) -> tuple[float, float]:
        """The diagonals of its extent and of its box, each 0 if it isn't known."""
        if not (diagonal := self._diagonal(seen)) or not (layout := layout_of(seen)):
            return 0, diagonal
        (thing,) = things_in(layout, [self._box])
        # Off a support, the extent would take in the hand that holds it.
        return math.hypot(*thing.extent.size) if thing.support and thing.extent else 0, diagonal

    def _diagonal(self, seen: Observation) -> float:
        """The box's, at the object's distance. 0 without depth, or if it may be cut off."""
        box, intrinsics = self._box, self._frame.intrinsics
        margin = box.margin_in(*self._frame.size)
        if margin < 1 or intrinsics is None or seen.intrinsics_fault or seen.depth_fault(box):
            return 0
        inside = depth_inside(self._frame, box)
        depth = cv2.resize(inside, (SIDE, SIDE), interpolation=cv2.INTER_NEAREST).ravel()
        order = np.argsort(depth)
        weights = np.cumsum((self._weights * (depth > 0))[order])
        if weights[-1] < MIN_DEPTH_SHARE * self._weights.sum():
            return 0
        distance = float(depth[order[np.searchsorted(weights, weights[-1] / 2)]])
        return distance * math.hypot(box.width / intrinsics.fx, box.height / intrinsics.fy)

    def _background(self) -> np.ndarray:
        box, (width, height) = self._box, self._frame.size
        x, y = box.x + (_OFFSETS + 0.5) * box.width, box.y + (_OFFSETS + 0.5) * box.height
        is_background = ((y > 0) & (y < height))[:, None] & (x > 0) & (x < width)
        is_background[_INSIDE] = False
        return is_background

    def _soft_mask(self, is_background: np.ndarray) -> np.ndarray:
        """For each pixel in the box, from 0 to 1: how unlike the background its colour is."""
        around = self._lab[is_background]
        around = around[np.linspace(0, len(around) - 1, BACKGROUND_SAMPLES).astype(int)]
        inside = self._lab[_INSIDE].reshape(-1, 3)
        distances = sum((inside[:, None, axis] - around[:, axis]) ** 2 for axis in range(3))
        rank = round(BACKGROUND_SHARE * BACKGROUND_SAMPLES)
        nearest = np.partition(distances, rank, axis=1)[:, rank].reshape(SIDE, SIDE)
        return (1 - np.exp(-nearest / (2 * COLOR_SIGMA**2))) ** 2 + 0.003


def _soft_bins(values: np.ndarray, bins: int) -> np.ndarray:
    """Bins x values. Each value in -1..1 is shared between the two nearest bins."""
    centers = np.arange(bins, dtype=np.float32)[:, None]
    return (1 - np.abs((values.clip(-1, 1) + 1) * ((bins - 1) / 2) - centers)).clip(min=0)


@dataclass(frozen=True, eq=False)
class _LongAxis:
    """Of a pen or a fork, whose box shows little of it, and changes as it turns."""

    center: tuple[float, float]
    along: np.ndarray  # unit, and downwards
    length: float  # pixels
    elongation: float

    def crop(self, frame: Frame, spec: InputSpec, widening: float) -> np.ndarray:
        """A stream's input: the object upright, and widened by that power of its elongation."""
        across = np.array([self.along[1], -self.along[0]]) / self.elongation**widening
        side = self.length * spec.context
        shrinking = side / spec.size[1]
        size = np.multiply(spec.size, min(max(round(shrinking), 1), MAX_SUPERSAMPLING))
        steps = np.column_stack([across, self.along]) * side / size
        picture = cv2.warpAffine(
            frame.color,
            np.column_stack([steps, np.subtract(self.center, 0.5) - steps @ (size - 1) / 2]),
            size.tolist(),
            flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP,
            borderValue=OUTSIDE_COLOR,
        )
        picture = cv2.resize(picture, spec.size, interpolation=cv2.INTER_AREA)
        color = picture * np.float32(1 / 255)
        return spec.normalize(cv2.GaussianBlur(color, (1, 0), 1, sigmaY=BLUR_ALONG / shrinking))


def _long_axis(box: Box, mask: np.ndarray) -> _LongAxis | None:
    """By the second moments of the soft `mask` of a box. Clutter fills too little to have one."""
    grown = cv2.dilate((mask > 0.3).view(np.uint8), np.ones((3, 3)))
    count, components = cv2.connectedComponents(grown)
    masses = np.bincount(components.ravel(), (mask * _CENTER_PRIOR**2).ravel(), count)
    masses[0] = 0
    is_object = (masses > MIN_COMPONENT * masses.max())[components]
    weights = (mask * is_object + 1e-4) * np.sqrt(_CENTER_PRIOR)
    moments, sides = cv2.moments(weights.astype(np.float32)), np.array([box.width, box.height])
    scatter = np.array([[moments['mu20'], moments['mu11']], [moments['mu11'], moments['mu02']]])
    (short, long), axes = np.linalg.eigh(scatter * np.outer(sides, sides))
    along, elongation = axes[:, 1] * math.copysign(1, axes[1, 1]), math.sqrt(long / short)
    length = max((sides / np.abs(along).clip(min=1e-3)).min(), sides.max())
    fill = mask.mean() * sides.prod() * elongation / length**2
    is_elongated = elongation >= MIN_ELONGATION and fill >= MIN_FILL
    return _LongAxis(box.center, along, float(length), elongation) if is_elongated else None
