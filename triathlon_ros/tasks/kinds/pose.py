"""The kind `pose`: a label, a pose and how far off that may be."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from triathlon_ros.frames import rotations
from triathlon_ros.frames.lens import box_metres, ray_to_camera
from triathlon_ros.tasks.answer import Answer, Hypothesis, Pose
from triathlon_ros.tasks.kinds.base import Query
from triathlon_ros.tasks.kinds.classification import Classification
from triathlon_ros.tasks.kinds.fitted_pose import LOOK, fitted_answer, with_mesh_box
from triathlon_ros.tasks.kinds.found_poses import best_in_frame, found_answer
from triathlon_ros.tasks.task import RotationForm

# Boxes are loose or cut off, and a surface is nearer than its object's middle.
SIZE_TOLERANCE = 2.5
# A network's score for another label that settles it; and the least odds that are worth a fit.
SURE, MIN_ODDS = 0.9, 0.1


def rotation_slots(labels: int, form: RotationForm) -> tuple[int, int]:
    """The count and length of the slots after the logits: a rotation, then its log error.

    The thesis's head has one quaternion for all labels; a 6D rotation each learns faster.
    """
    return (labels, 7) if form == '6d' else (1, 5)


class PoseEstimation(Classification):
    needs_intrinsics = gives_position = keeps_surfaces = fits_surfaces = True

    def outputs(self, labels: int, rotation_form: RotationForm) -> int:
        return labels + 1 + math.prod(rotation_slots(labels, rotation_form))

    def read_out(self, query: Query, outputs: np.ndarray, refusal: str) -> Answer:
        answer = self._networks_answer(query, outputs, refusal)
        if not query.task.surfaces or not query.seen.position(query.box)[0]:
            return answer  # Its position_fault says what depth lacks.
        if refusal and query.label and self.picture_fault(query, LOOK):
            return answer  # A fit overrules the network's doubts, but not a useless picture.
        if query.names_modality:
            unfitted = f'the modality {query.modality} was asked for, so no pose is fitted to depth'
        elif guesses := _worth_fitting(query, answer, outputs):
            return fitted_answer(query, answer, guesses)
        else:
            unfitted = f'the task has no mesh of {answer.label}' if answer.recognized else ''
        return replace(answer, position_fault=answer.position_fault or unfitted)

    def taught_answer(self, query: Query) -> Answer:
        surfaces = query.task.surfaces
        # Whatever might pass for the label that is wanted competes with it.
        wanted = surfaces.get(query.label)
        labels = [label for label, each in surfaces.items() if not wanted or each.is_like(wanted)]
        answer = query.reply(hypotheses=(Hypothesis(query.label or labels[0], 0.0),))
        # A mesh without colours is fitted to depth alone, and so in the dark too.
        has_colors = any(surfaces[label].colors.size for label in labels)
        if has_colors and (fault := self.picture_fault(query, LOOK)):
            return replace(answer, refusal=fault)
        return fitted_answer(query, answer, dict.fromkeys(labels, (None, 0.0)))

    def search(self, query: Query) -> Answer:
        return found_answer(query)

    def finished(self, query: Query, answer: Answer, is_boxed: bool) -> Answer:
        # A picture without a box is first taken for a crop of one thing, and then for a scene.
        is_verified = answer.recognized and answer.pose and answer.pose.origin
        if not (is_boxed or is_verified or query.names_modality):
            answer = best_in_frame(query, answer)
        return with_mesh_box(query.task, answer)

    def _networks_answer(self, query: Query, outputs: np.ndarray, refusal: str) -> Answer:
        answer = super().read_out(query, outputs, refusal)
        best = int(np.argmax(outputs[: len(query.task.info.labels)]))
        rotation, error = _rotation(query, outputs, best)
        position, fault = query.seen.position(query.box)
        if position and (fault := _wrong_size(query, answer.hypotheses[0].label, position[2])):
            position = None
            if query.task.reads_depth(query.modality):
                answer = replace(answer, refusal=answer.refusal or fault)
        error = min(error, math.pi) if answer.recognized else math.pi
        pose = Pose(rotations.to_quaternion(rotation), error, position)
        return replace(answer, pose=pose, position_fault=fault)


def _rotation(query: Query, outputs: np.ndarray, label: int) -> tuple[np.ndarray, float]:
    """The network's, if this is that label, and its error."""
    info, labels, seen = query.task.info, len(query.task.info.labels), query.seen
    slots = outputs[labels + 1 :].reshape(rotation_slots(labels, info.rotation_form))
    slot = slots[label % len(slots)].astype(float)
    decode = rotations.from_two_columns if len(slot) == 7 else rotations.from_quaternion
    # The network sees the crop upright, and as if it looked along the box's ray.
    mounting = rotations.about_axis((0, 0, -1), seen.turns * math.pi / 2)
    ray = ray_to_camera(query.box, seen.require_intrinsics())
    error = math.exp(min(slot[-1], math.pi)) * query.calibration.error_scale
    return ray @ mounting @ decode(slot[:-1]), error


def _worth_fitting(
    query: Query, answer: Answer, outputs: np.ndarray
) -> dict[str, tuple[np.ndarray | None, float]]:
    """The label that is asked for; else those that the network thinks likely.

    What it refuses unasked gets no fit, so that streamed boxes of other things cost little.
    """
    best, surfaces = answer.hypotheses[0], query.task.surfaces
    if query.label:
        is_another = best.label != query.label and best.score >= SURE
        odds = {} if is_another else {query.label: 1.0}
    elif answer.recognized and best.label in surfaces:
        odds = {each.label: each.score / best.score for each in answer.hypotheses}
    else:
        odds = {}
    index = query.task.info.labels.index
    return {
        label: (_rotation(query, outputs, index(label))[0], math.log(share))
        for label, share in odds.items()
        if share >= MIN_ODDS and label in surfaces
    }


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
