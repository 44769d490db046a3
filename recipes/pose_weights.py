"""Fit the pose score and the stated errors, and write triathlon_ros/pose/weights.json.

It searches the scenes twice: with the present weights to fit the ranking, and then with that.
"""

from __future__ import annotations

import argparse
import os
from collections.abc import Callable, Sequence
from pathlib import Path

import msgspec
import numpy as np
from msgspec.structs import replace
from numpy.random import default_rng
from scipy.optimize import minimize
from scipy.special import expit
from tqdm import tqdm

from recipes.pose_examples import UNSURE, Searched, examples
from recipes.pose_scenes import staged
from simulation.materials import read_photos
from triathlon_ros import Toolbox
from triathlon_ros.pose import score

# More of these speaks for a pose. All others speak against it.
FAVOURABLE = (
    *('confirmed', 'agreeing', 'close', 'relief', 'span', 'raised', 'stepped', 'edge', 'sharp'),
    *('inner', 'inner_sharp', 'pattern', 'detail', 'in_mask', 'of_mask', 'overlap', 'boxed'),
    *('logit', 'company'),
)
KNOTS = 9
# The squared cost of a step in a curve. It spreads trust over features that say the same.
RANKING_PENALTY, WINNER_PENALTY = 6.0, 3.0
BEATEN = 0.2  # the weight of a wrong pose where a right one was tried too, which will outscore it
RIVALS = 3.0  # the weight of ranking those two rightly
# Of a winner's logit. These searches are mostly for what is absent or only alike, and a user's are
# not. It was chosen on the real sets, for the most poses with 3% wrong and 1% of absent ones given.
PRIOR = 0.5
Loss = Callable[[np.ndarray], tuple[float, np.ndarray]]  # of logits, with its gradient


def ranking(searches: Sequence[Searched]) -> score.Additive:
    """A right pose scores over 0, a wrong one under, and at each thing a right one is the best."""
    rows = np.vstack([each.tried for each in searches if each.tried.size])
    numbers = np.repeat(np.arange(len(searches)), [len(each.tried) for each in searches])
    numbers, rows = numbers[rows[:, -1] != UNSURE], rows[rows[:, -1] != UNSURE]
    is_right, groups = rows[:, -1], np.unique(1000 * numbers + rows[:, -2], return_inverse=True)[1]
    has_right = (np.bincount(groups, is_right)[groups] > 0) & (rows[:, -2] >= 0)
    alone = _logistic(is_right, np.where(has_right & (is_right == 0), BEATEN, 1))

    def loss(logits: np.ndarray) -> tuple[float, np.ndarray]:
        odds = np.exp(score.RIVALRY * logits.clip(-40, 40))
        total, right = (np.bincount(groups, e)[groups] + 1e-99 for e in (odds, odds * is_right))
        misranked = np.log(total / right) * has_right / np.bincount(groups)[groups]
        slopes = score.RIVALRY * odds * has_right * (1 / total - is_right / right)
        cost, gradient = alone(logits)
        return cost + RIVALS * misranked.sum(), gradient + RIVALS * slopes

    return _curves(score.FEATURES, rows[:, :-2], is_right > 0, loss, RANKING_PENALTY)


def with_winner(weights: score.Weights, searches: Sequence[Searched]) -> score.Weights:
    rows = np.vstack([each.winners for each in searches if each.winners.size])
    rows = rows[rows[:, -1] != UNSURE]
    features, (shifts, turns, is_right) = rows[:, :-3], rows[:, -3:].T
    loss = _logistic(is_right, np.ones(len(rows)))
    winner = _curves(score.WINNER_FEATURES, features, is_right > 0, loss, WINNER_PENALTY)
    winner = replace(winner, bias=round(winner.bias + PRIOR, 2))
    given = (is_right > 0) & (winner.logits(features) > 0)
    terms = score.error_terms(features[given, : len(score.FEATURES)])
    return score.Weights(
        weights.ranking, winner, *(_bound(terms, e[given]) for e in (shifts, turns))
    )


def _logistic(is_right: np.ndarray, counts: np.ndarray) -> Loss:
    return lambda logits: (
        counts @ (np.logaddexp(0, logits) - logits * is_right),
        counts * (expit(logits) - is_right),
    )


