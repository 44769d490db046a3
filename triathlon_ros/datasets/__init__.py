"""Data sets on disk. Each module reads one layout, which is recognised from the files."""

from __future__ import annotations

from pathlib import Path
from typing import Protocol

from triathlon_ros.datasets import (
    bop,
    coco,
    coco_frames,
    index_csv,
    linemod,
    linemod_crops,
    meshes,
    nyu_mat,
    photo_folders,
    washington,
)
from triathlon_ros.datasets.sample import Dataset, Sample
from triathlon_ros.errors import BadData


class Reader(Protocol):
    LAYOUT: str
    KINDS: tuple[str, ...]

    def matches(self, folder: Path) -> bool: ...

    def read(self, folder: Path) -> Dataset: ...


# Where a folder fits two layouts, the earlier one wins: boxes before whole images.
READERS: tuple[Reader, ...] = (
    coco,
    coco_frames,
    bop,
    index_csv,
    nyu_mat,
    washington,
    linemod_crops,
    linemod,
    meshes,
    photo_folders,
)


def read_dataset(path: Path, kind: str, trial: int = 1, mesh_unit: str | None = None) -> Dataset:
    """`trial` chooses among the official splits of a data set that has several."""
    return _read(path, kind, mesh_unit).in_trial(trial)


def read_test_split(
    path: Path, kind: str, trial: int = 1, mesh_unit: str | None = None
) -> list[Sample]:
    dataset = read_dataset(path, kind, trial, mesh_unit)
    samples = dataset.test or (dataset.train if dataset.origin == 'photos' else [])
    if not samples:
        raise BadData(f'{path} has no test split')
    return samples


def _read(path: Path, kind: str, mesh_unit: str | None) -> Dataset:
    if not path.exists():
        raise BadData(f'{path} does not exist')
    if path.suffix.lower() == '.csv' and kind in index_csv.KINDS:
        return index_csv.read_file(path)
    if kind in meshes.KINDS and (mesh_unit or path.is_file()) and meshes.matches(path):
        return meshes.read(path, mesh_unit)
    for reader in READERS:
        if kind in reader.KINDS and path.is_dir() and reader.matches(path):
            return reader.read(path)
    layouts = ''.join(f'\n  {reader.LAYOUT} ({", ".join(reader.KINDS)})' for reader in READERS)
    raise BadData(f'{path} is not a folder of {kind} data. The known layouts are:{layouts}')
