"""Poses that give nearly the same picture, such as a plate whose only hole may be at either end.

Noise favours one of them, and must not be taken for evidence. Only where they differ has a say.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from weakref import WeakKeyDictionary

import numpy as np

from triathlon_ros.frames.transforms import dot, length
from triathlon_ros.pose.box_view import BoxView
from triathlon_ros.pose.features_old import box_features, pose_logit
from triathlon_ros.pose.hypotheses import Poses
from triathlon_ros.pose.overlay import Overlay
from triathlon_ros.pose.icp_old import refine
from triathlon_ros.tasks.object_model import ObjectModel

MIN_TURN = math.radians(25)  # less is an error of one pose, and no other pose
MAX_UNSEEN_TURN = math.radians(50)
MARKS = 400
# Of the view's tolerance: how much nearer a measured point must be to one pose than to the other.
MARGIN = 0.55
# A pose wins by so many votes, if it also has so many times as many.
MIN_LEAD, MIN_RATIO = 8, 3
CLEAR_LOGIT = 1.5  # Noise gives about a seventh of this.
# The share of the points that may differ by a step in RGB between poses that look the same.
MAX_RECOLORED, COLOR_STEP = 0.025, 40


@dataclass(frozen=True, eq=False)
class Twins:
    """A surface's near-symmetries, as motions that lay it on itself wherever they can."""

    motions: Poses
    marks: np.ndarray  # where each differs, as `_marks` gives them

    @classmethod
    def of(cls, surface: ObjectModel, alike: np.ndarray | None) -> Twins:
        known = _TWINS.setdefault(surface, {})
        if (key := b'' if alike is None else alike.tobytes()) not in known:
            twins = Poses(surface.twins.astype(float), np.zeros((len(surface.twins), 3)))
            twins, overlay = twins[twins.turns_from(np.eye(3), alike) > MIN_TURN], None
            if count := len(twins):
                overlay = Overlay(surface.planes, surface.diameter)
                twins = twins[twins.distinct(np.zeros(count), count, surface, alike, 0.005)]
                twins = overlay.settled(twins, surface.planes[:, :300])
            known[key] = cls(twins, _marks(twins, surface, overlay))
        return known[key]

    def against(
        self, pose: Poses, surface: ObjectModel, alike: np.ndarray | None, view: BoxView
    ) -> tuple[Poses, np.ndarray]:
        """Those of a pose that colours don't tell from it, and by how much it beats each.

        Zero is a tie.
        """
        moved = self.motions.moved(pose.rotations[0])
        rivals = Poses(moved.rotations, moved.centers + pose.centers)
        which = np.flatnonzero(_look_alike(pose, rivals, surface, view))
        if not len(which):
            return rivals[:0], np.zeros(0)
        # Each is fitted as the pose was, or that would win by its fit alone.
        points = view.cloud[:, :200], view.normals[:, :200]
        rivals = refine(rivals[which], surface, *points, [view.tolerance] * 2)
        is_other = rivals.turns_from(pose.rotations[0], alike) > MIN_TURN
        rivals, which = rivals[is_other], which[is_other]
        votes = _votes(pose, rivals, self.marks[:, which], surface, view)
        margins = votes[0] - votes[1]
        is_clear = (np.abs(margins) >= MIN_LEAD) & (votes.max(0) >= MIN_RATIO * votes.min(0))
        margins *= is_clear
        # A slight difference all over gets no votes, but shows in the whole fit.
        if len(unclear := np.flatnonzero(~is_clear)):
            logits = pose_logit(box_features(pose + rivals[unclear], surface, view, 400))
            margins[unclear] = np.trunc((logits[0] - logits[1:]) / CLEAR_LOGIT)
        return rivals, margins

    def unseat(
        self, pose: Poses, surface: ObjectModel, alike: np.ndarray | None, view: BoxView
    ) -> bool:
        """A tracked pose. Its past settles a tie, unless it could have spun into that unseen."""
        rivals, margins = self.against(pose, surface, alike, view)
        is_near = rivals.turns_from(pose.rotations[0], alike) < MAX_UNSEEN_TURN
        return bool(np.any((margins < 0) | ((margins == 0) & is_near)))


_TWINS: WeakKeyDictionary[ObjectModel, dict[bytes, Twins]] = WeakKeyDictionary()


def are_tied(pose: Poses, others: Poses, surface: ObjectModel, view: BoxView) -> np.ndarray:
    """For any other poses, whether nothing in view speaks for either."""
    motions = Poses(others.rotations, others.centers - pose.centers).moved(pose.rotations[0].T)
    votes = _votes(pose, others, _marks(motions, surface), surface, view)
    return (votes.max(axis=0) < MIN_LEAD) & _look_alike(pose, others, surface, view)


def _marks(motions: Poses, surface: ObjectModel, overlay: Overlay | None = None) -> np.ndarray:
    """2 x H x MARKS indices, or -1: of points that only the still surface has, and the moved."""
    marks, least = np.full((2, len(motions), MARKS), -1), 0.75 * surface.grid[1].max()
    for index in range(len(motions)):
        for side, move in enumerate((motions[[index]].to_surface, motions[[index]].to_view)):
            moved = move(surface.planes[:3])[:, 0]
            off = np.flatnonzero(length(surface.offsets(moved)[0]) > least)[:MARKS]
            if overlay and len(off):  # The grid errs at edges, and on a rough scan.
                off = off[overlay.gaps(moved[:, off], 4, reach=1) > least]
            marks[side, index, : len(off)] = off
    return marks


def _votes(
    pose: Poses, rivals: Poses, marks: np.ndarray, surface: ObjectModel, view: BoxView
) -> np.ndarray:
    """2 x H: for the pose and for each rival, from the pixels at which they differ."""
    pair, margin = (pose[np.zeros(len(rivals), int)], rivals), MARGIN * view.tolerance
    votes = np.zeros((2, len(rivals)), int)
    for side, indices in enumerate(marks):
        own, poses, others = surface.planes[:, indices], pair[side], pair[1 - side]
        placed = poses.to_view(own[:3])
        pixels = view.pixels_of(placed)
        measured = view.points.take(pixels, axis=1)
        near, far = (length(surface.offsets(e.to_surface(measured))[0]) for e in (poses, others))
        is_shown = (dot(own[3:], poses.eyes - own[:3]) > 0) & view.stands[pixels]
        is_there = is_shown & (near < margin) & (far > near + margin)
        is_absent = is_shown & (far < margin) & (near > far + margin)
        is_absent |= (view.clear[pixels] - placed[2] > 1.5 * view.tolerance) & (near > margin)
        is_absent |= view.heights(placed) < -1.5 * view.tolerance
        votes[[side, 1 - side]] += np.sum(np.array([is_there, is_absent]) & (indices >= 0), axis=2)
    return votes


def _look_alike(pose: Poses, others: Poses, surface: ObjectModel, view: BoxView) -> np.ndarray:
    """Whether each has the pose's colours where either is seen."""
    if not surface.colors.size:
        return np.ones(len(others), bool)
    offset, _, index = surface.offsets((pose + others).to_surface(view.cloud[:, :500]))
    distance = length(offset) / view.tolerance
    is_on = np.minimum(distance[1:], distance[0]) < 1
    colors = surface.colors.T[:, index].astype(np.float32)
    differs = length(colors[:, 1:] - colors[:, :1]) > COLOR_STEP
    return (differs & is_on).sum(axis=1) <= MAX_RECOLORED * is_on.sum(axis=1)
