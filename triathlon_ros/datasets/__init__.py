"""Data sets on disk. `read_dataset` recognises a layout from the files, and calls its reader."""

from __future__ import annotations

import os
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from triathlon_ros.datasets import (
    bop,
    coco,
    index_csv,
    meshes,
    mixture,
    photo_folders,
    published,
    takes,
)
from triathlon_ros.datasets.folders import refuse_other_formats, with_pictures
from triathlon_ros.datasets.sample import Dataset
from triathlon_ros.errors import BadData
from triathlon_ros.tasks.task_file import TEACHABLE


class _Layout(NamedTuple):
    matches: Callable[[Path], object]
    read: Callable[[Path], Dataset]
    kinds: tuple[str, ...]
    description: str
    may_be_a_file: bool = False


# Where a folder fits two layouts, the earlier one wins: boxes before whole images.
_LAYOUTS = (
    _Layout(takes.is_taught, takes.read_taught, TEACHABLE, takes.LAYOUT),
    _Layout(coco.annotation_files, coco.read, ('object', 'detect'), coco.LAYOUT, True),
    _Layout(bop.matches, bop.read, ('pose', 'object', 'detect'), bop.LAYOUT),
    _Layout(index_csv.index_in, index_csv.read, ('scene', 'object'), index_csv.LAYOUT, True),
    _Layout(published.is_nyu, published.read_nyu, ('scene',), published.NYU),
    _Layout(published.is_washington, published.read_washington, ('object',), published.WASHINGTON),
    _Layout(published.is_linemod_crops, published.read_linemod_crops, ('pose',), published.CROPS),
    _Layout(published.is_linemod, published.read_linemod, ('pose',), published.LINEMOD),
    _Layout(meshes.matches, meshes.read, ('pose', 'detect'), meshes.LAYOUT, True),
    _Layout(with_pictures, photo_folders.read, ('object', 'scene', 'detect'), photo_folders.LAYOUT),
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
    for sample in dataset.samples:
        # Python keeps the bytes of a name that is not UTF-8 as these code points.
        if any('\udc80' <= letter <= '\udcff' for letter in sample.label + sample.group):
            name = os.fsencode(str(sample.source)).decode(errors='backslashreplace')
            raise BadData(f'{name} has a name that is not UTF-8; rename it')
    return coco.as_boxes(dataset) if kind == 'object' else dataset


def read_strangers(path: Path) -> Dataset:
    """Pictures to refuse. They need no labels, so a plain folder of photos will do too."""
    is_plain = path.is_dir() and not any(layout.matches(path) for layout in _LAYOUTS)
    if is_plain and (loose := photo_folders.read_loose(path)).train:
        return loose
    return read_dataset(path, 'object')


def _read(path: Path, kind: str, mesh_unit: str | None, min_visible: float | None) -> Dataset:
    if not path.exists():
        raise BadData(f'{path} does not exist')
    layouts = [each for each in _LAYOUTS if kind in each.kinds]
    if path.is_file():
        layouts = [each for each in layouts if each.may_be_a_file]
    elif mesh_unit:
        layouts.sort(key=lambda each: each.read is not meshes.read)
    read = next((each.read for each in layouts if each.matches(path)), None)
    # Boxes say nothing about a scene, whose label can only be its folder's name.
    if path.is_dir() and (read is None or (read is photo_folders.read and kind != 'scene')):
        refuse_other_formats(path)
    if read is None:
        known = ''.join(f'\n  {each.description} ({", ".join(each.kinds)})' for each in _LAYOUTS)
        raise BadData(f'{path} is not a folder of {kind} data. The known layouts are:{known}')
    if read is bop.read:
        return bop.read(path, min_visible, kind == 'detect')
    if kind == 'detect' and read is meshes.read:
        from triathlon_ros.datasets.pasted import with_test_frames

        return with_test_frames(meshes.read_models(path, mesh_unit))
    if kind == 'detect' and read is photo_folders.read:
        return takes.for_detection(read(path))
    return meshes.read(path, mesh_unit) if read is meshes.read else read(path)
