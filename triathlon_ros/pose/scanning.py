"""Scan a thing in: outline it in a new view, and place that view on the model so far."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

import cv2
import numpy as np

from triathlon_ros.errors import BadFrame
from triathlon_ros.frames.frame import Box, Frame
from triathlon_ros.frames.intrinsics import box_metres, undistorted
from triathlon_ros.frames.transforms import RigidTransform, angle_between, dot, length
from triathlon_ros.geometry.planes import PICTURE_UP
from triathlon_ros.pose.fitting import FROM_AFAR, PoseHypothesis, fit
from triathlon_ros.pose.fusion import ScanView
from triathlon_ros.pose.hypotheses import Poses, turns_by
from triathlon_ros.pose.kernels import tolerance_at
from triathlon_ros.pose.scene import Scene
from triathlon_ros.pose.search import Search
from triathlon_ros.pose.target import Target

MIN_PIXELS = 400  # of the thing, with depth
FRINGE = np.ones((13, 13), np.uint8)  # Depth spills so far over a thing's outline.
RIM = 4  # pixels inside an outline, where depth already falls away
SPINS = np.radians(np.arange(-75, 76, 15))  # since the last view, that are tried on its support
# Of a view's points: the least that lie on what is known, and the most in what was empty.
MIN_OVERLAP, MAX_CONFLICT = 0.3, 0.12
MIN_LOGIT = -5.0
# Off a placement's logit: for each radian from the expected turn, and for all points in conflict.
TURN_COST, CONFLICT_COST = 1.5, 25.0
CHECKED = 12  # placements


def outlined(
    frame: Frame, box: Box, numbers: np.ndarray, stands_apart: bool
) -> tuple[np.ndarray, np.ndarray]:
    """The thing's pixels in the frame, and its support. `numbers` are the instance masks.

    One that stands apart is all that hangs together in depth, even beyond the box.
    """
    assert frame.intrinsics
    scene = Scene.around(frame, frame.intrinsics, False, box)
    images, numbers = scene.images, scene.resampled(numbers)
    inside = scene.inside(box.resized(1.1 * box.width + 4, 1.1 * box.height + 4))
    areas = np.bincount(numbers.ravel(), minlength=256)
    is_own = np.bincount(numbers[inside], minlength=256) > 0.7 * areas
    masked = is_own[numbers] & (numbers > 0)
    seeds = masked if masked.any() else scene.inside(box.resized(box.width / 3, box.height / 3))
    points = scene.points_at(np.arange(numbers.size).reshape(numbers.shape))
    if not (seeds := seeds & (images.depth > 0)).any():
        raise _too_little(0)
    distance = float(np.median(images.depth[seeds]))
    size = box_metres(box, frame.intrinsics, distance)
    support = _support(scene, points[:, seeds], size)
    heights = (1 - dot(points, support)) / (np.linalg.norm(support) + 1e-9)
    tolerance, has_depth = tolerance_at(images.noise, distance, 0), images.depth > 0
    is_raised = has_depth & (heights > tolerance) & (np.abs(images.depth - distance) < size)
    is_solid = is_raised & (images.depth - images.clear < 0.025 * images.depth)

    # The network may split a thing, or miss a part that clearly stands out.
    missed = is_solid & (numbers == 0) & (heights > 3 * tolerance)
    if masked.any():
        missed = cv2.morphologyEx(missed.view(np.uint8), cv2.MORPH_OPEN, FRINGE).view(bool)
    parts = _touching(is_solid & (missed | (numbers > 0)), seeds)
    if not (stands_apart and support.any()) or parts.sum() > parts[3:-3, 3:-3].sum():
        parts = _touching(is_solid & (masked | (missed & inside)), seeds)
    is_own |= np.bincount(numbers[parts], minlength=256) > 0.3 * areas
    mask = (parts & missed) | (is_own[numbers] & (numbers > 0) & (is_raised | ~has_depth))
    if (count := np.count_nonzero(mask & is_raised)) < MIN_PIXELS:
        raise _too_little(count)
    return _in_frame(scene, mask), support


def _too_little(count: int) -> BadFrame:
    return BadFrame(
        f'only {count} pixels of the thing have depth and stand out from its support (the least is '
        f'{MIN_PIXELS}); come nearer, or show a side that is less flat, dark or shiny'
    )


def _support(scene: Scene, points: np.ndarray, size: float) -> np.ndarray:
    """The largest plane around the box that these points are just in front of."""
    for patch, (reach, _) in zip(scene.patches, scene.planes, strict=True):
        if reach == math.inf and -0.02 < np.quantile(patch.heights(points), 0.05) < size:
            return -patch.normal.astype(float) / patch.offset
    return np.zeros(3)


def _touching(pixels: np.ndarray, seeds: np.ndarray) -> np.ndarray:
    """The connected pieces that have a fair share of the seeds."""
    count, pieces = cv2.connectedComponents(pixels.view(np.uint8), connectivity=4)
    return pixels & (np.bincount(pieces[seeds], minlength=count) > 0.03 * seeds.sum())[pieces]


def _in_frame(scene: Scene, mask: np.ndarray) -> np.ndarray:
    whole, window = np.zeros(scene.frame.size[::-1], bool), scene.window.slices
    slopes = undistorted(scene.intrinsics, np.mgrid[window].reshape(2, -1).T[:, ::-1].astype(float))
    found = mask.take(scene.pixels_of(np.insert(slopes.T, 2, 1, axis=0)))
    whole[window] = found.reshape(whole[window].shape)
    return whole


def scene_of(frame: Frame, mask: np.ndarray) -> Scene:
    assert frame.intrinsics
    box = Box(*cv2.boundingRect(mask.view(np.uint8)))
    scene = Scene.around(frame, frame.intrinsics, frame.has_color, box)
    scene.set_masks(mask.view(np.uint8))
    return scene


def view_of(scene: Scene, support: np.ndarray, pose: RigidTransform) -> ScanView:
    """A camera rounds depth off towards the background, so the rim is kept near the core."""
    images = scene.images
    room = cv2.distanceTransform(images.labels, cv2.DIST_L2, 3)
    is_core = (room > min(RIM, room.max() / 2)) & (images.depth > 0)
    if not is_core.any():
        raise _too_little(0)
    away, nearest = cv2.distanceTransformWithLabels(
        (~is_core).view(np.uint8), cv2.DIST_L2, 3, labelType=cv2.DIST_LABEL_PIXEL
    )
    furthest = images.depth[is_core][nearest - 1] * (1 + 2 * away / images.camera[0])
    depth = np.where(images.labels, np.minimum(images.depth, furthest), images.depth)
    return ScanView(images._replace(depth=depth), support, pose)


def first_view(scene: Scene, support: np.ndarray, turns: int) -> ScanView:
    """It fixes the model's frame: in the middle of what shows, z up, and x to the right."""
    view, up = view_of(scene, support, RigidTransform.of()), PICTURE_UP[turns]
    z = -support / np.linalg.norm(support) if support.any() else up
    x = np.cross((0, 0, 1), up)
    y = np.cross(z, x) if abs(x @ z) < 0.95 else np.cross(z, up)
    y /= np.linalg.norm(y)
    rotation = np.column_stack([np.cross(y, z), y, z])
    return replace(view, pose=RigidTransform(rotation, view.points.mean(axis=1, dtype=float)))


