"""Poses that give nearly the same picture, such as a plate whose only hole may be at either end.

Noise favours one of them, and must not be taken for evidence. Only where they differ has a say.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from triathlon_ros.frames.transforms import dot, length
from triathlon_ros.pose.fitting import PoseHypothesis, fit
from triathlon_ros.pose.hypotheses import Poses
from triathlon_ros.pose.overlay import Overlay
from triathlon_ros.pose.target import Resized, Target
from triathlon_ros.scheduler import shared
from triathlon_ros.tasks.object_model import ObjectModel

MIN_TURN = math.radians(25)  # less is an error of one pose, and no other pose
MAX_UNSEEN_TURN = math.radians(50)
MARKS = 400
# Of depth's tolerance: how much nearer a measured point must be to one pose than to the other.
MARGIN = 0.55
# A pose wins by so many votes, if it also has so many times as many.
MIN_LEAD, MIN_RATIO = 8, 3
CLEAR_LOGIT = 1.0
# The share of the points that may differ by a step in RGB between poses that look the same.
MAX_RECOLORED, COLOR_STEP = 0.025, 40


@dataclass(frozen=True, eq=False)
class Twins:
    """A model's near-symmetries, as motions that lay it on itself wherever they can."""

    motions: Poses
    marks: np.ndarray  # where each differs, as `_marks` gives them

    @classmethod
    def of(cls, target: Target) -> Twins:
        if target not in _TWINS:
            model, alike = target.model, target.alike
            twins = Poses(model.twins.astype(float), np.zeros((len(model.twins), 3)))
            twins, overlay = twins[twins.turns_from(np.eye(3), alike) > MIN_TURN], None
            if count := len(twins):
                overlay = Overlay(model.planes, model.diameter)
                twins = twins[twins.distinct(np.zeros(count), count, model, alike, 0.005)]
                twins = overlay.settled(twins, model.planes[:, :300])
            _TWINS[target] = cls(twins, _marks(twins, model, overlay))
        return _TWINS[target]

    def against(self, best: PoseHypothesis) -> tuple[list[PoseHypothesis], np.ndarray]:
        """Those of a pose that colours don't tell from it, and by how much it beats each.

        Zero is a tie.
        """
        if not len(self.motions):
            return [], np.zeros(0)
        moved = self.motions.moved(best.pose.rotations[0])
        poses = Poses(moved.rotations, moved.centers + best.center)
        which = np.flatnonzero(_look_alike(best, poses))
        # Each is fitted as the pose was, or that would win by its fit alone.
        rivals = fit(best.scene, best.target, poses[which], (1.0,))
        is_other = [turn_between(best, each) > MIN_TURN for each in rivals]
        rivals, which = [e for e, o in zip(rivals, is_other, strict=True) if o], which[is_other]
        if not rivals:
            return [], np.zeros(0)
        poses = Poses.joined([each.pose for each in rivals])
        votes = _votes(best, poses, self.marks[:, which])
        margins = votes[0] - votes[1]
        is_clear = (np.abs(margins) >= MIN_LEAD) & (votes.max(0) >= MIN_RATIO * votes.min(0))
        # A slight difference all over gets no votes, but shows in the whole fit.
        leads = np.trunc([(best.logit - each.logit) / CLEAR_LOGIT for each in rivals])
        return rivals, np.where(is_clear, margins * (margins * leads >= 0), leads)

    def unseat(self, tracked: PoseHypothesis) -> bool:
        """Its past settles a tie, unless it could have spun into that unseen."""
        rivals, margins = self.against(tracked)
        is_near = np.array([turn_between(tracked, each) < MAX_UNSEEN_TURN for each in rivals], bool)
        return bool(np.any((margins < 0) | ((margins == 0) & is_near)))


_TWINS: WeakKeyDictionary[Target, Twins] = WeakKeyDictionary()


class SizeCheck(NamedTuple):
    logit: float  # of the pose that was checked
    outsized: float = 0.0  # by which another size fits better
    misscale: float = 0.0  # the share by which all of it may be off, or else depth is


