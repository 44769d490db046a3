"""The one judge of whether a frame's depth can be what its picture shows.

docs/cameras.md has the limits' method, and how often each errs.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import cv2
import numpy as np

from triathlon_ros.frames.frame import Frame, Intrinsics
from triathlon_ros.frames.lens import MIN_SENSOR_SIDE, looks_uncropped
from triathlon_ros.frames.picture_check import Picture

THUMBNAIL = (160, 120)
MIN_VALID_SHARE = 0.05
# Metres. No depth camera reads nearer.
MIN_DISTANCE = 0.05
# The most noise, in metres: near the camera, and more with the square of the distance.
MAX_NOISE, MAX_NOISE_GROWTH = 0.008, 0.003
MIN_NOISE_SAMPLES = 50
# Depth in a wrong unit has nothing nearer than the first, or is mostly nearer than the second.
FAR, NEAR = 2.0, 0.45
# How many times further, or nearer, than the picture suggests. From 3 m on, less is tolerated.
TOO_FAR, TOO_FAR_FROM_3_M, TOO_NEAR = 3.0, 2.0, 7.0
TYPICAL_VIEW = 1.15  # the width that a camera sees, in distances
# A step in depth is this share of the distance, at the least.
MIN_STEP = 0.04
MIN_STEP_PIXELS = 100
# Of the logarithm of grey, a pixel. A few stark edges shouldn't outweigh the rest.
MAX_CONTRAST = 0.08
MIN_AGREEMENT = 0.3
# In thumbnail pixels, for a camera that moves between its two exposures.
SLACK = 2 * np.array([0, 1, -1, THUMBNAIL[0], -THUMBNAIL[0]])[:, None]
UNLESS_RIGHT = '(if it is right, turn check_depth off)'
UNIT_ADVICE = 'its unit may be wrong: 16 bits must be millimetres, and floats metres'
_INSIDE = np.pad(np.ones((THUMBNAIL[1] - 8, THUMBNAIL[0] - 8), bool), 4)
_LOG_GREY = np.log(np.arange(20, 276, dtype=np.float32))


def depth_fault(
    frame: Frame,
    lens: Intrinsics | None,
    turns: int,
    picture: Picture,
    view_width: Callable[[], float | None],
) -> str:
    """Empty if nothing contradicts it. `view_width` guesses the metres that the picture spans."""
    if frame.depth is None:
        return frame.no_depth
    depth = cv2.resize(frame.depth, THUMBNAIL, interpolation=cv2.INTER_NEAREST)
    readings = np.sort(depth[::2, ::2], axis=None)
    readings = readings[readings > 0]
    if len(readings) < MIN_VALID_SHARE * depth.size / 4:
        return ''  # Too little to judge by; each box is judged by its own share.
    nearest, typical = readings[[len(readings) // 50, len(readings) // 2]].tolist()
    if typical < MIN_DISTANCE:
        return f'depth puts the scene {1000 * typical:.2g} mm away; {UNIT_ADVICE}'
    if (excess := noise_ratio(depth)) > 1:
        noise = 1000 * excess * (MAX_NOISE + MAX_NOISE_GROWTH * typical**2)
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
    if not picture.is_lit:  # Then depth is all that there is, and nothing can speak against it.
        return ''
    if edge_agreement(frame.color, depth) < MIN_AGREEMENT:
        return "depth's edges are not where the picture's are, so it shows another scene or moment"
    focal = lens.fx if lens else max(frame.size) / TYPICAL_VIEW
    view = frame.size[turns % 2] / focal
    knows_view = lens or looks_uncropped(frame.size)
    if knows_view and (nearest > FAR or typical < NEAR) and (width := view_width()):
        ratio = typical * view / width
        too_far = nearest > FAR and ratio > np.interp(
            nearest, (FAR, 3), (TOO_FAR, TOO_FAR_FROM_3_M)
        )
        if too_far or (typical < NEAR and ratio < 1 / TOO_NEAR):
            return (
                f'depth puts the scene {typical:.2g} m away, but the picture looks like '
                f'{typical / ratio:.2g} m; {UNIT_ADVICE} {UNLESS_RIGHT}'
            )
    return ''


def noise_ratio(depth: np.ndarray) -> float:
    """A thumbnail's typical noise, as a multiple of the most that is allowed at its distances."""
    left, middle, right = depth[::6, :-2], depth[::6, 1:-1], depth[::6, 2:]
    is_valid = np.minimum(np.minimum(left, right), middle) > 0
    bends = np.abs(left + right - 2 * middle) / (MAX_NOISE + MAX_NOISE_GROWTH * middle * middle)
    bends = np.sort(bends[is_valid])
    # For Gaussian noise, half of the second differences are above 1.65 sigma.
    return float(bends[len(bends) // 2]) / 1.65 if len(bends) >= MIN_NOISE_SAMPLES else 0.0


def edge_agreement(color: np.ndarray, depth: np.ndarray) -> float:
    """How well the steps in a thumbnail of depth lie along edges of the picture. 0 is chance."""
    # A hole beside an edge is the shadow of the nearer thing, and belongs to the further.
    filled = cv2.copyTo(depth, (depth > 0).view(np.uint8), cv2.dilate(depth, np.ones((5, 5))))
    x, y, steps = _gradient(cv2.log(np.maximum(filled, np.float32(1e-3))), 1 / 4)
    # A slope is no step, however steep, and nor is a hole in it.
    slopes = cv2.resize(cv2.medianBlur(steps[::2, ::2], 5), THUMBNAIL)
    is_step = (
        (steps > MIN_STEP + 3 * slopes) & (depth > 0) & (cv2.erode(filled, np.ones((3, 3))) > 0)
    )
    places = np.flatnonzero(is_step & _INSIDE)
    if len(places) < MIN_STEP_PIXELS:
        return 1.0
    directions = _directions(x.take(places), y.take(places), steps.take(places), 1)

    twice = cv2.resize(color, [2 * side for side in THUMBNAIL], interpolation=cv2.INTER_NEAREST)
    grey = cv2.resize(
        cv2.cvtColor(twice, cv2.COLOR_RGB2GRAY), THUMBNAIL, interpolation=cv2.INTER_AREA
    )
    x, y, contrast = _gradient(cv2.LUT(grey, _LOG_GREY), 1 / 8)
    edges = _directions(x, y, contrast, np.minimum(contrast, np.float32(MAX_CONTRAST)))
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
