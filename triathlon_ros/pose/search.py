"""The pose pipeline: propose, refine, verify, and choose so that each pixel is explained once."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain

import cv2
import numpy as np

from triathlon_ros.pose import proposals
from triathlon_ros.pose.fitting import FROM_AFAR, PoseHypothesis, fit
from triathlon_ros.pose.hypotheses import SAME_POSE, Poses
from triathlon_ros.pose.kernels import Images
from triathlon_ros.pose.rivals import MIN_TURN, SizeCheck, Twins, size_check, turn_between
from triathlon_ros.pose.scene import Scene
from triathlon_ros.pose.score import RIVALRY, fitted, flaw_cost, worst_aspect
from triathlon_ros.pose.target import WAYS, Target
from triathlon_ros.scheduler import shared, unlocked_cached_property

MAX_ROUNDS, MAX_FINDINGS = 4, 100
# A round's effort: the anchors for all models together, and the least and most for one.
ANCHORS, ANCHORS_EACH = 900, (6, 200)
ANCHORS_IN_A_BOX = 100
ANCHOR_SPACING = 0.15  # diameters
TEMPLATES = 6  # that are tried for each mask and model
# The rough poses that a round refines: at most, for one place, and for one model there.
REFINED, AT_A_PLACE, OF_A_MODEL = 200, 12, 4
MIN_ROUGH, ROUGH_MARGIN = 0.8, 0.3  # the least rough score; how far behind the best at its place
MASK_SIZES = (0.2, 1.25)  # a mask's length, in diameters
MIN_SPAN = 14  # pixels across a model
MIN_PIXELS = 30  # in a box, that stand out from the ground
GROUND = 2.0  # diameters: a longer plane is no side of the thing, unless a mask says so
PLAUSIBLE = -3.0  # the logit from which a pose is worth more work, and a word
MAX_SHARED = 0.4  # of its pixels, that a thing may have in common with another
MAX_TIED = 8
BATCH = 4  # poses that a thread fits at once
TWINS = (3, 7)  # that are refined, of a bare model and of one with colours
LUCK = 0.3  # a lead that is no more than a tie
RIVAL = 3.0  # the logit by which a pose may trail, and still take some of the chance
OTHER_SIZE = 1.0  # the lead from which another size is named as the cause

Proposals = Mapping[Target, Poses]


@dataclass(frozen=True, eq=False)
class Finding:
    """The different explanations of one thing."""

    ranked: list[PoseHypothesis]  # best first
    sizes: SizeCheck  # of the best
    # Of a whole frame. One of several that fit a model well is likelier than one of many strangers.
    company: float = math.nan  # the best logit of its model's other findings
    strangers: float = math.nan  # the logarithm of the masks that no model fits well

    @unlocked_cached_property
    def features(self) -> np.ndarray:
        """`score.WINNER_FEATURES`."""
        more = self.best.logit, self.sizes.outsized, self.company, self.strangers
        return np.append(self.best.features, more)

    @unlocked_cached_property
    def logit(self) -> float:
        """That one of them is right."""
        return float(fitted().winner.logits(self.features)) - flaw_cost(self.best.features)

    @unlocked_cached_property
    def chances(self) -> np.ndarray:
        """That each is right."""
        logits = np.array([each.logit for each in self.ranked])
        odds = np.exp(RIVALRY * (logits - logits[0] + LUCK).clip(max=0))
        return odds / odds.sum() * np.exp(-np.logaddexp(0, -self.logit))

    @property
    def best(self) -> PoseHypothesis:
        return self.ranked[0]

    @property
    def doubt(self) -> str:
        """The main reason why the best may be wrong."""
        best, label = self.best, self.best.target.label
        if self.sizes.outsized > OTHER_SIZE:
            return f'the size contradicts {label}, since a larger or smaller one fits better'
        if self.chances[1:].sum() <= 1 - self.chances.sum() or len(self.ranked) == 1:
            return f'{worst_aspect(best.features)} contradicts {label}'
        if (rival := self.ranked[1]).target is not best.target:
            return f'{label} and {rival.target.label} fit about equally well'
        turn, shift = turn_between(best, rival), 1000 * math.dist(best.center, rival.center)
        return (
            f'two poses of {label}, {math.degrees(turn):.0f} degrees and {shift:.0f} mm apart, '
            'fit about equally well; look from another side, or declare the symmetry'
        )


class Search:
    """`targets` are all that a thing might be, though only some may be sought."""

    def __init__(self, scene: Scene, targets: Sequence[Target]) -> None:
        self._scene, self._targets = scene, targets
        self._is_free = scene.images.depth > 0
        self._open: dict[int, np.ndarray] = {}
        self.tried: list[PoseHypothesis] = []

    def everywhere(self, sought: Sequence[Target]) -> list[Finding]:
        """Each thing that plausibly is one of these."""
        # A network may split a thing or miss it, so depth's own pieces serve as masks too.
        findings, pieces = list[Finding](), self._scene.with_masks(self._pieces(sought))
        has_masks = len(self._scene.images.samples) > 1
        maskings = [self._scene.images, pieces] if has_masks else [pieces]
        for number in range(MAX_ROUNDS):
            rough = self._propose(sought, maskings, None, number)
            hypotheses = self._fit(rough)
            found = self._choose(hypotheses, sought)
            findings += found
            # Where there are several of a kind, those that are explained make room for more.
            sure = [each.best.target for each in found if each.logit > 0]
            sought = [each for each in sought if sure.count(each) > (number == 0)]
            if not sought or len(findings) >= MAX_FINDINGS:
                break
        return _in_context(findings, maskings[0])

    def in_box(
        self, sought: Sequence[Target], guesses: Mapping[Target, np.ndarray]
    ) -> Finding | None:
        """The thing in the scene's box. `guesses` are likely rotations."""
        scene = self._scene
        inside = scene.inside_box & self._is_open(sought[0])
        if np.count_nonzero(inside) < MIN_PIXELS:
            return None
        images = scene.images if len(scene.images.samples) > 1 else scene.with_masks(inside)
        hypotheses = self._fit(self._propose(sought, [images], inside))
        middle = np.median(scene.points_at(np.flatnonzero(inside)), axis=1)
        for target, rotation in guesses.items():
            hypotheses += fit(scene, target, _placed(rotation, target, middle), (5, 4, *FROM_AFAR))
        if not hypotheses:
            return None
        return self._settle(max(hypotheses, key=_logit), hypotheses, sought)

    def _propose(
        self,
        sought: Sequence[Target],
        maskings: list[Images],
        region: np.ndarray | None,
        number: int = 0,
        least: float = MIN_ROUGH,
    ) -> Proposals:
        """From masks in the first round, and from votes in each. Only the promising are kept."""
        lengths = [_masks_in(images, region) if number == 0 else {} for images in maskings]
        budget = ANCHORS if region is None else ANCHORS_IN_A_BOX
        most = int(np.clip(budget / len(sought), *ANCHORS_EACH))

        def best_of(target: Target) -> tuple[Poses, np.ndarray]:
            is_open, diameter = self._is_open(target), target.model.diameter
            pixels = is_open if region is None else is_open & region
            anchors = self._anchors(target, pixels, most, number)
            batches = [(maskings[0], _from_votes(maskings[0], target, is_open, anchors))]
            for images, masks in zip(maskings, lengths, strict=True):
                fitting = (n for n in masks if MASK_SIZES[0] < masks[n] / diameter < MASK_SIZES[1])
                batches += [(images, _from_mask(images, target, mask)) for mask in fitting]
            poses = Poses.joined([each for _, each in batches])
            scores = np.concatenate([self._rough_scores(i, target, each) for i, each in batches])
            order = np.argsort(-scores, kind='stable')[: max(np.sum(scores > MIN_ROUGH), 1)]
            kept = proposals.distinct(target.tables, *poses.arrays(), order, OF_A_MODEL)
            return poses[kept], scores[kept]

        self._is_open(sought[0])  # Both threads need the planes.
        rough = dict(zip(sought, shared(best_of, sought), strict=True))
        return _shortlist(rough, least, needs_one=bool(self._scene.box) and least <= MIN_ROUGH)

    def _fit(self, rough: Proposals, rounds: Sequence[float] = FROM_AFAR) -> list[PoseHypothesis]:
        batches = [
            (target, poses[first : first + BATCH])
            for target, poses in rough.items()
            for first in range(0, len(poses), BATCH)
        ]
        tried = [*chain(*shared(lambda each: fit(self._scene, *each, rounds), batches))]
        self.tried += tried
        return tried

    def _choose(self, hypotheses: list[PoseHypothesis], sought: Sequence[Target]) -> list[Finding]:
        """Best first, each takes its pixels, and those that wanted them too are its rivals."""
        findings, left = [], sorted(hypotheses, key=_logit, reverse=True)
        # A pose with its texture the wrong way round scores low, until its twins are tried.
        left = [each for each in left if each.logit > PLAUSIBLE * (1 + each.target.has_colors)]
        while left:
            first, *left = left
            if self._is_taken(first):
                continue
            rivals = [each for each in left if _overlap(first, each)]
            finding = self._settle(first, [first, *rivals], sought)
            left = [each for each in left if each not in rivals]
            if finding.best.logit > PLAUSIBLE and not self._is_taken(finding.best):
                findings.append(finding)
                self._is_free.flat[finding.best.pixels] = False
        self._open.clear()
        return findings

    def _settle(
        self,
        first: PoseHypothesis,
        hypotheses: list[PoseHypothesis],
        sought: Sequence[Target],
    ) -> Finding:
        """What a thing is, once the best pose so far has met its twins, and the other models."""
        hypotheses = hypotheses + self._turned(first)
        best = max(hypotheses, key=_logit)
        if best.logit > PLAUSIBLE / 2 or self._scene.box:
            others = self._others(best, sought)
            others += self._turned(max(others, key=_logit)) if others else []
            hypotheses += [e for e in others if e.logit > PLAUSIBLE and _overlap(best, e)]
        best, tied, beaten = max(hypotheses, key=_logit), [], list[PoseHypothesis]()
        if best.logit > PLAUSIBLE:
            twins = Twins.of(best.target)
            beaten, margins = twins.against(best)
            for _ in range(2):
                if (margins < 0).any():
                    (best,) = fit(self._scene, best.target, beaten[margins.argmin()].pose, (1.0,))
                    beaten, margins = twins.against(best)
            # One that the frame can't rule out is as likely as the best.
            tied = [replace(beaten[i], logit=best.logit) for i in np.flatnonzero(margins <= 0)]
        ranked = [best, *tied[:MAX_TIED]]
        for each in sorted(hypotheses, key=_logit, reverse=True):
            if each.logit > best.logit - RIVAL and not any(map(each.repeats, ranked + beaten)):
                ranked.append(each)
        if all(each.target is not first.target for each in ranked):
            ranked.append(first)
        return Finding(
            ranked, size_check(best) if best.logit > PLAUSIBLE else SizeCheck(best.logit)
        )

    def _turned(self, first: PoseHypothesis) -> list[PoseHypothesis]:
        """Shape hardly tells a box from itself turned round, so its likeliest twins join in."""
        target, model = first.target, first.target.model
        twins = first.pose.turned(model.twins.astype(float))
        scores = self._rough_scores(self._scene.images, target, twins)
        scores[twins.turns_from(first.pose.rotations[0], target.alike) < MIN_TURN / 5] = -np.inf
        twins = twins[
            twins.distinct(scores, TWINS[target.has_colors], model, target.alike, SAME_POSE / 3)
        ]
        return self._fit({target: twins}, FROM_AFAR[1:])

    def _others(self, best: PoseHypothesis, sought: Sequence[Target]) -> list[PoseHypothesis]:
        """Of the models that weren't sought, on its pixels: a `label` must add no wrong pose."""
        diameter, region = best.target.model.diameter, np.zeros_like(self._is_free)
        others = [
            e for e in self._targets if e not in sought and 0.7 < e.model.diameter / diameter < 4
        ]
        region.flat[best.pixels] = True
        if not (others and region.any()):
            return []
        images = self._scene.images
        if not images.labels[region].any():
            images = self._scene.with_masks(region)
        least = self._rough_scores(images, best.target, best.pose)[0] - ROUGH_MARGIN / 2
        return self._fit(
            self._propose(others, [images], region, least=max(least, MIN_ROUGH + 0.01))
        )

    def _rough_scores(self, images: Images, target: Target, poses: Poses) -> np.ndarray:
        return proposals.rough_scores(images, target.tables, self._is_open(target), *poses.arrays())

    def _is_open(self, target: Target) -> np.ndarray:
        """The pixels that may show it: those that are not yet explained, nor ground."""
        scene, least = self._scene, GROUND * target.model.diameter
        ground = [is_on for length, is_on in scene.planes if length > least]
        if len(ground) not in self._open:
            is_ground = np.any(ground, axis=0) & (scene.images.labels == 0)
            self._open[len(ground)] = self._is_free & ~is_ground
        return self._open[len(ground)]

    def _anchors(self, target: Target, pixels: np.ndarray, most: int, number: int) -> np.ndarray:
        """Flat indices, spread evenly over the surface in view, and more densely on masks."""
        images, diameter, focal = (
            self._scene.images,
            target.model.diameter,
            self._scene.images.camera[0],
        )
        grid = np.s_[1 + number % 3 :: 3, 1 + number // 2 :: 3]
        depth = images.depth[grid] * pixels[grid]
        rows, columns = np.nonzero((depth > 0) & (depth < diameter * focal / MIN_SPAN))
        rows, columns = 3 * rows + grid[0].start, 3 * columns + grid[1].start
        # Each pixel's share of an anchor. It favours what is near over the walls of a room.
        shares = (
            3 * images.depth[rows, columns].clip(max=1.2) / (focal * ANCHOR_SPACING * diameter)
        ) ** 2
        shares = np.cumsum(shares * np.where(images.labels[rows, columns], 1.5, 0.7))
        if not len(shares):
            return rows
        count = int(min(max(shares[-1], 24), most))
        chosen = np.searchsorted(shares, (np.arange(count) + _jitter(count)) / count * shares[-1])
        return (rows * images.camera[3] + columns)[chosen.clip(max=len(rows) - 1)]

    def _pieces(self, sought: Sequence[Target]) -> np.ndarray:
        """What stands out from the ground, cut at the steps in depth, and numbered."""
        images = self._scene.images
        is_solid = self._is_open(sought[0]) & (images.depth - images.clear < 0.025 * images.depth)
        _, pieces, stats, _ = cv2.connectedComponentsWithStats(
            is_solid.view(np.uint8), connectivity=4
        )
        numbers, largest = np.zeros(len(stats), np.uint8), 1 + np.argsort(-stats[1:, -1])[:40]
        numbers[largest] = 1 + np.arange(len(largest))
        return numbers[pieces]

    def _is_taken(self, hypothesis: PoseHypothesis) -> bool:
        pixels = hypothesis.pixels
        return bool(np.count_nonzero(self._is_free.flat[pixels]) <= (1 - MAX_SHARED) * len(pixels))


def _in_context(findings: list[Finding], images: Images) -> list[Finding]:
    known = {
        int(np.bincount(images.labels.take(each.best.pixels), minlength=1).argmax())
        for each in findings
        if each.best.logit > 0
    }
    strangers, placed = math.log(len(images.samples) - len(known - {0})), []
    for each in findings:
        others = (e.best for e in findings if e is not each and e.best.target is each.best.target)
        company = max(map(_logit, others), default=PLAUSIBLE)
        placed.append(replace(each, company=company, strangers=strangers))
    return placed


def _logit(hypothesis: PoseHypothesis) -> float:
    return hypothesis.logit


def _jitter(count: int) -> np.ndarray:
    return np.arange(count) * 0.618034 % 1


def _masks_in(images: Images, region: np.ndarray | None) -> dict[int, float]:
    """By number, the length in metres of each that reaches into the region."""
    numbers: Iterable[int] = range(1, len(images.samples))
    if region is not None:
        counts = np.bincount(images.labels[region])
        numbers = (np.flatnonzero(counts[1:] > 0.02 * counts.sum()) + 1).tolist()
    samples = ((number, images.samples[number]) for number in numbers)
    return {n: np.ptp(s[:, :2], axis=0).max() * s[0, 2] / images.camera[0] for n, s in samples}


def _from_mask(images: Images, target: Target, mask: int) -> Poses:
    room = np.empty((TEMPLATES, 3, 3)), np.empty((TEMPLATES, 3))
    return Poses(*room)[
        : proposals.from_mask(images, target.tables, mask, target.templates, WAYS, *room)
    ]


def _from_votes(images: Images, target: Target, is_open: np.ndarray, anchors: np.ndarray) -> Poses:
    room = np.empty((2 * len(anchors), 3, 3)), np.empty((2 * len(anchors), 3))
    if len(anchors):
        proposals.from_votes(images, target.tables, *target.voting, is_open, anchors, *room)
    return Poses(*room)


def _shortlist(
    rough: Mapping[Target, tuple[Poses, np.ndarray]], least: float, needs_one: bool
) -> Proposals:
    """The best of all models, but only a few for each place."""
    ranked = [(s, t, i) for t, (_, scores) in rough.items() for i, s in enumerate(scores.tolist())]
    kept, places, count = defaultdict(list), np.empty((REFINED, 4)), 0
    for score, target, index in sorted(ranked, key=lambda each: -each[0]):
        if count == REFINED or (score < least and (count or not needs_one)):
            break
        center = rough[target][0].centers[index]
        gaps = np.square(places[:count, :3] - center).sum(axis=1)
        better = places[:count, 3][gaps < (0.25 * target.model.diameter) ** 2]
        if not len(better) or (len(better) < AT_A_PLACE and score > better[0] - ROUGH_MARGIN):
            kept[target].append(index)
            places[count], count = (*center, score), count + 1
    return {target: rough[target][0][indices] for target, indices in kept.items()}


def _overlap(first: PoseHypothesis, second: PoseHypothesis) -> bool:
    """Whether they are of one thing."""
    reach = (first.target.model.diameter + second.target.model.diameter) / 2
    if math.dist(first.center, second.center) > reach or not len(first.pixels):
        return False
    some = second.pixels[::8]
    shared = (
        first.pixels[np.searchsorted(first.pixels, some).clip(max=len(first.pixels) - 1)] == some
    )
    return bool(8 * shared.sum() > MAX_SHARED * min(len(first.pixels), len(second.pixels)))


def _placed(rotation: np.ndarray, target: Target, middle: np.ndarray) -> Poses:
    """So that the middle of what it shows is there."""
    points, normals = rotation @ target.model.planes[:, :400].reshape(2, 3, -1)
    shown = np.average(points, axis=1, weights=(-normals[2]).clip(min=1e-6))
    return Poses(rotation[None], (middle - shown)[None])
