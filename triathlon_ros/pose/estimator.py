"""From a question to poses: with a box, or anywhere in the frame."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import lru_cache

import cv2
import numpy as np

from triathlon_ros.errors import MissingDepth
from triathlon_ros.frames.crop import depth_inside
from triathlon_ros.frames.frame import Box, Frame, Point, stretched
from triathlon_ros.frames.inputs import InputSpec
from triathlon_ros.frames.intrinsics import looks_uncropped, undistorted
from triathlon_ros.frames.observation import Observation
from triathlon_ros.frames.transforms import from_quaternion, length, to_quaternion
from triathlon_ros.geometry.extents import extent_around
from triathlon_ros.geometry.layout import Layout, layout_fault, layout_of
from triathlon_ros.geometry.planes import axes_around
from triathlon_ros.inference.predictor import Query, search_fault
from triathlon_ros.pose.box_search import fit, suits_box
from triathlon_ros.pose.box_view import BoxView
from triathlon_ros.pose.frame_search import FrameSearch
from triathlon_ros.pose.frame_view import tolerance_at
from triathlon_ros.pose.verification import Target, Verdict
from triathlon_ros.recognition.classifier import MAX_HYPOTHESES
from triathlon_ros.tasks.answer import Answer, Detection, Extent, Hypothesis, Plane, Pose
from triathlon_ros.tasks.object_model import ObjectModel, Symmetry, outline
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
    view = BoxView(seen.frame, query.box, seen.require_intrinsics())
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


def verdict_answer(query: Query, verdict: Verdict, view: BoxView, position: Point | None) -> Answer:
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


def pose_of(verdict: Verdict, view: BoxView, symmetry: Symmetry) -> Pose:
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
    return Pose(to_quaternion(rotation), turn, None, (x, y, z), shift, best.features['confirmed'])


def _wrong_size(targets: list[Target], view: BoxView) -> str:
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


# A pose task's answers without a box: its meshes, wherever they are in the frame.

# Metres between a support and the lowest point of a thing that stands on it.
MAX_GAP = 0.025
# That a mesh is there, from which an answer without it would mislead.
SURELY_THERE = 0.9
# About how closely the search looks at a frame's colours.
WHOLE_LOOK = InputSpec((160, 160), crop='fit')


def found_answer(query: Query) -> Answer:
    if fault := layout_fault(query.seen):
        raise MissingDepth(f"the task '{query.task.name}' needs depth to find meshes, but {fault}")
    return _found(query)


def best_in_frame(query: Query, as_a_crop: Answer) -> Answer:
    """`as_a_crop` is the unverified answer about the whole picture."""
    if not _sought(query.task, query.label) or layout_fault(query.seen):
        return as_a_crop
    found = _found(replace(query, outlines=False))
    if found.detections and isinstance(best := found.detections[0].follow_up, Answer):
        return best
    if as_a_crop.recognized or not looks_uncropped(query.seen.frame.size):
        return as_a_crop
    wanted = query.label or f"mesh of the task '{query.task.name}'"
    answer = refused(as_a_crop, found.refusal or f'no {wanted} was found in the frame')
    return replace(answer, left_out=found.left_out)


def look_fault(task: Task, label: str, seen: Observation) -> str:
    """Why the picture won't do to find these meshes. Bare ones need only depth."""
    return search_fault(seen, WHOLE_LOOK) if has_colors(task, label) else ''


def has_colors(task: Task, label: str) -> bool:
    return any(each.colors.size for each in _sought(task, label))


def _sought(task: Task, wanted: str) -> list[ObjectModel]:
    return [each for label, each in task.surfaces.items() if wanted in ('', label)]


def _found(query: Query) -> Answer:
    task, seen, region, layout = query.task, query.seen, query.region, layout_of(query.seen)
    assert layout is not None
    if fault := look_fault(task, query.label, seen):
        return query.reply(refusal=fault, detections=())
    targets = [
        Target(label, surface, alike(task.info.symmetries.get(label)))
        for label, surface in task.surfaces.items()
    ]
    search = FrameSearch(
        seen.frame, seen.require_intrinsics(), layout, targets, query.eye, query.label
    )
    detections, doubt = [], ''
    for finding in search.findings():
        label, box = finding.proposal.target.label, finding.proposal.box.clipped(*seen.frame.size)
        if query.label not in ('', label):
            continue
        x, y, z = np.median(search.frame_view.points[:, finding.proposal.pixels], axis=1).tolist()
        answer = verdict_answer(query, finding.verdict, finding.view, (x, y, z))
        if answer.recognized:
            beneath = plane_around(finding.view, finding.proposal.pose.centers[0])
            found = detection_of(query, layout, answer, box, beneath)
            detections.append(with_mask(task, found, seen.frame) if query.needs_masks else found)
        elif region.objection(box):
            continue
        elif finding.verdict.chances.sum() > max(
            0 if finding.verdict.is_tied else SURELY_THERE, query.min_score
        ):
            doubt = doubt or f'{label} seems to be in the box {box}, but {answer.refusal}'
    return query.reply_with(sorted(detections, key=lambda each: -each.score), doubt=doubt)


