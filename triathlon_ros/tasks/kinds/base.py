"""All that serving, the task file and the trainer know of a kind."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from triathlon_ros.frames.frame import Box
from triathlon_ros.frames.inputs import InputSpec
from triathlon_ros.frames.observation import Observation
from triathlon_ros.geometry.likeness import Eye
from triathlon_ros.tasks.answer import Answer
from triathlon_ros.tasks.folding import Tensors, has_pyramid
from triathlon_ros.tasks.resnet import FEATURES
from triathlon_ros.tasks.task import Calibration, RotationForm, Task, TaskInfo


@dataclass(frozen=True)
class Query:
    """A question as one head gets it, with its defaults filled in."""

    task: Task
    modality: str
    seen: Observation
    box: Box
    min_score: float
    eye: Eye
    label: str = ''
    names_modality: bool = False  # the caller did, and so asks for that head's own answer
    outlines: bool = False

    @property
    def calibration(self) -> Calibration:
        return self.task.info.calibration[self.modality]

    def reply(self, **parts: Any) -> Answer:
        frame = self.seen.frame
        return Answer(self.task.name, self.modality, frame.stamp, frame.frame_id, **parts)


class Kind(ABC):
    takes_box = True
    needs_intrinsics = False
    gives_position = False  # where there are depth and intrinsics
    keeps_surfaces = False  # a task may keep its labels' meshes
    fits_surfaces = False  # and gives their poses
    joins_views = False  # several frames of a place can be asked about together
    detects = False  # it gives boxes, and no hypotheses
    features = FEATURES  # that each stream gives its heads

    @abstractmethod
    def outputs(self, labels: int, rotation_form: RotationForm) -> int:
        """The length of a head."""

    @abstractmethod
    def read_out(self, query: Query, outputs: np.ndarray, refusal: str) -> Answer:
        """`refusal` is a reason not to recognise anything, if one is known already."""

    def taught_answer(self, query: Query) -> Answer:
        """Of a task that has no heads."""
        raise NotImplementedError

    def search(self, query: Query) -> Answer:
        """The detections of a task that keeps meshes."""
        raise NotImplementedError

    def finished(self, query: Query, answer: Answer, is_boxed: bool) -> Answer:
        """The last word on an answer. `is_boxed` is whether the caller gave a box."""
        return answer

    def picture_fault(self, query: Query, spec: InputSpec) -> str:
        """Why the colour image won't do for a stream that sees it by `spec`."""
        return self.view_fault(query.seen, query.box, spec)

    def view_fault(self, seen: Observation, box: Box, spec: InputSpec) -> str:
        cover = '' if self.takes_box else seen.picture.fault or seen.picture.cover
        return cover or seen.picture.box_fault(box, spec, seen.crop(spec, box), seen.turns)

    def dispute(self, query: Query, features: Mapping[str, np.ndarray], answer: Answer) -> str:
        """What the streams, each alone, say against the answer that they gave together."""
        return ''

    def check(self, info: TaskInfo, streams: Mapping[str, Tensors]) -> None:
        """Raise ValueError unless a task of this kind can have these streams."""
        if any(map(has_pyramid, streams.values())):
            raise ValueError(f'a task of kind {info.kind} has no pyramid')
