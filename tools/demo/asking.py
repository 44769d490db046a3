"""Put a question to the node, and word its reply."""

from __future__ import annotations

import math
import time
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

from rclpy.node import Node

from tools.demo.shots import Question, Shot
from tools.harness.caller import Caller
from tools.harness.camera import Camera
from tools.harness.player import Player
from triathlon_ros.evaluation.pose_errors import ROTATION_LIMIT
from triathlon_ros.frames.frame import Frame
from triathlon_ros.frames.transforms import angle_between, from_quaternion
from triathlon_ros.ros.conversions import outcome_from, roi_message, time_from
from triathlon_ros.ros.messages import frame_message
from triathlon_ros.ros.node.displays import caption
from triathlon_ros.tasks.answer import Answer, Outcome, Pose

RATE = 5  # frames a second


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
    def named(self) -> Answer | None:
        """The OK answer about one thing: the reply, or the pose of the first mesh that it found."""
        outcome: Outcome | None = self.outcome
        if isinstance(outcome, Answer) and outcome.detections:
            outcome = outcome.detections[0].follow_up
        return outcome if isinstance(outcome, Answer) and outcome.label else None

    @property
    def pose(self) -> Pose | None:
        return self.named.pose if self.named else None

    @property
    def rotation_error(self) -> float | None:
        """Degrees from the truth."""
        truth, pose = self.question.truth, self.pose
        if pose is None or truth is None or truth.rotation is None:
            return None
        return math.degrees(angle_between(from_quaternion(pose.orientation), truth.rotation))

    @property
    def origin_error(self) -> float | None:
        """Millimetres from the truth."""
        truth, pose = self.question.truth, self.pose
        if not (pose and pose.origin and truth) or truth.origin is None:
            return None
        return 1000 * math.dist(pose.origin, truth.origin)

    @property
    def is_right(self) -> bool | None:
        if self.question.truth is None or self.named is None:
            return None
        is_close = (self.rotation_error or 0) < ROTATION_LIMIT
        return self.named.label == self.question.truth.label and is_close

    def caption(self) -> str:
        text = caption(self.named or self.outcome)
        if pose := self.pose:
            text += f', within {math.degrees(pose.orientation_error):.0f} deg'
            text += f', {1000 * pose.position_error:.0f} mm' if pose.origin else ''
        if truth := self.question.truth:
            errors = (self.rotation_error, 'deg'), (self.origin_error, 'mm')
            off = ', '.join(f'{error:.0f} {unit}' for error, unit in errors if error is not None)
            is_named = off and self.named and self.named.label == truth.label
            text += f' (truth: {off} off)' if is_named else f' (truth: {truth.label})'
        return text

    def __str__(self) -> str:
        cause = f'; {self.reply.status.message}' if self.reply.status.message else ''
        name = self.question.task or self.question.kind
        return f'  {name:9}{self.latency * 1000:5.0f} ms  {self.caption()}{cause}'


class Stage:
    """A camera before the node, and someone to ask it."""

    def __init__(self, node: Node, caller: Caller, player: Player) -> None:
        self.node, self.caller, self._player = node, caller, player
        player.wait_for_listener()

    def showing(self, frame: Frame) -> AbstractContextManager[int]:
        return Camera(self._player, frame).running(RATE)

    def play(self, shot: Shot) -> list[Exchange]:
        """Shows its frame, asks its questions, and prints the answers."""
        if shot.frame.depth is None:  # From the camera, it would pass for a fault of its depth.
            return self._ask(shot, frame=frame_message(shot.frame))
        with self.showing(shot.frame) as stamp:
            return self._ask(shot, not_before=time_from(stamp))

    def _ask(self, shot: Shot, **about: Any) -> list[Exchange]:
        exchanges = [Exchange.ask(self.caller, each, **about) for each in shot.questions]
        print(shot.title, *exchanges, sep='\n', flush=True)
        return exchanges
