"""Photos as people keep them: a folder for each label."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from triathlon_ros.datasets import photo_files, takes
from triathlon_ros.datasets.folders import SPLITS, count_unused, shown_in
from triathlon_ros.datasets.photo_files import label_folders, possible_labels, with_pictures
from triathlon_ros.datasets.sample import Dataset, Sample
from triathlon_ros.datasets.splits import one_spelling, without_copies
from triathlon_ros.names import keyword

LAYOUT = 'photos in LABEL/, or in train/LABEL/ and test/LABEL/'
KINDS: tuple[str, ...] = ('object', 'scene', 'detect')


def matches(folder: Path) -> bool:
    return bool(with_pictures(folder))


def read(folder: Path) -> Dataset:
    dataset = Dataset(folder, [], [], origin='photos')
    found = label_folders(folder)
    labels = one_spelling((each.name for _, each in found), dataset)
    if len({*labels.values()}) == 1 and len(possible_labels(only := found[0][1])) > 1:
        dataset.remarks.append(
            f'{only} is the only label; if its subfolders are the labels, give it as the data'
        )
    for split, each in found:
        for own_split, sample in _samples(each, labels[each.name], split):
            (dataset.test if own_split == 'test' else dataset.train).append(sample)
    for parent in dict.fromkeys(each.parent for _, each in found):
        for empty in sorted({*filter(Path.is_dir, shown_in(parent))} - {*with_pictures(parent)}):
            dataset.leave_out('folders without pictures', empty)
    count_unused(dataset, folder, takes.recorded_files(folder))
    return without_copies(dataset)


def read_loose(folder: Path) -> Dataset:
    """Photos that are in no label's folder."""
    samples = [sample for _, sample in _samples(folder, folder.resolve().name, 'train')]
    return without_copies(Dataset(folder, samples, [], origin='photos'))


def _samples(folder: Path, label: str, split: str) -> Iterator[tuple[str, Sample]]:
    """A subfolder is a group. So is a loose photo, with those that look nearly the same."""
    firsts: dict[str, np.ndarray] = {}
    for files in photo_files.pairs_below(folder):
        *above, name = files.color.relative_to(folder).parts
        own_split = next(
            (SPLITS[keyword(each)] for each in above if keyword(each) in SPLITS), split
        )
        groups = [
            t for t in above if keyword(t) not in SPLITS and photo_files.ROLE.sub('', t.lower())
        ]
        group = (
            groups[0] if groups else _first_alike(name, photo_files.thumbnail(files.color), firsts)
        )
        sample = Sample(files, label, f'{keyword(label)}/{group}')
        yield own_split, takes.with_whole_frame(sample, files)


def _first_alike(name: str, thumbnail: np.ndarray, firsts: dict[str, np.ndarray]) -> str:
    group = next(
        (n for n, first in firsts.items() if photo_files.are_alike(thumbnail, first)), name
    )
    firsts.setdefault(group, thumbnail)
    return group
