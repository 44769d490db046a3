"""A pose task's answers without a box: its meshes, wherever they are in the frame."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import cv2
import numpy as np

from triathlon_ros.errors import MissingDepth
from triathlon_ros.frames.frame import Box, Frame
from triathlon_ros.frames.inputs import InputSpec
from triathlon_ros.frames.lens import looks_uncropped
from triathlon_ros.frames.observation import Observation
from triathlon_ros.frames.rotations import from_quaternion
from triathlon_ros.geometry.bounds import extent_around
from triathlon_ros.geometry.extent import Extent, Plane
from triathlon_ros.geometry.fitting import Target
from triathlon_ros.geometry.layout import Layout, layout_fault, layout_of
from triathlon_ros.geometry.outline import outline
from triathlon_ros.geometry.planes import axes_around
from triathlon_ros.geometry.search import Search
from triathlon_ros.geometry.surface import Surface
from triathlon_ros.geometry.view import View
from triathlon_ros.inference.predictor import Query, search_fault
from triathlon_ros.pose.fitted_pose import alike, refused, verdict_answer, with_mesh_box
from triathlon_ros.tasks.answer import Answer, Detection
from triathlon_ros.tasks.task import Task

# Metres between a support and the lowest point of a thing that stands on it.
MAX_GAP = 0.025
# That a mesh is there, from which an answer without it would mislead.
SURELY_THERE = 0.9
# About how closely the search looks at a frame's colours.
WHOLE_LOOK = InputSpec((160, 160), crop='fit')


def found_answer(query: Query) -> Answer:
    if fault := layout_fault(query.seen):
        raise MissingDepth(f"the task '{query.task.name}' needs depth to find meshes, but {fault}")
    detections, doubt = _found(query)
    answer = query.reply_with(detections)
    # OK with no detections would say that nothing is there.
    return replace(answer, position_fault=doubt) if detections else replace(answer, refusal=doubt)


def best_in_frame(query: Query, as_a_crop: Answer) -> Answer:
    """`as_a_crop` is the unverified answer about the whole picture."""
    if not _sought(query.task, query.label) or layout_fault(query.seen):
        return as_a_crop
    detections, refusal = _found(replace(query, outlines=False))
    if detections and isinstance(best := detections[0].follow_up, Answer):
        return best
    if as_a_crop.recognized or not looks_uncropped(query.seen.frame.size):
        return as_a_crop
    wanted = query.label or f"mesh of the task '{query.task.name}'"
    return refused(as_a_crop, refusal or f'no {wanted} was found in the frame')


def look_fault(task: Task, label: str, seen: Observation) -> str:
    """Why the picture won't do to find these meshes. Bare ones need only depth."""
    return search_fault(seen, WHOLE_LOOK) if has_colors(task, label) else ''


def has_colors(task: Task, label: str) -> bool:
    return any(each.colors.size for each in _sought(task, label))


def _sought(task: Task, wanted: str) -> list[Surface]:
    return [each for label, each in task.surfaces.items() if wanted in ('', label)]


def _found(query: Query) -> tuple[list[Detection], str]:
    """Best first; and why the frame may hold more than these, if there is cause to think so."""
    task, seen, layout = query.task, query.seen, layout_of(query.seen)
    assert layout is not None
    if fault := look_fault(task, query.label, seen):
        return [], fault
    targets = [
        Target(label, surface, alike(task.info.symmetries.get(label)))
        for label, surface in task.surfaces.items()
    ]
    search = Search(seen.frame, seen.require_intrinsics(), layout, targets, query.eye, query.label)
    detections, doubt = [], ''
    for finding in search.findings():
        label, box = finding.lead.target.label, finding.lead.box.clipped(*seen.frame.size)
        if query.label not in ('', label):
            continue
        x, y, z = np.median(search.overview.points[:, finding.lead.pixels], axis=1).tolist()
        answer = verdict_answer(query, finding.verdict, finding.view, (x, y, z))
        if answer.recognized:
            beneath = plane_around(finding.view, finding.lead.pose.centers[0])
            detections.append(detection_of(query, layout, answer, box, beneath))
        elif finding.verdict.chances.sum() > max(SURELY_THERE, query.min_score):
            doubt = doubt or f'{label} seems to be in the box {box}, but {answer.refusal}'
    return sorted(detections, key=lambda each: -each.score), doubt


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


def _stands_on(points: np.ndarray, plane: Plane) -> bool:
    return bool(abs(np.einsum('ni,i->n', points - plane.point, plane.normal).min()) < MAX_GAP)


def plane_around(view: View, center: np.ndarray) -> Plane | None:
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
