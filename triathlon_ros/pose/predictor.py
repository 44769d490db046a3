"""The predictors of a `pose` task: a network's rotation, or a mesh's 6-DoF pose."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from triathlon_ros.errors import BadInput
from triathlon_ros.frames import transforms
from triathlon_ros.frames.intrinsics import box_metres, ray_to_camera
from triathlon_ros.frames.observation import Observation
from triathlon_ros.inference.predictor import Query, picture_fault
from triathlon_ros.inference.streams import SIDE
from triathlon_ros.pose.estimator import (
    LOOK,
    best_in_frame,
    fitted_answer,
    found_answer,
    has_colors,
    with_mesh_box,
)
from triathlon_ros.recognition.classifier import Classifier
from triathlon_ros.tasks.answer import Answer, Hypothesis, Pose
from triathlon_ros.tasks.heads import rotation_slots
from triathlon_ros.tasks.question import Depth, Needs, Question
from triathlon_ros.tasks.task import MIN_SCORE

# Boxes are loose or cut off, and a surface is nearer than its object's middle.
SIZE_TOLERANCE = 2.5
# A network's score for another label that settles it; and the least odds that are worth a fit.
SURE, MIN_ODDS = 0.9, 0.1


class RotationNetwork(Classifier):
    """A label, its rotation and how far off that may be. Depth adds a position."""

    def needs(self, question: Question) -> Needs:
        if question.kind == 'detect' and not self.task.surfaces:
            raise BadInput(
                f"the task '{self.task.name}' has no meshes to find; add them with `triathlon "
                'teach MESHES --from TASK`, or name it as the box_task of a task that detects'
            )
        return super().needs(question) | Needs(Depth.OPTIONAL, intrinsics=True)

    def _read_out(self, query: Query, outputs: np.ndarray, refusal: str) -> Answer:
        answer = super()._read_out(query, outputs, refusal)
        best = int(np.argmax(outputs[: len(query.task.info.labels)]))
        rotation, error = _rotation(query, outputs, best)
        position, fault = query.seen.position(query.box)
        if position and (fault := _wrong_size(query, answer.hypotheses[0].label, position[2])):
            position = None
            if query.task.reads_depth(query.modality):
                answer = replace(answer, refusal=answer.refusal or fault)
        error = min(error, math.pi) if answer.recognized else math.pi
        pose = Pose(transforms.to_quaternion(rotation), error, position)
        return replace(answer, pose=pose, position_fault=fault)


class MeshPose(RotationNetwork):
    """A pose that is fitted to depth. The task's network, if it has one, gives the first guess."""

    def needs(self, question: Question) -> Needs:
        if question.kind != 'detect':
            return replace(super().needs(question), ignore=question.box is None)
        task, name = self.task, self.task.name
        if question.label in task.info.labels and question.label not in task.surfaces:
            raise BadInput(f"the task '{name}' has no mesh of {question.label} to find")
        if question.box_task:
            raise BadInput(
                f"to find its meshes, the task '{name}' takes no box_task: each follow_up is a pose"
            )
        if question.modality not in (None, '', 'rgbd'):
            raise BadInput(f'meshes are found from rgbd, not from {question.modality[:80]}')
        return super().needs(question) | Needs(Depth.REQUIRED, ignore=True)

    def reads_color(self, question: Question) -> bool:
        if self.task.is_taught or question.kind == 'detect':
            return has_colors(self.task, question.label)
        return super().reads_color(question)

    def foresee(self, seen: Observation, question: Question) -> None:
        if question.kind != 'detect':
            super().foresee(seen, question)

    def run(self, seen: Observation, question: Question) -> Answer:
        if question.kind == 'detect':
            whole, min_score = seen.frame.whole, question.min_score or MIN_SCORE
            query = Query(self.task, 'rgbd', seen, whole, min_score, self._embed, question.label)
            query = replace(query, outlines=question.outlines, masks=question.masks)
            return found_answer(replace(query, roi=question.box))
        query = self._query(seen, question)
        answer = self.answer(query)
        # A picture without a box is first taken for a crop of one thing, and then for a scene.
        is_verified = answer.recognized and answer.pose and answer.pose.origin
        if question.box is None and not (is_verified or query.names_modality):
            answer = best_in_frame(query, answer)
        return replace(with_mesh_box(self.task, answer), depth_fault=query.depth_fault)

    def answer(self, query: Query) -> Answer:
        if not self.task.is_taught:
            return super().answer(query)
        surfaces = query.task.surfaces
        # Whatever might pass for the label that is wanted competes with it.
        wanted = surfaces.get(query.label)
        labels = [label for label, each in surfaces.items() if not wanted or each.is_like(wanted)]
        answer = query.reply(hypotheses=(Hypothesis(query.label or labels[0], 0.0),))
        # A mesh without colours is fitted to depth alone, and so in the dark too.
        is_colored = any(surfaces[label].colors.size for label in labels)
        if is_colored and (fault := picture_fault(query.seen, query.box, LOOK)):
            return replace(answer, refusal=fault)
        return fitted_answer(query, answer, dict.fromkeys(labels, (None, 0.0)))

    def warm_up(self) -> None:
        super().warm_up()
        if self.task.is_taught and any(each.colors.size for each in self.task.surfaces.values()):
            self._embed([np.zeros((SIDE, SIDE, 3), np.float32)])

    def _read_out(self, query: Query, outputs: np.ndarray, refusal: str) -> Answer:
        answer = super()._read_out(query, outputs, refusal)
        if not query.seen.position(query.box)[0]:
            return answer  # Its position_fault says what depth lacks.
        if refusal and query.label and picture_fault(query.seen, query.box, LOOK):
            return answer  # A fit overrules the network's doubts, but not a useless picture.
        if query.names_modality:
            unfitted = f'the modality {query.modality} was asked for, so no pose is fitted to depth'
        elif guesses := _worth_fitting(query, answer, outputs):
            return fitted_answer(query, answer, guesses)
        else:
            unfitted = f'the task has no mesh of {answer.label}' if answer.recognized else ''
        return replace(answer, position_fault=answer.position_fault or unfitted)


def _rotation(query: Query, outputs: np.ndarray, label: int) -> tuple[np.ndarray, float]:
    """The network's, if this is that label, and its error."""
    info, labels, seen = query.task.info, len(query.task.info.labels), query.seen
    slots = outputs[labels + 1 :].reshape(rotation_slots(labels, info.rotation_form))
    slot = slots[label % len(slots)].astype(float)
    decode = transforms.from_two_columns if len(slot) == 7 else transforms.from_quaternion
    # The network sees the crop upright, and as if it looked along the box's ray.
    mounting = transforms.about_axis((0, 0, -1), seen.turns * math.pi / 2)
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
