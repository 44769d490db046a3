"""One task, folded onto an engine and ready to answer."""

from __future__ import annotations

import numpy as np

from triathlon_ros.engines import Engine
from triathlon_ros.errors import BadInput, BadTaskFile, MissingDepth
from triathlon_ros.frames.blank import is_blank
from triathlon_ros.frames.crop import depth_inside
from triathlon_ros.frames.frame import Box, Frame
from triathlon_ros.tasks.answer import Answer
from triathlon_ros.tasks.backbone import Backbone
from triathlon_ros.tasks.clusters import nearest_distance
from triathlon_ros.tasks.folding import fold
from triathlon_ros.tasks.kinds import KINDS
from triathlon_ros.tasks.task import MODALITIES, Task

MIN_VALID_DEPTH = 0.2
BLANK = 'the image shows no detail: the camera may be covered, dazzled or in the dark'


class TaskRunner:
    def __init__(self, task: Task, backbone: Backbone, engine: Engine) -> None:
        if task.info.backbone.sha256 != backbone.id.sha256:
            raise BadTaskFile(
                f"the task '{task.name}' was made for the backbone {task.info.backbone}, "
                f'but the one loaded is {backbone.id}'
            )
        self.task = task
        self.kind = KINDS[task.info.kind]
        self._engine = engine
        self._streams = {name: engine.load(task.streams[name], spec.size) for name, spec in task.info.inputs.items()}

    def answer(self, frame: Frame, box: Box | None = None, modality: str | None = None) -> Answer:
        task = self.task
        modality = task.checked_modality(modality)
        if box is not None and not self.kind.takes_box:
            raise BadInput(f"the task '{task.name}' looks at the whole image, and takes no box")
        box = frame.checked_box(box)
        specs = {name: task.info.inputs[name] for name in MODALITIES[modality]}
        if task.reads_depth(modality):
            self._check_depth(frame, box)

        head = task.heads[modality]
        if any(not spec.reads_depth for spec in specs.values()) and is_blank(frame):
            # Nothing was seen, so no label gets any probability.
            outputs = np.zeros_like(head.bias)
            outputs[len(task.info.labels)] = 1e4
            return self.kind.answer(task, modality, outputs, frame, box, BLANK)

        features = dict(zip(specs, self._engine.run([self._streams[n] for n in specs], [s.prepare(frame, box) for s in specs.values()])))
        outputs = head(np.concatenate(list(features.values())))
        if not np.isfinite(outputs).all():
            raise FloatingPointError(f"the task '{task.name}' gave outputs that are not finite")
        refusal = self._refusal_by_distance(features, modality)
        return self.kind.answer(task, modality, outputs, frame, box, refusal)

    def _refusal_by_distance(self, features: dict[str, np.ndarray], modality: str) -> str:
        limit = self.task.info.calibration[modality].max_distance
        if not limit or (distance := nearest_distance(self.task.clusters, features)) <= limit:
            return ''
        return (
            f"this is unlike anything that the task '{self.task.name}' was trained on: "
            f'its distance to the nearest label is {distance:.2f}, above {limit:.2f}'
        )

    def _check_depth(self, frame: Frame, box: Box) -> None:
        needs = f"the task '{self.task.name}' needs depth"
        if frame.depth is None:
            raise MissingDepth(f'{needs}, and the frame has none')
        valid = float(np.mean(depth_inside(frame, box) > 0))
        if valid < MIN_VALID_DEPTH:
            raise MissingDepth(
                f'{needs}, but only {valid:.0%} of the depth pixels are valid (the least is '
                f'{MIN_VALID_DEPTH:.0%}); the target may be too near, too far or shiny, '
                'or the depth in another unit'
            )
