"""The kind `pose`: a label, a rotation and how far off that may be."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from triathlon_ros.frames import rotations
from triathlon_ros.frames.lens import box_metres, ray_to_camera
from triathlon_ros.tasks.answer import Answer, Pose
from triathlon_ros.tasks.kinds.base import Query
from triathlon_ros.tasks.kinds.classification import Classification
from triathlon_ros.tasks.task import RotationForm

# Boxes are loose or cut off, and a surface is nearer than its object's middle.
SIZE_TOLERANCE = 2.5


def rotation_slots(labels: int, form: RotationForm) -> tuple[int, int]:
    """The count and length of the slots after the logits: a rotation, then its log error.

    The thesis's head has one quaternion for all labels; a 6D rotation each learns faster.
    """
    return (labels, 7) if form == '6d' else (1, 5)


class PoseEstimation(Classification):
    needs_intrinsics = gives_position = True
    objective = 'triathlon_ros.training.objectives.labels:PoseObjective'
    assessment = 'triathlon_ros.evaluation.poses:PoseAssessment'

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
        ray = ray_to_camera(query.box, seen.require_intrinsics())
        orientation = rotations.to_quaternion(ray @ mounting @ decode(slot[:-1]))
        error = math.exp(min(slot[-1], math.pi)) * query.calibration.error_scale
        position, fault = seen.position(query.box)
        if position and (fault := _wrong_size(query, answer.hypotheses[0].label, position[2])):
            position = None
            if query.task.reads_depth(query.modality):
                answer = replace(answer, refusal=answer.refusal or fault)
        pose = Pose(orientation, min(error, math.pi) if answer.recognized else math.pi, position)
        return replace(answer, pose=pose, position_fault=fault)


def _wrong_size(query: Query, label: str, distance: float) -> str:
    """Depth is at fault if it makes a known thing far larger or smaller than it ever looked."""
    known, size = (
        query.task.info.sizes.get(label),
        box_metres(query.box, query.seen.require_intrinsics(), distance),
    )
    is_boxed = query.box != query.seen.frame.whole
    if not (known and is_boxed and query.seen.checks_depth):
        return ''
    if known[0] / SIZE_TOLERANCE <= size <= known[1] * SIZE_TOLERANCE:
        return ''
    return (
        f'depth makes the box {size:.2g} m wide, but {label} measures {known[0]:.2g} to '
        f'{known[1]:.2g} m; the depth may be in another unit, or the box on something else'
    )
