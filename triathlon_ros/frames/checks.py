"""The checks of picture and depth. A network answers whatever it is shown, so these overrule it.

docs/cameras.md has the limits' method, and how often each errs.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import cv2
import numpy as np

from triathlon_ros.frames.frame import Box, Frame, Intrinsics
from triathlon_ros.frames.inputs import InputSpec
from triathlon_ros.frames.intrinsics import MIN_SENSOR_SIDE, looks_uncropped
from triathlon_ros.scheduler import unlocked_cached_property

# For Gaussian noise, half of the second differences are above this many sigmas.
MEDIAN_IN_SIGMAS = 1.65

THUMBNAIL = (32, 24)
ENOUGH_SIDE = 640  # Of a larger picture, only every so many pixels are looked at.
# These in grey levels.
MIN_DETAIL = 6.0
DARK, WELL_LIT = 36, 200
MAX_NOISE = 35
MIN_CONTRAST = 30
# A picture without detail whose mean is outside these is a dark or dazzled one.
EXPOSED = (40, 235)
# Noise has no correlation between neighbours in the thumbnail, nor between pixels two apart.
MIN_CORRELATION, MIN_FINE_CORRELATION = 0.25, 0.3
# Two sigmas that even out a table's pattern, and the grey levels by which their results may differ.
SMOOTHING_SIGMAS, MAX_UNEVENNESS = (3.2, 4.5), 3.5
MAX_DARK_SHARE, MAX_FLAT_SHARE = 0.8, 0.88
MIN_PIXELS, MIN_BOX_PIXELS = 32 * 32, 16 * 16
MIN_SIDE = 8
# Sigmas: in a network's input, and in the frame, where a small box is enlarged but not blurred.
MAX_BLUR, SHARP = 3.2, 1.7
MIN_SLOPE = 8  # one grey level a pixel, as Sobel's kernel gives it
# A sigma that no sharp picture has, once shrunk to this side.
CERTAIN_BLUR, BLUR_SIDE = 1.2, 160

BLANK = 'the image shows no detail: the camera may be covered, dazzled or in the dark'
NOISE = 'the image is mostly noise: the camera may be in the dark, or faulty'
COVERED = 'most of the image shows no detail: the camera may be covered, or in the dark'


class Picture:
    """What can be told of a frame's colour image. Each fault is empty if it doesn't apply."""

    def __init__(self, frame: Frame) -> None:
        self._size, color = frame.size, frame.color
        self._absence = '' if frame.has_color else frame.no_color
        if (step := min(max(self._size) // ENOUGH_SIDE, min(self._size))) > 1:
            scale = 1 / step
            color = cv2.resize(color, None, fx=scale, fy=scale, interpolation=cv2.INTER_NEAREST)
        grey = cv2.cvtColor(color, cv2.COLOR_RGB2GRAY)
        self._color, self._grey = color, grey
        # Halving bytes is the quickest way down, while enough pixels are left to hide its rounding.
        while min(grey.shape) >= 8 * THUMBNAIL[1] and not any(side % 2 for side in grey.shape):
            grey = cv2.resize(grey, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
        # Shrinking averages sensor noise away, and the Laplacian ignores the glow through a cover.
        small = cv2.resize(grey.astype(np.float32), THUMBNAIL, interpolation=cv2.INTER_AREA)
        self._small, self._thumbnail = grey, small[1:-1, 1:-1]
        self._detail = np.abs(cv2.Laplacian(small, cv2.CV_32F))[1:-1, 1:-1]
        self.is_blank = _strongest(self._detail) < MIN_DETAIL

    @unlocked_cached_property
    def fault(self) -> str:
        """The fault that spoils every question."""
        if self.is_blank:
            return self._absence or BLANK
        if math.prod(self._size) < MIN_PIXELS or min(self._size) < MIN_SIDE:
            return 'the image is only {}x{}, too small to recognise anything'.format(*self._size)
        return NOISE if self._is_grainy or self._is_speckled else ''

    @unlocked_cached_property
    def _is_grainy(self) -> bool:
        """Whether strong noise lies over whatever it shows."""
        height, width = self._grey.shape
        rows = self._grey[:: height // THUMBNAIL[1] + 1, :: width // 256 + 1]
        differences = np.abs(np.diff(rows.astype(np.int16), 2))
        return bool(
            np.count_nonzero(differences > MEDIAN_IN_SIGMAS * MAX_NOISE) > differences.size / 2
        )

    @property
    def _is_speckled(self) -> bool:
        """Whether it shows only noise, however weak."""
        if _correlation(self._thumbnail, self._thumbnail, 1) >= MIN_CORRELATION:
            return False
        # A fine pattern is speckled too, but its pixels and its channels vary together.
        red, green, blue = cv2.split(self._color)
        shared = (abs(_correlation(green, each, 2)) for each in (red, blue))
        return max(shared) < MIN_FINE_CORRELATION

    @property
    def is_bare(self) -> bool:
        """Whether it is lit, and nothing stands out from an even colour or pattern."""
        small = cv2.resize(self._color, (80, 60), interpolation=cv2.INTER_AREA).astype(np.float32)
        near, around = (cv2.GaussianBlur(small, (0, 0), sigma) for sigma in SMOOTHING_SIGMAS)
        unevenness = np.abs(near - around)[8:-8, 8:-8]  # At the rim, a slope looks like a bump.
        most = min(1 + 4 * float(np.median(unevenness)), MAX_UNEVENNESS)
        return self.is_lit and bool(unevenness.max() < most)

    @property
    def is_lit(self) -> bool:
        """Whether it would show the scene's edges, if there are any."""
        if self.is_blank:
            return EXPOSED[0] < self._thumbnail.mean() < EXPOSED[1]
        return not self.fault and _strongest(self._thumbnail) >= DARK

    @property
    def cover(self) -> str:
        """The fault that spoils a question about the whole view. A box may lie in what is left."""
        return COVERED if self._flat.mean() > MAX_FLAT_SHARE or self.is_mostly_black else ''

    @property
    def is_mostly_black(self) -> bool:
        return bool(np.mean(self._flat & (self._thumbnail < DARK)) > MAX_DARK_SHARE)

    @unlocked_cached_property
    def _flat(self) -> np.ndarray:
        """Dim light shrinks all detail alike."""
        return self._detail < MIN_DETAIL * min(_strongest(self._thumbnail) / WELL_LIT, 1)

    def box_fault(self, box: Box, spec: InputSpec, crop: np.ndarray, turns: int) -> str:
        """The fault that spoils a question about this box, of which `spec` has made `crop`."""
        window, green = spec.window(box, turns), np.rot90(crop[1], turns)
        shares = box.height / window.height, box.width / window.width
        down, across = (int((1 - s) / 2 * n) + 2 for s, n in zip(shares, green.shape, strict=True))
        inside = (green[down:-down, across:-across] * spec.std[1] + spec.mean[1]) * 255
        # Around one small thing, a plain table looks blank, and a finely speckled one like noise.
        is_small = box.width * box.height < math.prod(self._size) / 4
        may_be_a_table = self.fault in (BLANK, NOISE) and not self._is_grainy
        shows_more = may_be_a_table and is_small and _contrast(inside) > MIN_CONTRAST
        if self.fault and not shows_more:
            return self.fault
        if box.width * box.height < MIN_BOX_PIXELS:
            return f'the box {box} is too small to recognise anything; move closer'
        if min(inside.shape) < 4:
            return ''
        # A black thing in a bright room is no fault, nor a bright one on black.
        if _strongest(self._thumbnail) < DARK and _strongest(inside) < DARK:
            return 'the image is too dark to recognise anything; add light, or raise the exposure'
        scale = math.sqrt(window.width * window.height / green.size)
        is_same_view = (box.width, box.height) == self._size and scale > 1
        limit = max(MAX_BLUR * scale, SHARP)
        if (self._overall_blur > limit and not self._is_sharp(Box(0, 0, *self._size))) or (
            not is_same_view and _blur(inside) * scale > limit and not self._is_sharp(box)
        ):
            return 'the image is too blurred here: hold the camera still, or focus it'
        return ''

    def _is_sharp(self, box: Box) -> bool:
        """At full size. Once shrunk, steps side by side, as at a bin's rim, look like a blur."""
        shrink = len(self._grey) / self._size[1]
        box = box.scaled(shrink, shrink).clipped(*self._grey.shape[::-1])
        grey = self._grey[int(box.y) :, int(box.x) :][: int(box.height), : int(box.width)]
        return grey.size > 0 and _blur(grey.astype(np.float32), True, math.inf) < SHARP

    @unlocked_cached_property
    def _overall_blur(self) -> float:
        """In the frame's pixels, where it is certain. A small box may have no edge to show it."""
        shrink = min(BLUR_SIDE / max(self._small.shape), 1)
        size = [max(round(shrink * side), 1) for side in self._small.shape[::-1]]
        grey = cv2.resize(self._small, size, interpolation=cv2.INTER_AREA)
        blur = _blur(grey.astype(np.float32), by_axis=True)
        return blur * self._size[1] / len(grey) if blur > CERTAIN_BLUR else 0


