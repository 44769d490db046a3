"""Check a bag's answers against the expected ones, or write a good run's down as those."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import astuple, dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from msgspec import UNSET, structs
from scipy.optimize import linear_sum_assignment

from triathlon_ros.errors import BadData
from triathlon_ros.evaluation.expectations import (
    Entry,
    Expectations,
    Found,
    Reply,
    Tolerance,
    one_line,
    place,
    span,
)
from triathlon_ros.frames.frame import Box, Frame, Point
from triathlon_ros.frames.transforms import RigidTransform
from triathlon_ros.names import keyword
from triathlon_ros.tasks.answer import Answer, Detection, Outcome, Pose, status_of
from triathlon_ros.tasks.object_model import Symmetry
from triathlon_ros.tasks.question import Question
from triathlon_ros.tasks.task import MIN_SCORE, Task

MAX_ENTRIES = 8  # that are written for a task
SCORE_TOLERANCE = 0.1  # of a written file


class Check:
    """Compares each frame's answers with the entries of a file, and collects the failures."""

    def __init__(
        self, path: Path, expected: Expectations, judge: Judge, questions: Sequence[Question]
    ) -> None:
        self._path, self._expected, self._judge = path, expected, judge
        self.compared: Counter[int] = Counter()  # answers, by entry
        self._failed: dict[int, list[int]] = defaultdict(list)  # frames, by entry
        self._first_differences: dict[int, list[str]] = {}
        names = {keyword(each.task): each.task for each in questions}
        for index, entry in enumerate(expected.expect):
            if entry.task not in names.values():
                entry.task = names.get(keyword(str(entry.task)), entry.task)
            for fault in self._misfits(entry, {each.task: each for each in questions}):
                raise BadData(f'{place(path, "expect", index)}: {fault}')

    def add(self, frame: int, task: str, outcome: Outcome) -> None:
        for index, entry in enumerate(self._expected.expect):
            if entry.task == task and entry.covers(frame):
                self.compared[index] += 1
                if differences := list(self._judge.differences(entry, outcome)):
                    self._failed[index].append(frame)
                    self._first_differences.setdefault(index, differences)

    def failures(self, bag_frames: int) -> Iterator[str]:
        if (wanted := self._expected.bag_frames) not in (UNSET, bag_frames):
            where = place(self._path, 'bag_frames')
            yield f'{where}: the bag has {bag_frames} frames, not {wanted}'
        for index, entry in enumerate(self._expected.expect):
            faults = []
            if frames := self._failed.get(index):
                faults.append(
                    f'{entry.task} differs in {len(frames)} of {self.compared[index]} frames. '
                    + '\n  '.join([f'In frame {frames[0]}:', *self._first_differences[index]])
                )
            if entry.frames != 'all' and span(entry.frames).stop > bag_frames:
                faults.append(f"frames is {entry.frames}, but the bag's last is {bag_frames - 1}")
            elif not self.compared[index]:
                faults.append(f'frames is {entry.frames}, but --every skips that')
            yield from (f'{place(self._path, "expect", index)}: {fault}' for fault in faults)

    def _misfits(self, entry: Entry, questions: Mapping[str, Question]) -> Iterator[str]:
        """The faults of an entry that no answer could meet, or that every answer would."""
        if not (question := questions.get(str(entry.task))):
            yield f"the task '{entry.task}' isn't run; --tasks has {', '.join(questions)}"
            return
        if question.kind != 'detect' and entry.is_about_detections:
            yield f'{entry.task} gives no detections to list or count; for meshes, add --find'
        if question.kind == 'detect' and entry.says_what_or_where:
            yield f'{entry.task} gives detections; put a label, position or pose under that key'
        parts: list[tuple[Reply | Found, str]] = [(entry, question.task)]
        for found in entry.detections or ():
            parts.append((found, question.task))
            if found.follow_up:
                parts.append((found.follow_up, question.box_task or question.task))
        for part, task in parts:
            labels = map(keyword, self._judge.tasks[task].info.labels)
            if part.label is not UNSET and keyword(str(part.label)) not in labels:
                yield f"{task} has no label '{part.label}'"


