"""The names and symmetries of objects, as the BOP benchmark lists them."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Annotated

import numpy as np
from msgspec import Meta, Struct

from triathlon_ros.datasets.json_files import read_json
from triathlon_ros.frames.rotations import to_quaternion
from triathlon_ros.tasks.symmetry import Symmetry

Matrix4 = Annotated[list[float], Meta(min_length=16, max_length=16)]


class _Axis(Struct):
    axis: tuple[float, float, float]


class _Model(Struct):
    symmetries_discrete: list[Matrix4] = []
    symmetries_continuous: list[_Axis] = []


def names_in(folder: Path) -> dict[int, str]:
    path = folder / 'labels.json'
    return read_json(path, dict[int, str]) if path.exists() else {}


def label_of(key: str | int, names: dict[int, str]) -> str:
    """For BOP's `obj_000001`, or the id alone, the name of object 1. Any other key is a name."""
    stem = f'obj_{key:06d}' if isinstance(key, int) else key
    numbered = re.fullmatch(r'obj_([0-9]{6})', stem)
    return names.get(int(numbered[1]), stem) if numbered else stem


def symmetries_in(folder: Path, names: dict[int, str]) -> dict[str, Symmetry]:
    """They are listed by a mesh's name, with or without its extension, or by its id."""
    path = folder / 'models_info.json'
    models = read_json(path, dict[str, _Model]) if path.exists() else {}
    stems = {n.lower(): file.stem for file in folder.glob('*') for n in (file.name, file.stem)}

    def label(key: str) -> str:
        return label_of(stems.get(key.lower(), int(key) if key.isdecimal() else key), names)

    return {
        label(key): Symmetry(
            tuple(to_quaternion(np.reshape(m, (4, 4))[:3, :3]) for m in model.symmetries_discrete),
            tuple(continuous.axis for continuous in model.symmetries_continuous),
        )
        for key, model in models.items()
        if model.symmetries_discrete or model.symmetries_continuous
    }
