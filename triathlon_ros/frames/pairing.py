"""Match colour and depth messages by stamp, without decoding them."""

from __future__ import annotations

from collections import deque
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from triathlon_ros.frames.stamps import SECOND

# Half a second at 30 Hz: how far one stream may trail the other.
HISTORY = 16
# How long a colour image waits for a closer depth image than the one at hand.
PATIENCE = SECOND // 10


@dataclass(frozen=True, eq=False)
class Arrival:
    """A message and its times, in nanoseconds."""

    message: Any
    stamp: int  # on the camera's clock
    arrived: int  # on a steady clock
    node_time: int = 0  # the node's clock at arrival
    repeated: int = 0  # for how long this very picture had been coming already, under this stamp

    @property
    def first_arrived(self) -> int:
        return self.arrived - self.repeated

    def has_pixels_of(self, other: Arrival) -> bool:
        own, others = (np.frombuffer(each.message.data, np.uint8) for each in (self, other))
        return np.array_equal(own, others)


def skew(color: Arrival, depth: Arrival) -> int:
    """How much later depth was captured. Where a driver stamps zero, how much later it came."""
    if color.stamp and depth.stamp:
        return depth.stamp - color.stamp
    return depth.arrived - color.arrived


class Pairing:
    def __init__(self, max_skew: int, history: int = HISTORY) -> None:
        self.max_skew = max_skew
        self.colors: deque[Arrival] = deque(maxlen=history)
        self.depths: deque[Arrival] = deque(maxlen=history)

    def add_color(self, arrival: Arrival) -> Arrival:
        return _add(arrival, self.colors, self.depths)

    def add_depth(self, arrival: Arrival) -> Arrival:
        return _add(arrival, self.depths, self.colors)

    def partner(self, color: Arrival) -> Arrival | None:
        depth = min(
            self.depths,
            key=lambda depth: (abs(skew(color, depth)), abs(depth.arrived - color.arrived)),
            default=None,
        )
        return depth if depth and abs(skew(color, depth)) <= self.max_skew else None

    def offset(self, color: Arrival) -> int:
        """How far depth is from this image. There must be some depth."""
        skews = [skew(color, depth) for depth in self.depths]
        nearest = min(skews, key=abs)
        if abs(nearest) <= self.max_skew or min(skews) < 0 < max(skews):
            return nearest
        # On two clocks, the nearest stamp is merely the end of the history.
        return skew(color, min(self.depths, key=lambda d: abs(d.arrived - color.arrived)))

    def newest_pair(self, now: int) -> tuple[Arrival, Arrival] | None:
        for color in reversed(self.colors):
            depth = self.partner(color)
            if depth and (now - color.arrived > PATIENCE or not self._may_improve(color, depth)):
                return color, depth
        return None

    def _may_improve(self, color: Arrival, depth: Arrival) -> bool:
        """Whether the next depth image is likely to be closer to `color` than `depth` is."""
        if depth is not self.depths[-1]:
            return False
        period = skew(self.depths[-2], depth) if len(self.depths) > 1 else 0
        return -2 * skew(color, depth) > min(period, self.max_skew)


def _add(arrival: Arrival, own: deque[Arrival], other: deque[Arrival]) -> Arrival:
    if own and arrival.stamp < own[-1].stamp:
        # A bag looped or a clock was reset. Only what came since may be from the new lap.
        while other and other[0].arrived < own[-1].arrived:
            other.popleft()
        own.clear()
    if own and arrival.stamp == own[-1].stamp != 0:
        # The same picture again was captured no later than the first time.
        arrival = replace(arrival, node_time=own[-1].node_time)
        if arrival.has_pixels_of(own[-1]):
            arrival = replace(arrival, repeated=arrival.arrived - own[-1].first_arrived)
    own.append(arrival)
    return arrival
