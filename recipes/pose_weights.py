"""Fit what each feature is worth to a pose, and its stated errors, on rendered scenes.

python -m recipes.pose_weights FILE.json MESHES...

The package's own pose/weights.json chooses among poses during the search, so run it twice
after a change to the features.
"""

from __future__ import annotations

import argparse
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import compress
from pathlib import Path

import msgspec
import numpy as np
from numpy.random import Generator, default_rng
from scipy.optimize import minimize
from scipy.special import logsumexp
from tqdm import trange
from trimesh import creation

from tools.scenes import Shown, cluttered_scene
from triathlon_ros.datasets.meshes import read_models
from triathlon_ros.frames.files import MILLIMETRE
from triathlon_ros.frames.frame import Box, Frame
from triathlon_ros.inference.devices import create_engine
from triathlon_ros.inference.streams import BackboneFeatures, Streams
from triathlon_ros.pose.box_search import fit, suits_box
from triathlon_ros.pose.box_view import BoxView
from triathlon_ros.pose.estimator import alike
from triathlon_ros.pose.features import FAVOURABLE, Weights, weighed
from triathlon_ros.pose.hypotheses import SAME_POSE, Poses
from triathlon_ros.pose.sampling import surface_of
from triathlon_ros.pose.symmetry import symmetry_of
from triathlon_ros.pose.verification import PoseHypothesis, Target, Verdict, turn_between
from triathlon_ros.rendering.mesh import Mesh
from triathlon_ros.rendering.tugboat import painted, tugboat
from triathlon_ros.tasks.backbone import load_backbone

IN_A_SCENE, MIN_VISIBLE, BARE_SHARE = 8, 0.4, 0.3
LOOKALIKE_SHARE = 0.3
# Against large weights: real frames differ from rendered ones, and no one feature may decide.
PENALTY = 1.0
# Above the 90% that is promised, since real meshes and their true poses have errors too.
COVERAGE = 0.97
# The features that refuse alone, and the share of right poses that stay within each one's limit.
LIMITED, WITHIN_LIMIT = ('tint', 'shade', 'seen_through', 'buried', 'too_large', 'scant'), 0.99


@dataclass(frozen=True, eq=False)
class Trial:
    view: BoxView
    candidates: list[PoseHypothesis]
    truth: Poses | None  # None where the mesh is not in the box

    def is_right(self, candidate: PoseHypothesis) -> bool:
        """But for an error of the camera's own, along its ray; no feature can show that."""
        if self.truth is None:
            return False
        target, pose = candidate.target, candidate.pose
        excused = (self.truth.centers - pose.centers).clip(-0.01, 0.01) * (0, 0, self.view.distance)
        moved = Poses(pose.rotations, pose.centers + excused)
        return bool(moved.apart(self.truth, target.surface, target.alike)[0] < SAME_POSE)


def trials(meshes: Sequence[Mesh], scenes: int, seed: int = 0) -> Iterator[Trial]:
    """Each box is asked for its own mesh, and for one that might be taken for it."""
    eye = plain_features()
    targets = {mesh: painted_and_bare(mesh) for mesh in meshes}
    for number in trange(scenes, disable=None):
        rng = default_rng([seed, number])
        chosen = [meshes[index] for index in rng.permutation(len(meshes))[:IN_A_SCENE]]
        frame, shown = cluttered_scene(chosen, rng)
        for each in shown:
            if each.visible < MIN_VISIBLE or not (view := _view(frame, each, rng)):
                continue
            own, is_bare = each.placement.mesh, rng.random() < BARE_SHARE
            odds = np.array([(mesh is not own) * _size_odds(mesh, own) for mesh in meshes])
            other = meshes[rng.choice(len(meshes), p=odds / odds.sum())]
            right, wrong = targets[own][is_bare], targets[other][is_bare]
            if rng.random() < LOOKALIKE_SHARE:
                wrong = _lookalike(right, wrong, rng)
            for target, truth in ((right, _truth(view, right, each)), (wrong, None)):
                if suits_box(target.surface, view):
                    yield Trial(view, fit(view, [target], eye), truth)
        # And a box anywhere, for a mesh that is not in the scene.
        stray = Box(*rng.uniform((0, 0), (480, 320)), *rng.uniform(40, 160, 2))
        absent = [targets[mesh][rng.integers(2)] for mesh in meshes if mesh not in chosen]
        view = BoxView(frame, stray, intrinsics) if (intrinsics := frame.intrinsics) else None
        for index in rng.permutation(len(absent))[:2]:
            if view and not view.is_empty and suits_box(absent[index].surface, view):
                yield Trial(view, fit(view, [absent[index]], eye), None)


