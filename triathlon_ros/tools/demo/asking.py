"""Put a question to the node, and word its reply."""

from __future__ import annotations

import math
import time
from dataclasses import dataclass
from typing import Any

import numpy as np

from triathlon_ros.evaluation.labels import POSE_LIMIT
from triathlon_ros.frames.rotations import angle_between, from_quaternion
from triathlon_ros.msg import Status
from triathlon_ros.ros.conversions import outcome_from, roi_message, xyz
from triathlon_ros.ros.node.displays import caption
from triathlon_ros.tasks.answer import Answer, Outcome
from triathlon_ros.tools.demo.shots import Question
from triathlon_ros.tools.harness.caller import Caller


@dataclass(frozen=True)
class Exchange:
    question: Question
    reply: Any
    latency: float

    @classmethod
    def ask(cls, caller: Caller, question: Question, **fields: Any) -> Exchange:
        if question.box:
            fields['roi'] = roi_message(question.box)
        start = time.monotonic()
        reply = caller.ask(question.kind, task=question.task, **fields)
        return cls(question, reply, time.monotonic() - start)

    @property
    def outcome(self) -> Outcome:
        return outcome_from(self.reply)

    @property
    def is_ok(self) -> bool:
        return self.reply.status.code == Status.OK

    @property
    def rotation(self) -> np.ndarray | None:
        pose = self.outcome.pose if isinstance(self.outcome, Answer) else None
        if pose is None or not self.is_ok:
            return None
        return from_quaternion(pose.orientation)

    @property
    def rotation_error(self) -> float | None:
        """Degrees from the truth."""
        truth, rotation = self.question.truth, self.rotation
        if rotation is None or truth is None or truth.rotation is None:
            return None
        return math.degrees(angle_between(rotation, truth.rotation))

    @property
    def origin_error(self) -> float | None:
        """Millimetres from the truth."""
        truth = self.question.truth
        if self.rotation is None or not self.reply.has_pose or not truth or truth.origin is None:
            return None
        return 1000 * math.dist(xyz(self.reply.pose.position), truth.origin)

    @property
    def is_right(self) -> bool | None:
        if self.question.truth is None or not self.is_ok:
            return None
        is_close = (self.rotation_error or 0) < POSE_LIMIT
        return self.reply.hypotheses[0].label == self.question.truth.label and is_close

    def caption(self) -> str:
        text = caption(self.outcome)
        if self.rotation is not None:
            text += f', within {math.degrees(self.reply.orientation_error):.0f} deg'
            text += f', {1000 * self.reply.position_error:.0f} mm' if self.reply.has_pose else ''
        if truth := self.question.truth:
            errors = (self.rotation_error, 'deg'), (self.origin_error, 'mm')
            off = ', '.join(f'{error:.0f} {unit}' for error, unit in errors if error is not None)
            is_named = off and self.reply.hypotheses[0].label == truth.label
            text += f' (truth: {off} off)' if is_named else f' (truth: {truth.label})'
        return text

    def __str__(self) -> str:
        cause = f': {self.reply.status.message}' if self.reply.status.message else ''
        name = self.question.task or self.question.kind
        return f'  {name:9}{self.latency * 1000:5.0f} ms  {self.caption()}{cause}'
