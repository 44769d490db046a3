"""One task, loaded onto an engine and ready to answer."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from triathlon_ros.engines import Engine
from triathlon_ros.errors import BadInput, BadTaskFile, MissingDepth, MissingIntrinsics
from triathlon_ros.frames.crop import depth_inside
from triathlon_ros.frames.frame import Box, Frame
from triathlon_ros.tasks.answer import Answer
from triathlon_ros.tasks.backbone import Backbone
from triathlon_ros.tasks.clusters import nearest_distance
from triathlon_ros.tasks.kinds import KINDS
from triathlon_ros.tasks.kinds.base import Query
from triathlon_ros.tasks.task import MODALITIES, Task

MIN_VALID_DEPTH = 0.2
BLANK = 'the image shows no detail: the camera may be covered, dazzled or in the dark'


class TaskRunner:
    def __init__(
        self, task: Task, backbone: Backbone, engine: Engine, precision: str = 'auto'
    ) -> None:
        task.check_backbone(backbone)
        self.task, self.kind, self._engine = task, KINDS[task.info.kind], engine
        self._streams = {
            name: engine.load(task.streams[name], spec.size, task.int8_at(name, precision))
            for name, spec in task.info.inputs.items()
        }
        self.warm_up()

    def warm_up(self) -> None:
        """The first pass allocates and picks kernels; no request should wait for that."""
        task, inputs = self.task, self.task.info.inputs
        for modality in {task.info.modality, 'hallucinated'} & task.heads.keys():
            sizes = {name: inputs[name].size[::-1] for name in MODALITIES[modality]}
            grey = {name: np.zeros((3, *size), np.float32) for name, size in sizes.items()}
            for name, features in self.features(grey).items():
                if not np.isfinite(features).all():
                    raise BadTaskFile(
                        f"the task '{task.name}' is damaged: its {name} stream overflows"
                    )

    def features(self, images: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        """From prepared images. Both are by stream."""
        streams = [self._streams[name] for name in images]
        return dict(zip(images, self._engine.run(streams, list(images.values())), strict=True))

    def answer(
        self,
        frame: Frame,
        box: Box | None = None,
        modality: str | None = None,
        min_score: float | None = None,
        follow_up: FollowUp | None = None,
    ) -> Answer:
        """Without a `modality`, a task that can hallucinate does so where depth fails.

        `min_score` and `follow_up` are for a task that detects: no other's refusals can be eased.
        """
        task, chosen = self.task, self.task.checked_modality(modality)
        if box is not None and not self.kind.takes_box:
            raise BadInput(f"the task '{task.name}' looks at the whole image, and takes no box")
        if min_score is not None and not 0 < min_score <= 1:
            raise BadInput(f'min_score must be above 0 and at most 1, not {min_score:g}')
        box = frame.checked_box(box)
        fault = _depth_fault(frame, box) if task.reads_depth(chosen) else ''
        if fault and not task.hallucinates(modality):
            raise MissingDepth(f"the task '{task.name}' needs depth, but {fault}")
        answer = self._answer(frame, box, 'hallucinated' if fault else chosen, min_score)
        answer = replace(answer, depth_fault=fault)
        return follow_up.added_to(answer, frame) if follow_up else answer

    def _answer(self, frame: Frame, box: Box, modality: str, min_score: float | None) -> Answer:
        task, head = self.task, self.task.heads[modality]
        calibration = task.info.calibration[modality]
        if min_score and self.kind.detects:
            calibration = replace(calibration, min_score=min_score)
        query = Query(task, modality, calibration, frame, box)
        specs = {name: task.info.inputs[name] for name in MODALITIES[modality]}
        if any(not spec.reads_depth for spec in specs.values()) and self.kind.is_blind(frame):
            return self.kind.unseen(query, BLANK)

        features = self.features({name: spec.prepare(frame, box) for name, spec in specs.items()})
        outputs = head(np.concatenate(list(features.values()), axis=-1))
        if not np.isfinite(outputs).all():
            raise FloatingPointError(f"the task '{task.name}' gave outputs that are not finite")
        refusal = self._refusal_by_distance(features, modality)
        if not refusal and modality == 'hallucinated' and 'rgb' in task.heads:
            # Hallucinated features look familiar whatever the picture, and would outvote colour.
            refusal = self._refusal_by_distance({'rgb': features['rgb']}, 'rgb')
        return self.kind.answer(query, outputs, refusal)

    def _refusal_by_distance(self, features: dict[str, np.ndarray], modality: str) -> str:
        limit = self.task.info.calibration[modality].max_distance
        if not limit or (distance := nearest_distance(self.task.clusters, features)) <= limit:
            return ''
        return (
            f"this is unlike anything that the task '{self.task.name}' was trained on: "
            f'its distance to the nearest label is {distance:.2f}, above {limit:.2f}'
        )


@dataclass(frozen=True)
class FollowUp:
    """A task to run on every box that another has detected."""

    runner: TaskRunner
    modality: str | None = None

    def __post_init__(self) -> None:
        task = self.runner.task
        if not self.runner.kind.takes_box:
            raise BadInput(
                f"the task '{task.name}' is of kind {task.info.kind}, so it can't look at a box"
            )

    def added_to(self, answer: Answer, frame: Frame) -> Answer:
        if self.runner.kind.needs_intrinsics and frame.intrinsics is None:
            raise MissingIntrinsics(f"the task '{self.runner.task.name}' needs intrinsics")
        if not answer.detections:
            return answer
        asked = (
            replace(each, follow_up=self._about(frame, each.box)) for each in answer.detections
        )
        return replace(answer, detections=tuple(asked))

    def _about(self, frame: Frame, box: Box) -> Answer | Exception:
        try:
            return self.runner.answer(frame, box, self.modality)
        except MissingDepth as error:  # One box without depth shouldn't cost the others' answers.
            return error


def _depth_fault(frame: Frame, box: Box) -> str:
    if frame.depth is None:
        return 'the frame has no depth'
    depth = depth_inside(frame, box)
    if (valid := np.count_nonzero(depth > 0) / depth.size) >= MIN_VALID_DEPTH:
        return ''
    return (
        f'only {valid:.0%} of the depth pixels are valid (the least is {MIN_VALID_DEPTH:.0%}); '
        'the target may be too near, too far or shiny, or the depth in another unit'
    )
