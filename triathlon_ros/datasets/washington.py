"""The Washington RGB-D Object Dataset's evaluation crops, with its ten official splits."""

from __future__ import annotations

import re
from pathlib import Path

from triathlon_ros.datasets.sample import Dataset, ImageFiles, Sample
from triathlon_ros.errors import BadData

LAYOUT = 'Washington: CATEGORY/CATEGORY_N/*_crop.png, and testinstance_ids.txt'
KINDS: tuple[str, ...] = ('object',)
TRIALS = 'testinstance_ids.txt'
# Given the folder that the archive unpacks to, or the one above it.
LEVELS = ('*/*', '*/*/*')
COLOR, DEPTH = '_crop.png', '_depthcrop.png'


def matches(folder: Path) -> bool:
    return any(any(folder.glob(f'{level}/*{COLOR}')) for level in LEVELS)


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
    return Dataset(folder, samples, [], trials=_trials(folder, {s.label for s in samples}))


def _trials(folder: Path, categories: set[str]) -> tuple[frozenset[str], ...]:
    files = [place / TRIALS for place in (folder, folder.resolve().parent)]
    file = next((file for file in files if file.exists()), None)
    if file is None:
        raise BadData(f"{files[0]} is missing; it is a separate download from the data set's page")
    parts = re.split(r'\*+\s*trial\s+\d+\s*\*+', file.read_text('utf-8-sig'))[1:]
    if not parts:
        raise BadData(f'{file} has no heading such as "****** trial 1 ******"')
    for number, part in enumerate(parts, 1):
        if absent := categories - {instance.rpartition('_')[0] for instance in part.split()}:
            raise BadData(f'{file} is incomplete: trial {number} holds out no {min(absent)}')
    return tuple(frozenset(part.split()) for part in parts)