def choice_weights(
    choices: list[list[tuple[dict[str, float], bool]]], favourable: Sequence[str] = FAVOURABLE
) -> dict[str, float]:
    """The most likely ones, if each of these picks one of its right candidates, or else none."""
    names, most = [*choices[0][0][0]], max(map(len, choices))
    features = np.zeros((len(choices), most + 1, len(names)))
    exists, is_right = np.zeros((2, len(choices), most + 1), bool)
    for row, choice in enumerate(choices):
        for column, (own, is_right[row, column]) in enumerate(choice, 1):
            features[row, column], exists[row, column] = [own[name] for name in names], True
    middle, spread = features[exists].mean(axis=0), features[exists].std(axis=0) + 1e-6
    scaled = np.dstack([(features - middle) / spread, exists]) * exists[..., None]
    is_right[:, 0] = ~is_right.any(axis=1)
    exists[:, 0] = is_right[:, 0].any()

    def cost(weights: np.ndarray) -> tuple[float, np.ndarray]:
        total, slope = (
            PENALTY * weights[:-1] @ weights[:-1],
            np.append(2 * PENALTY * weights[:-1], 0),
        )
        for sign, among in ((1, exists), (-1, is_right)):
            logits = np.where(among, scaled @ weights, -np.inf)
            sums = logsumexp(logits, axis=1, keepdims=True)
            total += sign * sums.sum()
            slope += sign * np.einsum('tc,tcn->n', np.exp(logits - sums), scaled)
        return total, slope

    # A feature with the wrong sign might suit these scenes, but would mislead in others.
    signs = [(0, None) if name in favourable else (None, 0) for name in names] + [(None, None)]
    best = minimize(cost, np.zeros(len(signs)), jac=True, method='L-BFGS-B', bounds=signs).x
    weights = best[:-1] / spread
    return dict(zip(names, weights, strict=True)) | {'bias': best[-1] - weights @ middle}


def error_weights(conditions: list[dict[str, float]], errors: list[float]) -> dict[str, float]:
    """A linear model of the error's logarithm, raised until it covers enough of them."""
    rows = np.array([[*each.values(), 1] for each in conditions])
    logarithms = np.log(np.array(errors) + 0.3 * np.median(errors))
    weights = np.linalg.lstsq(rows, logarithms, rcond=None)[0]
    weights[-1] += math.log(np.quantile(errors / np.exp(rows @ weights), COVERAGE))
    return dict(zip([*conditions[0], 'bias'], weights, strict=True))


def all_weights(tried: Sequence[Trial]) -> Weights:
    marked = [
        [(each.features, trial.is_right(each)) for each in trial.candidates] for trial in tried
    ]
    is_found = [any(is_right for _, is_right in choice) for choice in marked]
    pose = choice_weights(list(compress(marked, is_found)))
    bests = [
        max((features for features, _ in each), key=lambda c: weighed(c, pose)) for each in marked
    ]
    presence = choice_weights([[pair] for pair in zip(bests, is_found, strict=True)])
    painted = [features for features in compress(bests, is_found) if features['painted']]
    usual = {name: np.median([features[name] for features in painted]) for name in painted[0]}
    limit = {
        name: np.quantile([features[name] for features in painted], WITHIN_LIMIT)
        for name in LIMITED
    }
    weights = {'pose': pose, 'presence': presence, 'usual': usual, 'limit': limit}
    conditions, shifts, turns = [], [], []
    for trial in tried:
        verdict = Verdict.on(trial.candidates, weights)
        best, truth = verdict.ranked[0], trial.truth
        if truth is not None and verdict.chances[0] >= 0.5 and trial.is_right(best):
            conditions.append(verdict.conditions(trial.view))
            shifts.append(float(np.linalg.norm(best.pose.centers - truth.centers)))
            turns.append(turn_between(best, truth.rotations[0]))
    groups = {
        **weights,
        'shift': error_weights(conditions, shifts),
        'turn': error_weights(conditions, turns),
    }
    return {key: {n: round(float(w), 3) for n, w in group.items()} for key, group in groups.items()}


