"""Augmentation that imitates other cameras and other light."""

from __future__ import annotations

from dataclasses import replace

import cv2
import numpy as np
from numpy.random import Generator

from triathlon_ros.frames.frame import Frame

LUMA = np.array([0.299, 0.587, 0.114])


def relit(picture: np.ndarray, strength: float, rng: Generator) -> np.ndarray:
    """Another exposure, contrast, saturation and white balance, for a picture in 0..1."""
    exposure, contrast, saturation = np.exp(strength * rng.uniform(-1, 1, 3) * (1, 0.6, 0.8))
    balance = np.exp(0.25 * strength * rng.uniform(-1, 1, (3, 1)))
    mix = exposure * balance * (saturation * np.eye(3) + (1 - saturation) * LUMA)
    offset = (1 - contrast) * exposure * float(picture.mean())
    picture = cv2.transform(picture, np.column_stack([contrast * mix, np.full(3, offset)]))
    # Bytes are quicker to draw than normal floats.
    noise = np.frombuffer(rng.bytes(picture.size), np.int8).reshape(picture.shape)
    return np.clip(picture + noise * np.float32(0.07 / 128 * strength * rng.random()), 0, 1)


def blurred(picture: np.ndarray, rng: Generator) -> np.ndarray:
    across, down = rng.uniform(0.3, 1.3, 2)
    return cv2.GaussianBlur(picture, (0, 0), across, sigmaY=down)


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
