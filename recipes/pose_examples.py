"""What the pose score learns from: searches of simulated scenes, with everything a little wrong."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import cv2
import numpy as np
from numpy.random import Generator
from scipy.spatial import cKDTree

from recipes.pose_scenes import Staged, Thing
from simulation.render import View
from simulation.sensor import sense_depth
from triathlon_ros import Box, Frame, Intrinsics, Toolbox
from triathlon_ros.frames.transforms import length
from triathlon_ros.pose.fitting import PoseHypothesis
from triathlon_ros.pose.hypotheses import Poses
from triathlon_ros.pose.scene import Scene
from triathlon_ros.pose.search import Finding, Search
from triathlon_ros.pose.target import Target
from triathlon_ros.tabletop.predictor import Tabletop
from triathlon_ros.tasks.object_model import ObjectModel, Symmetry

# Diameters from the truth: within which a pose is right, and beyond which it is wrong.
RIGHT, WRONG = 0.08, 0.12
MIN_VISIBLE = 0.35
UNSURE = 0.5  # the verdict between those, which teaches nothing
Truths = list[tuple[Target, Thing]]


@dataclass(frozen=True)
class Searched:
    """Each row ends in a verdict: 1 for right, and 0 for wrong."""

    tried: np.ndarray  # `score.FEATURES`, and the number of the thing that it lies at, or -1
    winners: np.ndarray  # `score.WINNER_FEATURES`, and its shift and turn if it is right
    kind: str


def examples(
    scene: Staged, strangers: Sequence[ObjectModel], finder: Toolbox, rng: Generator
) -> Iterator[Searched]:
    tabletop = finder.predictor('tabletop')
    assert isinstance(tabletop, Tabletop)
    for view, intrinsics, things in scene.views:
        own = [_target(each, rng) for each in scene.models]
        absent = [_target(strangers[i], rng) for i in rng.choice(len(strangers), 3)]
        alike = [_target(each, rng) for each in scene.variants if rng.random() < 0.6]
        alike = alike or [_lookalike(scene.models[i], rng) for i in rng.permutation(len(own))[:1]]
        truths = [(own[each.model], each) for each in things]
        camera = rng.choice(['color', 'unmasked', 'grey', 'depth'], p=(0.72, 0.12, 0.06, 0.1))
        frame = _photographed(view, intrinsics, camera == 'grey', rng)
        whole, numbers = Scene(frame, intrinsics, camera != 'depth'), None
        if camera in ('color', 'grey'):
            whole.set_masks(numbers := tabletop.numbered(finder.observe(frame)))
        for kind, sought in (
            (scene.kind, own + absent[:1]),
            ('absent', absent[1:]),
            ('alike', alike),
        ):
            if sought:
                search = Search(whole, sought)
                yield _judged(search, search.everywhere(sought), truths, kind)
        for index in rng.permutation(len(things))[:2]:
            thing = things[index]
            box = _loosened(Box(*cv2.boundingRect((view.ids == thing.id).view(np.uint8))), rng)
            if thing.visible > MIN_VISIBLE and (box := box.clipped(*frame.size)).area > 100:
                around = Scene.around(frame, intrinsics, camera != 'depth', box)
                if numbers is not None and rng.random() < 0.4:
                    around.set_masks(numbers)
                others = alike if rng.random() < 0.3 else absent
                other = others[rng.integers(len(others))]
                for kind, target in ('box', own[thing.model]), ('absent box', other):
                    finding = (search := Search(around, [target])).in_box([target], {})
                    yield _judged(search, [finding] if finding else [], [truths[index]], kind)


def _photographed(view: View, intrinsics: Intrinsics, is_grey: bool, rng: Generator) -> Frame:
    depth = sense_depth(view.depth, intrinsics.fx, rng, rng.random() ** 0.8, view.ids, view.color)
    color = cv2.convertScaleAbs(view.color, alpha=1 + rng.exponential(0.5) * (rng.random() < 0.4))
    color = cv2.GaussianBlur(color, (5, 5), 0.3 + 1.2 * rng.random() ** 2)
    color = cv2.cvtColor(color, cv2.COLOR_RGB2GRAY) if is_grey else color
    return Frame(color, depth * np.float32(rng.normal(1, 0.008)), intrinsics)


def _judged(search: Search, findings: list[Finding], truths: Truths, kind: str) -> Searched:
    tried, winners = [], []
    for each in search.tried:
        gaps = [
            length(each.center - _pose(*truth).centers[0]) / truth[0].model.diameter
            for truth in truths
        ]
        place = np.argmin(gaps) if min(gaps, default=1) < 0.45 else -1
        tried.append(
            [*each.features, 0 if each.scene.box and gaps else place, _verdict(each, truths)[0]]
        )
    for finding in findings:
        shares = finding.chances / finding.chances.sum()
        serious = [
            _verdict(e, truths) for e, s in zip(finding.ranked, shares, strict=True) if s > 0.1
        ]
        _, *errors = serious[0] if serious else (0, 0, 0)
        winners.append([*finding.features, *errors, max(serious, default=[UNSURE])[0]])
    return Searched(np.array(tried), np.array(winners), kind)


def _target(model: ObjectModel, rng: Generator) -> Target:
    symmetry = getattr(model, 'symmetry', None) or Symmetry()
    is_bare = not model.colors.size or rng.random() < 0.5
    is_plain = is_bare or model.colors.std(axis=0).max() < 20
    model = replace(model, colors=model.colors[:0] if is_bare else _miscolored(model, rng))
    if rng.random() < 0.6:
        model = _inexact(model, rng)
    return Target('', model, symmetry if is_plain else Symmetry())


def _miscolored(model: ObjectModel, rng: Generator) -> np.ndarray:
    """As far off as a scan's colours are, under another light and camera."""
    slipped = model.points + rng.exponential(0.015) * model.diameter * _waves(model, 4, rng)
    colors = (model.colors[cKDTree(model.points).query(slipped)[1]] / 255) ** rng.uniform(0.7, 1.4)
    colors += (colors.mean(axis=1, keepdims=True) - colors) * rng.uniform(-0.2, 0.4)
    colors *= np.exp(rng.normal(0, 0.06, 3) + rng.normal(0, 0.2))
    colors *= np.exp(rng.exponential(0.08) * _waves(model, 6, rng))
    # A scan keeps the light that it was made in, with its shadows and highlights.
    shading = model.normals @ rng.normal(0, rng.exponential(0.15), 3)
    shading += 0.1 * _waves(model, 6, rng).sum(axis=1)
    shading += rng.exponential(0.05) * _waves(model, 25, rng).sum(axis=1)
    colors *= np.exp(shading)[:, None]
    is_reprinted = _waves(model, 6, rng).sum(axis=1) > rng.uniform(0.6, 5)
    colors[is_reprinted] = colors[rng.integers(len(colors))]
    return (255 * colors).clip(0, 255).astype(np.uint8)


