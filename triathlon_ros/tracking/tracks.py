"""A track: where its object should be by now, its colours, and which detection continues it."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import TypeVar

import numpy as np

from triathlon_ros.frames.frame import Box
from triathlon_ros.frames.transforms import from_quaternion, length, to_quaternion
from triathlon_ros.tasks.answer import Detection
from triathlon_ros.tasks.object_model import shades_of
from triathlon_ros.tracking.flow import Flow

# A thing is forgotten once it has been missed for so many seconds, and in so many frames.
MEMORY, MIN_MISSES = 5.0, 3
# Seconds: that an unseen thing is taken to move on for, and that its velocity is averaged over.
COAST, SMOOTHING = 0.6, 0.06
# Costs are sums of squared deviations. Beyond the first, it is another thing. Within the second
# of each other, two are too alike to choose between.
MAX_COST, TIE = 9.0, 1.0
ESTABLISHED = 3  # sightings
SIDE = 8  # of the grid that a palette is sampled on
SHARED = 0.65  # of its colours, that another view of a thing has too
# In shares of a box's sides, and in an order in which any few are spread over its middle.
SPOTS = np.random.default_rng(0).permutation(
    0.15 + 0.7 * (np.indices((SIDE, SIDE)).reshape(2, -1).T + 0.5) / SIDE
)

T = TypeVar('T', bound='Track')
_ids = itertools.count(1)


def new_id() -> int:
    """Shared by all trackers, so that none repeats in a process."""
    return next(_ids)


@dataclass(eq=False)
class Track:
    """Places and velocities are in the axes of the latest frame."""

    found: Detection  # as it was last seen
    place: np.ndarray  # where it is if it has not moved since
    size: float  # metres
    id: int = 0
    velocity: np.ndarray = field(default_factory=lambda: np.zeros(3))
    heading: np.ndarray = field(default_factory=lambda: np.zeros(3))  # its extent's x
    unseen: float = 0.0  # seconds
    misses: int = 0  # frames since it was seen, with the one at hand
    sightings: int = 1
    shift: np.ndarray | None = None  # from `place`, by the flow, if it was in the last frame

    @property
    def is_seen(self) -> bool:
        return not self.misses

    @property
    def is_forgotten(self) -> bool:
        return self.unseen > MEMORY and self.misses > MIN_MISSES

    def advance(self, flow: Flow) -> None:
        """To a new frame, in which it is yet to be seen."""
        distance = float(self.place[2])
        self.shift = flow.own_shift(self.found.box, distance, self.size) if self.is_seen else None
        self.place, self.velocity = flow.camera(self.place), flow.camera.rotation @ self.velocity
        self.unseen, self.misses = self.unseen + flow.seconds, self.misses + 1

    def guesses(self) -> np.ndarray:
        """Predicted places: by its velocity, by the flow if there is one, and if it has stopped."""
        coasted = self.velocity * min(self.unseen, COAST)
        flowed = [] if self.shift is None else [self.shift]
        return self.place + np.array([coasted, *flowed, np.zeros(3)])

    def see(self, found: Detection, place: np.ndarray) -> None:
        if self.unseen:
            self.velocity += self.trust * ((place - self.place) / self.unseen - self.velocity)
        self.found, self.place, self.sightings = found, place, self.sightings + 1
        self.unseen, self.misses = 0.0, 0

    def identified(self, found: Detection) -> Detection:
        """With its id. An extent is the same at 180 degrees, but its frame must not flip."""
        if extent := found.extent:
            rotation = from_quaternion(extent.orientation)
            if rotation[:, 0] @ self.heading < 0:
                rotation *= (-1, -1, 1)
                extent = replace(extent, orientation=to_quaternion(rotation))
            self.heading = rotation[:, 0]
        return replace(found, extent=extent, id=self.id)

    @property
    def trust(self) -> float:
        """The gain: how much the motion since it was last seen counts, against that before."""
        return self.unseen / (self.unseen + SMOOTHING)


def associate(tracks: Sequence[T], costs: np.ndarray) -> dict[int, T]:
    """Greedily, the track for each detection that gets one. `costs` is tracks x detections.

    A thing that has been out of sight gets its id back only if no other could as well claim it.
    """
    is_missed = np.array([track.misses > 1 for track in tracks], bool)
    is_new = np.array([track.sightings < ESTABLISHED for track in tracks], bool)
    left = np.where(costs < MAX_COST, costs + TIE * (is_missed + 2.0 * is_new)[:, None], np.inf)
    pairs = {}
    while np.isfinite(left).any():
        row, column = map(int, np.unravel_index(left.argmin(), left.shape))
        is_close = left < left[row, column] + TIE
        rivals = is_close[:, column].sum() + is_close[row].sum() - 2
        if not (is_missed[row] and rivals):
            pairs[column], left[row] = tracks[row], np.inf
        left[:, column] = np.inf
    return pairs


def palette_of(color: np.ndarray, box: Box) -> np.ndarray:
    """A few of its colours, 3 x N, in `shades_of`. They hold while it rotates, or its box slips."""
    columns, rows = ((box.x, box.y) + SPOTS * (box.width, box.height)).astype(int).T
    return shades_of(color[rows, columns])


def palette_distance(one: np.ndarray, other: np.ndarray) -> float:
    """The distance within which most colours of each have one in the other."""
    gaps = length(one[:, :, None] - other[:, None])
    nearest = (np.sort(gaps.min(axis)) for axis in (0, 1))
    return max(float(each[int(SHARED * len(each))]) for each in nearest)


def updated_palette(
    known: np.ndarray, seen: np.ndarray, share: float, sightings: int
) -> np.ndarray:
    """The oldest colours make room for that share of the new ones."""
    count = round(share * len(SPOTS))
    # From other spots each time, or it would come to know only a few.
    spots = np.random.default_rng(sightings).choice(len(SPOTS), count, replace=False)
    return np.hstack([known[:, count:], seen[:, spots]])
