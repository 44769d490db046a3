"""Fit what each feature is worth to the search of a whole frame, on rendered scenes.

python -m recipes.search_weights FILE.json MESHES... --without DATA...

`--without` names data sets whose training frames show none of the meshes. The package's own
pose/search_weights.json chooses the leads, so run it twice after a change to the features.
"""

from __future__ import annotations

import argparse
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path

import msgspec
import numpy as np
from numpy.random import default_rng
from tqdm import tqdm

from recipes.pose_weights import (
    BARE_SHARE,
    IN_A_SCENE,
    choice_weights,
    painted_and_bare,
    plain_features,
    plain_shapes,
)
from tools.scenes import cluttered_scene
from triathlon_ros.datasets import read_dataset
from triathlon_ros.datasets.meshes import read_models
from triathlon_ros.frames.frame import Frame, Intrinsics
from triathlon_ros.geometry.layout import Layout
from triathlon_ros.pose import proposals
from triathlon_ros.pose.features import FAVOURABLE_IN_FRAME, Weights, frame_features
from triathlon_ros.pose.frame_search import FrameSearch
from triathlon_ros.pose.hypotheses import Poses
from triathlon_ros.pose.verification import Target
from triathlon_ros.rendering.mesh import Mesh

ABSENT_IN_A_SCENE = 8
REAL_FRAMES = 25  # of each data set
USUAL_FOCAL = 0.82  # widths of a frame that doesn't state its own
# Diameters from the true pose, or from one of the same shape, within which a pose is on the thing.
NEAR = 0.15

Case = tuple[Frame, list[tuple[Target, Poses | None]]]  # with each target's true pose, if any
Marked = dict[str, list[tuple[dict[str, float], bool]]]  # by purpose: features, and whether right


def rendered(targets: dict[Mesh, list[Target]], scenes: int, seed: int = 0) -> Iterator[Case]:
    meshes = [*targets]
    for number in range(scenes):
        rng = default_rng([seed, number])
        shuffled = [meshes[index] for index in rng.permutation(len(meshes))]
        frame, shown = cluttered_scene(shuffled[:IN_A_SCENE], rng)
        asked: list[tuple[Target, Poses | None]] = []
        placements = {each.placement.mesh: each.placement for each in shown}
        for mesh in shuffled[: IN_A_SCENE + ABSENT_IN_A_SCENE]:
            target, truth = targets[mesh][rng.random() < BARE_SHARE], None
            if placed := placements.get(mesh):
                center = placed.rotation @ target.surface.center + placed.translation
                truth = Poses(placed.rotation[None], center[None])
            asked.append((target, truth))
        yield frame, asked


def real(targets: dict[Mesh, list[Target]], folder: Path) -> Iterator[Case]:
    """Rendered scenes lack the clutter of a real room."""
    rng, pairs = default_rng(0), [*targets.values()]
    sources = [*dict.fromkeys(each.source for each in read_dataset(folder, 'detect').train)]
    frames = (sources[index].load() for index in rng.permutation(len(sources)))
    near = (f for f in frames if f.depth is not None and _is_near(f.depth))
    for _, frame in zip(range(REAL_FRAMES), near, strict=False):
        chosen = rng.permutation(len(pairs))[: 2 * ABSENT_IN_A_SCENE]
        intrinsics = frame.intrinsics or Intrinsics(
            *[USUAL_FOCAL * frame.size[0]] * 2, *frame.whole.center
        )
        yield (
            replace(frame, intrinsics=intrinsics),
            [(pairs[index][rng.random() < BARE_SHARE], None) for index in chosen],
        )


def marked(cases: Iterable[Case], with_fits: bool = True) -> Marked:
    """The features of what each stage of the search comes up with."""
    rows: Marked = defaultdict(list)
    eye = plain_features()
    for frame, asked in tqdm(cases, disable=None):
        assert frame.intrinsics is not None
        targets, layout = [target for target, _ in asked], Layout(frame, frame.intrinsics)
        search = FrameSearch(frame, frame.intrinsics, layout, targets, eye)
        frame_view = search.frame_view
        spots = proposals.Spots(frame_view, np.zeros(len(frame_view.faces), bool))
        for target, truth in asked:
            surface, worth = target.surface, spots.worth(target.surface)
            if not (count := min(round(3 * worth.sum()), 40)):
                continue
            rough = proposals.voted(spots.drawn(worth, count), surface, frame_view)
            fine = proposals.closer_look(rough, surface, frame_view, 3)
            for purpose, poses, features in (
                (
                    'rough',
                    rough[::4],
                    frame_features(rough[::4], surface, frame_view, *proposals.ROUGH_LOOK),
                ),
                ('promise', fine, frame_features(fine, surface, frame_view, proposals.POINTS)),
            ):
                for index, is_right in enumerate(_are_right(poses, target, truth)):
                    rows[purpose].append(
                        ({n: float(v[index]) for n, v in features.items()}, is_right)
                    )
            for proposal in search.proposals([target])[:2] if with_fits else ():
                if outcome := search.fitted(proposal.box, [proposal]):
                    view, best = outcome[0], outcome[1][0]
                    (is_right,) = _are_right(best.pose.moved(view.to_camera), target, truth)
                    evidence = search.evidence(view, best)
                    del evidence['whole']  # It adds little here, and counts against what touches.
                    rows['found'].append((evidence, is_right))
    return rows


def all_weights(rows: Marked) -> Weights:
    favourable = (*FAVOURABLE_IN_FRAME, 'presence')
    groups = {
        name: choice_weights([[row] for row in own], favourable) for name, own in rows.items()
    }
    return {key: {n: round(float(w), 3) for n, w in group.items()} for key, group in groups.items()}


def _are_right(poses: Poses, target: Target, truth: Poses | None) -> Sequence[bool]:
    if truth is None:
        return [False] * len(poses)
    return (poses.apart(truth, target.surface, target.surface.twins) < NEAR).tolist()


def _is_near(depth: np.ndarray) -> bool:
    return bool(np.mean((depth > 0) & (depth < 1.5)) > 0.2)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument('out', type=Path, metavar='FILE')
    parser.add_argument('folders', type=Path, nargs='+', metavar='MESHES')
    parser.add_argument('--without', type=Path, nargs='+', default=[], metavar='DATA')
    parser.add_argument('--scenes', type=int, default=80)
    args = parser.parse_args()
    models = {k: v for folder in args.folders for k, v in read_models(folder).models.items()}
    meshes = [each.mesh for each in models.values()] + plain_shapes()
    targets = {mesh: painted_and_bare(mesh) for mesh in meshes}
    cases = chain(rendered(targets, args.scenes), *(real(targets, each) for each in args.without))
    weights = all_weights(marked(cases))
    args.out.write_bytes(msgspec.json.format(msgspec.json.encode(weights)) + b'\n')


if __name__ == '__main__':
    main()