def _waves(model: ObjectModel, radians: float, rng: Generator) -> np.ndarray:
    """Three at each point, which turn by about so much over a diameter."""
    rates = rng.normal(0, radians / model.diameter, (3, 3))
    return np.sin(model.points @ rates + rng.uniform(0, 7, 3))


def _inexact(model: ObjectModel, rng: Generator) -> ObjectModel:
    """A carton is measured with a ruler, and bulges. A scan is warped."""
    sides, error = np.array(model.bounds[1]), rng.uniform(0.005, 0.025) * model.diameter
    model = model.scaled(1 + rng.normal(0, error / sides).clip(-0.1, 0.1).astype(np.float32))
    points = model.points + 0.3 * error * _waves(model, 5, rng)
    return replace(model, points=points.astype(np.float32))


def _lookalike(model: ObjectModel, rng: Generator) -> Target:
    """The same shape, in another size or other colours."""
    if np.ptp(model.colors.mean(axis=0)) > 60 and rng.random() < 0.4:
        return Target('', replace(model, colors=np.roll(model.colors, 1, axis=1)), Symmetry())
    scale = np.full(3, rng.uniform(1.17, 1.4) ** rng.choice((-1, -1, 1)), np.float32)
    if rng.random() < 0.4:
        scale = np.where(np.arange(3) == np.argmax(model.bounds[1]), scale, np.float32(1))
    return _target(model.scaled(scale), rng)


def _loosened(box: Box, rng: Generator) -> Box:
    scale = rng.uniform(1, 1.5) if rng.random() < 0.3 else 1
    box = box.resized(scale * box.width, scale * box.height)
    x, y, width, height = rng.normal(0, 0.03, 4) * ((box.width, box.height) * 2)
    return Box(box.x + x, box.y + y, box.width + width, box.height + height)


def _pose(target: Target, thing: Thing) -> Poses:
    return Poses(thing.rotation[None], (thing.rotation @ target.model.center + thing.origin)[None])


def _verdict(found: PoseHypothesis, truths: Truths) -> tuple[float, float, float]:
    """And its errors, if it is right."""
    own = (_compared(found, thing) for target, thing in truths if target is found.target)
    return max(own, default=(0, 0, 0))


def _compared(found: PoseHypothesis, thing: Thing) -> tuple[float, float, float]:
    target, model, true = found.target, found.target.model, _pose(found.target, thing)
    shift = float(np.linalg.norm(found.center - true.centers)) / model.diameter
    if shift > 2 * WRONG:
        return 0, 0, 0
    apart = found.pose.apart(true, model, target.alike)[0]
    if apart < RIGHT and thing.visible > MIN_VISIBLE:
        return 1, shift, float(found.pose.turns_from(thing.rotation, target.alike)[0])
    # What only a near-symmetry tells from the truth is for `pose.rivals` to settle.
    offsets, _, nearest = model.offsets(true.to_surface(found.pose.to_view(model.planes[:3, :300])))
    is_twin = np.quantile(length(offsets), 0.9) < 0.04 * model.diameter
    if target.has_colors:
        is_twin &= np.abs(model.colors[nearest[0]] - model.colors[:300].astype(float)).mean() < 22
    return UNSURE * (apart < WRONG or is_twin), 0, 0