def size_check(best: PoseHypothesis) -> SizeCheck:
    """Against its own shape in other sizes, since a small mesh hides in a large thing."""
    # What shows stays at its depth.
    behind = best.center * (1 - best.position[2] / best.center[2])

    def logit_of(other: Resized) -> float:
        poses = Poses(best.pose.rotations, (best.center + behind * (other.scale.mean() - 1))[None])
        return fit(best.scene, other, poses, (3.5, 2, 1))[0].logit

    leads = np.array(shared(logit_of, others := best.target.resized)) - best.logit
    even = (
        abs(e.scale[0] - 1) for e, lead in zip(others, leads, strict=True) if lead > 0 and e.is_even
    )
    return SizeCheck(best.logit, float(leads.max()), float(min(even, default=0)))


def turn_between(one: PoseHypothesis, other: PoseHypothesis) -> float:
    """Radians, allowing for symmetry."""
    return float(one.pose.turns_from(other.pose.rotations[0], one.target.alike)[0])


def _marks(motions: Poses, model: ObjectModel, overlay: Overlay | None) -> np.ndarray:
    """2 x H x MARKS indices, or -1: of points that only the still surface has, and the moved."""
    marks, least = np.full((2, len(motions), MARKS), -1), 0.75 * model.grid[1].max()
    for index in range(len(motions)):
        for side, move in enumerate((motions[[index]].to_surface, motions[[index]].to_view)):
            moved = move(model.planes[:3])[:, 0]
            off = np.flatnonzero(length(model.offsets(moved)[0]) > least)[:MARKS]
            if overlay and len(off):  # The grid errs at edges, and on a rough scan.
                off = off[overlay.gaps(moved[:, off], 4, reach=1) > least]
            marks[side, index, : len(off)] = off
    return marks


def _votes(best: PoseHypothesis, rivals: Poses, marks: np.ndarray) -> np.ndarray:
    """2 x H: for the pose and for each rival, from the pixels at which they differ."""
    scene, model, tolerance = best.scene, best.target.model, best.tolerance
    pair, margin = (best.pose[np.zeros(len(rivals), int)], rivals), MARGIN * tolerance
    votes, size = np.zeros((2, len(rivals)), int), float(np.linalg.norm(best.plane)) + 1e-9

    def heights(points: np.ndarray) -> np.ndarray:
        return (1 - dot(points, best.plane)) / size

    for side, indices in enumerate(marks):
        own, poses, others = model.planes[:, indices], pair[side], pair[1 - side]
        placed = poses.to_view(own[:3])
        pixels = scene.pixels_of(placed)
        measured = scene.points_at(pixels)
        near, far = (length(model.offsets(e.to_surface(measured))[0]) for e in (poses, others))
        stands = (measured[2] > 0) & (heights(measured) > tolerance)
        is_shown = (dot(own[3:], poses.eyes - own[:3]) > 0) & stands
        is_there = is_shown & (near < margin) & (far > near + margin)
        is_absent = is_shown & (far < margin) & (near > far + margin)
        is_clear = scene.images.clear.take(pixels) - placed[2] > 1.5 * tolerance
        is_absent |= (is_clear & (near > margin)) | (heights(placed) < -1.5 * tolerance)
        votes[[side, 1 - side]] += np.sum(np.array([is_there, is_absent]) & (indices >= 0), axis=2)
    return votes


def _look_alike(best: PoseHypothesis, others: Poses) -> np.ndarray:
    """Whether each has the pose's colours where either is seen."""
    if not (best.target.has_colors and best.scene.images.channels):
        return np.ones(len(others), bool)
    model, seen = best.target.model, best.pixels[:: len(best.pixels) // 300 + 1]
    offset, _, index = model.offsets((best.pose + others).to_surface(best.scene.points_at(seen)))
    distance = length(offset) / best.tolerance
    is_on = np.minimum(distance[1:], distance[0]) < 1
    colors = model.colors.T[:, index].astype(np.float32)
    differs = length(colors[:, 1:] - colors[:, :1]) > COLOR_STEP
    return (differs & is_on).sum(axis=1) <= MAX_RECOLORED * is_on.sum(axis=1)
