"""From a view to the poses of known surfaces that may be in it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from triathlon_ros.geometry.cues import Cues, cues_of
from triathlon_ros.geometry.icp import refine
from triathlon_ros.geometry.poses import SAME_POSE, Poses
from triathlon_ros.geometry.surface import Surface
from triathlon_ros.geometry.view import View
from triathlon_ros.geometry.voting import ANCHORS, Ballot
from triathlon_ros.geometry.weights import merit, rough_merit

# A box's longer side, in diameters. A pen may be seen end on, and a box may be loose.
BOX_SIZES = (0.2, 3.0)
SHORTLIST = 3


@dataclass(frozen=True, eq=False)
class Target:
    label: str
    surface: Surface
    alike: np.ndarray | None  # the turns that give the same pose; None for every turn
    hint: np.ndarray | None = None  # a likely rotation, to the camera's axes
    prior: float = 0.0  # the log odds that a network gives it, against its favourite


@dataclass(frozen=True, eq=False)
class Candidate:
    target: Target
    pose: Poses  # a single one, in the view's axes
    cues: dict[str, float]


def fit(view: View, targets: Sequence[Target]) -> list[Candidate]:
    """Different poses of the likeliest targets, with the evidence for each."""
    ballot = Ballot(view)
    if len(targets) > SHORTLIST:
        targets = sorted(targets, key=lambda each: -_glance(view, ballot, each))[:SHORTLIST]
    return [candidate for target in targets for candidate in _search(view, ballot, target)]


def _search(view: View, ballot: Ballot, target: Target) -> list[Candidate]:
    surface = target.surface

    # Every pose gets a vote, and the winners a few steps of ICP on a few points.
    poses = ballot.poses(surface, ANCHORS, each=5)
    poses = _refined(poses, surface, view, 64, (4, 3, 2))
    merits = rough_merit(cues_of(poses, surface, view, 64, slack=1.5))

    # The best that differ in shape, and a network's guess, are fitted closely.
    poses = poses[poses.distinct(merits, 14, surface, surface.twins, SAME_POSE / 2)]
    if target.hint is not None:
        poses += _placed(view.to_camera.T @ target.hint, surface, view)
    poses = _refined(poses, surface, view, 200, (3, 2, 1.5, 1, 1))
    merits = rough_merit(cues_of(poses, surface, view, 200))
    poses = poses[poses.distinct(merits, 4, surface, surface.twins, SAME_POSE / 2)]

    # Shape can't tell a box from itself turned round, so its twins that look best join in.
    twins = poses[:1].turned(surface.twins)
    merits = rough_merit(cues_of(twins, surface, view, 200, slack=1.5))
    poses = twins[twins.distinct(merits, 6, surface, target.alike)] + poses[1:]
    poses = _refined(poses, surface, view, 400, (1.5, 1, 1))

    # What is left is weighed on all points. Poses that have come together count once.
    cues = cues_of(poses, surface, view, 600)
    kept = poses.distinct(merit(cues), len(poses), surface, target.alike)
    return [Candidate(target, poses[[i]], _column(cues, i)) for i in kept]


def _glance(view: View, ballot: Ballot, target: Target) -> float:
    """The merit of a tenth of the search."""
    poses = _refined(ballot.poses(target.surface, 6, each=3), target.surface, view, 48, (4, 2))
    return float(rough_merit(cues_of(poses, target.surface, view, 48, slack=1.5)).max())


def suits_box(surface: Surface, view: View) -> bool:
    nearest, furthest = np.quantile(view.cloud[2], (0.1, 0.9)) * view.width / view.distance
    return bool(
        furthest >= BOX_SIZES[0] * surface.diameter and nearest <= BOX_SIZES[1] * surface.diameter
    )


def _refined(
    poses: Poses, surface: Surface, view: View, count: int, slacks: Sequence[float]
) -> Poses:
    tolerances = [slack * view.tolerance for slack in slacks]
    return refine(poses, surface, view.cloud[:, :count], view.normals[:, :count], tolerances)


def _placed(rotation: np.ndarray, surface: Surface, view: View) -> Poses:
    """So that the middle of what it shows meets the middle of the cloud."""
    points, normals = rotation @ surface.planes[:, :400].reshape(2, 3, -1)
    shown = np.average(points, axis=1, weights=(-normals[2]).clip(min=1e-6))
    pose = Poses(rotation[None], (np.median(view.cloud, axis=1) - shown)[None])
    return _refined(pose, surface, view, 200, (6, 5, 4))


def _column(cues: Cues, index: int) -> dict[str, float]:
    return {name: float(values[index]) for name, values in cues.items()}
