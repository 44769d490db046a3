"""CAD models, from which views are rendered."""

from __future__ import annotations

import zlib
from pathlib import Path

from triathlon_ros.datasets import bop_models
from triathlon_ros.datasets.sample import Dataset, Sample
from triathlon_ros.errors import BadData

LAYOUT = 'meshes: PLY, OBJ or STL files, one for each label'
KINDS: tuple[str, ...] = ('pose',)
SUFFIXES = ('.ply', '.obj', '.stl')
UNITS = {'mm': 0.001, 'cm': 0.01, 'm': 1.0, 'in': 0.0254}
# Metres. Outside these, the unit is more likely wrong than the object so small or large.
PLAUSIBLE_SIZES = (0.015, 3.0)
MAX_MESHES = 30
TRAINING_VIEWS, TEST_VIEWS = 2000, 200


def matches(path: Path) -> bool:
    return bool(_files(path))


def read(path: Path, unit: str | None = None) -> Dataset:
    """Without a `unit`, millimetres, as long as that gives a plausible size."""
    from triathlon_ros.datasets.rendered_view import RenderedView
    from triathlon_ros.rendering.mesh import read_mesh

    folder = path if path.is_dir() else path.parent
    names = bop_models.names_in(folder.resolve().parent) | bop_models.names_in(folder)
    train: list[Sample] = []
    test: list[Sample] = []
    symmetries, remarks = bop_models.symmetries_in(folder, names), []
    for label, file in _by_label(_files(path), names).items():
        mesh = read_mesh(file, UNITS[unit or 'mm'])
        size = ' x '.join(f'{1000 * side:.4g}' for side in mesh.extents) + ' mm'
        if not unit and not PLAUSIBLE_SIZES[0] <= mesh.extents.max() <= PLAUSIBLE_SIZES[1]:
            raise BadData(
                f'{file} would measure {size} if its unit were the millimetre; '
                f'say which it is with --mesh-unit {"|".join(UNITS)}'
            )
        colors = 'in its own colours' if mesh.is_painted else 'in any colour, as it has none'
        shape = 'symmetric' if label in symmetries else 'no symmetry declared'
        remarks.append(f'{label}: {size}, read as {unit or "mm"}; {shape}; rendered {colors}')
        for number in range(TRAINING_VIEWS + TEST_VIEWS):
            view = RenderedView(mesh, file, number, [zlib.crc32(label.encode()), number])
            split = train if number < TRAINING_VIEWS else test
            split.append(view.sample(label, f'{label}/{number}'))
    return Dataset(path, train, test, symmetries, origin='meshes', remarks=tuple(remarks))


def _files(path: Path) -> list[Path]:
    files = sorted(path.glob('[!.]*')) if path.is_dir() else [path]
    return [file for file in files if file.suffix.lower() in SUFFIXES and file.is_file()]


def _by_label(files: list[Path], names: dict[int, str]) -> dict[str, Path]:
    if len(files) > MAX_MESHES:
        raise BadData(
            f'{files[0].parent} has {len(files)} meshes; the limit is {MAX_MESHES} a task'
        )
    by_label: dict[str, Path] = {}
    for file in files:
        label = bop_models.label_of(file.stem, names)
        if by_label.setdefault(label, file) != file:
            raise BadData(f"{by_label[label]} and {file} would both be '{label}'; keep one")
    return by_label
