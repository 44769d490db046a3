"""A folder of RGB-D frames of one thing, to scan it in."""

from __future__ import annotations

import re
from pathlib import Path

from triathlon_ros.datasets.bop import cameras_in
from triathlon_ros.datasets.folders import shown_in
from triathlon_ros.datasets.sample import ImageFiles
from triathlon_ros.errors import BadData, BadInput
from triathlon_ros.fewshot.views import INFO, StoredView
from triathlon_ros.frames.frame import Box, Intrinsics

LAYOUT = 'rgb/ or color/ beside depth/, with the same names, or a take of `triathlon record`'
PICTURES = ('.png', '.jpg', '.jpeg')


def frames_in(
    folder: Path, intrinsics: Intrinsics | None, depth_unit: float
) -> list[tuple[ImageFiles, Box | None]]:
    """In the order of their names. A take has its own intrinsics and unit, and may have boxes."""
    views = [StoredView.read(each.parent) for each in sorted(folder.glob(f'[!.]*/{INFO}'))]
    return [
        (ImageFiles(*e.pictures, e.info.intrinsics), None if e.info.kind == 'scene' else e.info.box)
        for e in views
    ] or [(each, None) for each in _paired(folder, intrinsics, depth_unit)]


def _paired(folder: Path, intrinsics: Intrinsics | None, depth_unit: float) -> list[ImageFiles]:
    """A BOP scene has its own intrinsics and unit."""
    colors, depths = _pictures(folder, 'rgb', 'color', 'colour'), _pictures(folder, 'depth')
    if not (colors and depths):
        raise BadData(f'{folder} is no bag, and has no frames; the layout is {LAYOUT}')
    if lone := colors.keys() ^ depths.keys():
        raise BadData(f'{(colors | depths)[min(lone)]} has no partner of the same name')
    names = sorted(colors, key=lambda name: re.sub(r'\d+', lambda n: n[0].zfill(24), name))
    if intrinsics:
        return [ImageFiles(colors[name], depths[name], intrinsics, depth_unit) for name in names]
    cameras = cameras_in(folder) if (folder / 'scene_camera.json').exists() else {}
    if not all(name.isdecimal() and int(name) in cameras for name in names):
        raise BadInput(f'the frames in {folder} need --intrinsics FX,FY,CX,CY')
    return [ImageFiles(colors[name], depths[name], *cameras[int(name)]) for name in names]


def _pictures(folder: Path, *names: str) -> dict[str, Path]:
    inner = [each for each in shown_in(folder) if each.is_dir() and each.name.lower() in names]
    files = (file for each in inner[:1] for file in shown_in(each))
    return {file.stem: file for file in files if file.suffix.lower() in PICTURES}
