"""The search of a whole frame, which finds the instances that are new or were lost."""

from __future__ import annotations

import copy
import math
import time
import weakref
from collections.abc import Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial

from triathlon_ros.errors import TriathlonError
from triathlon_ros.scheduler import Job, Scheduler
from triathlon_ros.tasks.answer import Answer, Outcome
from triathlon_ros.tasks.question import Question
from triathlon_ros.toolbox import Toolbox
from triathlon_ros.tracking.flow import Flow, Sight
from triathlon_ros.tracking.pose_track import PoseTrack, is_fitted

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
    sight: Sight  # the last frame that they were followed into
    seconds: float = 0.0  # to that from the one that was searched

    def caught_up(self, later: Iterable[tuple[Sight, float]]) -> _Finds:
        sight, seconds = self.sight, self.seconds
        for now, then in later:
            if then > seconds:
                flow, sight, seconds = Flow(sight, now, then - seconds), now, then
                for track in self.tracks:
                    track.advance(flow)
                    if fit := track.refit(now):
                        track.follow(fit, now.frame)
        return _Finds(self.tracks, sight, seconds)


class Search:
    def __init__(self, question: Question, background: bool) -> None:
        self._question, self._background = question, background
        self._job: Future[_Finds] | None = None
        # The frames since the one that is being searched, each with the seconds since that one.
        self._later: list[tuple[Sight, float]] = []
        self._since, self._rests_until = math.inf, 0.0
        self._verdict: str | TriathlonError = ''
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
            work = partial(Search._work, weakref.proxy(self), toolbox, flow.now)
            self._job = _worker.submit(Job(self._scheduler).run, work)
            return None
        self._has_looked = True
        return self._find(toolbox, *toolbox.answer(flow.now.frame, [self._question]))

    def refusal(self) -> str:
        """Why to see nothing doesn't show that nothing is there. It raises what the search did."""
        if isinstance(self._verdict, TriathlonError):
            raise copy.copy(self._verdict)
        return self._verdict if self._has_looked else SEARCHING

    def _find(self, toolbox: Toolbox, outcome: Outcome) -> list[PoseTrack]:
        question = self._question
        self._verdict = outcome.refusal if isinstance(outcome, Answer) else outcome
        detections = outcome.detections if isinstance(outcome, Answer) else ()
        predictor, fitted = (
            toolbox.predictor(question.task),
            (found for found in detections or () if is_fitted(found.follow_up)),
        )
        return [PoseTrack.of(found, predictor, question.min_score) for found in fitted]

    def _work(self, toolbox: Toolbox, sight: Sight) -> _Finds:
        """Things move on during a search, so it follows them through the frames that it missed."""
        start = time.monotonic()
        (outcome,) = toolbox.answer(sight.frame, [self._question])
        finds = _Finds(self._find(toolbox, outcome), sight)
        for _ in range(2):  # More come meanwhile.
            finds = finds.caught_up(self._later)
        self._rests_until = time.monotonic() + REST * (time.monotonic() - start)
        return finds

    def _collect(self, job: Future[_Finds], now: Sight) -> list[PoseTrack] | None:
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


def _thinned(frames: list[tuple[Sight, float]]) -> list[tuple[Sight, float]]:
    """Without the one that leaves the shortest gap."""
    times = [0.0, *(seconds for _, seconds in frames)]
    index = min(range(len(frames) - 1), key=lambda i: times[i + 2] - times[i])
    return frames[:index] + frames[index + 1 :]
