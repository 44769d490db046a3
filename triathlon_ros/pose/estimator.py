"""From a question to poses: with a box, or anywhere in the frame."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

import cv2
import numpy as np

from triathlon_ros.errors import MissingDepth
from triathlon_ros.frames.crop import depth_inside
from triathlon_ros.frames.frame import Box, Frame, Intrinsics, Point, stretched
from triathlon_ros.frames.inputs import InputSpec
from triathlon_ros.frames.intrinsics import box_metres, looks_uncropped, undistorted
from triathlon_ros.frames.observation import Observation
from triathlon_ros.frames.transforms import from_quaternion, length, to_quaternion
from triathlon_ros.geometry.extents import extent_around
from triathlon_ros.geometry.layout import layout_fault
from triathlon_ros.geometry.planes import PICTURE_UP, axes_around, find_supports
from triathlon_ros.inference.predictor import Query, picture_fault, search_fault
from triathlon_ros.pose.fitting import PoseHypothesis
from triathlon_ros.pose.kernels import tolerance_at
from triathlon_ros.pose.rivals import turn_between
from triathlon_ros.pose.scene import Scene, depth_noise
from triathlon_ros.pose.score import errors_of, worst_aspect
from triathlon_ros.pose.search import MASK_SIZES, MIN_SPAN, Finding, Search
from triathlon_ros.pose.target import Target, targets_of
from triathlon_ros.recognition.classifier import MAX_HYPOTHESES
from triathlon_ros.tasks.answer import Answer, Detection, Extent, Hypothesis, Plane, Pose
from triathlon_ros.tasks.object_model import outline
from triathlon_ros.tasks.task import Task

# About how closely a fit looks at the colours in its box, and a search at those of a frame.
LOOK, WHOLE_LOOK = (
    InputSpec((96, 96), crop='square', context=1.2),
    InputSpec((160, 160), crop='fit'),
)
# A box's longer side, in diameters. A pen may be seen end on, and a box may be loose.
BOX_SIZES = (0.2, 3.0)
MIN_MEASURED = 0.5  # of the box's middle, that has depth
# Of the box's width and height, that the outline must cover; and of the outline's, the box.
MIN_FILLED, MIN_INSIDE = 0.45, 0.35
# A fit in a box is tried again with masks below this chance, or if more than this is 'extra'.
SURE, MAX_EXTRA = 0.8, 0.2
# That a mesh is there, from which an answer without it would mislead.
MAYBE_THERE = 0.25


def warm_up(task: Task) -> None:
    """Derive its models' tables, and compile or load the kernels, so that no request waits."""
    targets = [*targets_of(task).values()]
    for target in targets:
        target.templates, target.voting  # noqa: B018
    if targets:
        side = targets[0].model.diameter
        depth = np.full((48, 64), 4 * side, np.float32)
        depth[16:32, 24:40] -= side / 2
        frame = Frame.from_depth(depth, Intrinsics(80, 80, 32, 24))
        assert frame.intrinsics
        scene = Scene.around(frame, frame.intrinsics, False, Box(24, 16, 16, 16))
        if finding := Search(scene, targets[:1]).in_box(targets[:1], {targets[0]: np.eye(3)}):
            finding.best.pixels, finding.best.tolerance  # noqa: B018


def fit_in_box(
    query: Query, box: Box, labels: Sequence[str], guesses: Mapping[str, np.ndarray]
) -> Finding | str:
    """Or else why there is no fit. `guesses` are likely rotations."""
    seen, targets = query.seen, targets_of(query.task)
    sought, intrinsics = [targets[label] for label in labels], seen.require_intrinsics()
    middle = depth_inside(seen.frame, box.resized(box.width / 2, box.height / 2))
    if not middle.any():
        return f"too little of the box's middle has depth to verify {labels[0]}"
    near, far = (
        box_metres(box, intrinsics, z) for z in np.quantile(middle[middle > 0], (0.1, 0.9))
    )
    suitable = [e for e in sought if near / BOX_SIZES[1] <= e.model.diameter <= far / BOX_SIZES[0]]
    if not suitable:
        return _wrong_size(sought, near)
    is_lit = seen.frame.has_color and not picture_fault(seen, box, LOOK)
    scene = Scene.around(seen.frame, intrinsics, is_lit, box)
    rotations = {targets[label]: each for label, each in guesses.items()}
    finding = Search(scene, [*targets.values()]).in_box(suitable, rotations)
    is_unsure = (
        not finding or finding.chances.sum() < SURE or finding.best.feature('extra') > MAX_EXTRA
    )
    if is_lit and is_unsure and (numbers := seen.instances) is not None:
        scene.set_masks(numbers)
        again = Search(scene, [*targets.values()]).in_box(suitable, rotations)
        finding = again if again and (finding or again.chances.sum() > MAYBE_THERE) else finding
    if not finding:
        return 'depth shows nothing in the box that stands out from its support'
    if np.mean(middle > 0) < MIN_MEASURED:
        return f"too little of the box's middle has depth to verify {finding.best.target.label}"
    if not _matches(finding.best.box, box):
        return (
            f"the size contradicts {finding.best.target.label}, whose outline doesn't match the box"
        )
    return finding


