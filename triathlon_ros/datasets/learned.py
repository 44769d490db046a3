"""Which pictures a task has learned, so that it is never measured on them."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from triathlon_ros.datasets.sample import Dataset, FrameSource, Sample
from triathlon_ros.datasets.splits import group_tag
from triathlon_ros.errors import BadData

RECORD = 'learned_pictures'  # in a task's `training`: the tags, joined
# Hexadecimal digits. A new picture passes for one of 100,000 learned ones once in 10^7.
TAG_LENGTH = 10

Training = Mapping[str, Any]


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
