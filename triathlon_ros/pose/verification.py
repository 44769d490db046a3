"""Verify pose hypotheses: what rules one out, the chance that the best is right, and its errors."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from triathlon_ros.frames.transforms import dot, length
from triathlon_ros.pose.box_view import BoxView
from triathlon_ros.pose.features import (
    VETO,
    Weights,
    box_features,
    facing,
    fitted,
    losses,
    pose_logit,
    presence_logit,
    weighed,
)
from triathlon_ros.pose.hypotheses import Poses
from triathlon_ros.pose.refinement import normal_equations, refine
from triathlon_ros.tasks.object_model import ObjectModel, cross, shades_of


@dataclass(frozen=True, eq=False)
class Target:
    label: str
    surface: ObjectModel
    alike: np.ndarray | None  # the turns that give the same pose; None for every turn
    hint: np.ndarray | None = None  # a likely rotation, to the camera's axes
    prior: float = 0.0  # the log odds that a network gives it, against its favourite
    start: Poses | None = None  # a likely pose, in the camera's axes


@dataclass(frozen=True, eq=False)
class PoseHypothesis:
    target: Target
    pose: Poses  # a single one, in the view's axes
    features: dict[str, float]
    waver: tuple[float, float]  # the metres and radians that hold nine tenths of its surface's odds
    objection: Objection  # to its surface's best pose
    is_tied: bool = False  # nothing in view tells it from another


# What rules a model out, however good the other features of its best pose are.

# Over 99% of the right poses in rendered scenes show more than each of these shares:
MIN_MEASURED = 0.5  # of the box's middle, that has depth
MIN_CONFIRMED = 0.33  # of the surface that faces the camera
MIN_FILLED = 0.45  # of the box's width and of its height, that the outline covers
MIN_INSIDE = 0.35  # of the outline's width and of its height, that the box covers
# The size of the copy that competes, and the logit that it gains by explaining all the cloud.
LARGER, EXPLAINED = 1.12, 20
POINTS = 300
# The shares of what is seen of it, by which a thing may run on past the mesh or stop short of it.
# Right poses in rendered scenes show under half of these.
MAX_OVERRUN, MAX_CUT_OFF = 0.012, 0.015
SEAM = 0.05  # a step in `shades_of`
NECK = 0.17  # diameters, of a join that may only be where two round things touch


@dataclass(frozen=True)
class Objection:
    cause: str = ''  # with {} for the label
    odds: float = -math.inf  # the log odds that it holds


def objection_to(pose: Poses, surface: ObjectModel, view: BoxView, confirmed: float) -> Objection:
    if np.mean(view.depth.ravel()[view.out < 0.5] > 0) < MIN_MEASURED:
        return Objection("too little of the box's middle has depth to verify {}", VETO)
    if not _matches_box(pose, surface, view):
        return Objection("the size contradicts {}, whose outline doesn't match the box", VETO)
    if confirmed < MIN_CONFIRMED:
        return Objection('the measured surface contradicts {}, or shows too little of it', VETO)
    return size_objection(pose, surface, view)


def size_objection(pose: Poses, surface: ObjectModel, view: BoxView) -> Objection:
    """The strongest: parts often differ in one side alone."""
    larger = _gain_if_larger(pose, surface, view)
    longer = 2 * VETO * (_overrun(pose, surface, view) / MAX_OVERRUN - 1)
    shorter = 2 * VETO * (_cut_off(pose, surface, view) / MAX_CUT_OFF - 1)
    return max(
        Objection('the size contradicts {}, since a larger one fits as well or better', larger),
        Objection('the size contradicts {}, since the thing goes on where it ends', longer),
        Objection('the size contradicts {}, which would reach into its support', shorter),
        key=lambda each: each.odds,
    )


def _matches_box(pose: Poses, surface: ObjectModel, view: BoxView) -> bool:
    placed = pose.to_view(surface.planes[:3, :POINTS])[:, 0]
    rays = placed[:2] / placed[2].clip(min=1e-3)
    low, high = rays.min(axis=1), rays.max(axis=1)
    shared = np.minimum(high, view.reach) - np.maximum(low, -view.reach)
    return bool(
        np.all(shared >= np.maximum(MIN_FILLED * 2 * view.reach, MIN_INSIDE * (high - low)))
    )


def _gain_if_larger(pose: Poses, surface: ObjectModel, view: BoxView) -> float:
    """A mesh that is too small hides inside the thing, where no empty space speaks against it."""
    cloud, normals = view.cloud[:, :200], view.normals[:, :200]
    gaps = length(surface.offsets(pose.to_surface(cloud))[0])[0]
    touching = cloud[:, gaps <= max(view.tolerance, gaps.min())].mean(axis=1)
    # It grows from where it touches, and also starts from the middle of the box.
    center = touching + LARGER * (pose.centers[0] - touching)
    grown = Poses(pose.rotations.repeat(2, axis=0), np.array([center, center * (0, 0, 1)]))
    larger = surface.scaled(LARGER)
    grown = refine(grown, larger, cloud, normals, view.tolerance * np.array([3, 2, 1.5, 1]))
    own, rival = (
        box_features(pose, surface, view, POINTS),
        box_features(grown, larger, view, POINTS),
    )
    before, after = (
        (pose_logit(features) + EXPLAINED * features['explained']).max()
        for features in (own, rival)
    )
    return float(after - before)


def _overrun(pose: Poses, surface: ObjectModel, view: BoxView) -> float:
    """For each point on the mesh, how many go straight on from it, with no gap, step or seam."""
    offsets = surface.offsets(pose.to_surface(view.cloud))[0][:, 0]
    offsets, gaps = pose.rotations[0] @ offsets, length(offsets) / view.tolerance
    is_level = np.abs(dot(offsets, view.normals)) < 0.3 * length(offsets)
    beyond = np.flatnonzero((gaps > 2) & (gaps < 6) & is_level)
    starts, ways, normals = (each[:, beyond, None] for each in (view.cloud, offsets, view.normals))
    # From each of them to the mesh's edge, and half as far again onto the mesh.
    middle = starts - ways * np.linspace(0, 1.5, 16)
    width = NECK * surface.diameter
    aside = width * cross(ways, normals) / length(ways)
    paths = np.stack([middle, middle + aside, middle - aside], axis=1)
    pixels = view.pixels_of(paths)
    steps = dot(view.points[:, pixels] - paths, normals)
    shades = shades_of(view.color.reshape(-1, 3)[pixels.T])
    # A round side curves away beside the middle path, but is straight along each.
    is_straight = np.abs(steps - steps[..., :1].clip(-width / 2, width / 2)) < view.tolerance
    is_seamless = is_straight & (length(shades - shades[..., :1]) < SEAM)
    ahead, left, right = is_seamless.all(axis=2)
    return float(np.sum(ahead & (left | right)) / max(np.sum(gaps < 1), 1))


def _cut_off(pose: Poses, surface: ObjectModel, view: BoxView) -> float:
    """Of what faces the camera: the share that is under the support, where that is in view."""
    own = surface.planes[:, : 2 * POINTS]
    placed, area = pose.to_view(own[:3])[:, 0], facing(pose, own)[0].clip(min=0)
    measured = view.points[:, view.pixels_of(placed)]
    shows_support = (measured[2] > 0) & (np.abs(view.heights(measured)) < view.tolerance)
    is_under = view.heights(placed) < -2 * view.tolerance
    return float(np.average(shows_support & is_under, weights=area + 1e-6))


# From hypotheses to the chance that the best is right, what speaks against it, and its errors.

# What each feature is about.
ASPECTS = {
    'the measured surface': (
        *('explained', 'confirmed', 'scant', 'missed', 'close'),
        *('seen_through', 'buried', 'overflow', 'sunk'),
    ),
    'the size': ('too_large', 'too_small', 'only_a_part'),
    'the look': ('pattern', 'detail', 'misprint', 'tint', 'shade'),
}


@dataclass(frozen=True, eq=False)
class Verdict:
    ranked: list[PoseHypothesis]  # best first
    chances: np.ndarray  # that each is right. What is left of 1 is the chance that none is.

    @classmethod
    def on(cls, candidates: Sequence[PoseHypothesis], weights: Weights | None = None) -> Verdict:
        """Whether a surface is there at all, and in which pose if it is, are weighed apart."""
        weights = weights or fitted()
        logits = np.array([weighed(each.features, weights['pose']) for each in candidates])
        targets = {each.target for each in candidates}
        groups = [np.flatnonzero([each.target is one for each in candidates]) for one in targets]
        for own in groups:
            best = candidates[own[logits[own].argmax()]]
            odds = presence_logit(best.features, weights) + best.target.prior
            logits[own] += odds - np.logaddexp.reduce(logits[own])
        # An objection lets other surfaces win, and no odds are so good as to outweigh it.
        upheld = np.logaddexp(0, [each.objection.odds for each in candidates])
        logits -= upheld
        chances = np.exp(logits - np.logaddexp.reduce([0, *logits]))
        for own in groups:
            chances[own] /= max(1, chances[own].sum() * math.exp(upheld[own[0]]))
        order = np.argsort(-chances, kind='stable')
        return cls([candidates[index] for index in order], chances[order])

    @property
    def is_tied(self) -> bool:
        """Whether a surface is likely there, in one of several poses that the view can't tell."""
        return self.ranked[0].is_tied and bool(self.chances.sum() > 0.5)

    @property
    def doubt(self) -> str:
        """The main reason why the best may be wrong."""
        best, label = self.ranked[0], self.ranked[0].target.label
        if best.objection.odds > 0 and presence_logit(best.features) > 0:
            return best.objection.cause.format(label)
        is_absent = self.chances[1:].sum() < 1 - self.chances.sum() and not self.is_tied
        if is_absent or len(self.ranked) == 1:
            return f'{_worst_aspect(best)} contradicts {label}'
        rival = self.ranked[1]
        if rival.target is not best.target:
            return f'{label} and {rival.target.label} fit about equally well'
        turn = math.degrees(turn_between(best, rival.pose.rotations[0]))
        shift = 1000 * np.linalg.norm(best.pose.centers - rival.pose.centers)
        return (
            f'two poses of {label}, {turn:.0f} degrees and {shift:.0f} mm apart, '
            'fit about equally well; look from another side, or declare the symmetry'
        )

    def conditions(self, view: BoxView) -> dict[str, float]:
        """What the best one's errors depend on."""
        best = self.ranked[0]
        return {
            'distance': math.log(view.distance),
            'diameter': math.log(best.target.surface.diameter),
            'doubt': math.sqrt(max(1 - self.chances[0], 0)),
            **{name: best.features[name] for name in ('confirmed', 'close')},
            **slack(best.pose, best.target, view),
        }

    def errors(self, view: BoxView) -> tuple[float, float]:
        """Metres at the surface's centre, and radians, that nine in ten stay within."""
        conditions = self.conditions(view)
        shift, turn = (math.exp(weighed(conditions, fitted()[name])) for name in ('shift', 'turn'))
        least_shift, least_turn = self.ranked[0].waver
        return max(shift, least_shift), min(max(turn, least_turn), math.pi)


def slack(pose: Poses, target: Target, view: BoxView) -> dict[str, float]:
    """The logarithms of how freely the measured points let a pose shift, and turn."""
    sums = normal_equations(pose, target.surface, view.cloud, view.normals, view.tolerance)[0]
    loose = np.linalg.inv(sums[:, :6] / np.trace(sums[3:, 3:6]).clip(min=1e-9) + 1e-3 * np.eye(6))
    return {
        'free_to_turn': math.log(np.trace(loose[:3, :3])),
        'free_to_shift': math.log(np.trace(loose[3:, 3:])),
    }


def turn_between(candidate: PoseHypothesis, rotation: np.ndarray) -> float:
    """Radians, allowing for symmetry."""
    return float(candidate.pose.turns_from(rotation, candidate.target.alike)[0])


def _worst_aspect(candidate: PoseHypothesis) -> str:
    lost = losses(candidate.features, fitted())
    aspects = [name for name in ASPECTS if candidate.features['painted'] or name != 'the look']
    return max(aspects, key=lambda aspect: sum(lost[name] for name in ASPECTS[aspect]))
