"""Track what a detector finds, by position, size and colour, and keep a box task's answers."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np

from triathlon_ros.frames.frame import Box
from triathlon_ros.tasks.answer import Answer, Detection, Outcome, or_raise
from triathlon_ros.tasks.question import Question
from triathlon_ros.toolbox import Toolbox
from triathlon_ros.tracking.flow import Flow, FlowFrame
from triathlon_ros.tracking.pose_track import PoseTrack, is_fitted
from triathlon_ros.tracking.tracks import (
    COAST,
    ESTABLISHED,
    MAX_COST,
    TIE,
    Track,
    associate,
    new_id,
    palette_distance,
    palette_of,
    updated_palette,
)

# What counts as one standard deviation of a detection from its track.
POSITION_SIGMA = 0.3  # in the box's own sides
SIZE_SIGMA = 0.6  # in the logarithm of its size
COLOR_SIGMA = 0.05  # in `shades_of`
DRIFT = 0.05  # metres a second that the first grows by while it is unseen, for a second
NEAREST = 0.05  # metres
LEARNING = 0.3  # the share of each sighting in what is remembered of a thing's palette and sides
# Seconds after which a thing is asked about again, one thing in a frame.
REFRESH = 1.0
# A box whose side changes by this factor has gained or lost a part, or has joined another.
MAX_GROWTH = 1.3


class BoxTracks:
    def __init__(self, question: Question) -> None:
        self._question = replace(question, box_task='')
        self._follow_ups = _FollowUps(question) if question.box_task else None
        self.tracks: list[_BoxTrack] = []

    def update(self, toolbox: Toolbox, flow: Flow) -> Answer:
        for track in self.tracks:
            track.advance(flow)
        self.tracks = [track for track in self.tracks if not track.is_forgotten]
        answer = or_raise(toolbox.answer(flow.now.frame, [self._question])[0])
        detections = self.identified(answer.detections or (), flow.now)
        if self._follow_ups:
            detections = self._follow_ups.added(toolbox, detections, flow)
        return replace(answer, detections=detections)

    def identified(
        self, detections: tuple[Detection, ...], sight: FlowFrame
    ) -> tuple[Detection, ...]:
        things = [_BoxTrack.of(found, sight) for found in detections]
        costs = np.array([track.costs(things) for track in self.tracks] if things else [])
        pairs = associate(self.tracks, costs.reshape(len(self.tracks), len(things)))
        # What has just gone missing may be behind another thing, or in one box with it.
        missing = [t for t in self.tracks if t.is_awaited and t not in pairs.values()]
        for index, thing in enumerate(things):
            if index in pairs:
                pairs[index].adopt(thing, any(map(thing.covers, missing)))
            else:
                thing.id = new_id()
                self.tracks.append(thing)
        tracks = (pairs.get(index, thing) for index, thing in enumerate(things))
        return tuple(track.identified(track.found) for track in tracks)


@dataclass(eq=False, kw_only=True)
class _BoxTrack(Track):
    """Its place is on the ray through its box's centre."""

    sides: np.ndarray  # of its box, in metres
    palette: np.ndarray

    @classmethod
    def of(cls, found: Detection, sight: FlowFrame) -> _BoxTrack:
        box, intrinsics = found.box, sight.intrinsics
        distance = found.position[2] if found.position else sight.distance
        place = sight.rays(np.array([box.center]))[0] * distance
        sides = np.array([box.width / intrinsics.fx, box.height / intrinsics.fy]) * distance
        palette = palette_of(sight.frame.color, box)
        return cls(found, place, float(sides.max()), sides=sides, palette=palette)

    def costs(self, others: list[_BoxTrack]) -> np.ndarray:
        """For each, the cost of taking it to be this one."""
        places, sides = np.array([o.place for o in others]), np.array([o.sides for o in others])
        guesses = self.guesses()[:, None]
        # Where either has no depth, only the picture counts.
        is_ranged = np.array([bool(self.found.position and each.found.position) for each in others])
        scale = guesses[..., 2:] / places[:, 2:]
        gaps = np.abs(places * scale - guesses)[..., :2]
        # A box that is partly hidden shrinks towards one side, and so its centre moves.
        gaps = (gaps - np.abs(sides * scale - self.sides) / 3).clip(min=0)
        drift = DRIFT * min(self.unseen, 1)
        sigma_across = POSITION_SIGMA * (self.sides + self.size) / 2 + drift
        sigma_along = POSITION_SIGMA * self.size + drift + 0.01
        across = np.square(gaps / sigma_across).sum(axis=2)
        along = np.square((places[:, 2] - guesses[..., 2]) / sigma_along)
        away = across + along * is_ranged
        away[-1] += TIE  # Things stop less often than they go on.
        growth = np.log(
            sides * np.where(is_ranged[:, None], 1, scale[0].clip(min=1e-3)) / self.sides
        )
        costs = away.min(axis=0) + np.square(growth / SIZE_SIGMA).mean(axis=1)
        costs[[each.found.label != self.found.label for each in others]] = np.inf
        for index in np.flatnonzero(costs < MAX_COST):
            distance = palette_distance(self.palette, others[index].palette)
            costs[index] += (distance / COLOR_SIGMA) ** 2
        return costs

    @property
    def is_awaited(self) -> bool:
        return self.sightings >= ESTABLISHED and self.unseen < COAST

    def covers(self, other: _BoxTrack) -> bool:
        """Whether its box holds the place where the other should be."""
        expected = other.guesses()[0]
        gaps = np.abs(expected * self.place[2] / max(expected[2], NEAREST) - self.place)[:2]
        return bool((gaps < self.sides / 2 + other.sides / 4).all())

    def adopt(self, other: _BoxTrack, is_crowded: bool) -> None:
        """In a crowd, a box may hold a part of it or a neighbour too, and so teaches little."""
        found, scale = other.found, 1.0
        if not (found.position and self.found.position):
            scale = max(self.place[2], NEAREST) / other.place[2]
        if found.position and not self.found.position:  # Its distance was only a guess.
            self.place, self.sides, self.velocity = (
                each / scale for each in (self.place, self.sides, self.velocity)
            )
            scale = 1.0
        learning, place = LEARNING, other.place * scale
        if is_crowded:
            expected = self.guesses()[0]
            learning, place = LEARNING / 4, expected + LEARNING * (place - expected)
        self.palette = updated_palette(self.palette, other.palette, learning, self.sightings)
        self.sides = self.sides + learning * (other.sides * scale - self.sides)
        self.size = float(self.sides.max())
        self.see(found, place)


