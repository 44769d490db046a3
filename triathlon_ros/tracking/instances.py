"""The instances of a pose task's meshes: followed, dropped when they don't fit, and found again."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from triathlon_ros.errors import MissingDepth
from triathlon_ros.frames.frame import Box, Frame
from triathlon_ros.frames.observation import Observation
from triathlon_ros.pose.found_poses import look_fault, placed_detection
from triathlon_ros.tasks.answer import Answer, Detection
from triathlon_ros.tasks.question import Question
from triathlon_ros.toolbox import Toolbox
from triathlon_ros.tracking.flow import Flow, Sight
from triathlon_ros.tracking.pose_track import PoseTrack, is_fitted
from triathlon_ros.tracking.refit import box_of
from triathlon_ros.tracking.search import Search
from triathlon_ros.tracking.tracks import MAX_COST, new_id, pair

RETRY = 0.25  # seconds between fresh fits of a lost one, which are dear
# Metres a second that an unseen thing may have strayed from where it was expected, for a second.
STRAY = 0.15
MAX_OVERLOOKED = 3  # searches in a row, after which a find that was not sure is taken for luck


class Instances:
    def __init__(self, question: Question, background: bool) -> None:
        self._question, self._search = question, Search(question, background)
        self.tracks: list[PoseTrack] = []
        # The last search's finds that the next must second. None until the first has ended.
        self._rumours: list[PoseTrack] | None = None

    def update(self, toolbox: Toolbox, flow: Flow) -> Answer:
        frame = flow.now.frame
        for track in (*self.tracks, *(self._rumours or ())):
            track.advance(flow)
        self.tracks = [track for track in self.tracks if not track.is_forgotten]
        toolbox.observe(frame).require_intrinsics()
        if frame.depth is None:
            raise MissingDepth(f'tracking a pose needs depth, but {frame.no_depth}')
        # A sensor never repeats itself. Frozen depth would fit for ever, so the picture must agree.
        before = flow.before.frame.depth
        if before is not None and np.array_equal(before[::16, ::16], frame.depth[::16, ::16]):
            _require_depth(toolbox.observe(frame))

        # Those that were seen last have the first claim to what is there.
        for track in sorted(self.tracks, key=lambda track: track.unseen):
            self._follow(toolbox, track, flow.now)
        is_calm = self.tracks and all(track.is_seen for track in self.tracks) and not self._rumours
        if (finds := self._search.update(toolbox, flow, not is_calm)) is not None:
            self._withdraw_all_but(finds)
            self._take_in(self._believed(finds))

        seen = [self._placed(track, frame) for track in self.tracks if track.is_seen]
        seen.sort(key=lambda found: -found.score)
        refusal = '' if seen else self._refusal(toolbox, frame)
        origin = self._question.task, 'rgbd', frame.stamp, frame.frame_id
        supports = (found.support for found in seen if found.support)
        lowest = min(supports, key=lambda plane: np.dot(plane.point, plane.normal), default=None)
        return Answer(*origin, refusal=refusal, detections=tuple(seen), support=lowest)

    def _placed(self, track: PoseTrack, frame: Frame) -> Detection:
        """With its extent and its support, as a search gives it."""
        answer, outlined = track.found.follow_up, frame if self._question.outlines else None
        assert isinstance(answer, Answer)
        found = placed_detection(
            track.predictor.task, answer, track.found.box, track.up, [track.beneath], outlined
        )
        if found.support:
            track.up = np.array(found.support.normal)
        return track.identified(found)

    def _refusal(self, toolbox: Toolbox, frame: Frame) -> str:
        """A fit vouches for its frame. Without one, a bad frame must not pass for a bare table."""
        seen, question = toolbox.observe(frame), self._question
        _require_depth(seen)
        task = toolbox.predictor(question.task).task
        return look_fault(task, question.label, seen) or self._search.refusal()

    def _follow(self, toolbox: Toolbox, track: PoseTrack, sight: Sight) -> None:
        was_seen, is_recent = track.misses == 1, track.is_recent
        if track.is_seen or (not is_recent and track.rest > 0):
            return
        fit = track.refit(sight)
        if fit and self._in_place_of(
            replace(track, place=fit.at.centers[0], rotation=fit.at.rotations[0])
        ):
            return
        if fit and is_recent:
            track.follow(fit, sight.frame)
        elif (fit or was_seen) and track.rest <= 0:
            track.rest = RETRY
            expected = fit.at if fit else track.expected()[:1]
            if box := box_of(expected, track.surface, sight.frame, sight.lens):
                self._take_in(self._fitted_anew(toolbox, sight.frame, box, track))

    def _fitted_anew(
        self, toolbox: Toolbox, frame: Frame, box: Box, lost: PoseTrack
    ) -> list[PoseTrack]:
        task, label = self._question.task, lost.label
        (answer,) = toolbox.answer(frame, [Question(task, box, lost.score_to_resume, label=label)])
        if not (isinstance(answer, Answer) and answer.pose and is_fitted(answer)):
            return []
        found = Detection(label, answer.hypotheses[0].score, box, answer.pose.position, answer)
        return [PoseTrack.of(found, lost.predictor, lost.min_score, lost.up)]

    def _withdraw_all_but(self, finds: list[PoseTrack]) -> None:
        """A refit doesn't weigh the whole frame, so it would hold on to a lookalike for ever."""
        found = [self._in_place_of(find) for find in finds]
        for track in self.tracks:
            if track in found:
                track.overlooked = 0
            elif track.is_seen and not track.is_sure:
                track.overlooked += 1
        self.tracks = [track for track in self.tracks if track.overlooked < MAX_OVERLOOKED]

    def _believed(self, finds: list[PoseTrack]) -> list[PoseTrack]:
        """A score holds for one search. Among hundreds, a lookalike would get lucky."""
        if self._rumours is None:
            self._rumours = []
            return finds
        known = *self.tracks, *self._rumours
        self._rumours = [
            find
            for find in finds
            if not (find.is_sure or any(_cost(each, find) < MAX_COST for each in known))
        ]
        return [find for find in finds if find not in self._rumours]

    def _take_in(self, finds: list[PoseTrack]) -> None:
        others = []
        for find in finds:
            known = self._in_place_of(find)
            if known and not find.overrules(known):
                continue
            if known and known.label == find.label:
                known.adopt(find)
            else:
                self.tracks = [track for track in self.tracks if track is not known]
                others.append(find)
        lost = [track for track in self.tracks if not track.is_seen]
        costs = np.array([_cost(track, find) for track in lost for find in others])
        pairs = pair(lost, costs.reshape(len(lost), len(others)))
        for index, find in enumerate(others):
            if index in pairs:
                pairs[index].adopt(find)
            else:
                find.id = new_id()
                self.tracks.append(find)

    def _in_place_of(self, track: PoseTrack) -> PoseTrack | None:
        seen = (each for each in self.tracks if each.is_seen)
        near = (each for each in seen if np.linalg.norm(each.place - track.place) < each.size / 2)
        return next((each for each in near if each.is_at(track)), None)


def _require_depth(seen: Observation) -> None:
    if fault := seen.depth_fault(seen.frame.whole):
        raise MissingDepth(f'tracking a pose needs depth, but {fault}')


def _cost(lost: PoseTrack, find: PoseTrack) -> float:
    gap = np.linalg.norm(lost.guesses() - find.place, axis=1).min()
    reach = lost.size + STRAY * min(lost.unseen, 1)
    return MAX_COST * (gap / reach) ** 2 if lost.label == find.label else np.inf