def fitted_answer(
    query: Query, answer: Answer, labels: Sequence[str], guesses: Mapping[str, np.ndarray]
) -> Answer:
    """`answer` is what is known without a fit."""
    if isinstance(finding := fit_in_box(query, query.box, labels, guesses), str):
        return refused(answer, finding)
    position, fault = query.seen.position(query.box)
    hint = guesses.get(finding.best.target.label)
    return replace(_answer_of(query, finding, position, hint), position_fault=fault)


def _matches(outline: Box, box: Box) -> bool:
    own, asked = (np.reshape([*vars(each).values()], (2, 2)) for each in (outline, box))
    shared = np.minimum(own.sum(axis=0), asked.sum(axis=0)) - np.maximum(own[0], asked[0])
    return bool(np.all(shared >= np.maximum(MIN_FILLED * asked[1], MIN_INSIDE * own[1])))


def _answer_of(
    query: Query, finding: Finding, position: Point | None, hint: np.ndarray | None = None
) -> Answer:
    scores: dict[str, float] = {}
    for each, chance in zip(finding.ranked, finding.chances.tolist(), strict=True):
        scores.setdefault(each.target.label, chance)
    hypotheses = tuple(Hypothesis(*each) for each in scores.items())[:MAX_HYPOTHESES]
    pose = replace(pose_of(finding.best, hint), position=position)
    astray = finding.sizes.misscale * float(np.linalg.norm(finding.best.center))
    pose = replace(pose, position_error=math.hypot(pose.position_error, astray))
    # The errors cover a rival pose that has over a tenth of the odds.
    for rival, chance in zip(finding.ranked[1:], finding.chances[1:].tolist(), strict=True):
        if rival.target is finding.best.target and chance > 0.1 * finding.chances.sum():
            shift = math.dist(pose.origin or (), pose_of(rival, hint).origin or ())
            turn = max(pose.orientation_error, turn_between(finding.best, rival))
            pose = replace(
                pose, orientation_error=turn, position_error=max(pose.position_error, shift)
            )
    answer = query.reply(hypotheses=hypotheses, pose=pose)
    best = hypotheses[0]
    own = next((each for each in finding.ranked if each.target.label == query.label), None)
    if own and best.label != query.label and scores[query.label] < MAYBE_THERE:
        cause = (
            f'{worst_aspect(own.features)} contradicts {query.label}; this looks like {best.label}'
        )
    elif query.label and best.label != query.label and best.score >= query.min_score:
        cause = f'this looks like {best.label}, not like {query.label}'
    elif best.score < query.min_score:
        cause = f'{finding.doubt}: the best scores {best.score:.3f}, below {query.min_score:.3f}'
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


def pose_of(best: PoseHypothesis, hint: np.ndarray | None = None) -> Pose:
    target, rotation, center = best.target, best.pose.rotations[0], best.target.model.center
    still = target.symmetry.still_point(center)
    place = best.center + rotation @ (still - center)
    # Of poses that are the same, always the one nearest the hint, so that answers hold still.
    wanted = np.eye(3) if hint is None else hint
    same = wanted[None] if target.alike is None else rotation @ target.alike
    rotation = same[np.einsum('kij,ij->k', same, wanted).argmax()]
    x, y, z = (place - rotation @ still).tolist()
    shift, turn = errors_of(best.features, target.model.diameter, best.center[2])
    # An origin far from the middle swings with the rotation.
    shift = math.hypot(shift, 2 * math.sin(turn / 2) * float(np.linalg.norm(center)))
    return Pose(to_quaternion(rotation), turn, None, (x, y, z), shift, best.feature('confirmed'))


def _wrong_size(targets: Sequence[Target], width: float) -> str:
    nearest = min(targets, key=lambda each: abs(math.log(each.model.diameter / width)))
    return (
        f'the size contradicts {nearest.label}: depth makes the box {width:.2g} m wide, but '
        f'it measures {nearest.model.diameter:.2g} m; the box may be too loose or on something '
        'else, or the depth or the mesh in another unit'
    )


def refused(answer: Answer, cause: str) -> Answer:
    hypotheses = tuple(replace(each, score=0.0) for each in answer.hypotheses)
    pose = answer.pose and replace(answer.pose, orientation_error=math.pi)
    return replace(answer, hypotheses=hypotheses, refusal=cause, pose=pose)


# A pose task's answers without a box: its meshes, wherever they are in the frame.

# Metres between a support and the lowest point of a thing that stands on it.
MAX_GAP = 0.025
# So many things of about the right size, and within so many RGB levels of one another, may be a bin
# of what is sought, even if none fits.
CROWD, ALIKE = 4, 40
MAX_NOISE = 0.04  # diameters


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
    return any(each.has_colors for each in _sought(task, label))


