"""Guess from colour alone how many metres a picture spans, to tell depth in a wrong unit.

It is a linear head on the plain backbone, which recipes/view_width.py fits.
"""

from __future__ import annotations

import math
from functools import cached_property

import numpy as np

from triathlon_ros.frames.inputs import InputSpec
from triathlon_ros.frames.observation import Observation
from triathlon_ros.inference.streams import Stream, Streams
from triathlon_ros.tasks.backbone import SHA256
from triathlon_ros.tasks.catalog import SHIPPED_FOLDER

SPEC = InputSpec((128, 96))
# Two rows: the logarithm of the width, and whether the picture was taken outdoors.
HEAD = SHIPPED_FOLDER / 'view_width.npy'


class ViewWidth:
    def __init__(self, pool: Streams) -> None:
        self._pool = pool

    def __call__(self, seen: Observation) -> float | None:
        """None where it can't tell: outdoors, or on other weights than it was fitted to."""
        if self._pool.backbone.id.sha256 != SHA256:
            return None
        log_width, outdoors = np.einsum('of,f->o', self._head, self.features(seen))
        return None if outdoors > 0.5 else math.exp(log_width)

    def features(self, seen: Observation) -> np.ndarray:
        pooled = self._pool.features({'plain': self._stream}, seen, seen.frame.whole)['plain']
        # The constant is large, so that the fit's penalty leaves the bias alone.
        return np.append(np.sqrt(pooled), 10)

    @cached_property
    def _stream(self) -> Stream:
        """Loaded only once depth has looked odd, which on most robots is never."""
        return self._pool.load({}, SPEC)

    @cached_property
    def _head(self) -> np.ndarray:
        return np.load(HEAD)
