"""Augmentation that imitates other cameras and other light."""

from __future__ import annotations

import cv2
import numpy as np
from numpy.random import Generator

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
