"""A folder of CAD models, one for each label: their files, units and declared symmetries."""

from __future__ import annotations

import math
import os
import zlib
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from triathlon_ros.datasets import bop_models
from triathlon_ros.datasets.folders import count_unused, shown_in
from triathlon_ros.datasets.sample import Dataset, Model
from triathlon_ros.errors import BadData
from triathlon_ros.names import keyword
from triathlon_ros.tasks.object_model import Symmetry

FORMATS = 'STL, PLY, OBJ, GLB, DAE, 3MF or STEP'
LAYOUT = f'meshes: {FORMATS} files, one for each label'
# glTF says that its unit is the metre, and that y is up.
GLTF = ('.glb', '.gltf')
STEP = ('.step', '.stp')
# These often lie beside an export of the same name, which is then the one that is read.
ORIGINALS = ('.dae', '.3mf', *STEP)
SUFFIXES = ('.ply', '.obj', '.stl', *GLTF, *ORIGINALS)
UNREADABLE = (
    *('.iges', '.igs', '.sldprt', '.ipt', '.f3d', '.fcstd', '.x_t', '.scad'),
    *('.blend', '.fbx', '.3ds', '.off', '.usd', '.usdz', '.wrl'),
)
Y_UP = np.array([[1, 0, 0], [0, 0, -1], [0, 1, 0]])
UNITS = {'mm': 0.001, 'cm': 0.01, 'm': 1.0, 'in': 0.0254}
# Metres. Outside these, the unit is more likely wrong than the object so small or large.
PLAUSIBLE_SIZES = (0.015, 3.0)
# A file that declares its unit is believed down to this size.
LEAST_DECLARED = 0.001
MAX_MESHES = 1000
TRAINING_VIEWS, TEST_VIEWS = 2000, 200


def matches(path: Path) -> bool:
    return bool(_files(path, SUFFIXES + UNREADABLE))


def read(path: Path, unit: str | None = None) -> Dataset:
    """With views of each mesh to learn its rotation from."""
    from triathlon_ros.datasets.rendered import RenderedView

    dataset = read_models(path, unit)
    for label, model in dataset.models.items():
        mesh, file = model.mesh, model.file
        colors = 'in its own colours' if mesh.is_painted else 'in any colour, as it has none'
        is_symmetric = dataset.symmetries.get(label, Symmetry()) != Symmetry()
        symmetry = 'symmetric' if is_symmetric else 'no symmetry declared'
        upright, up = upright_of(model)
        dataset.remarks.append(
            f'{label}: {measures(model)}; {up} is up; {symmetry}; rendered {colors}'
        )
        for number in range(TRAINING_VIEWS + TEST_VIEWS):
            view = RenderedView(mesh, upright, file, number, zlib.crc32(os.fsencode(label)))
            split = dataset.train if number < TRAINING_VIEWS else dataset.test
            split.append(view.sample(label, f'{label}/{number}'))
    return dataset


def read_models(path: Path, unit: str | None = None, memory: float = math.inf) -> Dataset:
    """With its meshes and their declared symmetries, and no samples.

    Meshes beyond `memory` bytes are checked, and then read again at each use.
    """
    # On use: trimesh is slow to import, and every command imports this module.
    from triathlon_ros.rendering.mesh import Mesh
    from triathlon_ros.rendering.mesh_files import read_shape

    folder = path if path.is_dir() else path.parent
    dataset = Dataset(path, [], [], origin='meshes')
    files = _readable(dataset)
    names = bop_models.names_in(folder.resolve().parent) | bop_models.names_in(folder)
    used = [bop_models.file_in(folder, name) for name in (bop_models.INFO, bop_models.LABELS)]
    used += _files(path, SUFFIXES + UNREADABLE)
    all_gltf = all(file.suffix.lower() in GLTF for file in files)
    for label, file in _by_label(files, names).items():
        shape, source = read_shape(file)
        own_unit = _unit_of(file, shape.extents, source.unit, unit, all_gltf)
        mesh = Mesh(shape, own_unit)
        memory -= mesh.nbytes
        held = mesh if memory > 0 else None
        dataset.models[label] = Model(file, own_unit, mesh.extents, mesh.is_painted, held)
        used += source.companions
    metres = {label: model.unit for label, model in dataset.models.items()}
    dataset.symmetries.update(bop_models.symmetries_in(folder, names, metres))
    if path.is_dir():
        count_unused(dataset, path, used)
        for label in sorted(dataset.symmetries.keys() - dataset.models.keys()):
            dataset.leave_out('symmetries of no mesh', label)
    return dataset