def _curves(
    names: Sequence[str], features: np.ndarray, is_right: np.ndarray, loss: Loss, penalty: float
) -> score.Additive:
    columns, spans, usual = [np.ones((len(features), 1))], [], []
    for name, values in zip(names, features.T, strict=True):
        # Even steps, or a curve could turn on a difference that only the simulator shows.
        ends = np.nanquantile(values[is_right], (0.003, 0.995)), np.nanquantile(values, (0.1, 0.9))
        spans.append(span := (round(float(np.min(ends)), 3), round(float(np.max(ends)), 3)))
        usual.append(_steps(np.nanmedian(values[is_right]), span, name))
        columns += [
            np.nan_to_num(_steps(values, span, name) - usual[-1]),
            np.isnan(values)[:, None],
        ]
    design = np.hstack(columns).astype(np.float32)
    costs = np.append(0, np.repeat([penalty * (name != 'logit') + 0.1 for name in names], KNOTS))

    def cost(weights: np.ndarray) -> tuple[float, np.ndarray]:
        misfit, slopes = loss((design @ weights.astype(np.float32)).astype(float))
        return misfit + costs @ weights**2, slopes.astype(np.float32) @ design + 2 * costs * weights

    # To lack evidence is never better than to have the usual.
    bounds = [(None, None), *([(0, None)] * (KNOTS - 1) + [(None, 0)]) * len(names)]
    bias, *rest = minimize(cost, np.zeros(len(costs)), jac=True, bounds=bounds).x.tolist()
    curves = {}
    for name, span, zero, (*steps, missing) in zip(
        names, spans, usual, np.reshape(rest, (-1, KNOTS)).tolist(), strict=True
    ):
        logits = (_steps(np.linspace(*span, KNOTS), span, name) - zero) @ steps
        curves[name] = score.Curve(span, logits.round(2).tolist(), round(missing, 2))
    return score.Additive(round(bias, 2), curves)


def _steps(values: np.ndarray, span: tuple[float, float], name: str) -> np.ndarray:
    """How far each value is through each interval. Positive weights make that a monotonic curve."""
    knots = np.linspace(*span, KNOTS)
    shares = (np.asarray(values)[..., None] - knots[:-1]) / np.diff(knots)
    beyond = np.append(np.zeros(KNOTS - 2), np.inf)  # The worst interval has no end.
    return shares.clip(-beyond[::-1], 1) if name in FAVOURABLE else -shares.clip(0, 1 + beyond)


def _bound(terms: np.ndarray, errors: np.ndarray) -> list[float]:
    """The weights of a logarithm that nine in ten errors stay below."""
    terms, logarithms = terms[errors > 0], np.log(errors[errors > 0])
    weights = np.linalg.lstsq(terms, logarithms, rcond=None)[0]
    weights[0] += np.quantile(logarithms - terms @ weights, 0.9)
    return weights.round(3).tolist()


def collected(numbers: range, data: Path, cache: Path) -> list[Searched]:
    photos, finder = read_photos(data), Toolbox('tabletop', 'cpu', check_depth=False)
    strangers = [model for n in range(3) for model in staged(n, photos, cache).models]
    searches = list[Searched]()
    for number in tqdm(numbers, unit='scene', disable=None):
        scene = staged(3 + number, photos, cache)
        searches += examples(scene, strangers, finder, default_rng([numbers.stop, number]))
        strangers = [*strangers, *scene.models][-40:]
    return searches


def write(weights: score.Weights) -> None:
    """With a line for each curve."""
    score.FILE.write_bytes(msgspec.json.encode(weights).replace(b'},', b'},\n') + b'\n')
    score.fitted.cache_clear()


def main() -> None:
    parser = argparse.ArgumentParser('python -m recipes.pose_weights', description=__doc__)
    parser.add_argument('cache', type=Path, help='a folder that keeps the rendered scenes')
    parser.add_argument('--scenes', type=int, default=200, help='the ranking takes half of them')
    data = os.environ.get('TRIATHLON_DATA', '../shared/data')
    parser.add_argument('--data', type=Path, default=data, help='for photos to print on things')
    arguments = parser.parse_args()
    arguments.cache.mkdir(parents=True, exist_ok=True)
    places = arguments.data, arguments.cache
    write(
        replace(score.fitted(), ranking=ranking(collected(range(arguments.scenes // 2), *places)))
    )
    write(with_winner(score.fitted(), collected(range(arguments.scenes), *places)))


if __name__ == '__main__':
    main()
