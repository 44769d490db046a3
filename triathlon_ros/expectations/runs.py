"""Follow a run through a bag, to check its answers or to write them down."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from msgspec import UNSET, structs

from triathlon_ros.errors import BadData
from triathlon_ros.expectations.differences import Judge
from triathlon_ros.expectations.file import Entry, Expectations, Found, Reply, place, span
from triathlon_ros.frames.frame import Frame
from triathlon_ros.tables import keyword
from triathlon_ros.tasks.answer import Answer, Outcome
from triathlon_ros.tasks.question import Question

MAX_ENTRIES = 8  # that are written for a task
SCORE_TOLERANCE = 0.1  # of a written file


class Check:
    def __init__(
        self, path: Path, expected: Expectations, judge: Judge, questions: Sequence[Question]
    ) -> None:
        self._path, self._expected, self._judge = path, expected, judge
        self.compared: Counter[int] = Counter()  # answers, by entry
        self._failed: dict[int, list[int]] = defaultdict(list)  # frames, by entry
        self._first_differences: dict[int, list[str]] = {}
        names = {keyword(each.task): each.task for each in questions}
        for index, entry in enumerate(expected.expect):
            if entry.task not in (each.task for each in questions):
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
        """What no answer could meet, or every one would."""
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


class Recorder:
    def __init__(self, judge: Judge) -> None:
        # Half of each tolerance is left for another machine.
        self._judge, self._strict = judge, replace(judge, tolerance=judge.tolerance.halved())
        self._stretches: dict[str, list[_Stretch]] = defaultdict(list)

    def add(self, frame: int, task: str, outcome: Outcome, reruns: Sequence[Outcome]) -> None:
        stretches = self._stretches[task]
        if (
            stretches
            and stretches[-1].is_steady
            and self._meets(stretches[-1].entry, outcome, reruns)
        ):
            stretches[-1].last = frame
            return
        entry = Entry(task, **self._judge.described(outcome))
        for each in reruns:
            if isinstance(each, Answer):
                self._judge.widen(entry, each)
        is_steady = isinstance(outcome, Answer) and self._meets(entry, outcome, reruns)
        stretches.append(_Stretch(entry, frame, frame, is_steady))

    def entries(self) -> Iterator[Entry]:
        """Of many stretches, the longest in each part of the bag."""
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
        """Also once whatever is borderline in it has gone."""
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
