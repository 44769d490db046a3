"""Data sets on disk. Each module reads one layout, which is recognised from the files."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Protocol

from triathlon_ros.datasets import (
    bop,
    coco,
    index_csv,
    linemod,
    linemod_crops,
    meshes,
    mixture,
    nyu_mat,
    photo_folders,
    takes,
    taught_views,
    washington,
)
from triathlon_ros.datasets.folders import refuse_other_formats
from triathlon_ros.datasets.sample import Dataset
from triathlon_ros.errors import BadData


class Reader(Protocol):
    LAYOUT: str
    KINDS: tuple[str, ...]

    def matches(self, folder: Path, /) -> bool: ...

    def read(self, folder: Path, /) -> Dataset: ...


# Where a folder fits two layouts, the earlier one wins: boxes before whole images.
READERS: tuple[Reader, ...] = (
    taught_views,
    coco,
    bop,
    index_csv,
    nyu_mat,
    washington,
    linemod_crops,
    linemod,
    meshes,
    photo_folders,
)


def read_dataset(
    path: Path,
    kind: str,
    trial: int = 1,
    mesh_unit: str | None = None,
    min_visible: float | None = None,
) -> Dataset:
    """`trial` chooses among the official splits of a data set that has several."""
    if mixture.matches(path):
        return mixture.read(path, lambda p: read_dataset(p, kind, trial, mesh_unit, min_visible))
    dataset = _read(path, kind, mesh_unit, min_visible).in_trial(trial)
    for sample in dataset.train + dataset.test:
        # Python keeps the bytes of a name that is not UTF-8 as these code points.
        if any('\udc80' <= letter <= '\udcff' for letter in sample.label + sample.group):
            name = os.fsencode(str(sample.source)).decode(errors='backslashreplace')
            raise BadData(f'{name} has a name that is not UTF-8; rename it')
    return coco.as_boxes(dataset) if kind == 'object' else dataset


def read_strangers(path: Path) -> Dataset:
    """Pictures to refuse. They need no labels, so a plain folder of photos will do too."""
    is_plain = path.is_dir() and not any(reader.matches(path) for reader in READERS)
    if is_plain and (loose := photo_folders.read_loose(path)).train:
        return loose
    return read_dataset(path, 'object')


def _read(path: Path, kind: str, mesh_unit: str | None, min_visible: float | None) -> Dataset:
    if not path.exists():
        raise BadData(f'{path} does not exist')
    readers = [reader for reader in READERS if kind in reader.KINDS]
    if path.is_file():
        readers = [reader for reader in readers if reader in (coco, index_csv, meshes)]
    elif mesh_unit and meshes in readers:
        readers.insert(0, meshes)
    reader = next((reader for reader in readers if reader.matches(path)), None)
    # Boxes say nothing about a scene, whose label can only be its folder's name.
    if path.is_dir() and (reader is None or (reader is photo_folders and kind != 'scene')):
        refuse_other_formats(path)
    if reader is None:
        layouts = ''.join(f'\n  {each.LAYOUT} ({", ".join(each.KINDS)})' for each in READERS)
        raise BadData(f'{path} is not a folder of {kind} data. The known layouts are:{layouts}')
    if reader is bop:
        return bop.read(path, min_visible, kind == 'detect')
    if kind == 'detect' and reader is meshes:
        from triathlon_ros.datasets.pasted import with_test_frames

        return with_test_frames(meshes.read_models(path, mesh_unit))
    if kind == 'detect' and reader is photo_folders:
        return takes.for_detection(reader.read(path))
    return meshes.read(path, mesh_unit) if reader is meshes else reader.read(path)
