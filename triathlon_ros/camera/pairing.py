"""Match colour and depth messages by stamp, without decoding them."""

from __future__ import annotations

from collections import deque
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from triathlon_ros.frames.frame import SECOND

# Half a second at 30 Hz: how far one stream may trail the other.
HISTORY = 16
# How long a colour image waits for a closer depth image than the one at hand.
PATIENCE = SECOND // 10
# A stamp within these bounds of its arrival is taken to be on the node's clock.
MAX_LEAD, MAX_DELAY = SECOND // 10, 5 * SECOND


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

    @property
    def is_on_node_clock(self) -> bool:
        return -MAX_DELAY <= self.stamp - self.node_time <= MAX_LEAD

    def has_pixels_of(self, other: Arrival) -> bool:
        own, others = (np.frombuffer(each.message.data, np.uint8) for each in (self, other))
        return np.array_equal(own, others)


class Pairing:
    """The last few colour and depth images. Times are nanoseconds."""

    def __init__(self, max_skew: int, history: int = HISTORY) -> None:
        self.max_skew = max_skew
        self.colors: deque[Arrival] = deque(maxlen=history)
        self.depths: deque[Arrival] = deque(maxlen=history)
        # What each stream held before its stamps last jumped back.
        self._earlier_colors, self._earlier_depths = deque[Arrival](), deque[Arrival]()

    def add_color(self, arrival: Arrival) -> Arrival:
        return _add(arrival, self.colors, self.depths, self._earlier_colors)

    def add_depth(self, arrival: Arrival) -> Arrival:
        return _add(arrival, self.depths, self.colors, self._earlier_depths)

    def partner(self, color: Arrival) -> Arrival | None:
        """The depth image nearest in time, if it is within `max_skew`."""
        depth = min(
            self.depths,
            key=lambda depth: (abs(_skew(color, depth)), abs(depth.arrived - color.arrived)),
            default=None,
        )
        return depth if depth and abs(_skew(color, depth)) <= self.max_skew else None

    def offset(self, color: Arrival) -> int:
        """How far depth is from this image. There must be some depth."""
        skews = [_skew(color, depth) for depth in self.depths]
        nearest = min(skews, key=abs)
        if abs(nearest) <= self.max_skew or min(skews) < 0 < max(skews):
            return nearest
        # On two clocks, the nearest stamp is merely the end of the history.
        return _skew(color, min(self.depths, key=lambda d: abs(d.arrived - color.arrived)))

    def newest_pair(self, now: int) -> tuple[Arrival, Arrival] | None:
        for color in reversed(self.colors):
            if depth := self.settled_partner(color, now):
                return color, depth
        return None

    def settled_partner(self, color: Arrival, now: int) -> Arrival | None:
        """None while a closer one is likely to come."""
        depth = self.partner(color)
        is_settled = depth and (
            now - color.arrived > PATIENCE or not self._may_improve(color, depth)
        )
        return depth if is_settled else None

    def _may_improve(self, color: Arrival, depth: Arrival) -> bool:
        """Whether the next depth image is likely to be closer to `color` than `depth` is."""
        if depth is not self.depths[-1]:
            return False
        period = _skew(self.depths[-2], depth) if len(self.depths) > 1 else 0
        return -2 * _skew(color, depth) > min(period, self.max_skew)


def _skew(color: Arrival, depth: Arrival) -> int:
    """How much later depth was captured. Where a driver stamps zero, how much later it came."""
    if color.stamp and depth.stamp:
        return depth.stamp - color.stamp
    return depth.arrived - color.arrived


def _add(
    arrival: Arrival, own: deque[Arrival], other: deque[Arrival], before: deque[Arrival]
) -> Arrival:
    """Append it to its `own` stream, marked as repeated if the camera is frozen."""
    if own and arrival.stamp < own[-1].stamp:
        # A bag looped or a clock was reset. Only what came since may be on the new clock.
        while other and other[0].arrived < own[-1].arrived:
            other.popleft()
        before.clear()
        before.extend(own)
        own.clear()
    # A frozen camera may go round its last few buffers. Unlike a bag's, their stamps were current.
    went_back = bool(before) and arrival.node_time < before[-1].node_time  # as simulated time does
    cycled = [each for each in before if each.is_on_node_clock and not went_back]
    for earlier in (*[*own][-1:], *cycled):
        if arrival.stamp == earlier.stamp != 0:
            # The same picture again was captured no later than the first time.
            arrival = replace(arrival, node_time=earlier.node_time)
            if arrival.has_pixels_of(earlier):
                arrival = replace(arrival, repeated=arrival.arrived - earlier.first_arrived)
            break
    else:
        before.clear()
    own.append(arrival)
    return arrival