def _correlation(one: np.ndarray, other: np.ndarray, apart: int) -> float:
    """Between the pixels of one image and those of the other that are below or beside them."""
    a, b = (each.astype(np.float32) - np.float32(each.mean()) for each in (one, other))
    together = np.mean(a[apart:] * b[:-apart]) + np.mean(a[:, apart:] * b[:, :-apart])
    return float(together / 2 / spread) if (spread := a.std() * b.std()) else 1.0


def _contrast(grey: np.ndarray) -> float:
    return float(np.ptp(cv2.resize(grey, (6, 6), interpolation=cv2.INTER_AREA))) if grey.size else 0


def _blur(grey: np.ndarray, by_axis: bool = False, edgeless: float = 0) -> float:
    """The sigma of its strongest edges. Blurring a sharp edge flattens it more than a soft one.

    `by_axis` takes the worse of the two directions, since a moving camera smears only one.
    """
    fine, coarse = _slopes(grey, 1), _slopes(grey, 3)
    pairs = zip(map(np.abs, fine), map(np.abs, coarse), strict=True)
    sigma = 0.0
    for slopes, flatter in pairs if by_axis else [(cv2.magnitude(*fine), cv2.magnitude(*coarse))]:
        if (steepest := slopes.max()) >= MIN_SLOPE:  # A plain surface has no edge to judge by.
            # Not the edges' flanks, which blurring makes steeper.
            on_edges = np.flatnonzero(slopes >= 0.7 * steepest)
            ratio = (slopes.take(on_edges).sum() / max(flatter.take(on_edges).sum(), 1e-6)) ** 2
            sigma = max(sigma, math.sqrt(max(9 - ratio, 0) / max(ratio - 1, 1e-3)))
        else:
            sigma = max(sigma, edgeless)
    return sigma


