"""What the runner, the task file and the trainer need to know of a kind."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from triathlon_ros.frames.blank import is_blank
from triathlon_ros.frames.frame import Box, Frame
from triathlon_ros.tasks.answer import Answer, Hypothesis
from triathlon_ros.tasks.folding import Tensors, has_pyramid
from triathlon_ros.tasks.resnet import FEATURES
from triathlon_ros.tasks.task import Calibration, RotationForm, Task, TaskInfo


@dataclass(frozen=True)
class Query:
    """One question to one head."""

    task: Task
    modality: str
    calibration: Calibration
    frame: Frame
    box: Box

    def answer(self, hypotheses: tuple[Hypothesis, ...], refusal: str) -> Answer:
        frame = self.frame
        return Answer(
            self.task.name, self.modality, frame.stamp, frame.frame_id, hypotheses, refusal
        )


@dataclass(frozen=True)
class Kind(ABC):
    takes_box: bool
    needs_intrinsics: bool = False
    gives_position: bool = False  # where there are depth and intrinsics
    detects: bool = False  # it gives boxes, and no hypotheses
    features: int = FEATURES  # that each stream gives its heads

    @abstractmethod
    def outputs(self, labels: int, rotation_form: RotationForm) -> int:
        """The length of a head."""

    @abstractmethod
    def answer(self, query: Query, outputs: np.ndarray, refusal: str) -> Answer:
        """`refusal` is a reason not to recognise anything, if one is known already."""

    @abstractmethod
    def unseen(self, query: Query, refusal: str) -> Answer:
        """The answer about a frame that shows nothing."""

    def is_blind(self, frame: Frame) -> bool:
        return is_blank(frame)

    def check(self, info: TaskInfo, streams: Mapping[str, Tensors]) -> None:
        """Raise ValueError unless a task of this kind can have these streams."""
        if any(map(has_pyramid, streams.values())):
            raise ValueError(f'a task of kind {info.kind} has no pyramid')
