"""Turn a depth crop into three channels in 0..1 that an ImageNet network can read.

No encoding uses intrinsics, so a picture gets the same answer with and without them.
"""

from __future__ import annotations

from collections.abc import Callable

import cv2
import numpy as np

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
