"""The names and symmetries of objects, as the BOP benchmark lists them."""

from __future__ import annotations

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated

import numpy as np
from msgspec import Meta, Struct

from triathlon_ros.datasets.folders import read_json
from triathlon_ros.errors import BadData
from triathlon_ros.frames.files import MILLIMETRE
from triathlon_ros.frames.transforms import nearest_rotation, to_quaternion
from triathlon_ros.tasks.object_model import Symmetry, Vector

INFO = 'models_info.json'
Matrix4 = Annotated[list[float], Meta(min_length=16, max_length=16)]


class _Axis(Struct):
    axis: Vector
    offset: Vector = (0, 0, 0)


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


def symmetries_in(
    folder: Path, names: dict[int, str], units: Mapping[str, float] = {}
) -> dict[str, Symmetry]:
    """They are listed by a mesh's name, with or without its extension, or by its id.

    Their lengths are in the mesh's unit: millimetres, or the metres that `units` has for its label.
    """
    path = folder / INFO
    models = read_json(path, dict[str, _Model]) if path.exists() else {}
    stems = {n.lower(): file.stem for file in folder.glob('*') for n in (file.name, file.stem)}

    def label(key: str) -> str:
        return label_of(stems.get(key.lower(), int(key) if key.isdecimal() else key), names)

    return {
        label(key): _symmetry(model, units.get(label(key), MILLIMETRE), f"{path}: '{key}'")
        for key, model in models.items()
        if model.symmetries_discrete or model.symmetries_continuous
    }


def _symmetry(model: _Model, unit: float, place: str) -> Symmetry:
    matrices = np.reshape(model.symmetries_discrete, (-1, 4, 4))
    for matrix in matrices:
        turn = matrix[:3, :3]
        if np.linalg.det(turn) < 0:
            raise BadData(f'{place} has a mirror as a symmetry; list only the turns')
        if not np.allclose(turn, nearest_rotation(turn), atol=0.02) or matrix[3, :3].any():
            raise BadData(f'{place} has a symmetry that is no row-major rotation and translation')
    if not all(any(each.axis) for each in model.symmetries_continuous):
        raise BadData(f'{place} has an axis of length zero')

    def metres(vector: Vector) -> Vector:
        x, y, z = (float(length) * unit for length in vector)
        return x, y, z

    return Symmetry(
        tuple(to_quaternion(matrix[:3, :3]) for matrix in matrices),
        tuple(each.axis for each in model.symmetries_continuous),
        tuple(metres(matrix[:3, 3]) for matrix in matrices),
        tuple(metres(each.offset) for each in model.symmetries_continuous),
    )
