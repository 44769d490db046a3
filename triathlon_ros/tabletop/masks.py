"""A thing's own pixels in a frame."""

from __future__ import annotations

from dataclasses import dataclass

import cv2
import numpy as np

from triathlon_ros.frames.frame import Box


@dataclass(frozen=True, eq=False)
class Mask:
    box: Box  # whole pixels
    pixels: np.ndarray  # booleans, of the box's shape

    @property
    def window(self) -> tuple[slice, slice]:
        x, y, (height, width) = int(self.box.x), int(self.box.y), self.pixels.shape
        return np.s_[y : y + height, x : x + width]

    def tight(self) -> Mask | None:
        """In the least box that holds it; None if it is empty."""
        x, y, width, height = cv2.boundingRect(self.pixels.view(np.uint8))
        box = Box(self.box.x + x, self.box.y + y, width, height)
        return Mask(box, self.pixels[y : y + height, x : x + width].copy()) if width else None

    def outline(self) -> tuple[tuple[int, int], ...]:
        """One polygon. Around a mask in several large pieces, it is their hull."""
        contours, _ = cv2.findContours(
            self.pixels.view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE
        )
        corners = max(contours, key=cv2.contourArea)
        if cv2.contourArea(corners) < 0.75 * sum(map(cv2.contourArea, contours)):
            corners = cv2.convexHull(np.vstack(contours))
        corners = cv2.approxPolyDP(corners, 1.0, closed=True)[:, 0]
        if len(corners) < 3:
            bottom, right = np.subtract(self.pixels.shape, 1)
            corners = np.array([(0, 0), (right, 0), (right, bottom), (0, bottom)])
        return tuple((int(self.box.x + x), int(self.box.y + y)) for x, y in corners)
