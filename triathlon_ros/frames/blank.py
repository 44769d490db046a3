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
    grey = cv2.cvtColor(frame.color, cv2.COLOR_RGB2GRAY).astype(np.float32)
    thumbnail = cv2.resize(grey, THUMBNAIL, interpolation=cv2.INTER_AREA)
    edges = np.abs(cv2.Laplacian(thumbnail, cv2.CV_32F))[1:-1, 1:-1]
    return float(np.quantile(edges, 0.98))


def is_blank(frame: Frame) -> bool:
    return detail(frame) < MIN_DETAIL
