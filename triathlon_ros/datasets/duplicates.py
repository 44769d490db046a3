"""A picture that a data set holds twice, and a label that it spells in two ways."""

from __future__ import annotations

import unicodedata
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

from triathlon_ros.datasets.sample import Dataset, Sample
from triathlon_ros.errors import BadData
from triathlon_ros.tables import keyword


def one_spelling(names: Iterable[str], dataset: Dataset) -> dict[str, str]:
    """The label of each name. 'Living room' and 'living_room' are one, spelled as most are."""
    by_keyword: dict[str, str] = {}
    labels = {}
    for name, _ in Counter(names).most_common():
        plain = unicodedata.normalize('NFC', name.strip())  # macOS stores accents apart
        if not plain:
            raise BadData(f'{dataset.path} has a label without a name')
        labels[name] = by_keyword.setdefault(keyword(name), plain)
        if labels[name] != plain:
            dataset.remarks.append(f"'{name}' is read as the label '{labels[name]}'")
    return labels


def without_copies(dataset: Dataset) -> Dataset:
    """Each picture once. Of a picture that is in both splits, the test split's copy stays."""
    by_content: dict[str, list[Sample]] = defaultdict(list)
    for sample in dataset.test + dataset.train:
        by_content[sample.source.digest(with_depth=False)].append(sample)
    kept, test = set(), set(dataset.test)
    for first, *copies in by_content.values():
        rival = next((copy for copy in copies if {*copy.labels} != {*first.labels}), None)
        if rival and first.label:
            raise BadData(
                f'{first.source} ({first.label}) and {rival.source} ({rival.label}) '
                'are one picture under two labels; remove one'
            )
        if rival:
            for sample in (first, *copies):
                dataset.leave_out('copies of a picture with different labels', sample.source)
            continue
        kept.add(first)
        for copy in copies:
            is_leak = first in test and copy not in test
            what = 'training copies of test pictures' if is_leak else 'copies of pictures'
            dataset.leave_out(what, copy.source)
    train, tested = ([s for s in split if s in kept] for split in (dataset.train, dataset.test))
    return replace(dataset, train=train, test=tested)


def without_repeats(datasets: Sequence[Dataset]) -> list[Dataset]:
    """Less the samples that an earlier one has too, by whatever path. Test samples come first."""
    seen: dict[Hashable, list[tuple[int, Sample]]] = defaultdict(list)
    digest = cache(lambda source: source.digest())
    splits: dict[str, list[list[Sample]]] = {}
    for split in ('test', 'train'):
        splits[split] = [[] for _ in datasets]
        for index, dataset in enumerate(datasets):
            for sample in getattr(dataset, split):
                # Only these are read and compared, which for different data sets is hardly any.
                alike = seen[Path(str(sample.source)).name, sample.label, sample.box, sample.things]
                others = (other.source for owner, other in alike if owner != index)
                if any(digest(other) == digest(sample.source) for other in others):
                    dataset.leave_out('samples that are listed twice', sample.source)
                else:
                    alike.append((index, sample))
                    splits[split][index].append(sample)
    return [
        replace(dataset, train=train, test=test)
        for dataset, train, test in zip(datasets, splits['train'], splits['test'], strict=True)
    ]