@dataclass
class _Known:
    outcome: Outcome
    box: Box  # that was asked about
    pose: PoseTrack | None
    age: float = 0.0


class _FollowUps:
    """A box task's answers about tracked things, without asking about each in every frame.

    A name or a refusal is kept while its thing stays in sight. A pose is always this frame's.
    """

    def __init__(self, question: Question) -> None:
        self._task, self._modality = question.box_task, question.modality
        self._known: dict[int, _Known] = {}

    def added(
        self, toolbox: Toolbox, detections: tuple[Detection, ...], flow: Flow
    ) -> tuple[Detection, ...]:
        last, self._known = self._known, {}
        for found in detections:
            if (known := last.get(found.id)) and self._holds(known, found, flow):
                self._known[found.id] = known
        oldest = max(self._known, key=lambda id: self._known[id].age, default=0)
        if oldest and self._known[oldest].age >= REFRESH:
            del self._known[oldest]
        for found in detections:
            if found.id not in self._known:
                self._known[found.id] = self._asked(toolbox, found, flow, last.get(found.id))
        return tuple(replace(each, follow_up=self._known[each.id].outcome) for each in detections)

    def _holds(self, known: _Known, found: Detection, flow: Flow) -> bool:
        known.age += flow.seconds
        if track := known.pose:
            track.advance(flow)
            fit = track.refit(flow.now) if track.is_recent else None
            if not (fit and _holds_center(found.box, fit.box)):
                return False
            track.follow(fit, flow.now.frame)
            assert track.found.follow_up
            known.outcome = track.found.follow_up
            return True
        outcome = known.outcome
        if not isinstance(outcome, Answer) or (outcome.pose and outcome.recognized):
            return False
        # A refused pose would say where the thing was.
        known.outcome = replace(outcome, pose=None)
        growths = found.box.width / known.box.width, found.box.height / known.box.height
        return max(abs(math.log(each)) for each in growths) < math.log(MAX_GROWTH)

    def _asked(self, toolbox: Toolbox, found: Detection, flow: Flow, last: _Known | None) -> _Known:
        predictor = toolbox.predictor(self._task)
        question = Question(self._task, found.box, modality=predictor.task.heeded(self._modality))
        (outcome,) = toolbox.answer(flow.now.frame, [question])
        if not is_fitted(outcome):
            return _Known(outcome, found.box, None)
        track = PoseTrack.of(replace(found, follow_up=outcome), predictor)
        if last and last.pose and last.pose.label == track.label:
            last.pose.adopt(track)  # So that a symmetric one doesn't flip.
            track = last.pose
        return _Known(track.found.follow_up or outcome, found.box, track)


def _holds_center(box: Box, other: Box) -> bool:
    x, y = other.center
    return box.x <= x <= box.x + box.width and box.y <= y <= box.y + box.height
