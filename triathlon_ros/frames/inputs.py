"""From a frame and a box to the array that a stream reads."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Annotated, Literal

import numpy as np
from msgspec import Meta

from triathlon_ros.frames.crop import crop_color, crop_depth
from triathlon_ros.frames.depth_encodings import DEPTH_ENCODINGS, fill_holes
from triathlon_ros.frames.frame import Box, Frame

Side = Annotated[int, Meta(ge=32, le=1024)]
Spread = Annotated[float, Meta(gt=0)]


@dataclass(frozen=True)
class InputSpec:
    """How one stream sees a frame. A task file carries one for each stream."""

    size: tuple[Side, Side]  # width, height
    encoding: Literal['color', 'plain', 'normals', 'surface'] = 'color'
    crop: Literal['stretch', 'square', 'fit'] = 'stretch'
    context: Annotated[float, Meta(ge=1, le=8)] = 1.0  # the window's side, in box sides
    mean: tuple[float, float, float] = (0.485, 0.456, 0.406)
    std: tuple[Spread, Spread, Spread] = (0.229, 0.224, 0.225)

    @property
    def reads_depth(self) -> bool:
        return self.encoding != 'color'

    def window(self, box: Box, turns: int = 0) -> Box:
        (across, down), width, height = self._size_as_seen(turns), box.width, box.height
        if self.crop == 'square':
            width = height = max(width, height)
        elif self.crop == 'fit':
            scale = max(width / across, height / down)
            width, height = scale * across, scale * down
        return box.resized(width * self.context, height * self.context)

    def picture(self, frame: Frame, box: Box, turns: int = 0) -> np.ndarray:
        """The encoded crop, after clockwise quarter `turns`: height x width x 3, in 0..1."""
        cut = crop_depth if self.reads_depth else crop_color
        crop = cut(frame, self.window(box, turns), self._size_as_seen(turns))
        crop = np.ascontiguousarray(np.rot90(crop, -turns))
        if self.reads_depth:
            return DEPTH_ENCODINGS[self.encoding](fill_holes(crop))
        return crop * np.float32(1 / 255)

    def in_frame(self, boxes: np.ndarray, box: Box, turns: int = 0) -> np.ndarray:
        """Rows of x, y, width and height, from the pixels of `box`'s picture to the frame's."""
        shares = boxes / np.tile(self.size, 2)
        for _ in range(turns):
            x, y, width, height = shares.T
            shares = np.column_stack([y, 1 - x - width, height, width])
        window = self.window(box, turns)
        return shares * np.tile((window.width, window.height), 2) + (window.x, window.y, 0, 0)

    def normalize(self, picture: np.ndarray) -> np.ndarray:
        """Channels first, scaled as the backbone expects."""
        mean, std = (np.array(x, np.float32)[:, None, None] for x in (self.mean, self.std))
        planes = np.array(picture.transpose(2, 0, 1), np.float32, order='C')
        planes -= mean
        planes /= std
        return planes

    def prepare(self, frame: Frame, box: Box, turns: int = 0) -> np.ndarray:
        return self.normalize(self.picture(frame, box, turns))

    def _size_as_seen(self, turns: int) -> tuple[int, int]:
        return self.size[::-1] if turns % 2 else self.size
