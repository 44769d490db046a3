"""Other splits of NYUv2 than the official one. Both put rooms on both sides, and so flatter."""

from __future__ import annotations

import re
from dataclasses import replace

import numpy as np

from triathlon_ros.datasets.sample import Dataset, Sample
from triathlon_ros.errors import BadData

SPLITS = ('official', 'shifted', 'random')


def resplit(dataset: Dataset, split: str) -> Dataset:
    """`shifted` takes the one-based list of training frames for a zero-based one."""
    if split == 'official':
        return dataset
    samples = dataset.train + dataset.test
    if split == 'shifted':
        numbers = [*map(_frame_number, samples)]
        if (np.diff(sorted(numbers)) != 1).any():
            raise BadData(
                "--scene-split shifted needs frames that are numbered one by one, as NYUv2's are; "
                f'the numbers in {dataset.path} repeat or have gaps'
            )
        is_training = np.isin(numbers, np.add(numbers[: len(dataset.train)], 1))
    else:
        is_training = np.random.default_rng(0).permutation(len(samples)) < len(dataset.train)
    train, test = ([samples[i] for i in np.flatnonzero(is_training == side)] for side in (1, 0))
    return replace(dataset, train=train, test=test)


def _frame_number(sample: Sample) -> int:
    return int(re.findall(r'\d+', f'0 {sample.source}')[-1])
