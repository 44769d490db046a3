"""How an answer differs from the expected one."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import astuple, dataclass
from functools import partial
from typing import Any

import numpy as np
from msgspec import UNSET
from scipy.optimize import linear_sum_assignment

from triathlon_ros.expectations.file import Entry, Found, Reply, Tolerance, one_line, span
from triathlon_ros.frames.frame import Box, Point
from triathlon_ros.frames.motion import Motion
from triathlon_ros.status import status_of
from triathlon_ros.tables import keyword
from triathlon_ros.tasks.answer import Answer, Detection, Outcome, Pose
from triathlon_ros.tasks.symmetry import Symmetry
from triathlon_ros.tasks.task import MIN_SCORE, Task


@dataclass(frozen=True)
class Judge:
    tasks: Mapping[str, Task]
    tolerance: Tolerance
    min_score: float | None = None

    def differences(self, expected: Reply, outcome: Outcome) -> Iterator[str]:
        status, message = status_of(outcome)
        if status == 'UNRECOGNIZED' and expected.optional:
            return
        may_be_refused = expected.optional or expected.status == 'UNRECOGNIZED'
        if may_be_refused and isinstance(outcome, Answer) and self.is_borderline(outcome):
            return
        if status != expected.status:
            said = isinstance(outcome, Answer) and outcome.label
            detail = ', '.join(filter(None, [said or '', message]))
            yield f'the status is {status}{f" ({detail})" if detail else ""}, not {expected.status}'
        elif isinstance(outcome, Answer) and outcome.recognized:
            if isinstance(expected, Entry) and expected.is_about_detections:
                yield from self._of_detections(expected, outcome)
            yield from _of_label(expected.label, outcome.label)
            pose = outcome.pose
            yield from self._of_point('position', expected.position, pose and pose.position)
            yield from self._of_pose(expected, outcome)

    def is_borderline(self, answer: Answer, found: Detection | None = None) -> bool:
        """Whether it is OK so narrowly that another CPU's rounding may leave it out."""
        task, least = self.tasks[answer.task], self.min_score or MIN_SCORE
        if not self.min_score and answer.modality in task.info.calibration:
            least = task.least_score(answer.modality)
        best = (found,) if found else answer.detections or answer.hypotheses[:1]
        least = max([least, *(rival.score for rival in answer.hypotheses[1:2])])
        if not (answer.recognized and best and self.tolerance.score):
            return False
        return max(each.score for each in best) < least + self.tolerance.score

    def described(self, outcome: Outcome) -> dict[str, Any]:
        """The fields of a `Reply`, or of an `Entry`, that this answer meets."""
        if not (isinstance(outcome, Answer) and outcome.recognized):
            return {'status': status_of(outcome)[0]}
        facts: dict[str, Any] = {'optional': self.is_borderline(outcome)}
        if outcome.detections is not None:
            # From left to right, which changes less from run to run than their scores' order.
            ordered = sorted(outcome.detections, key=lambda each: each.box.center)
            return facts | {'detections': [self._found(outcome, each) for each in ordered]}
        if pose := outcome.pose:
            place = {'origin': pose.origin} if pose.origin else {'position': pose.position}
            facts |= {key: _rounded(point) for key, point in place.items()}
            facts['orientation'] = _rounded(pose.orientation)
        return facts | {'label': outcome.label}

    def widen(self, entry: Entry, answer: Answer) -> None:
        """Make optional each detection that only one of the two has."""
        if entry.detections is not UNSET:
            missing, extra = self._unmatched(entry.detections, answer)
            entry.detections += (added := [self._found(answer, each) for each in extra])
            for each in (*missing, *added):
                each.optional = True

    def _found(self, answer: Answer, found: Detection) -> Found:
        then = (
            Reply(**self._follow_up_judge.described(found.follow_up)) if found.follow_up else UNSET
        )
        each = Found(found.label, follow_up=then, optional=self.is_borderline(answer, found))
        if then and self.tasks[answer.task].gives_poses:  # A mesh: its pose says it all.
            then.label, then.optional = UNSET, False
        elif found.position:
            each.position = _rounded(found.position)
        else:
            each.box = astuple(found.box)
        return each

    @property
    def _follow_up_judge(self) -> Judge:
        return Judge(self.tasks, self.tolerance)

    def _of_detections(self, expected: Entry, answer: Answer) -> Iterator[str]:
        count = len(answer.detections or ())
        if expected.count is not UNSET and count not in span(expected.count):
            yield f'the count is {count}, not {expected.count}'
        missing, extra = self._unmatched(expected.detections or [], answer)
        extra = extra if expected.count is UNSET else []
        for one in missing:
            alike = [each for each in extra if not any(_of_label(one.label, each.label))]
            if alike:
                extra.remove(nearest := min(alike, key=partial(_gap, one)))
                yield f'{one_line(one)}: {"; ".join(self._of_detection(one, nearest))}'
            else:
                yield f'{one_line(one)} is missing'
        yield from (f'{one_line(self._found(answer, each))} is not expected' for each in extra)

    def _unmatched(
        self, wanted: list[Found], answer: Answer
    ) -> tuple[list[Found], list[Detection]]:
        """What the best pairing leaves over on each side, and may not."""
        given = answer.detections or ()
        is_sure = [not self.is_borderline(answer, each) for each in given]
        worth = np.zeros((len(wanted), len(given)))
        for i, j in np.ndindex(worth.shape):
            if not any(self._of_detection(wanted[i], given[j])):
                worth[i, j] = (not wanted[i].optional) + is_sure[j]
        best = zip(*linear_sum_assignment(worth, maximize=True), strict=True)
        partners = {i: j for i, j in best if worth[i, j]}
        return (
            [one for i, one in enumerate(wanted) if not (one.optional or i in partners)],
            [each for j, each in enumerate(given) if is_sure[j] and j not in partners.values()],
        )

    def _of_detection(self, expected: Found, found: Detection) -> Iterator[str]:
        yield from _of_label(expected.label, found.label)
        yield from self._of_point('position', expected.position, found.position)
        if (
            expected.box
            and (shared := found.box.overlap(Box(*expected.box))) < self.tolerance.box_overlap
        ):
            yield f'the box is {found.box}, which overlaps by {shared:.2f}'
        if expected.follow_up and found.follow_up:
            yield from self._follow_up_judge.differences(expected.follow_up, found.follow_up)
        elif expected.follow_up:
            yield 'it has no follow_up'

    def _of_point(self, name: str, expected: Any, given: Point | None) -> Iterator[str]:
        if expected and not given:
            yield f'there is no {name}'
        elif expected and given and (off := math.dist(expected, given)) > self.tolerance.metres:
            yield f'the {name} is {list(_rounded(given))}, {off:.3f} m away'

    def _of_pose(self, expected: Reply, answer: Answer) -> Iterator[str]:
        pose: Pose | None = answer.pose
        if not (expected.orientation and pose):
            yield from self._of_point('origin', expected.origin, pose and pose.origin)
            yield from ['there is no orientation'] * bool(expected.orientation)
            return
        symmetry = self.tasks[answer.task].info.symmetries.get(answer.label or '', Symmetry())
        wanted, given = Motion.of(expected.orientation), Motion.of(pose.orientation)
        off = math.degrees(symmetry.error(given.rotation, wanted.rotation))
        if off > self.tolerance.degrees:
            yield f'the orientation is {list(_rounded(pose.orientation))}, {off:.1f} degrees away'
        origin = pose.origin
        if origin:
            # A symmetry swings an origin that is off its axis. This is where it is when swung back.
            still = symmetry.still_point(np.zeros(3))
            origin = tuple(origin + given(still) - wanted(still))
        yield from self._of_point('origin', expected.origin, origin)


def _of_label(expected: Any, given: str | None) -> Iterator[str]:
    if expected is not UNSET and keyword(str(expected)) != keyword(given or ''):
        yield f'the label is {given}, not {expected}'


def _gap(expected: Found, found: Detection) -> float:
    """Roughly, and only to tell which detection was meant."""
    if expected.box:
        return 1 - found.box.overlap(Box(*expected.box))
    point = expected.position or (expected.follow_up and expected.follow_up.origin)
    return math.dist(point, found.position) if point and found.position else 0


def _rounded(numbers: tuple[float, ...] | None) -> Any:
    return tuple(round(float(each), 3) + 0.0 for each in numbers) if numbers else UNSET