def _sought(task: Task, wanted: str) -> list[Target]:
    return [each for label, each in targets_of(task).items() if wanted in ('', label)]


def _found(query: Query) -> Answer:
    task, seen, region = query.task, query.seen, query.region
    if fault := look_fault(task, query.label, seen):
        return query.reply(refusal=fault, detections=())
    is_lit = seen.frame.has_color and not search_fault(seen, WHOLE_LOOK)
    scene = Scene(seen.cleared, seen.require_intrinsics(), is_lit)
    if is_lit and (numbers := seen.instances) is not None:
        scene.set_masks(numbers)
    sought = _sought(task, query.label)
    findings = Search(scene, [*targets_of(task).values()]).everywhere(sought)

    detections, doubts, near_misses = [], list[str](), list[str]()
    for finding in sorted(findings, key=lambda each: -each.chances.sum()):
        best, box = finding.best, finding.best.box.clipped(*seen.frame.size)
        if best.target not in sought:
            continue
        answer = _answer_of(query, finding, best.position)
        if answer.recognized:
            found = _detection_of(query, best, answer, box)
            detections.append(with_mask(task, found, seen.frame) if query.needs_masks else found)
        elif not region.objection(box):
            is_there = finding.chances.sum() > MAYBE_THERE
            words = f'{best.target.label} {"seems to" if is_there else "could"} be in the box {box}'
            (doubts if is_there else near_misses).append(f'{words}, but {answer.refusal}')
    if not (detections or doubts):
        doubts.append(_blind_spot(query, scene, sought, findings))
    remark = '' if detections or doubts[0] else next(iter(near_misses), '')
    detections.sort(key=lambda each: -each.score)
    return query.reply_with(detections, remark, next(iter(doubts), ''))


def _blind_spot(query: Query, scene: Scene, sought: list[Target], findings: list[Finding]) -> str:
    """Why to have found nothing doesn't show that nothing is there; empty if it does."""
    images, largest = scene.images, max(sought, key=lambda each: each.model.diameter)
    depth, focal, diameter = images.depth[::4, ::4], images.camera[0], largest.model.diameter
    near = float(np.quantile(depth[depth > 0], 0.25)) if depth.any() else 0
    if diameter * focal < 2 * MIN_SPAN * near:
        return (
            f'{largest.label} measures {1000 * diameter:.0f} mm, which is too small to find at '
            f'{near:.2g} m; its mesh may be in another unit'
        )
    if (noise := depth_noise(scene.frame, scene.intrinsics) * near**2) > MAX_NOISE * diameter:
        return f"depth's noise of {1000 * noise:.0f} mm is too much to find {largest.label}"
    known = {n for e in findings if e.logit > 0 for n in images.labels.take(e.best.pixels[::9])}
    is_wanted, colors = ~scene.resampled(query.region.excluded().view(np.uint8)).view(bool), []
    for number, samples in enumerate(images.samples[1:], 1):
        columns, rows = samples[:, :2].astype(int).T
        if number in known or is_wanted[rows, columns].mean() < 0.5:
            continue
        size = np.ptp(samples[:, :2], axis=0).max() * (samples[0, 2] or near) / focal
        if any(2 * MASK_SIZES[0] < size / each.model.diameter < MASK_SIZES[1] for each in sought):
            if np.mean(images.depth[rows, columns] > 0) < MIN_MEASURED:
                return 'a thing of about the right size has too little depth to fit a mesh to'
            colors.append(np.median(images.color[rows, columns], axis=0))
    alike = max((sum(math.dist(a, b) < ALIKE for b in colors) for a in colors), default=0)
    if alike >= CROWD and len(sought) == len(query.task.surfaces):
        return f'{alike} like things of about the right size are in view, but no mesh fits any'
    return ''


def _detection_of(query: Query, best: PoseHypothesis, answer: Answer, box: Box) -> Detection:
    supports, diameter = (
        find_supports(best.scene.patches, query.seen.turns),
        best.target.model.diameter,
    )
    planes = [each.plane for each in supports if each.reach(best.center) < diameter]
    up = supports[0].normal if supports else PICTURE_UP[query.seen.turns]
    frame = query.seen.frame if query.outlines else None
    return placed_detection(query.task, answer, box, up, [*planes, best.beneath], frame)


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
        tolerance = tolerance_at(depth_noise(frame, frame.intrinsics), origin[2], surface.diameter)
        mask[mask] = (depth == 0) | (gaps < 2 * tolerance)
    return replace(found, mask=mask)


def _stands_on(points: np.ndarray, plane: Plane) -> bool:
    return bool(abs(np.einsum('ni,i->n', points - plane.point, plane.normal).min()) < MAX_GAP)


def _extent(points: np.ndarray, up: np.ndarray) -> Extent:
    axes = axes_around(up)
    upright = np.einsum('ij,nj->in', axes, points)
    eye = -float(upright[2].min())
    upright[2] += eye
    return extent_around(upright, axes, eye, margin=0)