def _slopes(grey: np.ndarray, sigma: int) -> tuple[np.ndarray, np.ndarray]:
    smooth = cv2.GaussianBlur(grey, [6 * sigma + 1] * 2, sigma, borderType=cv2.BORDER_REPLICATE)
    return cv2.Sobel(smooth, -1, 1, 0), cv2.Sobel(smooth, -1, 0, 1)


def _strongest(values: np.ndarray) -> float:
    """The 98th percentile: the maximum, but for a few outliers."""
    rank = round(0.98 * (values.size - 1))
    return float(np.partition(values, rank, axis=None)[rank])


DEPTH_THUMBNAIL = (160, 120)
MIN_VALID_SHARE = 0.05
# Metres. No depth camera reads nearer.
MIN_DISTANCE = 0.05
# The most noise, in metres: near the camera, and more with the square of the distance.
MAX_DEPTH_NOISE, MAX_NOISE_GROWTH = 0.008, 0.003
MIN_NOISE_SAMPLES = 50
STRAIGHTER = 3.0  # times, that surfaces must be for depth to be taken for a range
# Depth in a wrong unit has nothing nearer than the first, or is mostly nearer than the second.
FAR, NEAR = 2.0, 0.45
# How many times further, or nearer, than the picture suggests. From 3 m on, less is tolerated.
TOO_FAR, TOO_FAR_FROM_3_M, TOO_NEAR = 3.0, 2.0, 7.0
TYPICAL_VIEW = 1.15  # the width that a camera sees, in distances
# A step in depth is this share of the distance, at the least.
MIN_STEP = 0.04
MIN_STEP_PIXELS = 100
# Of the logarithm of grey, a pixel. A few stark edges shouldn't outweigh the rest.
MAX_EDGE_CONTRAST = 0.08
MIN_AGREEMENT = 0.3
# In thumbnail pixels, for a camera that moves between its two exposures.
SLACK = 2 * np.array([0, 1, -1, DEPTH_THUMBNAIL[0], -DEPTH_THUMBNAIL[0]])[:, None]
UNLESS_RIGHT = '(if it is right, turn check_depth off)'
UNIT_ADVICE = 'its unit may be wrong: 16 bits must be millimetres, and floats metres'
_INSIDE = np.pad(np.ones((DEPTH_THUMBNAIL[1] - 8, DEPTH_THUMBNAIL[0] - 8), bool), 4)
_LOG_GREY = np.log(np.arange(20, 276, dtype=np.float32))


