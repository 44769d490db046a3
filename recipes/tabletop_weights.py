"""Fit how `tabletop` scores a box: python -m recipes.tabletop_weights DATA

The network has learned most of the real frames, and would seem surer than it is of a new table.
So it sees those upside down and in other colours.
"""

from __future__ import annotations

import argparse
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import cv2
import numpy as np
from numpy.random import Generator, default_rng
from scipy.optimize import minimize
from scipy.special import expit

from recipes.tabletop import VALIDATION_GROUP
from tools.scenes import cluttered_scene
from triathlon_ros.datasets import read_dataset
from triathlon_ros.frames.frame import Box, Frame, overlaps, rows_of
from triathlon_ros.frames.inputs import fill_holes
from triathlon_ros.geometry.layout import Layout
from triathlon_ros.rendering.mesh import Mesh
from triathlon_ros.rendering.mesh_files import read_shape
from triathlon_ros.rendering.sensor import with_depth_holes
from triathlon_ros.tabletop import scoring
from triathlon_ros.tabletop.scoring import LEAST_PROPOSED, SAME, Candidates, Evidence, Weights
from triathlon_ros.toolbox import Toolbox

SCENES, ROUNDS, HOLES = 80, 4, 0.3
# Rendered scenes have many prints and no flat things, so most of their flat boxes are left out.
FLAT, FLAT_KEPT = 0.3, 8
# The share of things whose boxes are withheld, so that there are some for depth alone to find.
MISSED = 0.3
# How strongly each weight is held to trusting the network alone.
RESTRAINT = 0.5


@dataclass(frozen=True, eq=False)
class Trial:
    candidates: Candidates
    truth: np.ndarray
    is_rendered: bool

    def is_right(self, scores: np.ndarray) -> np.ndarray:
        """Of several boxes around one thing, only the best scored is."""
        fits = overlaps(self.candidates.boxes, self.truth) >= SAME
        is_right = np.zeros(len(scores), bool)
        if len(scores):
            is_right[(fits * scores[:, None]).argmax(axis=0)[fits.any(axis=0)]] = True
        return is_right


def fit(data: Path, task: str) -> tuple[Weights, Weights]:
    toolbox, rng = Toolbox([task], 'cpu'), default_rng(0)
    whole, thinned = [], []
    for frame, truth, is_learned, is_rendered in _frames(data, rng):
        assert frame.intrinsics is not None
        evidence, true = Evidence(Layout(frame, frame.intrinsics)), rows_of(truth)
        boxes, scores = _proposals(toolbox, frame, is_learned)
        whole.append(Trial(Candidates(evidence, boxes, scores), true, is_rendered))
        kept = overlaps(boxes, true[rng.random(len(true)) < MISSED]).max(axis=1, initial=0) < 0.3
        thinned.append(Trial(Candidates(evidence, boxes[kept], scores[kept]), true, is_rendered))
    weights: tuple[Weights, Weights] = scoring.PROPOSED, scoring.UNPROPOSED
    for _ in range(ROUNDS):  # Which boxes cover which depends on the weights.
        weights = _refitted(whole, weights, True), _refitted(thinned, weights, False)
    return weights


def _frames(data: Path, rng: Generator) -> Iterator[tuple[Frame, list[Box], bool, bool]]:
    """With their true boxes, whether the network learned them, and whether they are rendered."""
    for sample in read_dataset(data / 'tabletop', 'detect').train:
        boxes = [thing.box for thing in sample.things]
        for holes in (0, HOLES):
            frame = with_depth_holes(sample.source.load(), holes, rng)
            yield frame, boxes, sample.group != VALIDATION_GROUP, False
    files = sorted([*data.glob('ycb_video/models/*.ply'), *data.glob('linemod_crops/models/*.ply')])
    meshes = [Mesh(read_shape(file)[0], 0.001) for file in files]
    for number in range(SCENES):
        chosen = rng.choice(len(meshes), rng.integers(3, 8), replace=False)
        frame, shown = cluttered_scene([meshes[index] for index in chosen], rng)
        yield (
            _smeared(frame) if number % 2 else frame,
            [each.visible_box for each in shown],
            False,
            True,
        )


def _smeared(frame: Frame) -> Frame:
    """Many cameras fill in and smooth their depth, so that neighbours merge."""
    assert frame.depth is not None
    return replace(frame, depth=cv2.GaussianBlur(fill_holes(frame.depth), (0, 0), 4))


def _proposals(toolbox: Toolbox, frame: Frame, disguise: bool) -> tuple[np.ndarray, np.ndarray]:
    color = np.ascontiguousarray(frame.color[::-1, :, ::-1]) if disguise else frame.color
    blind = replace(frame, color=color, depth=None)
    found = toolbox.detect_objects(blind, min_score=LEAST_PROPOSED).detections or ()
    boxes = rows_of([each.box for each in found])
    if disguise:
        boxes[:, 1] = frame.size[1] - boxes[:, 1] - boxes[:, 3]
    return boxes, np.array([each.score for each in found])


def _refitted(trials: list[Trial], weights: tuple[Weights, Weights], proposed: bool) -> Weights:
    names = list(weights[not proposed])
    rows, answers = [], []
    for trial in trials:
        features, scores = trial.candidates.features(*weights), trial.candidates.scores(*weights)
        chosen = (trial.candidates.is_proposed == proposed) & (scores > 0)
        if trial.is_rendered:
            chosen &= (features['raised'] > FLAT) | (
                np.arange(len(scores)) % FLAT_KEPT == FLAT_KEPT - 1
            )
        rows.append(np.column_stack([features[name] for name in names])[chosen])
        answers.append(trial.is_right(scores)[chosen])
    table, is_right = np.vstack(rows), np.concatenate(answers)
    plain = np.array([name == 'network' for name in names], float)

    def loss(values: np.ndarray) -> tuple[float, np.ndarray]:
        odds, stray = table @ values, values - plain
        total = np.sum(np.logaddexp(0, odds) - is_right * odds) + RESTRAINT * stray @ stray / 2
        return total, table.T @ (expit(odds) - is_right) + RESTRAINT * stray

    return dict(zip(names, minimize(loss, plain, jac=True).x.round(2).tolist(), strict=True))


if __name__ == '__main__':
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument('data', type=Path, help='the folder of data sets')
    parser.add_argument('--task', default='tabletop', help='default: the shipped one')
    print('PROPOSED = {}\nUNPROPOSED = {}'.format(*fit(**vars(parser.parse_args()))))
