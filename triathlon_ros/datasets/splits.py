"""Keep training, validation and test apart: by group, by copy, and by what a task has learned."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Container, Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from triathlon_ros.datasets.sample import Dataset, FrameSource, Part, Sample, digest_of
from triathlon_ros.errors import BadData

# The cut doesn't follow the training seed, so that all runs are compared on the same samples.
SEED = 0
# A task records the pictures that it has learned, so that it is never measured on them.
RECORD = 'learned_pictures'  # the key in its `training`, of their tags joined
# Hexadecimal digits. A new picture passes for one of 100,000 learned ones once in 10^7.
TAG_LENGTH = 10

Training = Mapping[str, Any]


def split_by_group(
    samples: list[Sample], share: float, every_label: bool = False, learned: Container[str] = ()
) -> tuple[list[Sample], list[Sample]]:
    """Training and validation samples. Validation gets about `share` of each label, never all.

    With `every_label`, it gets more than that of a label, rather than nothing.
    It gets none of the `learned` groups.
    """
    if share == 0:
        return samples, []
    groups: dict[str, Counter[str]] = defaultdict(Counter)
    for sample in samples:
        groups[sample.group].update(sample.labels)
    total = Counter(label for sample in samples for label in sample.labels)
    names = sorted(groups)
    np.random.default_rng(SEED).shuffle(names)
    names = [name for name in names if name not in learned]

    # A frame with nothing in it is a sample too.
    for sample in (sample for sample in samples if not sample.labels):
        groups[sample.group][''] += 1
        total[''] += 1

    def imbalance(counts: Counter[str]) -> float:
        return sum((counts[label] - share * size) ** 2 / size for label, size in total.items())

    def leaves_every_label(counts: Counter[str]) -> bool:
        return all(counts[label] < size for label, size in total.items())

    held: Counter[str] = Counter()
    chosen = set()
    for name in names:
        extended = held + groups[name]
        if leaves_every_label(extended) and imbalance(extended) < imbalance(held):
            held = extended
            chosen.add(name)
    if every_label or not chosen:
        # Groups too large for the share: take one for each label that can spare it.
        for name in sorted(names, key=lambda name: groups[name].total()):
            if groups[name].keys() - held.keys() and leaves_every_label(held + groups[name]):
                held += groups[name]
                chosen.add(name)
    if not chosen:
        raise BadData(
            f'no group of the data with {samples[0].source} can be spared for validation; '
            'give each label at least two groups, such as takes or subfolders'
        )
    return holding_out(samples, chosen)


def split_each_part(
    samples: list[Sample], split: Callable[[list[Sample]], tuple[list[Sample], list[Sample]]]
) -> tuple[list[Sample], list[Sample]]:
    """Each data set of a mixture is cut as it would be alone. The first with a group decides it."""
    parts: dict[Part | None, list[Sample]] = defaultdict(list)
    for sample in samples:
        parts[sample.part].append(sample)
    decided, held = set[str](), set[str]()
    error = BadData('every data set is auxiliary, so none can validate')
    for part, its in parts.items():
        undecided = [sample for sample in its if sample.group not in decided]
        if not undecided or (part and part.is_auxiliary):
            continue
        decided |= {sample.group for sample in its}
        try:
            held |= {sample.group for sample in split(undecided)[1]}
        except BadData as too_small:
            error = too_small
    if not held:
        raise error
    return holding_out(samples, held)


def holding_out(samples: list[Sample], groups: Container[str]) -> tuple[list[Sample], list[Sample]]:
    return (
        [sample for sample in samples if sample.group not in groups],
        [sample for sample in samples if sample.group in groups],
    )


def groups_digest(samples: Iterable[Sample]) -> str:
    return digest_of(msgspec.json.encode(sorted(sample.group for sample in samples)))


def group_tag(group: str) -> str:
    """For a task file, which shouldn't give away the names of a user's folders."""
    return digest_of(group.encode(errors='replace'))[:10]


def learned_record(dataset: Dataset, earlier: Training | None = None) -> dict[str, str]:
    """Validation pictures count, as the task is fitted to them; so do an `earlier` task's.

    Rendered views need no record: those for testing are drawn apart.
    """
    sources = () if dataset.origin == 'meshes' else {sample.source for sample in dataset.train}
    return {RECORD: ''.join(sorted({*map(_tag, sources), *_tags_in(earlier or {})}))}


def learned_sources(samples: list[Sample], training: Training) -> set[FrameSource]:
    tags = _tags_in(training)
    return {source for source in {s.source for s in samples} if _tag(source) in tags}


def unlearned(dataset: Dataset, training: Training) -> Dataset:
    """With the samples to measure a task on as `test`: all, if there is no such split."""
    samples = dataset.test or dataset.train
    if not samples:
        raise BadData('; '.join([f'{dataset.path} has no samples', *dataset.notes()]))
    if _tags_in(training):
        learned = learned_sources(samples, training)
        for sample in samples:
            if sample.source in learned:
                dataset.leave_out('samples that the task has learned', sample.source)
        samples = [sample for sample in samples if sample.source not in learned]
    elif not dataset.test and RECORD not in training:
        dataset.remarks.append("the task doesn't record its pictures, so none can be left out")
        samples = [] if _has_the_shape_of(training, dataset) else samples
    if not samples:
        raise BadData(
            f'the task has learned the pictures in {dataset.path}; measure it on other ones'
        )
    return replace(dataset, train=[], test=samples)


def _has_the_shape_of(training: Training, dataset: Dataset) -> bool:
    """Tasks of release 0.4 and before record only how many samples, and some groups."""
    count = training.get('samples', 0) + training.get('validation_samples', 0)
    if groups := set(training.get('validation_groups', ())):
        return len(dataset.train) >= count and groups <= {group_tag(s.group) for s in dataset.train}
    return len(dataset.train) == count


def _tag(source: FrameSource) -> str:
    return source.digest(with_depth=False)[:TAG_LENGTH]


def _tags_in(training: Training) -> set[str]:
    joined = str(training.get(RECORD, ''))
    return {joined[start : start + TAG_LENGTH] for start in range(0, len(joined), TAG_LENGTH)}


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
    return dataset.with_each_split(lambda samples: (each for each in samples if each in kept))


def without_repeats(datasets: Sequence[Dataset]) -> list[Dataset]:
    """Each less the samples that an earlier one has, by whatever path. Test samples come first."""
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