def next_view(
    scene: Scene, support: np.ndarray, target: Target, earlier: Sequence[ScanView]
) -> ScanView:
    """It raises BadFrame unless the view agrees with the model and with each earlier view."""
    last, model = earlier[-1], target.model
    view = view_of(scene, support, last.pose)
    carried = _carried(last, view, model.center)
    search = Search(scene, [target])
    search.in_box([target], {})
    tried = search.tried + fit(scene, target, carried, (4, *FROM_AFAR))

    # Where its look tells no spin, as of a mug whose handle is hidden, it goes on as it has.
    step = earlier[-2:][0].pose.rotation.T @ last.pose.rotation
    expected = carried.rotations[len(carried) // 2] @ step
    tried += fit(scene, target, Poses(expected[None], carried.centers[:1]), (4, *FROM_AFAR))

    def prior(each: PoseHypothesis) -> float:
        return each.logit - TURN_COST * angle_between(each.pose.rotations[0], expected)

    judged = []
    for each in sorted(tried, key=prior, reverse=True)[:CHECKED]:
        rotation = each.pose.rotations[0]
        pose = RigidTransform(rotation, each.center - rotation @ model.center)
        points = replace(view, pose=pose).to_model(view.points)
        offsets, _, nearest = model.offsets(points - model.center[:, None].astype(np.float32))
        is_known = (length(offsets) < 1.5 * each.tolerance) & (nearest < model.seen)
        conflict = _in_empty_space(points, earlier, model.diameter)
        if each.logit > MIN_LOGIT and is_known.mean() > MIN_OVERLAP and conflict < MAX_CONFLICT:
            judged.append((prior(each) - CONFLICT_COST * conflict, pose))
    if not judged:
        raise BadFrame(
            "this view doesn't fit the model so far, and is left out; show the same thing, "
            'turned by at most 45 degrees from a view that was taken'
        )
    return replace(view, pose=max(judged, key=lambda each: each[0])[1])


def _carried(last: ScanView, view: ScanView, center: np.ndarray) -> Poses:
    """The last pose, set down where the thing is now, and spun about what is up."""
    before, up = (
        -each.support / np.linalg.norm(each.support)
        if last.support.any() and view.support.any()
        else PICTURE_UP[0]
        for each in (last, view)
    )
    axis = np.cross(before, up)
    tilt = turns_by(axis[None] * math.acos(min(before @ up, 1)) / (np.linalg.norm(axis) + 1e-9))
    offset = tilt[0] @ (last.pose(center) - last.points.mean(axis=1))
    rotations = turns_by(np.outer(SPINS, up)) @ tilt @ last.pose.rotation
    return Poses(rotations, np.tile(view.points.mean(axis=1) + offset, (len(SPINS), 1)))


def _in_empty_space(points: np.ndarray, views: Sequence[ScanView], diameter: float) -> float:
    """The largest share of the model's points that one of the views has looked through."""
    shares = []
    for view in views:
        pixels, gaps = view.looked_up(points[:, :400])
        nearer = view.images.depth.take(pixels) - view.images.clear.take(pixels)
        is_empty = (gaps - nearer > 2 * view.tolerance(diameter)) & (
            view.images.depth.take(pixels) > 0
        )
        shares.append(is_empty.mean())
    return max(shares)
