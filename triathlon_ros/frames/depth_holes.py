"""Remove depth as a real camera loses it, for training and for evaluation."""

from __future__ import annotations

from dataclasses import replace

import cv2
import numpy as np
from numpy.random import Generator

from triathlon_ros.frames.frame import Frame


def with_depth_holes(frame: Frame, share: float, rng: Generator) -> Frame:
    """The frame with `share` of its depth missing, along depth edges and in blobs."""
    if frame.depth is None or share == 0:
        return frame
    depth = frame.depth
    jump = cv2.morphologyEx(depth, cv2.MORPH_GRADIENT, np.ones((3, 3))) / np.maximum(depth, 0.1)
    noise = rng.standard_normal(rng.integers(6, 24, 2), np.float32)
    blobs = cv2.resize(noise, depth.shape[::-1], interpolation=cv2.INTER_CUBIC)
    risk = blobs + np.minimum(jump * 30, 3)
    return replace(frame, depth=np.where(risk > np.quantile(risk[::3, ::3], 1 - share), 0, depth))
