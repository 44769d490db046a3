"""Object poses in the layout of the BOP benchmark."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import numpy as np
from msgspec import Meta, Struct

from triathlon_ros.datasets.bop_models import label_of, names_in, symmetries_in
from triathlon_ros.datasets.json_files import read_json
from triathlon_ros.datasets.sample import FRAMES_A_GROUP, Dataset, ImageFiles, Sample
from triathlon_ros.errors import BadData
from triathlon_ros.frames.files import MILLIMETRE
from triathlon_ros.frames.frame import Box, Intrinsics
from triathlon_ros.frames.rotations import nearest_rotation

LAYOUT = 'BOP: train/SCENE/scene_gt.json and test/SCENE/scene_gt.json'
KINDS: tuple[str, ...] = ('pose', 'object')
MIN_VISIBLE = 0.8

Matrix3 = Annotated[list[float], Meta(min_length=9, max_length=9)]


class _Truth(Struct, rename={'rotation': 'cam_R_m2c'}):
    obj_id: int
    rotation: Matrix3


class _Visibility(Struct):
    bbox_obj: tuple[float, float, float, float]
    visib_fract: float = 1.0


class _Camera(Struct, rename={'matrix': 'cam_K'}):
    matrix: Matrix3
    depth_scale: float = 1.0


def matches(folder: Path) -> bool:
    return bool(_scenes(folder, 'train') or _scenes(folder, 'test'))


def read(folder: Path) -> Dataset:
    labels = names_in(folder)
    train, test = (
        [sample for scene in _scenes(folder, split) for sample in _samples(scene, labels)]
        for split in ('train', 'test')
    )
    return Dataset(folder, train, test, symmetries_in(folder / 'models', labels))


def _scenes(folder: Path, split: str) -> list[Path]:
    return sorted(path.parent for path in folder.glob(f'{split}*/*/scene_gt.json'))


def _samples(scene: Path, labels: dict[int, str]) -> Iterator[Sample]:
    truths = read_json(scene / 'scene_gt.json', dict[int, list[_Truth]])
    visibilities = read_json(scene / 'scene_gt_info.json', dict[int, list[_Visibility]])
    cameras = read_json(scene / 'scene_camera.json', dict[int, _Camera])
    colors = {path.stem: path for path in scene.glob('rgb/*')}
    masks = next((scene / name for name in ('mask_visib', 'mask') if (scene / name).is_dir()), None)
    has_depth = (scene / 'depth').is_dir()

    for number, objects in sorted(truths.items()):
        if number not in cameras or len(visibilities.get(number, ())) != len(objects):
            raise BadData(f'the JSON files in {scene} disagree about frame {number}')
        stem = f'{number:06d}'
        files = ImageFiles(
            colors.get(stem, scene / 'rgb' / f'{stem}.png'),
            scene / 'depth' / f'{stem}.png' if has_depth else None,
            Intrinsics.from_matrix(cameras[number].matrix),
            cameras[number].depth_scale * MILLIMETRE,
        )
        for index, (truth, seen) in enumerate(zip(objects, visibilities[number], strict=True)):
            if seen.visib_fract >= MIN_VISIBLE:
                yield Sample(
                    files,
                    label_of(truth.obj_id, labels),
                    f'{scene.parent.name}/{scene.name}/{number // FRAMES_A_GROUP}',
                    Box(*seen.bbox_obj),
                    nearest_rotation(np.reshape(truth.rotation, (3, 3))),
                    masks / f'{stem}_{index:06d}.png' if masks else None,
                )
