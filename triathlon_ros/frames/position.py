"""Where the thing inside a box is, from depth."""

from __future__ import annotations

import numpy as np

from triathlon_ros.frames.crop import depth_inside
from triathlon_ros.frames.frame import Box, Frame, Point
from triathlon_ros.frames.lens import box_metres, ray

MIN_VALID_SHARE = 0.5
MAX_SAMPLES_A_SIDE = 64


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
