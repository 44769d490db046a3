"""Notice a camera that shows nothing. A network answers even then, and sometimes confidently."""

from __future__ import annotations

import cv2
import numpy as np

from triathlon_ros.frames.frame import Frame

THUMBNAIL = (32, 24)
MIN_DETAIL = 6.0


def detail(frame: Frame) -> float:
    """The strongest edges of a thumbnail, in grey levels.

    Shrinking averages sensor noise away, and the Laplacian ignores the glow through a cover.
    """
    grey = cv2.cvtColor(frame.color, cv2.COLOR_RGB2GRAY)
    # Halving bytes is the quickest way down, while enough pixels are left to hide its rounding.
    while min(grey.shape) >= 8 * THUMBNAIL[1] and not any(side % 2 for side in grey.shape):
        grey = cv2.resize(grey, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
    thumbnail = cv2.resize(grey.astype(np.float32), THUMBNAIL, interpolation=cv2.INTER_AREA)
    edges = np.sort(np.abs(cv2.Laplacian(thumbnail, cv2.CV_32F))[1:-1, 1:-1], axis=None)
    return float(edges[round(0.98 * (len(edges) - 1))])


def is_blank(frame: Frame) -> bool:
    return detail(frame) < MIN_DETAIL
