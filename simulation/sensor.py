"""Turn clean depth into what a depth camera measures."""

from __future__ import annotations

import cv2
import numpy as np
from numpy.random import Generator

# Sizes in pixels are those at this focal length.
USUAL_FOCAL = 600
FAR = 20.0


def sense_depth(
    depth: np.ndarray,
    focal: float,
    rng: Generator,
    quality: float | None = None,
    ids: np.ndarray | None = None,
    color: np.ndarray | None = None,
) -> np.ndarray:
    """Depth in metres, with 0 for no reading. `focal` is in pixels.

    `quality` goes from 0, a poor RealSense, to 1, a good Kinect, and is random by default.
    With instance `ids`, whole objects may lose their depth, as glass does.
    With `color`, dark and glaring pixels may.
    """
    poor = 1 - (rng.random() if quality is None else float(quality))
    scale, (height, width) = float(focal) / USUAL_FOCAL, depth.shape

    def noise(pixels: float) -> np.ndarray:
        step = max(pixels * scale, 1)
        coarse = rng.standard_normal((int(height / step) + 2, int(width / step) + 2), np.float32)
        return cv2.resize(coarse, (width, height), interpolation=cv2.INTER_CUBIC)

    # A stereo camera measures disparity, so its errors are even in inverse depth.
    inverse: np.ndarray = 1 / np.where(depth > 0, depth, FAR).astype(np.float32)
    # Gaps narrower than the matching window close, so packed boxes become one surface.
    window = 1 + 2 * round(scale * rng.uniform(1, 3 + 3 * poor))
    inverse = cv2.morphologyEx(inverse, cv2.MORPH_CLOSE, np.ones((window, window), np.uint8))
    baseline = rng.uniform(0.01, 0.03 + 0.03 * poor)
    lost = (depth <= 0) | _shadows(inverse * (baseline * float(focal)), rng)

    # The matching window rounds small steps off. Large ones stay sharp, and may be lost.
    blur = scale * (0.7 + poor * rng.uniform(2, 7))
    change = cv2.GaussianBlur(inverse, (0, 0), blur) - inverse
    step = np.abs(change) / (inverse * (0.004 + poor * rng.uniform(0.02, 0.09)))
    inverse += change / (1 + np.square(np.square(step)))
    patches = noise(rng.uniform(12, 50)) + 0.4 * noise(4)
    lost |= step * (1 + 0.6 * patches) > rng.uniform(1, 6)

    # Surfaces that are seen at a grazing angle return too little light.
    slope = cv2.magnitude(cv2.Sobel(inverse, -1, 1, 0), cv2.Sobel(inverse, -1, 0, 1))
    lost |= slope * (float(focal) / 8) * (1 + 0.3 * patches) > inverse * rng.uniform(3, 20)
    lost |= patches > 4 - 2.6 * poor * rng.random()
    if color is not None and rng.random() < 0.2 + 0.4 * poor:
        grey = cv2.blur(cv2.cvtColor(color, cv2.COLOR_RGB2GRAY), (3, 3))
        lost |= ((grey < rng.uniform(10, 50)) | (grey > 252)) & (patches > rng.uniform(-1.5, 1))
    if ids is not None:
        is_glass = rng.random(int(ids.max()) + 1) < 0.02 + 0.06 * poor
        is_glass[0] = False
        lost |= is_glass[ids] & (patches > rng.uniform(-2.5, 0))

    ripple = 0.0006 + 0.011 * poor * rng.uniform(0.4, 1)
    inverse += ripple * (noise(rng.uniform(8, 30)) + 0.8 * noise(rng.uniform(60, 200)))
    inverse += rng.uniform(0.0004, 0.0014) * noise(rng.uniform(1.5, 4))
    level = rng.uniform(0.0005, 0.003)
    measured = np.round(1000 / (np.round(inverse / level) * level).clip(min=1 / FAR)) / 1000
    measured[lost | (measured > rng.uniform(3, 10))] = 0

    # Outlines are ragged, and lie a little beside those in the colour image.
    ragged, grain = scale * (0.5 + 1.2 * poor * rng.random()), rng.uniform(3, 9)
    across, down = (scale * rng.normal(0, 0.5 + 1.3 * poor, 2)).tolist()
    columns = np.arange(width, dtype=np.float32) + across + ragged * noise(grain)
    rows = np.arange(height, dtype=np.float32)[:, None] + down + ragged * noise(grain)
    measured = cv2.remap(measured, columns, rows, cv2.INTER_NEAREST)
    if rng.random() < 0.08 * poor:
        # A smaller depth image that is projected into the colour image leaves a grid of gaps.
        spacing = rng.uniform(1.2, 2)
        measured[np.arange(height) % spacing >= 1] = 0
        measured[:, np.arange(width) % spacing >= 1] = 0
    return measured


def _shadows(disparity: np.ndarray, rng: Generator) -> np.ndarray:
    """What a projector or a second camera, to the left or the right, can't see."""
    side = int(rng.choice([-1, 1]))
    seen_at = np.arange(disparity.shape[1], dtype=np.float32) + disparity[:, ::side]
    return (np.maximum.accumulate(seen_at, axis=1) > seen_at + 0.5)[:, ::side]