def plain_shapes() -> list[Mesh]:
    """As CAD programs make them, beside the scans that are given."""
    bracket = [creation.box((90, 60, 8)), creation.box((8, 60, 50)).apply_translation((41, 0, 29))]
    shapes = [
        painted(creation.icosphere(3, 34), (200, 220, 60)),
        creation.annulus(22, 38, 30),
        creation.cylinder(30, 45, sections=6),
        bracket[0] + bracket[1],
        tugboat(),
    ]
    return [Mesh(shape, MILLIMETRE) for shape in shapes]


def plain_features() -> BackboneFeatures:
    backbone = load_backbone()
    return BackboneFeatures(Streams(create_engine('cpu', backbone), backbone, 'fp32'))


def painted_and_bare(mesh: Mesh) -> list[Target]:
    surface = surface_of(mesh)
    both = surface, replace(surface, colors=surface.colors[:0])
    return [Target('', each, alike(symmetry_of(each))) for each in both]


def _size_odds(mesh: Mesh, other: Mesh) -> float:
    return math.exp(-2 * abs(math.log(mesh.radius / other.radius)))


def _view(frame: Frame, shown: Shown, rng: Generator) -> BoxView | None:
    """Through a box that is true, a detector's, or loose."""
    box = shown.box if rng.random() < 0.6 else shown.visible_box
    sides = np.array([box.width, box.height])
    moves = rng.uniform(-1, 1, (2, 2)) * rng.choice([0.02, 0.1, 0.15]) * sides
    loose = rng.uniform(1.1, 1.8) if rng.random() < 0.2 else 1
    box = Box(*(moves[0] + (box.x, box.y)), *sides).resized(*(loose * sides + moves[1]))
    box = box.clipped(*frame.size)
    assert frame.intrinsics is not None
    view = BoxView(frame, box, frame.intrinsics) if min(box.width, box.height) > 4 else None
    return None if view is None or view.is_empty else view


def _truth(view: BoxView, target: Target, shown: Shown) -> Poses:
    rotation, back = shown.placement.rotation, view.to_camera.T
    center = rotation @ target.surface.center + shown.placement.translation
    return Poses((back @ rotation)[None], (back @ center)[None])


def _lookalike(target: Target, other: Target, rng: Generator) -> Target:
    """The same shape in the other's colours, or else in another size."""
    surface, donor = target.surface, other.surface
    if surface.colors.size and donor.colors.size and rng.random() < 0.6:
        colors = donor.colors[
            donor.nearest_to(surface.planes[:3] * donor.diameter / surface.diameter)
        ]
        return replace(target, surface=replace(surface, colors=colors))
    scale = rng.uniform(1.2, 1.5) ** rng.choice([-1, 1]).item()
    return replace(target, surface=surface.scaled(scale))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument('out', type=Path, metavar='FILE')
    parser.add_argument('folders', type=Path, nargs='+', metavar='MESHES')
    parser.add_argument('--scenes', type=int, default=300)
    args = parser.parse_args()
    models = {k: v for folder in args.folders for k, v in read_models(folder).models.items()}
    meshes = [each.mesh for each in models.values()] + plain_shapes()
    weights = all_weights(list(trials(meshes, args.scenes)))
    args.out.write_bytes(msgspec.json.format(msgspec.json.encode(weights)) + b'\n')


if __name__ == '__main__':
    main()
