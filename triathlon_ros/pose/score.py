"""The score of a pose, and its stated errors. `python -m recipes.pose_weights` fits both.

One model ranks all the poses that are tried. Another then judges the winner: most poses lose to a
better one, and say nothing of how good a right one must be. In both, each feature adds to the
logit along a monotonic curve of its own.
"""

from __future__ import annotations

import math
from functools import cache, cached_property
from pathlib import Path

import msgspec
import numpy as np

from triathlon_ros.pose import verification

FILE = Path(__file__).with_name('weights.json')
# `boxed` is the overlap of the outline's box with the one that was asked about.
FEATURES = (*verification.FEATURES, 'boxed')
# `search.Finding` has the others: its own logit, by how much another size beats that, and context.
WINNER_FEATURES = (*FEATURES, 'logit', 'outsized', 'company', 'strangers')
# What each is about, to tell why a pose was turned down.
ASPECTS = {
    'the measured surface': (
        *('confirmed', 'agreeing', 'close', 'seen_through', 'buried', 'missing', 'extra'),
    ),
    'the size': ('sunk', 'goes_on', 'overrun', 'unbounded', 'of_mask', 'boxed', 'offset', 'swell'),
    'the outline': ('stepped', 'edge', 'sharp', 'astray', 'bleeds', 'in_mask', 'overlap'),
    'the look': ('pattern', 'detail', 'misprint', 'tint', 'shade', 'inner', 'inner_sharp'),
}
GRAVE = 3.0  # a loss of logit
# Rivals share a thing's poor depth and light, so their logits' difference counts so many times.
RIVALRY = 2.0
# Under 3% of right poses have more. The cost refuses a block with two studs too many.
USUAL_FLAW, FLAW_COST = 0.08, 45.0
# No frame shows a camera's calibration: a share of the distance, and radians.
CALIBRATION = 0.008, 0.025


class Curve(msgspec.Struct):
    """Through evenly spaced points. It is level beyond its top, and goes on falling at its foot."""

    span: tuple[float, float]
    logits: list[float]  # zero at what is usual for a right pose
    missing: float  # for NaN


class Additive(msgspec.Struct, dict=True):
    bias: float
    curves: dict[str, Curve]  # in the order of the features

    def logits(self, features: np.ndarray) -> np.ndarray:
        """From rows of features."""
        return self.bias + self.terms(features).sum(axis=-1)

    def terms(self, features: np.ndarray) -> np.ndarray:
        (low, high), logits, missing = self._tables
        last, is_missing = logits.shape[1] - 1, np.isnan(features)
        places = np.where(is_missing, 0, (features - low) / (high - low)) * last
        rows, before = np.arange(len(logits)), places.clip(0, last - 1).astype(int)
        share = places - before
        terms = (1 - share) * logits[rows, before] + share * logits[rows, before + 1]
        return np.where(is_missing, missing, np.minimum(terms, logits.max(axis=1)))

    @cached_property
    def _tables(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        spans, logits, missing = zip(
            *map(msgspec.structs.astuple, self.curves.values()), strict=True
        )
        return np.transpose(spans), np.array(logits), np.array(missing)


class Weights(msgspec.Struct):
    ranking: Additive  # of FEATURES
    winner: Additive  # of WINNER_FEATURES: the odds that it, or one of its rivals, is right
    shift: list[float]  # of `error_terms`
    turn: list[float]


@cache
def fitted() -> Weights:
    return msgspec.json.decode(FILE.read_bytes(), type=Weights)


def worst_aspect(features: np.ndarray) -> str:
    terms = fitted().ranking.terms(features) * np.isfinite(features)
    named = dict(zip(FEATURES, terms.clip(max=0), strict=True))
    losses = {aspect: -sum(named[name] for name in names) for aspect, names in ASPECTS.items()}
    # Another shape fails in every way, so the surface is named first.
    return next(a for a, loss in losses.items() if loss >= min(max(losses.values()), GRAVE))


def flaw_cost(features: np.ndarray) -> float:
    """Off a winner's logit, for a part more or less where depth and the mesh are otherwise exact.

    No sum of curves tells that from ripples, and few simulated frames are good enough to show it.
    """
    named = dict(zip(FEATURES, np.nan_to_num(features).tolist(), strict=True))
    # Beyond its own mask, what is extra may be a neighbour.
    flaw = math.hypot(named['missing'], named['extra'] * named['overlap'] ** 2, 2 * named['sunk'])
    return FLAW_COST * max(flaw * named['close'] ** 4 - USUAL_FLAW, 0)


def error_terms(features: np.ndarray) -> np.ndarray:
    named = dict(zip(FEATURES, np.nan_to_num(features).T, strict=True))
    logarithms = [np.log(named[name] + 0.01) for name in ('coarse', 'confirmed')]
    others = [named[name] for name in ('span', 'close', 'sharp', 'stepped')]
    return np.stack([np.ones_like(others[0]), *logarithms, *others], axis=-1)


def errors_of(features: np.ndarray, diameter: float, distance: float) -> tuple[float, float]:
    """Metres at the model's centre, and radians, that nine in ten right poses stay within."""
    shift, turn = np.exp([error_terms(features) @ each for each in (fitted().shift, fitted().turn)])
    shift = math.hypot(shift * diameter, CALIBRATION[0] * distance)
    return shift, min(math.hypot(turn, CALIBRATION[1]), math.pi)
