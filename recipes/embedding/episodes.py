"""Teach some labels of a collection, ask about all, and fit what each cue is worth."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.random import Generator
from scipy.optimize import minimize

from triathlon_ros.evaluation.scores import calibration_error, percent
from triathlon_ros.fewshot.gallery import Gallery, scores_of
from triathlon_ros.tasks.examples import CUES, LEAST_SCORE, METRES, SIZES, Weights

QUESTIONS, WITHOUT_DEPTH, WITHOUT_SUPPORT = 40, 0.3, 0.2
# The share of questions that are about a taught label. Of a few things, most that are seen are
# others. A task of kinds is mostly asked about its kinds.
TAUGHT_SHARES = {'thing': (0.25, 0.7), 'kind': (0.6, 0.8)}
OTHER_SIZE_SHARE, OTHER_SIZES = 0.08, (1.5, 3)
PENALTY = 2e-5
FOR = ('nearest', 'mean', 'scarcity', 'has')
AGAINST = ('behind', 'new_hue', 'lost_hue', 'other', 'unusual', 'over', 'under')


@dataclass(frozen=True, eq=False)
class Collection:
    """Labelled views. Those of one group are too alike to teach with one and ask about another."""

    examples: np.ndarray
    queries: np.ndarray
    labels: np.ndarray
    groups: np.ndarray
    way: str  # 'thing' if a label is one thing or room, and 'kind' if it is a kind of them

    def only(self, chosen: np.ndarray) -> Collection:
        rows = {name: each[chosen] for name, each in vars(self).items() if name != 'way'}
        return Collection(**rows, way=self.way)


@dataclass(frozen=True, eq=False)
class Episode:
    gallery: Gallery
    queries: np.ndarray
    truth: np.ndarray  # the number of each one's label, or -1
    way: str


def episode(
    collection: Collection, labels: int, views: int, rng: Generator, is_even: bool = False
) -> Episode:
    """`is_even` asks about each label equally often, however many views it has."""
    names, groups = collection.labels, collection.groups
    taught = rng.permutation(np.unique(names))[:labels]
    is_free, truth, stacks = np.ones(len(names), bool), np.full(len(names), -1), []
    for number, label in enumerate(taught):
        own = rng.permutation(np.flatnonzero(names == label))
        others = own[groups[own] != groups[own[0]]]
        chosen = (others if len(others) else own)[:views]
        is_free[own] = ~np.isin(groups[own], groups[chosen])
        truth[own] = number
        stacks.append(collection.examples[chosen])
    known, unknown = (np.flatnonzero(is_free & each) for each in (truth >= 0, truth < 0))
    share = np.clip(len(taught) / len(np.unique(names)), *TAUGHT_SHARES[collection.way])
    count = round(QUESTIONS * (share if len(unknown) else 1)) if len(known) else 0

    def some(free: np.ndarray, count: int) -> np.ndarray:
        chances = 1 / np.bincount(names[free])[names[free]]
        return rng.choice(free, count, p=chances / chances.sum() if is_even and count else None)

    asked = np.append(some(known, count), some(unknown, QUESTIONS - count))
    queries = collection.queries[asked].astype(np.float32)
    return Episode(Gallery(stacks), queries, truth[asked], collection.way)


def episodes(collection: Collection, count: int, rng: Generator) -> Iterator[Episode]:
    most = 0.75 * len(np.unique(collection.labels))
    views = (1, 2, 3, 3, 5, 5, 10, 20) if collection.way == 'thing' else (5, 10, 20, 40, 40)
    for _ in range(count):
        labels = round(most ** rng.random() ** 0.7)
        is_thing = collection.way == 'thing'
        drawn = episode(collection, labels, rng.choice(views), rng, is_even=is_thing)
        drawn.queries[:, METRES] *= rng.random() > WITHOUT_DEPTH
        drawn.queries[:, SIZES['extent']] *= rng.random() > WITHOUT_SUPPORT
        yield _with_other_sizes(drawn, rng) if is_thing else drawn


def _with_other_sizes(drawn: Episode, rng: Generator) -> Episode:
    """Many things come in a larger or smaller pack, or as a toy. The collections have few."""
    is_twin = (drawn.queries[:, -1] > 0) & (rng.random(QUESTIONS) < OTHER_SIZE_SHARE)
    factors = rng.uniform(*OTHER_SIZES, QUESTIONS) ** rng.choice([-1, 1], QUESTIONS)
    drawn.queries[is_twin, METRES] *= factors[is_twin, None]
    return replace(drawn, truth=np.where(is_twin, -1, drawn.truth))


def fitted_weights(tried: Sequence[Episode]) -> Weights:
    """Those that make the right label, or none, likeliest. No cue may count the wrong way."""
    tables = [
        np.stack(np.broadcast_arrays(*map(each.gallery.cues(each.queries).__getitem__, CUES)), -1)
        for each in tried
    ]
    features = np.concatenate([table.reshape(-1, len(CUES)) for table in tables], dtype=np.float32)
    counts = np.concatenate([[table.shape[1]] * len(table) for table in tables])
    starts, truth = np.cumsum(counts) - counts, np.concatenate([each.truth for each in tried])
    right = (starts + truth)[truth >= 0]
    ways = [*TAUGHT_SHARES]
    own_way = np.concatenate([[each.way] * len(each.truth) for each in tried])[truth >= 0]
    center, scale = features[right].mean(axis=0), features.std(axis=0).clip(min=0.05)
    center[bias := CUES.index('bias')], scale[bias] = 0, 1
    features = np.ascontiguousarray(((features - center) / scale).T)

    def cost(flat: np.ndarray, allowed: np.ndarray | bool) -> tuple[float, np.ndarray]:
        odds = flat.reshape(len(ways), -1).astype(np.float32) @ features
        chances = np.exp(odds.clip(-40, 40))
        totals = 1 + np.add.reduceat(chances.sum(axis=0), starts)
        wanted = chances[:, right] * allowed
        loss = np.log(totals).sum(dtype=float) - np.log(wanted.sum(axis=0)).sum(dtype=float)
        chances /= np.repeat(totals, counts)
        chances[:, right] -= wanted / wanted.sum(axis=0)
        slope = (chances @ features.T).ravel() / len(truth)
        return loss / len(truth) + PENALTY * flat @ flat, slope + 2 * PENALTY * flat

    signs = [
        (0 if name.startswith(FOR) else None, 0 if name.startswith(AGAINST) else None)
        for name in CUES
    ] * len(ways)
    best = np.zeros(len(signs))
    # First a right label must fit in its own way, which sets the two apart; then in either.
    for allowed in (own_way == np.array(ways)[:, None], True):
        best = minimize(cost, best, (allowed,), jac=True, method='L-BFGS-B', bounds=signs).x
    best = best.reshape(len(ways), -1) / scale
    best[:, bias] -= best @ center
    return {
        name: {cue: round(weight, 3) for cue, weight in zip(CUES, row, strict=True) if weight}
        for name, row in zip(ways, best.tolist(), strict=True)
    }


def figures(tried: Sequence[Episode], weights: Weights) -> dict[str, Any]:
    """In percent. `right` is of the taught labels' views, by the best label, refused or not."""
    odds = [each.gallery.logits(each.queries, weights) for each in tried]
    scores = [*map(scores_of, odds)]
    truth = np.concatenate([each.truth for each in tried])
    is_right = np.concatenate([each.argmax(axis=1) for each in odds]) == truth
    best = np.concatenate([each.max(axis=1) for each in scores])
    is_ok, is_taught = best >= LEAST_SCORE, truth >= 0
    shares = {
        'right': is_right[is_taught],
        'named': (is_ok & is_right)[is_taught],
        'ok_right': is_right[is_ok],
        'others_refused': ~is_ok[~is_taught],
    }
    found = {name: percent(each) for name, each in shares.items() if len(each)}
    return found | {'calibration_error': calibration_error(best, is_right)}
