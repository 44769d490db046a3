"""The kind `pose`: a label, a rotation and how far off that may be."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from triathlon_ros.frames import rotations
from triathlon_ros.tasks.answer import Answer, Pose
from triathlon_ros.tasks.kinds.base import Query
from triathlon_ros.tasks.kinds.classification import Classification
from triathlon_ros.tasks.task import RotationForm


def rotation_slots(labels: int, form: RotationForm) -> tuple[int, int]:
    """The count and length of the slots after the logits: a rotation, then its log error.

    The thesis's head has one quaternion for all labels; a 6D rotation each learns faster.
    """
    return (labels, 7) if form == '6d' else (1, 5)


class PoseEstimation(Classification):
    needs_intrinsics = gives_position = True
    objective = 'triathlon_ros.training.objectives.labels:PoseObjective'

    def outputs(self, labels: int, rotation_form: RotationForm) -> int:
        return labels + 1 + math.prod(rotation_slots(labels, rotation_form))

    def read_out(self, query: Query, outputs: np.ndarray, refusal: str) -> Answer:
        answer = super().read_out(query, outputs, refusal)
        info, labels, seen = query.task.info, len(query.task.info.labels), query.seen
        slots = outputs[labels + 1 :].reshape(rotation_slots(labels, info.rotation_form))
        slot = slots[np.argmax(outputs[:labels]) % len(slots)].astype(float)
        decode = rotations.from_two_columns if len(slot) == 7 else rotations.from_quaternion
        # The network sees the crop upright, and as if it looked along the box's ray.
        mounting = rotations.about_axis((0, 0, -1), seen.turns * math.pi / 2)
        ray = rotations.ray_to_camera(query.box, seen.require_intrinsics())
        orientation = rotations.to_quaternion(ray @ mounting @ decode(slot[:-1]))
        error = math.exp(min(slot[-1], math.pi)) * query.calibration.error_scale
        position, fault = seen.position(query.box)
        pose = Pose(orientation, min(error, math.pi) if answer.recognized else math.pi, position)
        return replace(answer, pose=pose, position_fault=fault)