def detection_of(
    query: Query, layout: Layout, answer: Answer, box: Box, beneath: Plane | None = None
) -> Detection:
    """Of a fitted pose. `beneath` may be what it stands on, if no support of the frame is."""
    assert answer.pose is not None and answer.pose.origin is not None
    surface = query.task.surfaces[answer.hypotheses[0].label]
    middle = from_quaternion(answer.pose.orientation) @ surface.center + answer.pose.origin
    planes = [each.plane for each in layout.supports if each.reach(middle) < surface.diameter]
    frame = query.seen.frame if query.outlines else None
    return placed_detection(query.task, answer, box, layout.axes[2], [*planes, beneath], frame)


def placed_detection(
    task: Task,
    answer: Answer,
    box: Box,
    up: np.ndarray,
    planes: Sequence[Plane | None],
    outlined_in: Frame | None,
) -> Detection:
    """On the first of the planes that is about level, and that it touches."""
    best, pose = answer.hypotheses[0], answer.pose
    assert pose is not None and pose.origin is not None
    surface, rotation = task.surfaces[best.label], from_quaternion(pose.orientation)
    points = np.einsum('ij,nj->ni', rotation, surface.extremes) + pose.origin
    level = (each for each in planes if each and np.dot(each.normal, up) > 0.9)
    support = next((each for each in level if _stands_on(points, each)), None)
    corners: tuple[tuple[int, int], ...] = ()
    if outlined_in and outlined_in.intrinsics:
        polygons = outline(surface, rotation, pose.origin, outlined_in.intrinsics)
        inside = max(polygons, key=cv2.contourArea, default=np.empty((0, 2), int))
        corners = tuple(map(tuple, inside.clip(0, np.subtract(outlined_in.size, 1)).tolist()))
    extent = _extent(points, np.array(support.normal) if support else up)
    follow_up = with_mesh_box(task, answer)
    return Detection(
        best.label, best.score, box, pose.position, follow_up, extent, support, corners
    )


def with_mask(task: Task, found: Detection, frame: Frame) -> Detection:
    """A fitted mesh's pixels: its silhouette, but for where depth shows something else."""
    answer, box, surface = found.follow_up, found.box, task.surfaces[found.label]
    assert isinstance(answer, Answer) and answer.pose and answer.pose.origin and frame.intrinsics
    rotation, origin = from_quaternion(answer.pose.orientation), answer.pose.origin
    corner, size = (int(box.x), int(box.y)), (int(box.width), int(box.height))
    drawn = np.zeros(size[::-1], np.uint8)
    for polygon in outline(surface, rotation, origin, frame.intrinsics):
        cv2.fillPoly(drawn, [polygon - corner], (1,))
    mask = drawn.view(bool)
    if mask.any():
        depth = stretched(depth_inside(frame, box), size)[mask]
        rays = undistorted(frame.intrinsics, np.argwhere(mask)[:, ::-1] + np.array(corner, float))
        points = (np.insert(rays, 2, 1, axis=1) * depth[:, None] - origin) @ rotation
        gaps = length(surface.offsets((points - surface.center).T)[0])
        mask[mask] = (depth == 0) | (gaps < 2 * tolerance_at(depth, surface.diameter))
    return replace(found, mask=mask)


def _stands_on(points: np.ndarray, plane: Plane) -> bool:
    return bool(abs(np.einsum('ni,i->n', points - plane.point, plane.normal).min()) < MAX_GAP)


def plane_around(view: BoxView, center: np.ndarray) -> Plane | None:
    """Around a box, such as the lid of another thing. Its point is beneath `center`."""
    normal, offset = view.to_camera @ view.plane[:3], view.plane[3]
    if not normal.any():
        return None
    foot = center - normal * (center @ normal + offset)
    return Plane(tuple(foot.tolist()), tuple(normal.tolist()))


def _extent(points: np.ndarray, up: np.ndarray) -> Extent:
    axes = axes_around(up)
    upright = np.einsum('ij,nj->in', axes, points)
    eye = -float(upright[2].min())
    upright[2] += eye
    return extent_around(upright, axes, eye, margin=0)
