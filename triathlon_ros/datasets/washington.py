"""The Washington RGB-D Object Dataset's evaluation crops, with its ten official splits."""

from __future__ import annotations

import re
from pathlib import Path

from triathlon_ros.datasets.folders import count_unused, pictures_below
from triathlon_ros.datasets.sample import Dataset, ImageFiles, Sample
from triathlon_ros.errors import BadData

LAYOUT = 'Washington: CATEGORY/CATEGORY_N/*_crop.png, and testinstance_ids.txt'
KINDS: tuple[str, ...] = ('object',)
TRIALS = 'testinstance_ids.txt'
# Given the folder that the archive unpacks to, or the one above it.
LEVELS = ('*/*', '*/*/*')
COLOR, DEPTH = '_crop.png', '_depthcrop.png'


def matches(folder: Path) -> bool:
    """Without the list of trials, only if it has depth and no ordinary photo."""

    def has(ending: str) -> bool:
        return any(any(folder.glob(f'{level}/*{ending}')) for level in LEVELS)

    only_crops = (picture.name.endswith('crop.png') for picture in pictures_below(folder))
    return has(COLOR) and bool(_trials_file(folder) or (has(DEPTH) and all(only_crops)))


def read(folder: Path) -> Dataset:
    # Listed from both files of a pair, so that the loss of either is noticed.
    stems = {
        str(path).removesuffix(ending)
        for ending in (COLOR, DEPTH)
        for level in LEVELS
        for path in folder.glob(f'{level}/*{ending}')
    }
    samples = []
    for stem in sorted(stems):
        files = ImageFiles(Path(stem + COLOR), Path(stem + DEPTH), same_size=True)
        instance = files.color.parent
        samples.append(Sample(files, instance.parent.name, instance.name))
    dataset = Dataset(folder, samples, [], trials=_trials(folder, {s.label for s in samples}))
    count_unused(dataset, folder, [folder / TRIALS])
    return dataset


def _trials_file(folder: Path) -> Path | None:
    return next(filter(Path.exists, (folder / TRIALS, folder.resolve().parent / TRIALS)), None)


def _trials(folder: Path, categories: set[str]) -> tuple[frozenset[str], ...]:
    if (file := _trials_file(folder)) is None:
        raise BadData(
            f"{folder / TRIALS} is missing; it is a separate download from the data set's page"
        )
    parts = re.split(r'\*+\s*trial\s+\d+\s*\*+', file.read_text('utf-8-sig'))[1:]
    if not parts:
        raise BadData(f'{file} has no heading such as "****** trial 1 ******"')
    for number, part in enumerate(parts, 1):
        if absent := categories - {instance.rpartition('_')[0] for instance in part.split()}:
            raise BadData(f'{file} is incomplete: trial {number} holds out no {min(absent)}')
    return tuple(frozenset(part.split()) for part in parts)