def depth_fault(
    frame: Frame,
    intrinsics: Intrinsics | None,
    turns: int,
    picture: Picture,
    view_width: Callable[[], float | None],
) -> str:
    """Empty if nothing contradicts it. `view_width` guesses the metres that the picture spans."""
    if frame.depth is None:
        return frame.no_depth
    depth = cv2.resize(frame.depth, DEPTH_THUMBNAIL, interpolation=cv2.INTER_NEAREST)
    readings = np.sort(depth[::2, ::2], axis=None)
    readings = readings[readings > 0]
    if len(readings) < MIN_VALID_SHARE * depth.size / 4:
        return ''  # Too little to judge by; each box is judged by its own share.
    nearest, typical = readings[[len(readings) // 50, len(readings) // 2]].tolist()
    if typical < MIN_DISTANCE:
        return f'depth puts the scene {1000 * typical:.2g} mm away; {UNIT_ADVICE}'
    if (excess := _noise_ratio(depth)) > 1:
        noise = 1000 * excess * (MAX_DEPTH_NOISE + MAX_NOISE_GROWTH * typical**2)
        return (
            f'depth has about {noise:.0f} mm of noise at {typical:.2g} m, too much to show things '
            f'{UNLESS_RIGHT}'
        )
    if max(frame.size) < MIN_SENSOR_SIDE or min(frame.size) < MIN_SENSOR_SIDE / 4:
        return ''  # A crop shows too little around it.
    # Only a simulated camera that faces a bare table rightly reads one distance everywhere.
    is_constant = readings[0] == readings[-1] and np.ptp(depth[depth > 0]) == 0
    if is_constant and not picture.is_bare:
        return f'depth is {typical:.3g} m everywhere, so it shows nothing {UNLESS_RIGHT}'
    if intrinsics and _is_range(depth, intrinsics.scaled(*np.divide(DEPTH_THUMBNAIL, frame.size))):
        return (
            'depth bends flat surfaces as a range along each ray does; it must be the distance '
            f'along the optical axis {UNLESS_RIGHT}'
        )
    if not picture.is_lit:  # Then depth is all that there is, and nothing can speak against it.
        return ''
    if _edge_agreement(frame.color, depth) < MIN_AGREEMENT:
        return "depth's edges are not where the picture's are, so it shows another scene or moment"
    focal = intrinsics.fx if intrinsics else max(frame.size) / TYPICAL_VIEW
    view = frame.size[turns % 2] / focal
    knows_view = intrinsics or looks_uncropped(frame.size)
    if knows_view and (nearest > FAR or typical < NEAR) and (width := view_width()):
        ratio = typical * view / width
        most = np.interp(nearest, (FAR, 3), (TOO_FAR, TOO_FAR_FROM_3_M))
        if (nearest > FAR and ratio > most) or (typical < NEAR and ratio < 1 / TOO_NEAR):
            return (
                f'depth puts the scene {typical:.2g} m away, but the picture looks like '
                f'{typical / ratio:.2g} m; {UNIT_ADVICE} {UNLESS_RIGHT}'
            )
    return ''


def _noise_ratio(depth: np.ndarray) -> float:
    """A thumbnail's typical noise, as a multiple of the most that is allowed at its distances."""
    left, middle, right = depth[::6, :-2], depth[::6, 1:-1], depth[::6, 2:]
    is_valid = np.minimum(np.minimum(left, right), middle) > 0
    allowed = MAX_DEPTH_NOISE + MAX_NOISE_GROWTH * middle * middle
    differences = np.sort((np.abs(left + right - 2 * middle) / allowed)[is_valid])
    return (
        float(differences[len(differences) // 2]) / MEDIAN_IN_SIGMAS
        if len(differences) >= MIN_NOISE_SAMPLES
        else 0.0
    )


def _is_range(depth: np.ndarray, lens: Intrinsics) -> bool:
    """On a plane, inverse depth is linear along a row. Is it far more so if this is a range?"""
    rows, (y, x) = depth[::6, ::2], np.ogrid[: len(depth) : 6, : depth.shape[1] : 2]
    ranges = np.sqrt(1 + ((x - lens.cx) / lens.fx) ** 2 + ((y - lens.cy) / lens.fy) ** 2)
    inverse = np.array([np.ones_like(ranges), ranges]) / np.where(rows > 0, rows, np.nan)
    bends = np.abs((inverse[..., :-24] + inverse[..., 24:]) / inverse[..., 12:-12] - 2)
    bends = np.sort(bends[:, np.isfinite(bends[0])])
    middle = bends.shape[1] // 2
    return bool(middle >= MIN_NOISE_SAMPLES and bends[0, middle] > STRAIGHTER * bends[1, middle])


def _edge_agreement(color: np.ndarray, depth: np.ndarray) -> float:
    """How well the steps in a thumbnail of depth lie along edges of the picture. 0 is chance."""
    # A hole beside an edge is the shadow of the nearer thing, and belongs to the further.
    filled = cv2.copyTo(depth, (depth > 0).view(np.uint8), cv2.dilate(depth, np.ones((5, 5))))
    x, y, steps = _gradient(cv2.log(np.maximum(filled, np.float32(1e-3))), 1 / 4)
    # A slope is no step, however steep, and nor is a hole in it.
    slopes = cv2.resize(cv2.medianBlur(steps[::2, ::2], 5), DEPTH_THUMBNAIL)
    is_step = (
        (steps > MIN_STEP + 3 * slopes) & (depth > 0) & (cv2.erode(filled, np.ones((3, 3))) > 0)
    )
    places = np.flatnonzero(is_step & _INSIDE)
    if len(places) < MIN_STEP_PIXELS:
        return 1.0
    directions = _directions(x.take(places), y.take(places), steps.take(places), 1)

    twice = [2 * side for side in DEPTH_THUMBNAIL]
    small = cv2.resize(color, twice, interpolation=cv2.INTER_NEAREST)
    grey = cv2.cvtColor(small, cv2.COLOR_RGB2GRAY)
    grey = cv2.resize(grey, DEPTH_THUMBNAIL, interpolation=cv2.INTER_AREA)
    x, y, contrast = _gradient(cv2.LUT(grey, _LOG_GREY), 1 / 8)
    edges = _directions(x, y, contrast, np.minimum(contrast, np.float32(MAX_EDGE_CONTRAST)))
    # Less what is everywhere around, or any two rooms would agree on their upright lines.
    edges = [cv2.GaussianBlur(each, (5, 5), 1) - cv2.blur(each, (15, 15)) for each in edges]
    along = sum(e.take(places + SLACK) * d for e, d in zip(edges, directions, strict=True))
    usual = cv2.mean(cv2.magnitude(edges[0], edges[1]))[0]
    return float(np.mean(along, axis=1).max()) / max(usual, 1e-9)


def _gradient(image: np.ndarray, scale: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    x, y = (cv2.Sobel(image, -1, *axis, scale=scale) for axis in ((1, 0), (0, 1)))
    return x, y, cv2.magnitude(x, y)


def _directions(x: np.ndarray, y: np.ndarray, size: np.ndarray, length: Any) -> list[np.ndarray]:
    """Vectors of this length at twice the gradient's angle, so that opposite ones agree."""
    factor = length / (size * size + np.float32(1e-12))
    return [(x * x - y * y) * factor, 2 * x * y * factor]
