"""Frames that the tests draw themselves."""

import cv2
import numpy as np

from triathlon_ros import Frame, Intrinsics
from triathlon_ros.frames.files import to_metres


def make_frame(seed=0, size=(160, 120), stamp=0, frame_id='camera'):
    """Discs before a sloping wall. Depth is in whole millimetres, and has a hole."""
    rng = np.random.default_rng(seed)
    width, height = size
    color = np.full((height, width, 3), rng.integers(60, 200, 3), np.uint8)
    millimetres = np.tile(np.linspace(2000, 3000, width).astype(np.uint16), (height, 1))
    for _ in range(12):
        center, radius = rng.integers((0, 0), size).tolist(), int(width * rng.uniform(0.05, 0.2))
        cv2.circle(color, center, radius, rng.integers(30, 226, 3).tolist(), -1)
        cv2.circle(millimetres, center, radius, int(rng.integers(600, 1900)), -1)
    millimetres[2 : height // 10, 3 : width // 8] = 0
    intrinsics = Intrinsics(0.8 * width, 0.8 * width, (width - 1) / 2, (height - 1) / 2)
    color = cv2.GaussianBlur(color, (0, 0), 1)
    return Frame(color, to_metres(millimetres), intrinsics, stamp, frame_id)


def millimetres(frame):
    return np.rint(frame.depth * 1000).astype(np.uint16)


def save_frame(frame, color_path, depth_path=None):
    color_path.parent.mkdir(parents=True, exist_ok=True)
    cv2.imwrite(str(color_path), frame.color[..., ::-1])
    if depth_path:
        depth_path.parent.mkdir(parents=True, exist_ok=True)
        cv2.imwrite(str(depth_path), millimetres(frame))
