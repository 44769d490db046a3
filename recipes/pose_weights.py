"""Fit the pose score and the stated errors, on simulated scenes with poor depth and wrong colours.

It writes triathlon_ros/pose/weights.json. The search that it learns from uses the present weights.
"""

from __future__ import annotations

import argparse
import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import cv2
import msgspec
import numpy as np
from numpy.random import Generator, default_rng
from scipy.optimize import minimize
from scipy.special import expit
from tqdm import tqdm

from recipes.pose_scenes import Staged, Thing, staged
from simulation.materials import read_photos
from simulation.sensor import sense_depth
from triathlon_ros import Box, Frame, Toolbox
from triathlon_ros.frames.transforms import length
from triathlon_ros.pose import score
from triathlon_ros.pose.fitting import PoseHypothesis
from triathlon_ros.pose.hypotheses import Poses
from triathlon_ros.pose.scene import Scene
from triathlon_ros.pose.search import Search
from triathlon_ros.pose.target import Target
from triathlon_ros.tabletop.predictor import Tabletop
from triathlon_ros.tasks.object_model import ObjectModel, Symmetry

# More of these speaks for a pose. All others speak against it.
FAVOURABLE = (
    *('confirmed', 'agreeing', 'close', 'relief', 'span', 'raised', 'stepped', 'edge', 'sharp'),
    *('inner', 'inner_sharp', 'pattern', 'detail', 'in_mask', 'of_mask', 'overlap', 'boxed'),
)
KNOTS = 9
# Bounds on a curve's steps. Few simulated things differ only in their texture, as real packages
# do, or only in a side that reaches into the table. Real exposures vary more.
STEPS = {'pattern': (0.3, None), 'detail': (0.3, None), 'sunk': (0.4, None), 'shade': (0, 0.25)}
PENALTY = 1.0  # on each step of a curve. It spreads trust over features that say the same.
# Diameters from the truth: within which a pose is right, and beyond which it is wrong.
RIGHT, WRONG = 0.07, 0.12
MIN_VISIBLE = 0.35
RIVAL = 0.3  # the weight of a wrong pose where a right one was tried too, which will outscore it
# The searches here are mostly for what isn't there, and a robot's mostly for what is. Log odds.
PRIOR = 0.3


def examples(
    scene: Staged, strangers: Sequence[ObjectModel], finder: Toolbox, rng: Generator
) -> Iterator[np.ndarray]:
    """Rows: features, a weight, whether the pose is right, and its shift and turn if it is."""
    tabletop = finder.predictor('tabletop')
    assert isinstance(tabletop, Tabletop)
    own = [_target(each, rng) for each in scene.models]
    absent = [_target(strangers[i], rng) for i in rng.choice(len(strangers), 2)]
    absent += [_lookalike(scene.models[i], rng) for i in rng.permutation(len(own))[:2]]
    for view, intrinsics, things in scene.views:
        depth = sense_depth(
            view.depth, intrinsics.fx, rng, rng.random() ** 0.7, view.ids, view.color
        )
        camera = rng.choice(['color', 'unmasked', 'grey', 'depth'], p=(0.65, 0.15, 0.07, 0.13))
        color = cv2.cvtColor(view.color, cv2.COLOR_RGB2GRAY) if camera == 'grey' else view.color
        frame = Frame(color, depth * np.float32(rng.normal(1, 0.006)), intrinsics)
        whole, searches = Scene(frame, intrinsics, camera != 'depth'), []
        if camera in ('color', 'grey'):
            whole.set_masks(tabletop.numbered(finder.observe(frame)))
        for sought in filter(None, (own, absent[:2], absent[2:])):
            searches.append(Search(whole, sought))
            searches[-1].everywhere(sought)
        for index in rng.permutation(len(things))[:2]:
            thing = things[index]
            box = _loosened(Box(*cv2.boundingRect((view.ids == thing.id).view(np.uint8))), rng)
            if thing.visible > MIN_VISIBLE and (box := box.clipped(*frame.size)).area > 100:
                around = Scene.around(frame, intrinsics, camera != 'depth', box)
                for target in own[thing.model], absent[rng.integers(len(absent))]:
                    searches.append(Search(around, [target]))
                    searches[-1].in_box([target], {})
        for search in searches:
            yield from _rows(search.tried, [(own[each.model], each) for each in things])


