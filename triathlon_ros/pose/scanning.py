"""Scan a thing in: outline it in a new view, and place that view on the model so far."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

import cv2
import numpy as np
from numpy.random import default_rng

from triathlon_ros.errors import BadFrame
from triathlon_ros.frames.frame import Box, Frame
from triathlon_ros.frames.intrinsics import box_metres, undistorted
from triathlon_ros.frames.transforms import RigidTransform, about_axis, angle_between, dot, length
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
SEAM = np.ones((5, 5), np.uint8)  # between two masks of one thing
RIM = 4  # pixels inside an outline, where depth already falls away
SPINS = np.radians(np.arange(-75, 76, 15))  # since the last view, that are tried on its support
# Of a view's points: the least that lie on what is known, and the most in what was empty.
MIN_OVERLAP, MAX_CONFLICT = 0.3, 0.12
MIN_LOGIT = -5.0
# Off a placement's logit, since a view fits best where it passes for an earlier one: for each
# radian from the expected turn; for each diameter from where keypoints put it; for having tipped
# over; and for all of its points in conflict.
TURN_COST, ASTRAY_COST, TIPPED_COST, CONFLICT_COST = 5.0, 60.0, 3.0, 25.0
MAX_TILT, MIN_MOTION, MIN_MATCHES = math.radians(10), math.radians(4), 8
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
    is_near = has_depth & (np.abs(images.depth - distance) < size)
    is_raised = is_near & (heights > tolerance)
    is_solid = is_near & (images.depth - images.clear < 0.025 * images.depth)

    # The network may split a thing, or miss a part that clearly stands out.
    missed = is_solid & (numbers == 0) & is_raised
    if masked.any():
        missed &= heights > 0.01 + 3 * tolerance
        missed = cv2.morphologyEx(missed.view(np.uint8), cv2.MORPH_OPEN, FRINGE).view(bool)
    things = cv2.dilate((missed | (numbers > 0)).view(np.uint8), SEAM).view(bool)
    parts = _touching(is_solid & things, seeds)
    if not (stands_apart and support.any()) or parts.sum() > parts[3:-3, 3:-3].sum():
        parts = _touching(is_solid & (masked | (missed & inside)), seeds)
    is_own |= np.bincount(numbers[parts], minlength=256) > 0.3 * areas
    mask = (parts & missed) | (is_own[numbers] & (numbers > 0) & (is_near | ~has_depth))
    if (count := int((mask & is_raised).sum())) < MIN_PIXELS:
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
    furthest = images.depth[is_core].take(nearest.astype(int) - 1) * (
        1 + 2 * away / images.camera[0]
    )
    depth = np.where(images.labels, np.minimum(images.depth, furthest), images.depth)
    # A mask may take in a patch of what is far behind or before the thing.
    low, high = np.quantile(images.depth[is_core], (0.05, 0.95))
    depth[(images.labels > 0) & (np.abs(depth - (low + high) / 2) > high - low + 0.02 * low)] = 0
    return ScanView(images._replace(depth=depth), support, pose)


def first_view(scene: Scene, support: np.ndarray, turns: int) -> ScanView:
    """It fixes the model's frame: in the middle of what shows, z up, and x to the right."""
    view, up = view_of(scene, support, RigidTransform.of()), PICTURE_UP[turns]
    z = view.up if support.any() else up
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
    guesses = _spun(last, view, model.center)
    # Where its look tells no spin, as of a mug whose handle is hidden, it goes on as it has.
    step = earlier[-2:][0].pose.rotation.T @ last.pose.rotation
    expected = Poses(guesses.rotations[None, len(SPINS) // 2] @ step, guesses.centers[:1])
    if motion := _motion_between(last, view):
        moved = motion.after(last.pose)
        expected = Poses(moved.rotation[None], moved(model.center)[None])
    (search := Search(scene, [target])).in_box([target], {})
    tried = search.tried + fit(scene, target, guesses, (4, *FROM_AFAR))
    # The unseen sides of the model may pull it off what the keypoints show.
    tried += fit(scene, target, expected, FROM_AFAR) + fit(scene, target, expected, ())

    def prior(each: PoseHypothesis) -> float:
        turn = angle_between(each.pose.rotations[0], expected.rotations)
        tilt = _tilt(last, replace(view, pose=_pose_of(each)))
        astray = min(each.pose.apart(expected, model, np.eye(3)[None])[0], 0.25) * bool(motion)
        return (
            each.logit - TURN_COST * turn - ASTRAY_COST * astray - TIPPED_COST * (tilt > MAX_TILT)
        )

    judged = []
    for each in sorted(tried, key=prior, reverse=True)[:CHECKED]:
        placed = _set_down(last, replace(view, pose=_pose_of(each)), model.center, each.tolerance)
        points = placed.to_model(view.points)
        offsets, _, nearest = model.offsets(points - model.center[:, None].astype(np.float32))
        is_known = (length(offsets) < 1.5 * each.tolerance) & (nearest < model.seen)
        conflict = _in_empty_space(points, earlier, model.diameter)
        if each.logit > MIN_LOGIT and is_known.mean() > MIN_OVERLAP and conflict < MAX_CONFLICT:
            judged.append((prior(each) - CONFLICT_COST * conflict, placed))
    if not judged:
        raise BadFrame(
            "this view doesn't fit the model so far; show the same thing, "
            'turned by at most 45 degrees from a view that was taken'
        )
    return max(judged, key=lambda each: each[0])[1]


def _pose_of(fitted: PoseHypothesis) -> RigidTransform:
    rotation = fitted.pose.rotations[0]
    return RigidTransform(rotation, fitted.center - rotation @ fitted.target.model.center)


def _spun(last: ScanView, view: ScanView, center: np.ndarray) -> Poses:
    """The last pose, moved to where the thing is now, and spun about what is up."""
    before, up = (last.up, view.up) if _both_stand(last, view) else PICTURE_UP[[0, 0]]
    tilt = _turn_onto(before, up)
    offset = tilt @ (last.pose(center) - last.points.mean(axis=1))
    rotations = turns_by(np.outer(SPINS, up)) @ tilt @ last.pose.rotation
    return Poses(rotations, np.tile(view.points.mean(axis=1) + offset, (len(SPINS), 1)))


def _motion_between(last: ScanView, view: ScanView) -> RigidTransform | None:
    """That most keypoints share, by RANSAC. If the camera has moved, the table's count too."""
    (before, these), (after, those) = last.keypoints, view.keypoints
    if min(len(before), len(after)) < MIN_MATCHES:
        return None
    matches = cv2.BFMatcher(cv2.NORM_L2, True).match(these, those)
    pairs = np.array([(before[each.queryIdx], after[each.trainIdx]) for each in matches], float)
    limit = (0.003 + view.tolerance(0.1)) ** 2
    rotations, shifts = _kabsch(pairs[default_rng(0).integers(len(pairs), size=(600, 3))])
    errors = np.einsum('hij,nj->hni', rotations, pairs[:, 0]) + shifts[:, None] - pairs[:, 1]
    inliers = np.square(errors).sum(axis=2) < limit
    if (best := inliers[inliers.sum(axis=1).argmax()]).sum() < MIN_MATCHES:
        return None
    motion = RigidTransform(*(each[0] for each in _kabsch(pairs[None, best])))
    # A table that stays as it was tells nothing of a thing that is turned on it.
    return motion if angle_between(motion.rotation, np.eye(3)) > MIN_MOTION else None


def _kabsch(pairs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The rotations and shifts that best take the first points of H x N pairs to the second."""
    means = pairs.mean(axis=1, keepdims=True)
    before, after = (pairs - means).transpose(2, 0, 1, 3)
    left, _, right = np.linalg.svd(np.einsum('hni,hnj->hij', after, before))
    left[..., 2] *= np.linalg.det(left @ right)[:, None]
    return (turns := left @ right), means[:, 0, 1] - np.einsum('hij,hj->hi', turns, means[:, 0, 0])


def _both_stand(last: ScanView, view: ScanView) -> bool:
    return bool(last.support.any() and view.support.any())


def _tilt(last: ScanView, view: ScanView) -> float:
    """Radians by which it has tipped over on its support."""
    if not _both_stand(last, view):
        return 0.0
    return math.acos(np.clip(last.up @ last.pose.rotation @ view.pose.rotation.T @ view.up, -1, 1))


def _set_down(last: ScanView, view: ScanView, center: np.ndarray, tolerance: float) -> ScanView:
    """If it stands as it did, exactly so. A support is measured far better than a thing."""
    if not _both_stand(last, view) or _tilt(last, view) > MAX_TILT:
        return view
    was, now = ((1 - e.support @ e.pose(center)) / np.linalg.norm(e.support) for e in (last, view))
    if abs(was - now) > 3 * tolerance:
        return view
    rotation = view.pose.rotation
    rotation = _turn_onto(rotation @ last.pose.rotation.T @ last.up, view.up) @ rotation
    origin = view.pose(center) + (was - now) * view.up - rotation @ center
    return replace(view, pose=RigidTransform(rotation, origin))


def _turn_onto(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    axis = np.cross(one, other)
    return about_axis(axis, math.atan2(np.linalg.norm(axis), one @ other))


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
