"""Pose hypotheses for the object in a box: propose, refine, and keep the best few."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from triathlon_ros.inference.streams import Embed
from triathlon_ros.pose.box_view import SAMPLES, BoxView
from triathlon_ros.pose.features import (
    VETO,
    Cues,
    box_features,
    likeness,
    pose_logit,
    presence_logit,
    rough_logit,
)
from triathlon_ros.pose.hypotheses import SAME_POSE, Poses
from triathlon_ros.pose.proposals import ANCHORS, VoteTable
from triathlon_ros.pose.refinement import refine, slid
from triathlon_ros.pose.rivals import MIN_TURN, Twins, are_tied
from triathlon_ros.pose.verification import Objection, PoseHypothesis, Target, objection_to
from triathlon_ros.tasks.object_model import ObjectModel

GLANCES, SHORTLIST, MAX_TIED = 6, 3, 8
# Merits, and differences between them.
PROMISING, SHORTLIST_MARGIN, CLOSE_CALL = 6.0, 1.5, 3.0


def fit(
    view: BoxView, targets: Sequence[Target], eye: Embed, wanted: str = ''
) -> list[PoseHypothesis]:
    """Different poses of the likeliest targets and the `wanted` one, with the evidence for each."""
    votes = VoteTable.of(view)
    shortlist = _shortlist(view, votes, targets) if len(targets) > 1 else [*targets]
    shortlist += [each for each in targets if each.label == wanted and each not in shortlist]
    return [candidate for target in shortlist for candidate in _search(view, votes, target, eye)]


def _search(view: BoxView, votes: VoteTable, target: Target, eye: Embed) -> list[PoseHypothesis]:
    surface = target.surface

    # Every pose gets a vote, and the winners a few steps of ICP on a few points.
    poses = votes.poses(surface, ANCHORS, each=5)
    poses = _refined(poses, surface, view, 64, (4, 3, 2))
    logits = rough_logit(box_features(poses, surface, view, 64, slack=1.5))

    # The best that differ in shape, and a network's guess, are fitted closely.
    poses = poses[poses.distinct(logits, 14, surface, surface.twins, SAME_POSE / 2)]
    if target.hint is not None:
        poses += _placed(view.to_camera.T @ target.hint, surface, view)
    if target.start is not None:
        poses += target.start.moved(view.to_camera.T)
    poses = _refined(poses, surface, view, 200, (3, 2, 1.5, 1, 1))
    logits = rough_logit(box_features(poses, surface, view, 200))
    poses = poses[poses.distinct(logits, 4, surface, surface.twins, SAME_POSE / 2)]

    # Shape can't tell a box from itself turned round, so its twins that look best join in.
    twins = poses[:1].turned(surface.twins)
    logits = pose_logit(box_features(twins, surface, view, 300, slack=1.5))
    poses = twins[twins.distinct(logits, 6, surface, target.alike)] + poses[1:]
    poses = _refined(poses, surface, view, 400, (1.5, 1, 1))

    # Nor can shape pin a pose that is free to slide or spin, so its neighbours join in too.
    best = poses[[pose_logit(box_features(poses, surface, view, 250)).argmax()]]
    poses += slid(best, surface, view.cloud, view.normals, view.tolerance)

    return _weighed(poses, view, target, eye)


def _weighed(poses: Poses, view: BoxView, target: Target, eye: Embed) -> list[PoseHypothesis]:
    surface = target.surface

    # All points have their say. Poses that have come together count once.
    features = box_features(poses, surface, view, SAMPLES) | {'unlike': np.zeros(len(poses))}
    logits = pose_logit(features)
    kept = np.array(poses.distinct(logits, len(poses), surface, target.alike, 1.2 * SAME_POSE))

    # Where it is close, the backbone compares each with the picture.
    close = kept[logits[kept] > logits.max() - CLOSE_CALL][:3]
    if len(close) > 1 and surface.colors.size and presence_logit(features)[kept[0]] > -CLOSE_CALL:
        alike = likeness(poses[close], surface, view, eye)
        features['unlike'][:] = np.ptp(alike)
        features['unlike'][close] = alike.max() - alike

    kept, tied = kept[np.argsort(-pose_logit(features)[kept])], np.zeros(0, int)
    objection = Objection()
    if presence_logit(features)[kept[0]] > -VETO:
        poses, features, kept, tied = _settled(poses, features, kept, view, target)
        objection = objection_to(poses[kept[:1]], surface, view, features['confirmed'][kept[0]])

    odds = np.exp(pose_logit(features) - pose_logit(features).max())
    wavers = {i: waver_of(poses, odds, i, target) for i in kept.tolist()}
    return [
        PoseHypothesis(target, poses[[i]], _column(features, i), waver, objection, i in tied)
        for i, waver in wavers.items()
    ]


def _settled(
    poses: Poses, features: Cues, kept: np.ndarray, view: BoxView, target: Target
) -> tuple[Poses, Cues, np.ndarray, np.ndarray]:
    """The same, once the best has met its rivals; and the indices of any that tie for first.

    A rival that the view rules out is dropped, and one that it can't is as likely as the best.
    """
    surface, twins = target.surface, Twins.of(target.surface, target.alike)
    best, own = poses[kept[:1]], {name: values[kept[:1]] for name, values in features.items()}
    rivals, margins = twins.against(best, surface, target.alike, view)
    for _ in range(2):
        if (margins < 0).any():
            best = _refined(rivals[[int(margins.argmin())]], surface, view, 400, (1, 1))
            own |= box_features(best, surface, view, SAMPLES)
            rivals, margins = twins.against(best, surface, target.alike, view)

    # Its twins stand for the poses that are like them.
    is_open = np.ones(len(poses), bool)
    for index in range(len(rivals)):
        is_open &= poses.apart(rivals[[index]], surface, target.alike) > SAME_POSE
    apart = poses.apart(best, surface, target.alike)
    is_same = (apart < SAME_POSE) & (poses.turns_from(best.rotations[0], target.alike) < MIN_TURN)
    is_open |= is_same
    kept = kept[(is_open & ~is_same)[kept]]
    far = kept[apart[kept] > 2 * SAME_POSE][:3]
    far = far[are_tied(best, poses[far], surface, view)]

    tied = best + rivals[np.flatnonzero(margins <= 0)[:MAX_TIED]] + poses[far]
    places, first = np.cumsum(is_open) - 1 + len(tied), np.arange(len(tied))
    kept = np.append(first, places[kept[~np.isin(kept, far)]])
    features = {
        name: np.append(own[name].repeat(len(tied)), features[name][is_open]) for name in features
    }
    return tied + poses[is_open], features, kept, first if len(tied) > 1 else first[:0]


def _shortlist(view: BoxView, votes: VoteTable, targets: Sequence[Target]) -> list[Target]:
    """By a glance at the likeliest in size and colour, and at the rest if none of those will do."""
    targets, logits = sorted(targets, key=lambda each: strangeness(each.surface, view)), []
    for target in targets:
        logits.append(_glance(view, votes, target))
        if len(logits) >= GLANCES and max(logits) > PROMISING:
            break
    best = np.argsort(logits)[::-1][:SHORTLIST]
    return [targets[i] for i in best if logits[i] > max(logits) - SHORTLIST_MARGIN]


def _glance(view: BoxView, votes: VoteTable, target: Target) -> float:
    """The best logit from a tenth of the search."""
    poses = _refined(votes.poses(target.surface, 5, each=3), target.surface, view, 48, (4, 2))
    return float(rough_logit(box_features(poses, target.surface, view, 48, slack=1.5)).max())


def _refined(
    poses: Poses, surface: ObjectModel, view: BoxView, count: int, slacks: Sequence[float]
) -> Poses:
    tolerances = [slack * view.tolerance for slack in slacks]
    return refine(poses, surface, view.cloud[:, :count], view.normals[:, :count], tolerances)


def _placed(rotation: np.ndarray, surface: ObjectModel, view: BoxView) -> Poses:
    """So that the middle of what it shows meets the middle of the cloud."""
    points, normals = rotation @ surface.planes[:, :400].reshape(2, 3, -1)
    shown = np.average(points, axis=1, weights=(-normals[2]).clip(min=1e-6))
    pose = Poses(rotation[None], (np.median(view.cloud, axis=1) - shown)[None])
    return _refined(pose, surface, view, 200, (6, 5, 4))


def waver_of(poses: Poses, odds: np.ndarray, index: int, target: Target) -> tuple[float, float]:
    def bound(gaps: np.ndarray) -> float:
        order = np.argsort(gaps)
        return float(gaps[order[np.searchsorted(np.cumsum(odds[order]), 0.9 * odds.sum())]])

    shifts = np.linalg.norm(poses.centers - poses.centers[index], axis=1)
    return bound(shifts), bound(poses.turns_from(poses.rotations[index], target.alike))


def _column(features: Cues, index: int) -> dict[str, float]:
    return {name: float(values[index]) for name, values in features.items()}


# What the size of a box and its mean colour say of a surface, before any search.

# A box's longer side, in diameters. A pen may be seen end on, and a box may be loose.
BOX_SIZES = (0.2, 3.0)
# What counts as one step off: in the logarithms of a box's sides, and in `shades_of`.
STEPS = np.array([0.15, 0.15, 0.15, 0.05, 0.05])[:, None]


def suits_box(surface: ObjectModel, view: BoxView) -> bool:
    least, most = (2 * view.reach.max() * depth / surface.diameter for depth in view.depths[::2])
    return bool(most >= BOX_SIZES[0] and least <= BOX_SIZES[1])


def strangeness(surface: ObjectModel, view: BoxView) -> float:
    """Steps from the nearest of the ways that the surface can look."""
    sides = np.log(2 * view.reach * (view.depths[1] + 0.15 * surface.diameter))
    seen = np.append(sides, view.shades.mean(axis=1))[:, None]
    steps = np.abs(seen[: len(surface.aspects)] - surface.aspects) / STEPS[: len(surface.aspects)]
    # A bare one is taken to be a step off in each shade.
    return float(steps.sum(axis=0).min()) + len(STEPS) - len(steps)
