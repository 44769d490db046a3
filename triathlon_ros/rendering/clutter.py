"""Overlapping shapes at every scale, which have the statistics of a natural picture."""

from __future__ import annotations

from functools import lru_cache

import cv2
import numpy as np
from numpy.random import Generator, default_rng

# Drawing one takes longer than a training step on it, so there are only so many, and they are kept.
KEPT = 1024
DRAWING_SIDE = 200


def drawing(rng: Generator) -> np.ndarray:
    return _drawing(int(rng.integers(KEPT)))


@lru_cache(KEPT)
def _drawing(number: int) -> np.ndarray:
    rng, size = default_rng(number), (DRAWING_SIDE, DRAWING_SIDE)
    count = int(rng.integers(10, 120))
    grey = rng.uniform(0, 255, (count + 1, 1))
    saturation = rng.uniform(0, 1, (count + 1, 1)) ** rng.uniform(0.5, 3)
    ground, *colors = (grey + saturation * (rng.uniform(0, 255, (count + 1, 3)) - grey)).tolist()
    picture = np.full((size[1], size[0], 3), ground, np.uint8)
    radii = np.sort(max(size) * 0.025 * 20 ** rng.uniform(0, 1, count) ** 2)[::-1]
    for radius, color in zip(radii, colors, strict=True):
        outline = blob(rng.uniform((0, 0), size), radius, rng)
        cv2.fillPoly(picture, [outline], color, cv2.LINE_AA)
    light = cv2.resize(rng.uniform(0.4, 1.1, (5, 5)).astype(np.float32), size)
    return cv2.GaussianBlur(cv2.convertScaleAbs(picture * light[..., None]), (0, 0), 0.8)


def blob(center: np.ndarray, radius: float, rng: Generator) -> np.ndarray:
    """The corners of a random polygon."""
    angles = np.sort(rng.uniform(0, 2 * np.pi, int(rng.integers(3, 14))))
    ring = np.stack([np.cos(angles), np.sin(angles)], axis=1)
    return (center + radius * ring @ rng.normal(np.eye(2), 0.35)).astype(np.int32)
