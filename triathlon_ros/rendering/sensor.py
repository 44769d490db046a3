"""Imitate other cameras, other light and lost depth, for training and for evaluation."""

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


def greyed(picture: np.ndarray) -> np.ndarray:
    return cv2.cvtColor(cv2.cvtColor(picture, cv2.COLOR_RGB2GRAY), cv2.COLOR_GRAY2RGB)


def poorer(picture: np.ndarray, rng: Generator) -> np.ndarray:
    """As from further away, or in dim light. It can still be recognised."""
    if rng.random() < 0.25:
        return _dimmed(picture, rng.uniform(0.25, 0.6), rng.uniform(0, 0.03), rng)
    scale = np.exp(rng.uniform(np.log(0.2), np.log(0.6)))
    small = cv2.resize(picture, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
    return cv2.resize(small, picture.shape[1::-1])


def ruined(picture: np.ndarray, rng: Generator) -> np.ndarray:
    """Blurred, dark or noisy past recognition."""
    side, choice = max(picture.shape), rng.integers(4)
    if choice == 0:
        return cv2.GaussianBlur(picture, (0, 0), side * rng.uniform(0.07, 0.15))
    if choice == 1:
        streak = round(side * rng.uniform(0.4, 0.8))
        return cv2.blur(picture, rng.permutation([streak, side // 20 + 1]).tolist())
    if choice == 2:
        return _dimmed(picture, rng.uniform(0, 0.03), rng.uniform(0.02, 0.07), rng)
    return _dimmed(picture, rng.uniform(0.2, 0.6), rng.uniform(0.4, 0.8), rng)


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


def _dimmed(picture: np.ndarray, light: float, noise: float, rng: Generator) -> np.ndarray:
    grain = rng.standard_normal(picture.shape, np.float32)
    return np.clip(np.float32(light) * picture + np.float32(noise) * grain, 0, 1)