def upright_of(model: Model) -> tuple[np.ndarray, str]:
    """The rotation that turns it so that z is up, and the axis that is up in its file."""
    return (Y_UP, 'y') if model.file.suffix.lower() in GLTF else (np.eye(3), 'z')


def measures(model: Model) -> str:
    return f'{_size(model.extents)}, read as {_name_of(model.unit)}'


def _readable(dataset: Dataset) -> list[Path]:
    """The files to read. The other models are left out, each with the reason."""
    found = _files(dataset.path, SUFFIXES + UNREADABLE)
    exported = {keyword(f.stem) for f in found if f.suffix.lower() not in ORIGINALS + UNREADABLE}
    files, faults = [], []
    for file in found:
        suffix = file.suffix.lower()
        if suffix in ORIGINALS and keyword(file.stem) in exported:
            dataset.leave_out('models beside a mesh of the same name', file)
        elif suffix in UNREADABLE:
            faults.append((file, f'export it as {FORMATS}'))
        elif suffix in STEP and not find_spec('cascadio'):
            faults.append((file, 'STEP needs the extra "step": pip install cascadio'))
        else:
            files.append(file)
    for file, remedy in faults:
        if not files:
            raise BadData(f"{file} can't be read; {remedy}")
        dataset.leave_out(f"models that can't be read ({remedy})", file)
    return files


def _unit_of(
    file: Path, extents: np.ndarray, declared: float | None, given: str | None, all_gltf: bool
) -> float:
    """In metres: the `declared` one, or else the `given` one, or else a millimetre."""
    usual = declared or UNITS['mm']
    least = LEAST_DECLARED if declared else PLAUSIBLE_SIZES[0]
    is_plausible = least <= extents.max() * usual <= PLAUSIBLE_SIZES[1]
    if not (given or is_plausible):
        raise BadData(
            f'{file} would measure {_size(extents * usual)} if its unit were {_name_of(usual)}; '
            f'say which it is with --mesh-unit {"|".join(UNITS)}'
        )
    # glTF has no way to declare another unit than the metre, so its files often are in one.
    return usual if not given or (declared and is_plausible and not all_gltf) else UNITS[given]


def _name_of(unit: float) -> str:
    known = (name for name, metres in UNITS.items() if math.isclose(metres, unit, rel_tol=1e-5))
    return next(known, f'units of {unit:g} m')


def _size(metres: np.ndarray) -> str:
    return ' x '.join(f'{1000 * side:.4g}' for side in metres) + ' mm'


def _files(path: Path, suffixes: tuple[str, ...]) -> list[Path]:
    files = shown_in(path) if path.is_dir() else [path]
    return [file for file in files if file.suffix.lower() in suffixes and file.is_file()]


def _by_label(files: list[Path], names: dict[int, str]) -> dict[str, Path]:
    if len(files) > MAX_MESHES:
        raise BadData(
            f'{files[0].parent} has {len(files)} meshes; the limit is {MAX_MESHES} a task'
        )
    by_keyword: dict[str, tuple[str, Path]] = {}
    for file in files:
        label = bop_models.label_of(file.stem, names)
        if same := by_keyword.get(keyword(label)):
            raise BadData(f"{same[1]} and {file} would both be '{label}'; keep one")
        by_keyword[keyword(label)] = label, file
    return dict(by_keyword.values())
