"""The plane that things stand on."""

from __future__ import annotations

import numpy as np
from numpy.random import default_rng

from triathlon_ros.geometry.surface import cross, dot, length

TRIALS, POINTS = 128, 300
# The shares of the surroundings that must lie on it, and of the box's middle that may lie below.
MIN_ON, MAX_BELOW = 0.2, 0.08
NO_PLANE = np.array([0, 0, 0, 1], np.float32)


def support_plane(around: np.ndarray, inside: np.ndarray, tolerance: float) -> np.ndarray:
    """Its upward normal and its offset, from 3 x N points around a box and in its middle."""
    if around.shape[1] < POINTS / 3 or not inside.size:
        return NO_PLANE
    rng = default_rng(0)
    around, inside = (
        each[:, rng.integers(each.shape[1], size=POINTS)] for each in (around, inside)
    )
    first, second, third = around[:, rng.integers(POINTS, size=(3, TRIALS))].transpose(1, 0, 2)
    normals = cross(second - first, third - first)
    normals *= -np.sign(dot(normals, first)) / (length(normals) + 1e-12)

    def heights(points: np.ndarray) -> np.ndarray:
        return dot(normals[..., None], points[:, None]) - dot(normals, first)[:, None]

    is_on = np.abs(heights(around)) < tolerance
    is_under = np.mean(heights(inside) < -2 * tolerance, axis=1) < MAX_BELOW
    shares = is_on.mean(axis=1) * is_under * (length(normals) > 0.5)
    if shares.max() < MIN_ON:
        return NO_PLANE
    on = around[:, is_on[shares.argmax()]]
    middle = on.mean(axis=1)
    normal = np.linalg.eigh(np.cov(on))[1][:, 0]
    normal *= -np.sign(normal @ middle)
    return np.append(normal, -normal @ middle).astype(np.float32)
