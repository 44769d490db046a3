"""Which of the solid pieces inside a box are its thing's, and not a neighbour's."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from triathlon_ros.geometry.cloud import Window, overlap_of, turned, within
from triathlon_ros.geometry.layout import Layout

MAX_POINTS = 450
CONTESTED = 0.1  # the weight of a pixel that is in another box too


class Claim:
    """Masks cover `window` of the layout's cloud. `windows` are those of all the boxes."""

    def __init__(self, layout: Layout, window: Window, windows: Sequence[Window]) -> None:
        self._layout, self._cloud, self.window, self._windows = (
            layout,
            layout.cloud,
            window,
            windows,
        )
        self._depth = self._cloud.depth[window]

    def against(self, others: Sequence[Claim]) -> np.ndarray:
        """Its pixels, less those that are likelier to be another's."""
        solid = self.pixels.copy()
        for other in others:
            if other is self or not (shared := overlap_of(self.window, other.window)):
                continue
            mine, theirs = within(shared, self.window), within(shared, other.window)
            contested = self.pixels[mine] & other.pixels[theirs]
            if contested.any():
                points = self._cloud.points[:, shared[0], shared[1]][:, contested]
                plan = turned(self._layout.axes[:2], points)
                solid[mine][contested] &= self._remoteness(plan) <= other._remoteness(plan)
        is_enough = np.count_nonzero(solid) > 0.2 * np.count_nonzero(self.pixels)
        return solid if is_enough else self.pixels

    def _remoteness(self, plan: np.ndarray) -> np.ndarray:
        """How unlikely points are to be its own. Things stand side by side, so it goes by plan."""
        middle, inverse, breadth = self._footprint
        offsets = plan - middle
        return np.einsum('in,in->n', offsets, turned(inverse, offsets)) + breadth

    @cached_property
    def _footprint(self) -> tuple[np.ndarray, np.ndarray, float]:
        """A Gaussian over the plan of its pixels. Those in other boxes too count for little."""
        weights = self.central.copy()
        for other in self._windows:
            if other is not self.window and (shared := overlap_of(self.window, other)):
                weights[within(shared, self.window)] *= CONTESTED
        plan = turned(self._layout.axes[:2], self.sample(self._cloud.points, self.pixels))
        weights = thinned(weights[self.pixels])
        weights /= weights.sum()
        middle = np.einsum('in,n->i', plan, weights)[:, None]
        spread = np.einsum('in,jn->ij', (plan - middle) * weights, plan - middle) + 5e-5 * np.eye(2)
        return middle, np.linalg.inv(spread), float(np.log(np.linalg.det(spread)))

    @cached_property
    def pixels(self) -> np.ndarray:
        pieces, weights = self._layout.pieces[self.window], self.central
        numbers = pieces.ravel()
        inside = np.bincount(numbers)
        shares = inside / self._layout.piece_sizes[: len(inside)].clip(min=1)
        # A neighbour reaches in from outside, and keeps to the corners.
        claims = np.bincount(numbers, weights.ravel()) * np.sqrt(shares)
        claims[0] = 0
        main = int(claims.argmax())
        if claims[main] < 0.02 * weights.sum():
            return np.zeros(pieces.shape, bool)
        is_main = pieces == main
        distance = float(np.average(self._depth[is_main], weights=weights[is_main]))
        is_own = (shares > 0.7) | (claims > 0.5 * claims[main])
        is_own[0] = False
        reach = max(pieces.shape) * distance / self._cloud.lens.fx
        return is_own[pieces] & (np.abs(self._depth - distance) < max(reach, 0.04))

    @cached_property
    def central(self) -> np.ndarray:
        """A tight box has its thing in the middle."""
        down, across = (
            np.exp(-2 * ((np.arange(side, dtype=np.float32) + 0.5) * (2 / side) - 1) ** 2)
            for side in self._depth.shape
        )
        return down[:, None] * across

    def sample(self, vectors: np.ndarray, mask: np.ndarray) -> np.ndarray:
        rows, columns = np.divmod(thinned(np.flatnonzero(mask)), mask.shape[1])
        return vectors[:, rows + self.window[0].start, columns + self.window[1].start]


def thinned(values: np.ndarray) -> np.ndarray:
    return values[:: len(values) // MAX_POINTS + 1]
