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
CROPS = ('*/*/*_crop.png', '*/*/*/*_crop.png')


def matches(folder: Path) -> bool:
    return any(any(folder.glob(pattern)) for pattern in CROPS)


def read(folder: Path) -> Dataset:
    samples = []
    for color in sorted(path for pattern in CROPS for path in folder.glob(pattern)):
        depth = color.with_name(color.name.replace('_crop.png', '_depthcrop.png'))
        instance = color.parent
        samples.append(Sample(ImageFiles(color, depth), instance.parent.name, instance.name))
    return Dataset(folder, samples, [], trials=_trials(folder))


def _trials(folder: Path) -> tuple[frozenset[str], ...]:
    files = [place / TRIALS for place in (folder, folder.resolve().parent)]
    file = next((file for file in files if file.exists()), None)
    if file is None:
        raise BadData(f"{files[0]} is missing; it is a separate download from the data set's page")
    parts = re.split(r'\*+\s*trial\s+\d+\s*\*+', file.read_text('utf-8-sig'))[1:]
    if not parts:
        raise BadData(f'{file} has no heading such as "****** trial 1 ******"')
    return tuple(frozenset(part.split()) for part in parts)
