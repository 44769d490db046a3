"""The names and symmetries of objects, as the BOP benchmark lists them."""

from __future__ import annotations

import re
from collections.abc import Mapping
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from msgspec import Meta, Struct, ValidationError, convert

from triathlon_ros.datasets.folders import read_json
from triathlon_ros.errors import BadData
from triathlon_ros.frames.files import MILLIMETRE
from triathlon_ros.frames.transforms import nearest_rotation, to_quaternion
from triathlon_ros.tasks.object_model import Symmetry, Vector

INFO, LABELS = 'models_info.json', 'labels.json'
Matrix4 = Annotated[list[float], Meta(min_length=16, max_length=16)]


class _Axis(Struct, forbid_unknown_fields=True):
    axis: Vector
    offset: Vector = (0, 0, 0)


class _Model(Struct):
    symmetries_discrete: list[Matrix4] = []
    symmetries_continuous: list[_Axis] = []


def file_in(folder: Path, name: str) -> Path:
    """In any letter case. It may not exist."""
    found = sorted(file for file in folder.glob('*') if file.name.lower() == name)
    if len(found) > 1:
        raise BadData(f'{found[0]} and {found[1].name} differ only in letter case; keep one')
    return found[0] if found else folder / name


def names_in(folder: Path) -> dict[int, str]:
    path = file_in(folder, LABELS)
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
    An empty list declares that there is none.
    """
    path = file_in(folder, INFO)
    entries = read_json(path, dict[str, dict[str, Any]]) if path.exists() else {}
    models = {key: _declared(entry, f"{path}: '{key}'") for key, entry in entries.items()}
    stems = {n.lower(): file.stem for file in folder.glob('*') for n in (file.name, file.stem)}

    def label(key: str) -> str:
        return label_of(stems.get(key.lower(), int(key) if key.isdecimal() else key), names)

    return {
        label(key): _symmetry(model, units.get(label(key), MILLIMETRE), f"{path}: '{key}'")
        for key, model in models.items()
        if model
    }


def _declared(entry: dict[str, Any], place: str) -> _Model | None:
    """BOP lists sizes too, and a data set may add what it likes. A slip must not pass for that."""
    known, declared = _Model.__struct_fields__, {}
    for key, value in entry.items():
        if (name := re.sub(r'[\s-]', '_', key.strip().lower())) in known:
            declared[name] = value
        elif re.search('sym|discr|contin|^ax[ie]s', name) or get_close_matches(name, known):
            raise BadData(f"{place} has the unknown key '{key}'; use {' or '.join(known)}")
    try:
        return convert(declared, _Model, strict=False) if declared else None
    except ValidationError as error:
        raise BadData(f"{place} can't be read: {error}") from None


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
