"""The one score of a pose, and its stated errors. `python -m recipes.pose_weights` fits both.

The score is logistic: each feature adds to the logit along a monotonic curve of its own.
"""

from __future__ import annotations

import math
from functools import cache
from pathlib import Path

import msgspec
import numpy as np

from triathlon_ros.pose import verification

FILE = Path(__file__).with_name('weights.json')
# `boxed` is the overlap of the outline's box with the one that was asked about.
FEATURES = (*verification.FEATURES, 'boxed')
# What each is about, to tell why a pose was turned down.
ASPECTS = {
    'the measured surface': ('confirmed', 'agreeing', 'close', 'seen_through', 'buried'),
    'the size': ('sunk', 'goes_on', 'overrun', 'unbounded', 'of_mask', 'boxed', 'offset', 'swell'),
    'the outline': ('stepped', 'edge', 'sharp', 'astray', 'bleeds', 'in_mask', 'overlap'),
    'the look': ('pattern', 'detail', 'misprint', 'tint', 'shade', 'inner', 'inner_sharp'),
}
GRAVE = 3.0  # a loss of logit
# No frame shows a camera's calibration: a share of the distance, and radians.
CALIBRATION = 0.008, 0.025


class Curve(msgspec.Struct):
    knots: list[float]
    logits: list[float]  # zero at what is usual for a right pose
    missing: float  # for NaN


class Weights(msgspec.Struct):
    bias: float
    curves: dict[str, Curve]
    shift: list[float]  # of `error_terms`
    turn: list[float]


@cache
def fitted() -> Weights:
    return msgspec.json.decode(FILE.read_bytes(), type=Weights)


def logits_of(features: np.ndarray) -> np.ndarray:
    """That each pose is right, from its row of FEATURES."""
    return fitted().bias + _terms(features).sum(axis=0)


def worst_aspect(features: np.ndarray) -> str:
    terms = dict(zip(FEATURES, _terms(features) * np.isfinite(features), strict=True))
    losses = {
        aspect: -sum(min(terms[name], 0) for name in names) for aspect, names in ASPECTS.items()
    }
    # Another shape fails in every way, so the surface is named first.
    return next(a for a, loss in losses.items() if loss >= min(max(losses.values()), GRAVE))


def error_terms(features: np.ndarray) -> np.ndarray:
    named = dict(zip(FEATURES, np.nan_to_num(features).T, strict=True))
    logarithms = [np.log(named[name] + 0.01) for name in ('coarse', 'span', 'confirmed')]
    others = [named[name] for name in ('close', 'sharp', 'stepped')]
    return np.stack([np.ones_like(others[0]), *logarithms, *others], axis=-1)


def errors_of(features: np.ndarray, diameter: float, distance: float) -> tuple[float, float]:
    """Metres at the model's centre, and radians, that nine in ten right poses stay within."""
    shift, turn = np.exp([error_terms(features) @ each for each in (fitted().shift, fitted().turn)])
    shift = math.hypot(shift * diameter, CALIBRATION[0] * distance)
    return shift, min(math.hypot(turn, CALIBRATION[1]), math.pi)


def _terms(features: np.ndarray) -> np.ndarray:
    curves = [fitted().curves[name] for name in FEATURES]
    terms = [np.interp(x, c.knots, c.logits) for x, c in zip(features.T, curves, strict=True)]
    return np.where(np.isnan(features), [each.missing for each in curves], np.array(terms).T).T
