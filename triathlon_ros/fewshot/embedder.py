"""From a view to an example."""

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

# Set upright, a slender thing may still have either end at the top, and either side to the left.
ROD_VARIANTS = ((0, False), (0, True), (2, False), (2, True))


class Describer:
    """The embedder's streams stay loaded for as long as this is kept."""

    def __init__(self, embedder: Embedder, kind: str, pool: Streams) -> None:
        self.id, self.takes_box, self._pool = embedder.id, kind in BOXED_KINDS, pool
        self._closest = embedder.parts['kind'].info.input  # It sees the most detail.
        self._parts = {p: pool.load(p.stream, p.info.input) for p in embedder.parts.values()}

    def describe(self, seen: Observation, box: Box | None = None) -> Example:
        """To teach with. It raises BadInput for a picture that no answer would be given from."""
        if box is not None and not self.takes_box and box != seen.frame.whole:
            raise BadInput('a scene is taught by the whole image, and takes no box')
        box = seen.frame.checked_box(box)
        if fault := self.picture_fault(seen, box):
            raise BadInput(f"this view can't be taught: {fault}")
        return self.remake(seen, box)

    def remake(self, seen: Observation, box: Box) -> Example:
        """Of a view that has passed its checks. As a JPEG it might just fail them, and be lost."""
        look = Look(seen.frame, box)
        parts = [part(self._variants(part, seen, box, look)) for part in self._parts]
        return self._example(parts, look, seen).astype(np.float16)

    def glance(self, seen: Observation, box: Box, with_depth: bool = True) -> Example:
        """To answer from. It takes one pass a stream."""
        look, parts = Look(seen.frame, box), []
        for part, stream in self._parts.items():
            if part.info.widening is None or not look.rod:
                parts.append(part(self._pass(stream, seen, box)[None]))
                continue
            if (key := (stream, box, part.info.widening)) not in seen.passes:
                crop = look.rod.crop(seen.frame, stream.spec, part.info.widening)
                seen.passes[key] = self._turned(stream, crop, 0, False)
            parts.append(part(seen.passes[key][None]))
        return self._example(parts, look, seen if with_depth else None)

    def picture_fault(self, seen: Observation, box: Box) -> str:
        return picture_fault(seen, box, self._closest, is_scene=not self.takes_box)

    def _variants(self, part: Projection, seen: Observation, box: Box, look: Look) -> np.ndarray:
        """The stream's features of each."""
        stream, info = self._parts[part], part.info
        if info.widening is not None and look.rod:
            crop = look.rod.crop(seen.frame, stream.spec, info.widening)
            rows = [self._turned(stream, crop, *each) for each in ROD_VARIANTS]
            # Also as it lies: among clutter, it may not be seen to be slender.
            return np.stack([*rows, self._pass(stream, seen, box)])
        crop = seen.crop(stream.spec, box)
        rows = [
            self._turned(stream, crop, *each) if any(each) else self._pass(stream, seen, box)
            for each in info.variants
        ]
        return np.stack(rows)

    def _turned(self, stream: Stream, crop: np.ndarray, turns: int, mirrored: bool) -> np.ndarray:
        crop = np.rot90(crop[..., :: -1 if mirrored else 1], turns, (1, 2))
        return self._pool.run([stream], [np.ascontiguousarray(crop)])[0]

    def _pass(self, stream: Stream, seen: Observation, box: Box) -> np.ndarray:
        return self._pool.features({'rgb': stream}, seen, box)['rgb']

    def _example(self, parts: list[np.ndarray], look: Look, seen: Observation | None) -> Example:
        """It has sizes only if `seen` is given."""
        metres = look.metres(seen) if seen and self.takes_box else (0, 0)
        return np.concatenate([*parts, look.colors(), metres], dtype=np.float32)


# The colours, the size and the axis of the thing in a box, which a network's features hardly tell.
#
# Colour alone says which pixels are the thing's, so that views with and without depth compare.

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
        box, intrinsics = self._box, self._frame.intrinsics
        room = box.margin_in(*self._frame.size)
        if room < 1 or intrinsics is None or seen.intrinsics_fault or seen.depth_fault(box):
            return 0
        inside = depth_inside(self._frame, box)
        depth = cv2.resize(inside, (SIDE, SIDE), interpolation=cv2.INTER_NEAREST).ravel()
        order = np.argsort(depth)
        weights = np.cumsum((self._weights * (depth > 0))[order])
        if weights[-1] < MIN_IN_DEPTH * self._weights.sum():
            return 0
        distance = float(depth[order[np.searchsorted(weights, weights[-1] / 2)]])
        return distance * math.hypot(box.width / intrinsics.fx, box.height / intrinsics.fy)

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


# A slender thing, such as a pen or a fork. Its box shows little of it, and changes as it turns.

# Its length in widths, and the share of that rectangle which it covers. Clutter covers less.
MIN_SLENDERNESS, MIN_COVER = 3.3, 0.38
# A piece is part of the thing if it has this share of the best piece's claim to the middle.
MIN_CLAIM = 0.25
MAX_SUPERSAMPLING = 3
# The frame's pixels. A slanted edge has steps, which widening would make into teeth.
BLUR_ALONG = 1.8


@dataclass(frozen=True, eq=False)
class Rod:
    center: tuple[float, float]
    along: np.ndarray  # unit, and downwards
    length: float  # pixels
    slenderness: float

    def crop(self, frame: Frame, spec: InputSpec, widening: float) -> np.ndarray:
        """For a stream: upright, and widened by that power of its slenderness."""
        across = np.array([self.along[1], -self.along[0]]) / self.slenderness**widening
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
        shades = picture * np.float32(1 / 255)
        return spec.normalize(cv2.GaussianBlur(shades, (1, 0), 1, sigmaY=BLUR_ALONG / shrinking))


def rod_in(box: Box, own: np.ndarray, central: np.ndarray) -> Rod | None:
    """Both cover the box, from 0 to 1: how surely a pixel is a thing's, and how near the middle."""
    count, pieces = cv2.connectedComponents(cv2.dilate((own > 0.3).view(np.uint8), np.ones((3, 3))))
    claims = np.bincount(pieces.ravel(), (own * central**2).ravel(), count)
    claims[0] = 0
    weights = (own * (claims > MIN_CLAIM * claims.max())[pieces] + 1e-4) * np.sqrt(central)
    moments, sides = cv2.moments(weights.astype(np.float32)), np.array([box.width, box.height])
    scatter = np.array([[moments['mu20'], moments['mu11']], [moments['mu11'], moments['mu02']]])
    (short, long), axes = np.linalg.eigh(scatter * np.outer(sides, sides))
    along, slenderness = axes[:, 1] * math.copysign(1, axes[1, 1]), math.sqrt(long / short)
    length = max((sides / np.abs(along).clip(min=1e-3)).min(), sides.max())
    cover = own.mean() * sides.prod() * slenderness / length**2
    is_rod = slenderness >= MIN_SLENDERNESS and cover >= MIN_COVER
    return Rod(box.center, along, float(length), slenderness) if is_rod else None
