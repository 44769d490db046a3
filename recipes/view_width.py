"""Fit the head that guesses how many metres a picture spans.

python -m recipes.view_width DATA FILE.npy

DATA holds nyuv2, tabletop and strangers. Only their training splits are read.
"""

from __future__ import annotations

import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from triathlon_ros.datasets import read_dataset
from triathlon_ros.frames.crop import depth_inside
from triathlon_ros.frames.frame import Box, Frame
from triathlon_ros.frames.observation import Observation
from triathlon_ros.inference.devices import create_engine
from triathlon_ros.inference.streams import Streams
from triathlon_ros.inference.view_width import ViewWidth
from triathlon_ros.tasks.backbone import load_backbone

NYU_FOCAL_LENGTH = 518.86
# Parts of a frame stand in for a camera that is closer. The least is this share of its sides.
PARTS, LEAST_PART = 3, 0.15
PENALTY = 10


def indoor_views(data: Path) -> Iterator[tuple[np.ndarray, float]]:
    """Pictures, each with the metres that it spans at its median depth."""
    rng = np.random.default_rng(0)
    samples = read_dataset(data / 'nyuv2', 'scene').train
    for sample in samples + read_dataset(data / 'tabletop', 'detect').train:
        frame = sample.source.load()
        focal = frame.intrinsics.fx if frame.intrinsics else NYU_FOCAL_LENGTH
        for share in (1, *LEAST_PART ** rng.random(PARTS)):
            corner, sides = (
                rng.uniform(0, 1 - share, 2) * frame.size,
                np.multiply(share, frame.size),
            )
            (x, y), (width, height) = corner.astype(int), sides.astype(int)
            depth = depth_inside(frame, Box(x, y, width, height))
            if depth.any():
                span = float(np.median(depth[depth > 0])) * width / focal
                yield frame.color[y : y + height, x : x + width], span


def fit(data: Path) -> np.ndarray:
    backbone = load_backbone()
    guesser = ViewWidth(Streams(create_engine('cpu', backbone), backbone, 'fp32'))

    def features(color: np.ndarray) -> np.ndarray:
        return guesser.features(Observation(Frame(color)))

    inside, spans = zip(
        *((features(color), span) for color, span in indoor_views(data)), strict=True
    )
    others = read_dataset(data / 'strangers', 'scene').train
    outside = [features(each.source.load().color) for each in others if each.label == 'outdoors']
    is_outside = np.repeat([0, 1], [len(inside), len(outside)])
    rows = (
        _ridge(np.stack(inside), np.log(spans)),
        _ridge(np.stack([*inside, *outside]), is_outside),
    )
    return np.stack(rows).astype(np.float32)


def _ridge(features: np.ndarray, targets: np.ndarray) -> np.ndarray:
    penalty = PENALTY * np.eye(features.shape[1])
    return np.linalg.solve(features.T @ features + penalty, features.T @ targets)


if __name__ == '__main__':
    np.save(sys.argv[2], fit(Path(sys.argv[1])))
