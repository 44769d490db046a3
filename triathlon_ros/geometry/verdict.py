"""From candidates to the chance that the best is right, what speaks against it, and its errors."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from triathlon_ros.geometry.fitting import Candidate, Target
from triathlon_ros.geometry.icp import normal_equations
from triathlon_ros.geometry.poses import Poses
from triathlon_ros.geometry.view import View
from triathlon_ros.geometry.weights import Weights, fitted, losses, presence, weighed

# Which cues speak of what.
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
    ranked: list[Candidate]  # best first
    chances: np.ndarray  # that each is right. What is left of 1 is the chance that none is.

    @classmethod
    def on(cls, candidates: Sequence[Candidate], weights: Weights | None = None) -> Verdict:
        """Whether a surface is there at all, and in which pose if it is, are weighed apart."""
        weights = weights or fitted()
        merits = np.array([weighed(each.cues, weights['pose']) for each in candidates])
        targets = {each.target for each in candidates}
        groups = [np.flatnonzero([each.target is one for each in candidates]) for one in targets]
        for own in groups:
            best = candidates[own[merits[own].argmax()]]
            odds = presence(best.cues, weights) + best.target.prior
            merits[own] += odds - np.logaddexp.reduce(merits[own])
        # An objection lets other surfaces win, and no odds are so good as to outweigh it.
        upheld = np.logaddexp(0, [each.objection.odds for each in candidates])
        merits -= upheld
        chances = np.exp(merits - np.logaddexp.reduce([0, *merits]))
        for own in groups:
            chances[own] /= max(1, chances[own].sum() * math.exp(upheld[own[0]]))
        order = np.argsort(-chances, kind='stable')
        return cls([candidates[index] for index in order], chances[order])

    @property
    def doubt(self) -> str:
        """The main reason why the best may be wrong."""
        best, label = self.ranked[0], self.ranked[0].target.label
        if best.objection.odds > 0 and presence(best.cues) > 0:
            return best.objection.cause.format(label)
        if self.chances[1:].sum() < 1 - self.chances.sum() or len(self.ranked) == 1:
            return f'{_worst_aspect(best)} contradicts {label}'
        rival = self.ranked[1]
        if rival.target is not best.target:
            return f'{label} and {rival.target.label} fit about equally well'
        turn = math.degrees(turn_between(best, rival.pose.rotations[0]))
        shift = 1000 * np.linalg.norm(best.pose.centers - rival.pose.centers)
        return (
            f'two poses of {label}, {turn:.0f} degrees and {shift:.0f} mm apart, '
            'fit about equally well; look from another side'
        )

    def conditions(self, view: View) -> dict[str, float]:
        """What the best one's errors depend on."""
        best = self.ranked[0]
        return {
            'distance': math.log(view.distance),
            'diameter': math.log(best.target.surface.diameter),
            'doubt': math.sqrt(max(1 - self.chances[0], 0)),
            **{name: best.cues[name] for name in ('confirmed', 'close')},
            **slack(best.pose, best.target, view),
        }

    def errors(self, view: View) -> tuple[float, float]:
        """Metres at the surface's centre, and radians, that nine in ten stay within."""
        conditions = self.conditions(view)
        shift, turn = (math.exp(weighed(conditions, fitted()[name])) for name in ('shift', 'turn'))
        least_shift, least_turn = self.ranked[0].waver
        return max(shift, least_shift), min(max(turn, least_turn), math.pi)


def slack(pose: Poses, target: Target, view: View) -> dict[str, float]:
    """The logarithms of how freely the measured points let a pose shift, and turn."""
    sums = normal_equations(pose, target.surface, view.cloud, view.normals, view.tolerance)[0]
    loose = np.linalg.inv(sums[:, :6] / np.trace(sums[3:, 3:6]).clip(min=1e-9) + 1e-3 * np.eye(6))
    return {
        'free_to_turn': math.log(np.trace(loose[:3, :3])),
        'free_to_shift': math.log(np.trace(loose[3:, 3:])),
    }


def turn_between(candidate: Candidate, rotation: np.ndarray) -> float:
    """Radians, allowing for symmetry."""
    return float(candidate.pose.turns_from(rotation, candidate.target.alike)[0])


def _worst_aspect(candidate: Candidate) -> str:
    lost = losses(candidate.cues, fitted())
    aspects = [name for name in ASPECTS if candidate.cues['painted'] or name != 'the look']
    return max(aspects, key=lambda aspect: sum(lost[name] for name in ASPECTS[aspect]))
