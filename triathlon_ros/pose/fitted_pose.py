"""The answer of a pose task that has surfaces: a pose that is fitted to depth, and verified."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import replace
from functools import lru_cache

import numpy as np

from triathlon_ros.frames.frame import Point
from triathlon_ros.frames.inputs import InputSpec
from triathlon_ros.frames.rotations import to_quaternion
from triathlon_ros.geometry.fitting import Target, fit
from triathlon_ros.geometry.sizes import suits_box
from triathlon_ros.geometry.verdict import Verdict
from triathlon_ros.geometry.view import View
from triathlon_ros.inference.predictor import Query
from triathlon_ros.recognition.classifier import MAX_HYPOTHESES
from triathlon_ros.tasks.answer import Answer, Hypothesis, Pose
from triathlon_ros.tasks.symmetry import Symmetry
from triathlon_ros.tasks.task import Task

# Steps about a free axis, where poses are only compared.
SPINS = 72
# About how closely a fit looks at the colours in its box.
LOOK = InputSpec((96, 96), crop='square', context=1.2)


def fitted_answer(
    query: Query, answer: Answer, guesses: Mapping[str, tuple[np.ndarray | None, float]]
) -> Answer:
    """`answer` is what is known without a fit.

    `guesses` are the labels to try, each with a likely rotation and its log odds.
    """
    task, seen = query.task, query.seen
    view = View(seen.frame, query.box, seen.require_intrinsics())
    if view.is_empty:
        return refused(answer, 'depth shows nothing in the box that stands out from its support')
    targets = [
        Target(label, task.surfaces[label], alike(task.info.symmetries.get(label)), *guess)
        for label, guess in guesses.items()
    ]
    if not (suitable := [target for target in targets if suits_box(target.surface, view)]):
        return refused(answer, _wrong_size(targets, view))

    verdict = Verdict.on(fit(view, suitable, query.eye, query.label))
    position, fault = seen.position(query.box)
    return replace(verdict_answer(query, verdict, view, position), position_fault=fault)


def verdict_answer(query: Query, verdict: Verdict, view: View, position: Point | None) -> Answer:
    scores: dict[str, float] = {}
    for candidate, chance in zip(verdict.ranked, verdict.chances.tolist(), strict=True):
        scores.setdefault(candidate.target.label, chance)
    hypotheses = tuple(Hypothesis(*each) for each in scores.items())[:MAX_HYPOTHESES]
    symmetry = query.task.info.symmetries.get(hypotheses[0].label, Symmetry())
    pose = replace(pose_of(verdict, view, symmetry), position=position)
    answer = query.reply(hypotheses=hypotheses, pose=pose)
    best = hypotheses[0]
    if best.score < query.min_score:
        cause = f'{verdict.doubt}: the best scores {best.score:.3f}, below {query.min_score:.3f}'
    elif query.label and best.label != query.label:
        cause = f'this looks like {best.label}, not like {query.label}'
    else:
        return answer
    pose = replace(pose, orientation_error=math.pi, position_error=math.inf)
    return replace(answer, refusal=cause, pose=pose)


def with_mesh_box(task: Task, answer: Answer) -> Answer:
    if not (answer.pose and answer.hypotheses and task.surfaces):
        return answer
    surface = task.surfaces.get(answer.hypotheses[0].label)
    center, size = surface.bounds if surface else (None, None)
    pose = replace(answer.pose, task_has_meshes=True, mesh_center=center, mesh_size=size)
    return replace(answer, pose=pose)


@lru_cache(256)
def alike(symmetry: Symmetry | None) -> np.ndarray | None:
    symmetry = symmetry or Symmetry()
    return None if symmetry.is_any_turn else symmetry.rotations(SPINS)


def pose_of(verdict: Verdict, view: View, symmetry: Symmetry) -> Pose:
    best = verdict.ranked[0]
    target, rotation = best.target, view.to_camera @ best.pose.rotations[0]
    center = target.surface.center
    still = symmetry.still_point(center)
    place = view.to_camera @ best.pose.centers[0] + rotation @ (still - center)
    # Of poses that are the same, always the one nearest the guess, so that answers hold still.
    wanted = np.eye(3) if target.hint is None else target.hint
    same = wanted[None] if target.alike is None else rotation @ target.alike
    rotation = same[np.einsum('kij,ij->k', same, wanted).argmax()]
    x, y, z = (place - rotation @ still).tolist()
    shift, turn = verdict.errors(view)
    # An origin far from the middle swings with the rotation.
    shift = math.hypot(shift, 2 * math.sin(turn / 2) * float(np.linalg.norm(center)))
    return Pose(to_quaternion(rotation), turn, None, (x, y, z), shift, best.cues['confirmed'])


def _wrong_size(targets: list[Target], view: View) -> str:
    nearest = min(targets, key=lambda each: abs(math.log(each.surface.diameter / view.width)))
    return (
        f'the size contradicts {nearest.label}: depth makes the box {view.width:.2g} m wide, but '
        f'it measures {nearest.surface.diameter:.2g} m; the box may be too loose or on something '
        'else, or the depth or the mesh in another unit'
    )


def refused(answer: Answer, cause: str) -> Answer:
    hypotheses = tuple(replace(each, score=0.0) for each in answer.hypotheses)
    pose = answer.pose and replace(answer.pose, orientation_error=math.pi)
    return replace(answer, hypotheses=hypotheses, refusal=cause, pose=pose)