def _rows(tried: list[PoseHypothesis], truths: list[tuple[Target, Thing]]) -> Iterator[np.ndarray]:
    verdicts = [
        max(
            [_verdict(each, thing) for target, thing in truths if target is each.target]
            + [(0, 0, 0)]
        )
        for each in tried
    ]
    right = np.reshape(
        [e.center for e, v in zip(tried, verdicts, strict=True) if v[0] == 1], (-1, 3)
    )
    for each, verdict in zip(tried, verdicts, strict=True):
        is_beaten = np.any(length((right - each.center).T) < 0.4 * each.target.model.diameter)
        if verdict[0] != 0.5:
            yield np.array([*each.features, RIVAL if is_beaten and not verdict[0] else 1, *verdict])


def _target(model: ObjectModel, rng: Generator) -> Target:
    """Bare, or in colours as far off as a scan's are under another light and camera."""
    symmetry = getattr(model, 'symmetry', None) or Symmetry()
    if rng.random() < 0.55:
        return Target('', replace(model, colors=model.colors[:0]), symmetry)
    colors = (model.colors / 255) ** rng.uniform(0.7, 1.4)
    colors += (colors.mean(axis=1, keepdims=True) - colors) * rng.uniform(-0.2, 0.4)
    # A scan has its own shading, and a package may have been printed anew in places.
    waves = np.sin(model.points @ rng.normal(0, 6 / model.diameter, (3, 5)) + rng.uniform(0, 7, 5))
    colors *= np.exp(
        rng.normal(0, 0.06, 3) + rng.normal(0, 0.2) + 0.12 * waves[:, :2].sum(1)[:, None]
    )
    colors *= np.exp(
        rng.exponential(0.08) * waves[:, 2:] - rng.exponential(0.2) * model.normals[:, :1] ** 2
    )
    is_reprinted = waves[:, 2:].sum(axis=1) > rng.uniform(0.6, 5)
    colors[is_reprinted] = colors[rng.integers(len(colors))]
    painted = replace(model, colors=(255 * colors).clip(0, 255).astype(np.uint8))
    return Target('', painted, symmetry if model.colors.std(axis=0).max() < 20 else Symmetry())


def _lookalike(model: ObjectModel, rng: Generator) -> Target:
    """The same shape, in another size or other colours."""
    mean = model.colors.mean(axis=0)
    if np.ptp(mean) > 60 and rng.random() < 0.5:
        return Target('', replace(model, colors=np.roll(model.colors, 1, axis=1)), Symmetry())
    return _target(model.scaled(rng.uniform(1.12, 1.35) ** rng.choice((-1, -1, 1))), rng)


def _loosened(box: Box, rng: Generator) -> Box:
    scale = rng.uniform(1, 1.5) if rng.random() < 0.3 else 1
    box = box.resized(scale * box.width, scale * box.height)
    x, y, width, height = rng.normal(0, 0.03, 4) * ((box.width, box.height) * 2)
    return Box(box.x + x, box.y + y, box.width + width, box.height + height)


def _verdict(found: PoseHypothesis, truth: Thing) -> tuple[float, float, float]:
    """1 if it is right, 0 if it is wrong, and 0.5 between; and its errors."""
    target, model = found.target, found.target.model
    true = Poses(truth.rotation[None], (truth.rotation @ model.center + truth.origin)[None])
    shift = float(np.linalg.norm(found.center - true.centers)) / model.diameter
    if shift > 2 * WRONG:
        return 0, 0, 0
    apart = found.pose.apart(true, model, target.alike)[0]
    if apart < RIGHT and truth.visible > MIN_VISIBLE:
        return 1, shift, float(found.pose.turns_from(truth.rotation, target.alike)[0])
    # What only a near-symmetry tells from the truth is for `pose.rivals` to settle.
    offsets, _, nearest = model.offsets(true.to_surface(found.pose.to_view(model.planes[:3, :300])))
    is_twin = np.quantile(length(offsets), 0.9) < 0.04 * model.diameter
    if target.has_colors:
        is_twin &= np.abs(model.colors[nearest[0]] - model.colors[:300].astype(float)).mean() < 22
    return 0.5 * (apart < WRONG or is_twin), 0, 0


