"""The instances of a pose task's meshes: followed, dropped when they don't fit, and found again."""

from __future__ import annotations

import copy
import math
import time
import weakref
from collections.abc import Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from triathlon_ros.errors import MissingDepth, TriathlonError
from triathlon_ros.frames.frame import Box, Frame
from triathlon_ros.frames.observation import Observation
from triathlon_ros.pose.estimator import look_fault, placed_detection, with_mask
from triathlon_ros.scheduler import Job, Scheduler
from triathlon_ros.tasks.answer import Answer, Detection, Outcome, common_support
from triathlon_ros.tasks.question import Question
from triathlon_ros.tasks.regions import Region
from triathlon_ros.toolbox import Toolbox
from triathlon_ros.tracking.flow import Flow, FlowFrame
from triathlon_ros.tracking.pose_track import PoseTrack, box_of, is_fitted
from triathlon_ros.tracking.tracks import MAX_COST, associate, new_id

RETRY = 0.25  # seconds between fresh fits of a lost one, which are dear
# Metres a second that an unseen thing may have strayed from where it was expected, for a second.
STRAY = 0.15
MAX_OVERLOOKED = 3  # searches in a row, after which a find that was not sure is taken for luck


class PoseTracks:
    def __init__(self, question: Question, background: bool) -> None:
        # Things are followed outside the roi too, so that they come in with their ids.
        everywhere = replace(question, box=None, masks=False)
        self._question, self._search = question, BackgroundSearch(everywhere, background)
        self.tracks: list[PoseTrack] = []
        # The last search's finds that the next must second. None until the first has ended.
        self._rumours: list[PoseTrack] | None = None
        self._is_frozen = False  # a thing was lost in the very depth that it had fitted

    def update(self, toolbox: Toolbox, flow: Flow) -> Answer:
        frame = flow.now.frame
        region = Region(frame, self._question.box)
        for track in (*self.tracks, *(self._rumours or ())):
            track.advance(flow)
        self.tracks = [track for track in self.tracks if not track.is_forgotten]
        toolbox.observe(frame).require_intrinsics()
        if frame.depth is None:
            raise MissingDepth(f'tracking a pose needs depth, but {frame.no_depth}')
        # A sensor never repeats itself. Frozen depth would fit for ever, so the picture must agree.
        before = flow.before.frame.depth
        repeats = before is not None and np.array_equal(before[::16, ::16], frame.depth[::16, ::16])
        if repeats:
            _require_depth(toolbox.observe(frame))
        self._is_frozen &= repeats

        # Those that were seen last have the first claim to what is there.
        for track in sorted(self.tracks, key=lambda track: track.unseen):
            self._follow(toolbox, track, flow.now)
            if track.misses == 1:
                self._search.note_loss(track.label)
                self._is_frozen = repeats
        is_calm = self.tracks and all(track.is_seen for track in self.tracks) and not self._rumours
        if (finds := self._search.update(toolbox, flow, not is_calm)) is not None:
            self._withdraw_all_but(finds)
            self._take_in(self._believed(finds))

        seen = [self._placed(track, frame) for track in self.tracks if track.is_seen]
        seen.sort(key=lambda found: -found.score)
        refusal = '' if seen else self._refusal(toolbox, frame)
        origin = self._question.task, 'rgbd', frame.stamp, frame.frame_id
        doubt = self._search.doubt
        answer = Answer(
            *origin,
            refusal=refusal,
            detections=tuple(seen),
            support=common_support(seen),
            doubt=doubt,
            position_fault=doubt if seen else '',
        )
        return region.narrowed(answer, self._question.masks)

    def _placed(self, track: PoseTrack, frame: Frame) -> Detection:
        """With its extent and its support, as a search gives it."""
        answer, outlined = track.found.follow_up, frame if self._question.outlines else None
        assert isinstance(answer, Answer)
        found = placed_detection(
            track.predictor.task, answer, track.found.box, track.up, [track.beneath], outlined
        )
        if found.support:
            track.up = np.array(found.support.normal)
        if self._question.masks or frame.ignore is not None:
            found = with_mask(track.predictor.task, found, frame)
        return track.identified(found)

    def _refusal(self, toolbox: Toolbox, frame: Frame) -> str:
        """A fit vouches for its frame. Without one, a bad frame must not pass for a bare table."""
        seen, question = toolbox.observe(frame), self._question
        _require_depth(seen)
        task = toolbox.predictor(question.task).task
        rumour = self._rumours and f'{self._rumours[0].label} may be there; a search must confirm'
        frozen = 'depth may be frozen: only the picture has changed' * self._is_frozen
        return look_fault(task, question.label, seen) or self._search.refusal() or rumour or frozen

    def _follow(self, toolbox: Toolbox, track: PoseTrack, sight: FlowFrame) -> None:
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
            if box := box_of(expected, track.surface, sight.frame, sight.intrinsics):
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
        pairs = associate(lost, costs.reshape(len(lost), len(others)))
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


# The search of a whole frame, which finds the instances that are new or were lost.

