"""A client that keeps asking, and checks each reply."""

from __future__ import annotations

import random
import threading
import time
from dataclasses import replace
from typing import Any

from tools.harness.caller import Caller
from tools.soak import swapper
from tools.soak.findings import BOAT, Findings
from triathlon_ros.errors import Overdue
from triathlon_ros.frames.frame import Box, Frame, stamp_of
from triathlon_ros.ros.conversions import question_message, status_name, time_from
from triathlon_ros.ros.messages import frame_message
from triathlon_ros.srv import Perceive
from triathlon_ros.tasks.catalog import find_task
from triathlon_ros.tasks.question import Question
from triathlon_ros.tasks.task_file import read_task

# The node's `max_frame_age` counts from a frame's arrival, and we only know when it was sent.
MAX_AGE = 1.0 + 0.1
MEAN_PAUSE = 0.5
PERCEIVE_SHARE, OWN_FRAME_SHARE, NOT_BEFORE_SHARE = 0.15, 0.05, 0.25
OWN_STAMP = 1
UNEXPECTED = ('FAILED', 'UNKNOWN_TASK', 'NOT_ACTIVE', 'BAD_REQUEST')
BOX = Box(80, 70, 500, 370)
# How often each is asked. The last ones take longest.
QUESTIONS = {
    Question('object', BOX, kind='object'): 4,
    Question('imagenet', BOX, kind='object'): 4,
    Question('pose', BOX, kind='pose'): 4,
    Question('scene', kind='scene'): 4,
    Question(swapper.NAME, kind='scene'): 4,
    Question('detect', kind='detect'): 2,
    Question('scene', kind='scene', views=3): 1,
    Question('tabletop', box_task='object', kind='detect', outlines=True): 1,
    Question(BOAT, kind='detect'): 1,
}


class Planner:
    """`frame` is one that it sometimes sends along, in place of the camera's."""

    def __init__(self, seed: int, frame: Frame, swaps: swapper.Swapper, findings: Findings) -> None:
        self._random, self._swaps, self._findings = random.Random(seed), swaps, findings
        self._frame = frame_message(replace(frame, stamp=OWN_STAMP))
        shipped = {question.task for question in QUESTIONS} - {swapper.NAME}
        self._labels = {name: read_task(find_task(name)).info.labels for name in shipped}

    def run(self, caller: Caller, stop: threading.Event) -> None:
        while not stop.wait(self._random.uniform(0, 2 * MEAN_PAUSE)):
            try:
                self._ask(caller)
            except Overdue as error:
                self._findings.check('unanswered', True, error)

    def _ask(self, caller: Caller) -> None:
        draw, findings = self._random.random, self._findings
        count = 3 if draw() < PERCEIVE_SHARE else 1
        questions = self._random.choices([*QUESTIONS], [*QUESTIONS.values()], k=count)
        is_own = draw() < OWN_FRAME_SHARE and not any(each.views for each in questions)
        version, asked = self._swaps.loaded, time.time_ns()
        not_before = asked if draw() < NOT_BEFORE_SHARE and not is_own else 0
        fields = {'frame': self._frame} if is_own else {'not_before': time_from(not_before)}
        answers = _answers(caller, questions, fields)
        for question, answer in zip(questions, answers, strict=True):
            findings.count(f'replies: {status_name(answer)}')
            findings.check('unexpected status', status_name(answer) in UNEXPECTED, answer.status)
            if not getattr(answer, 'modality', ''):
                continue
            self._check_labels(answer, question, version)
            is_other = stamp_of(answer) != OWN_STAMP if is_own else stamp_of(answer) < not_before
            findings.check('not from the frame that was asked for', is_other, answer.task)
            if not is_own:
                findings.check_frame("a served frame's age", answer, asked, MAX_AGE)

    def _check_labels(self, answer: Any, question: Question, first_version: int) -> None:
        given = answer.detections if question.kind == 'detect' else answer.hypotheses
        labels, name = {each.label for each in given}, question.task
        allowed = [self._labels[name]] if name in self._labels else self._swaps.since(first_version)
        self._findings.check('from the wrong task', not any(map(labels.issubset, allowed)), name)


def _answers(caller: Caller, questions: list[Question], fields: dict[str, Any]) -> list[Any]:
    """One question goes to its own service. A refusal of all is the answer to each."""
    first, *others = messages = [*map(question_message, questions)]
    if others:
        reply = caller.call(Perceive, 'perceive', questions=messages, **fields)
        return reply.answers or [reply] * len(questions)
    return [caller.put(first, **fields)]
