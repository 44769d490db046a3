"""Photos as people keep them: a folder for each label."""

from __future__ import annotations

import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from triathlon_ros.datasets import photo_files, whole_frames
from triathlon_ros.datasets.duplicates import one_spelling, without_copies
from triathlon_ros.datasets.folders import SPLITS, count_unused, pictures_below, shown_in
from triathlon_ros.datasets.other_formats import refuse_other_formats
from triathlon_ros.datasets.sample import Dataset, Sample
from triathlon_ros.errors import BadData
from triathlon_ros.tables import keyword

LAYOUT = 'photos in LABEL/, or in train/LABEL/ and test/LABEL/'
KINDS: tuple[str, ...] = ('object', 'scene')
# What exports call the folder of all their pictures.
NO_LABEL = re.compile(r'images|imgs?|jpegimages|data|rgb|obj_\w+_data')


def matches(folder: Path) -> bool:
    return bool(with_pictures(folder))


def read(folder: Path) -> Dataset:
    dataset = Dataset(folder, [], [], origin='photos')
    label_folders = list(_label_folders(folder))
    labels = one_spelling((each.name for _, each in label_folders), dataset)
    for split, each in label_folders:
        if NO_LABEL.fullmatch(keyword(each.name)):
            refuse_other_formats(folder)
            raise BadData(
                f"{each} would be the label '{each.name}'; name a folder for what it shows. "
                'Boxes are read from a COCO file, for the kinds object and detect'
            )
        for own_split, sample in _samples(each, labels[each.name], split):
            (dataset.test if own_split == 'test' else dataset.train).append(sample)
    for parent in dict.fromkeys(each.parent for _, each in label_folders):
        for empty in sorted({*filter(Path.is_dir, shown_in(parent))} - {*with_pictures(parent)}):
            dataset.leave_out('folders without pictures', empty)
    count_unused(dataset, folder, folder.rglob(f'{whole_frames.FOLDER}/*'))
    return without_copies(dataset)


def with_pictures(folder: Path) -> list[Path]:
    return [p for p in shown_in(folder) if p.is_dir() and next(pictures_below(p), None)]


def _label_folders(folder: Path) -> Iterator[tuple[str, Path]]:
    parts = with_pictures(folder)
    splits = [part for part in parts if keyword(part.name) in SPLITS]
    if splits != parts and not any(map(with_pictures, splits)):
        yield from (('train', part) for part in parts)
        return
    for part in parts:
        if part not in splits:
            raise BadData(
                f'{splits[0]} is read as a split, and {part} is in none; '
                'move it into one, or rename the first if it is a label'
            )
        if not with_pictures(part):
            raise BadData(f'{part} is read as a split, and needs a subfolder for each label')
        yield from ((SPLITS[keyword(part.name)], each) for each in with_pictures(part))


def _samples(folder: Path, label: str, split: str) -> Iterator[tuple[str, Sample]]:
    """A subfolder is a group. So is a loose photo, with those that look nearly the same."""
    firsts: dict[str, np.ndarray] = {}
    for files in photo_files.pairs_below(folder):
        *above, name = files.color.relative_to(folder).parts
        own_split = next(
            (SPLITS[keyword(each)] for each in above if keyword(each) in SPLITS), split
        )
        takes = [
            t for t in above if keyword(t) not in SPLITS and photo_files.ROLE.sub('', t.lower())
        ]
        group = (
            takes[0] if takes else _first_alike(name, photo_files.thumbnail(files.color), firsts)
        )
        yield (
            own_split,
            whole_frames.attached(Sample(files, label, f'{keyword(label)}/{group}'), files),
        )


def _first_alike(name: str, thumbnail: np.ndarray, firsts: dict[str, np.ndarray]) -> str:
    group = next(
        (n for n, first in firsts.items() if photo_files.are_alike(thumbnail, first)), name
    )
    firsts.setdefault(group, thumbnail)
    return group
