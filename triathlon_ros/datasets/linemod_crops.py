"""Wohlhart and Lepetit's 64x64 crops of LineMOD, which the benchmark's pose task uses."""

from __future__ import annotations

from pathlib import Path

from triathlon_ros.datasets.linemod import WINDOW, read_frames, read_rotation
from triathlon_ros.datasets.sample import Dataset, ImageFiles, Sample
from triathlon_ros.frames.frame import Intrinsics

LAYOUT = 'LineMOD crops: OBJECT/real_NNNN_img.png, real_NNNN_dpt.png and rotN.rot'
KINDS: tuple[str, ...] = ('pose',)
COLORS = '*/real_*_img.png'
# Where each crop was cut is lost, so it counts as seen along the optical axis, from a metre.
CENTERED = Intrinsics(64 / WINDOW, 64 / WINDOW, 31.5, 31.5)


def matches(folder: Path) -> bool:
    return any(folder.glob(COLORS))


def read(folder: Path) -> Dataset:
    return read_frames(folder, (COLORS, '*/real_*_dpt.png'), _sample)


def _sample(folder: Path, number: int, group: str) -> Sample:
    color, depth = (folder / f'real_{number:04d}_{part}.png' for part in ('img', 'dpt'))
    return Sample(
        ImageFiles(color, depth, CENTERED, same_size=True),
        folder.name,
        group,
        rotation=read_rotation(folder / f'rot{number}.rot'),
    )