# Seconds between searches: while all is well, and while a thing is lost or there is none.
PERIOD, URGENT_PERIOD = 2.0, 0.5
# In the background, it rests for at least so many times as long as it worked.
REST = 2
MAX_KEPT = 8  # of the frames that come while it runs
SEARCHING = 'the first search of the picture is still running'
# One for all trackers, so that together they take a core at most.
_worker = ThreadPoolExecutor(1, 'search')


@dataclass(frozen=True)
class _Finds:
    tracks: list[PoseTrack]
    sight: FlowFrame  # the last frame that they were followed into
    seconds: float = 0.0  # to that from the one that was searched

    def caught_up(self, later: Iterable[tuple[FlowFrame, float]]) -> _Finds:
        sight, seconds = self.sight, self.seconds
        for now, then in later:
            if then > seconds:
                flow, sight, seconds = Flow(sight, now, then - seconds), now, then
                for track in self.tracks:
                    track.advance(flow)
                    if fit := track.refit(now):
                        track.follow(fit, now.frame)
        return _Finds(self.tracks, sight, seconds)


class BackgroundSearch:
    def __init__(self, question: Question, background: bool) -> None:
        self._question, self._background = question, background
        self._job: Future[_Finds] | None = None
        # The frames since the one that is being searched, each with the seconds since that one.
        self._later: list[tuple[FlowFrame, float]] = []
        self._since, self._rests_until = math.inf, 0.0
        self._verdict: str | TriathlonError = ''
        self.doubt = ''  # why the last search's frame may have held more than it found
        self._has_looked = False
        # The worker holds this only weakly, so a search stops once its tracker is gone.
        self._scheduler = Scheduler()
        weakref.finalize(self, self._scheduler.stop, TriathlonError('nobody tracks any more'))

    def update(self, toolbox: Toolbox, flow: Flow, is_urgent: bool) -> list[PoseTrack] | None:
        """What a search has just found, as it is in the latest frame. None if none has ended."""
        self._since += flow.seconds
        if self._job:
            return self._collect(self._job, flow.now)
        is_due = self._since >= (URGENT_PERIOD if is_urgent else PERIOD)
        if not is_due or time.monotonic() < self._rests_until:
            return None
        self._since = 0.0
        if self._background:
            work = partial(BackgroundSearch._work, weakref.proxy(self), toolbox, flow.now)
            self._job = _worker.submit(Job(self._scheduler).run, work)
            return None
        self._has_looked = True
        return self._find(toolbox, *toolbox.answer(flow.now.frame, [self._question]))

    def note_loss(self, label: str) -> None:
        """It may only have been turned over, so the last search's word no longer holds."""
        self._verdict = f'{label} was just lost, and the picture has not been searched since'
        if not self._job:
            self._since = math.inf

    def refusal(self) -> str:
        """Why to see nothing doesn't show that nothing is there. It raises what the search did."""
        if isinstance(self._verdict, TriathlonError):
            raise copy.copy(self._verdict)
        return self._verdict if self._has_looked else SEARCHING

    def _find(self, toolbox: Toolbox, outcome: Outcome) -> list[PoseTrack]:
        question = self._question
        self._verdict = outcome.refusal if isinstance(outcome, Answer) else outcome
        self.doubt = outcome.doubt if isinstance(outcome, Answer) else ''
        detections = outcome.detections if isinstance(outcome, Answer) else ()
        predictor, fitted = (
            toolbox.predictor(question.task),
            (found for found in detections or () if is_fitted(found.follow_up)),
        )
        return [PoseTrack.of(found, predictor, question.min_score) for found in fitted]

    def _work(self, toolbox: Toolbox, sight: FlowFrame) -> _Finds:
        """Things move on during a search, so it follows them through the frames that it missed."""
        start = time.monotonic()
        (outcome,) = toolbox.answer(sight.frame, [self._question])
        finds = _Finds(self._find(toolbox, outcome), sight)
        for _ in range(2):  # More come meanwhile.
            finds = finds.caught_up(self._later)
        self._rests_until = time.monotonic() + REST * (time.monotonic() - start)
        return finds

    def _collect(self, job: Future[_Finds], now: FlowFrame) -> list[PoseTrack] | None:
        # Replaced and never changed, since the worker reads it.
        kept = self._later if len(self._later) < MAX_KEPT else _thinned(self._later)
        self._later = [*kept, (now, self._since)]
        if not job.done():
            return None
        later, self._job, self._later, self._has_looked = self._later, None, [], True
        if error := job.exception():  # Or it would pass for a bare table from now on.
            self._verdict = TriathlonError(f'the search failed: {type(error).__name__}: {error}')
            return None
        return [track for track in job.result().caught_up(later[-2:]).tracks if track.is_seen]


def _thinned(frames: list[tuple[FlowFrame, float]]) -> list[tuple[FlowFrame, float]]:
    """Without the one that leaves the shortest gap."""
    times = [0.0, *(seconds for _, seconds in frames)]
    index = min(range(len(frames) - 1), key=lambda i: times[i + 2] - times[i])
    return frames[:index] + frames[index + 1 :]