def fitted(rows: np.ndarray) -> score.Weights:
    features, (counts, is_right, shifts, turns) = rows[:, :-4], rows[:, -4:].T
    right, columns, all_knots = is_right > 0, [np.ones((len(rows), 1))], []
    for name, values in zip(score.FEATURES, features.T, strict=True):
        # Even steps, or a curve could turn on a difference that only the simulator shows.
        span = np.nanquantile(values[right], (0.003, 0.99)), np.nanquantile(values, (0.1, 0.9))
        all_knots.append(knots := np.linspace(np.min(span), np.max(span), KNOTS).round(3))
        usual = _steps(np.nanmedian(values[right]), knots, name)
        columns += [np.nan_to_num(_steps(values, knots, name) - usual), np.isnan(values)[:, None]]
    design, ends = np.hstack(columns), np.cumsum([1, *map(len, all_knots)])

    def loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        logits, penalty = design @ weights, PENALTY * weights * (np.arange(len(weights)) > 0)
        misfit = counts @ (np.logaddexp(0, logits) - logits * is_right)
        return misfit + penalty @ weights, counts * (
            expit(logits) - is_right
        ) @ design + 2 * penalty

    bounds: list[tuple[float | None, float | None]] = [(None, None)]
    for name in score.FEATURES:
        # To lack evidence is never better than to have the usual.
        bounds += [STEPS.get(name, (0, None))] * (KNOTS - 1) + [(None, 0)]
    weights = minimize(loss, np.zeros(ends[-1]), jac=True, method='L-BFGS-B', bounds=bounds).x
    curves = {}
    for index, (name, knots) in enumerate(zip(score.FEATURES, all_knots, strict=True)):
        *steps, missing = weights[ends[index] : ends[index + 1]].tolist()
        usual = _steps(np.nanmedian(features[right, index]), knots, name)
        logits = (_steps(knots, knots, name) - usual) @ steps
        curves[name] = score.Curve(knots.tolist(), logits.round(2).tolist(), round(missing, 2))
    given = right & (design @ weights > 0)
    errors = (_bound(score.error_terms(features[given]), each[given]) for each in (shifts, turns))
    return score.Weights(round(float(weights[0]) + PRIOR, 2), curves, *errors)


def _steps(values: np.ndarray, knots: np.ndarray, name: str) -> np.ndarray:
    """How far each value is through each interval. Positive weights make that a monotonic curve."""
    shares = ((np.asarray(values)[..., None] - knots[:-1]) / np.diff(knots)).clip(0, 1)
    return shares if name in FAVOURABLE else -shares


def _bound(terms: np.ndarray, errors: np.ndarray) -> list[float]:
    """The weights of a logarithm that nine in ten errors stay below."""
    terms, logarithms = terms[errors > 0], np.log(errors[errors > 0])
    weights = np.linalg.lstsq(terms, logarithms, rcond=None)[0]
    weights[0] += np.quantile(logarithms - terms @ weights, 0.9)
    return weights.round(3).tolist()


def collected(numbers: range, data: Path, cache: Path) -> np.ndarray:
    photos, finder, rows = (
        read_photos(data),
        Toolbox('tabletop', 'cpu', check_depth=False),
        list[np.ndarray](),
    )
    strangers = staged(numbers[-1], photos, cache).models + staged(0, photos, cache).models
    for number in tqdm(numbers[:-1], unit='scene', disable=None):
        scene = staged(number, photos, cache)
        rows += examples(scene, strangers, finder, default_rng(number))
        strangers = [*strangers, *scene.models][-40:]
    return np.array(rows)


def write(weights: score.Weights) -> None:
    """With a line for each curve."""
    score.FILE.write_bytes(msgspec.json.encode(weights).replace(b'},', b'},\n') + b'\n')


def main() -> None:
    parser = argparse.ArgumentParser('python -m recipes.pose_weights', description=__doc__)
    parser.add_argument('cache', type=Path, help='a folder that keeps the rendered scenes')
    parser.add_argument('--scenes', type=int, default=90)
    data = os.environ.get('TRIATHLON_DATA', '../shared/data')
    parser.add_argument('--data', type=Path, default=data, help='for photos to print on things')
    arguments = parser.parse_args()
    arguments.cache.mkdir(parents=True, exist_ok=True)
    rows = collected(range(1, arguments.scenes), arguments.data, arguments.cache)
    write(fitted(rows))
    print(f'{len(rows)} poses, of which {rows[:, -3].mean():.0%} are right')


if __name__ == '__main__':
    main()
