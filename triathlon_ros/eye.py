"""The plain backbone, as the fit of a pose uses it to compare pictures."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from triathlon_ros.frames.inputs import InputSpec
from triathlon_ros.geometry.likeness import SIDE
from triathlon_ros.streams import Stream, Streams

SPEC = InputSpec((SIDE, SIDE))


class BackboneEye:
    def __init__(self, pool: Streams) -> None:
        self._pool = pool

    def __call__(self, pictures: Sequence[np.ndarray]) -> np.ndarray:
        crops = [SPEC.normalize(picture) for picture in pictures]
        return np.stack(self._pool.run([self._stream] * len(crops), crops))

    @cached_property
    def _stream(self) -> Stream:
        """Loaded on first need, which a task of bare meshes never has."""
        return self._pool.load({}, SPEC)