class Recorder:
    """Makes entries of the answers that stay the same in reruns with `faint_noise`."""

    def __init__(self, judge: Judge) -> None:
        # Half of each tolerance is left for another machine.
        self._judge, self._strict = judge, replace(judge, tolerance=judge.tolerance.halved())
        self._stretches: dict[str, list[_Stretch]] = defaultdict(list)

    def add(self, frame: int, task: str, outcome: Outcome, reruns: Sequence[Outcome]) -> None:
        stretches = self._stretches[task]
        latest = stretches[-1] if stretches else None
        if latest and latest.is_steady and self._meets(latest.entry, outcome, reruns):
            latest.last = frame
            return
        entry = Entry(task, **self._judge.described(outcome))
        for each in reruns:
            if isinstance(each, Answer):
                self._judge.widen(entry, each)
        is_steady = isinstance(outcome, Answer) and self._meets(entry, outcome, reruns)
        stretches.append(_Stretch(entry, frame, frame, is_steady))

    def entries(self) -> Iterator[Entry]:
        """One for each stretch; where they are many, for the longest in each part of the bag."""
        for task, stretches in self._stretches.items():
            steady = np.array([each for each in stretches if each.is_steady])
            if not len(steady):
                raise BadData(
                    f'{task} gave no answer that can be repeated, so this is no good run; replay '
                    'the bag without --write to see why, or leave it out of --tasks'
                )
            for part in np.array_split(steady, min(len(steady), MAX_ENTRIES)):
                best = max(part, key=lambda each: (each.last - each.first, not each.entry.optional))
                frames = best.first if best.first == best.last else f'{best.first}-{best.last}'
                yield structs.replace(best.entry, frames=frames)

    def _meets(self, entry: Entry, outcome: Outcome, reruns: Sequence[Outcome]) -> bool:
        """Whether all fit the entry, and the outcome still would without its borderline parts."""
        sure = self._without_borderline(outcome) if isinstance(outcome, Answer) else outcome
        trials = [(self._strict, outcome), (self._strict, sure)]
        trials += [(self._judge, each) for each in reruns]
        return not any(any(judge.differences(entry, each)) for judge, each in trials)

    def _without_borderline(self, answer: Answer) -> Answer:
        if self._strict.is_borderline(answer):
            return replace(answer, refusal='borderline')
        sure = tuple(
            replace(each, follow_up=self._without_borderline(then))
            if isinstance(then := each.follow_up, Answer) and then.task != answer.task
            else each
            for each in answer.detections or ()
            if not self._strict.is_borderline(answer, each)
        )
        return replace(answer, detections=sure) if sure else answer


@dataclass
class _Stretch:
    """Consecutive frames whose answers are like the first one's."""

    entry: Entry
    first: int
    last: int
    is_steady: bool  # it is an answer, and reruns give it too


def faint_noise(seed: int) -> Callable[[Frame], Frame]:
    """Far below a camera's own: one level of colour, and 0.1 mm in a metre."""
    rng = np.random.default_rng(seed)

    def disturb(frame: Frame) -> Frame:
        color = frame.color ^ rng.integers(2, size=frame.color.shape, dtype=np.uint8)
        depth = None if frame.depth is None else frame.depth * (1 + rng.uniform(-1e-4, 1e-4))
        return replace(frame, color=color, depth=depth)

    return disturb


@dataclass(frozen=True)
class Judge:
    """Tells how an answer differs from the expected one."""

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
            position = outcome.pose.position if outcome.pose else None
            yield from self._of_point('position', expected.position, position)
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
        """After the best pairing: the required ones that are missing, and the sure extra ones."""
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
            yield from self._of_point('origin', expected.origin, pose.origin if pose else None)
            yield from ['there is no orientation'] * bool(expected.orientation)
            return
        symmetry = self.tasks[answer.task].info.symmetries.get(answer.label or '', Symmetry())
        wanted, given = RigidTransform.of(expected.orientation), RigidTransform.of(pose.orientation)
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
