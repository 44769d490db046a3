"""Begin as a finished task, not as the backbone."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

import numpy as np

from triathlon_ros.datasets import read_dataset
from triathlon_ros.datasets.sample import Dataset, Sample
from triathlon_ros.datasets.splits import (
    group_tag,
    groups_digest,
    holding_out,
    learned_sources,
    split_by_group,
)
from triathlon_ros.errors import BadData
from triathlon_ros.tasks.task import Task
from triathlon_ros.training.job import Job
from triathlon_ros.training.network import TaskNetwork


def copy_weights(start: Task, network: TaskNetwork, job: Job) -> None:
    """Its streams of the same names, and its heads too if they answer the same question."""
    # Sorted, since each draws random scores, and the order of a set changes from run to run.
    for name in sorted(network.adapted.keys() & start.streams.keys()):
        network.adapted[name].start_from(start.streams[name])
    info, streams = start.info, len(network.heads)
    question = job.kind, job.labels, job.modality, job.recipe.rotation_form
    if (info.kind, info.labels, info.modality, info.rotation_form) != question:
        return
    whole = start.heads[job.modality]
    for name, part in zip(network.heads, np.hsplit(whole.weight, streams), strict=True):
        own = start.heads.get(name) if job.recipe.fusion == 'late' else None
        weight, bias = (own.weight, own.bias) if own else (part, whole.bias / streams)
        network.load_head(name, weight, bias)


def split_after(start: Task, samples: list[Sample], job: Job) -> tuple[list[Sample], list[Sample]]:
    """Validation gets what `start` hasn't learned, and some of each label that is new to it."""
    learned = _learned_groups(start, _as_read(job.dataset, samples))
    unlearned = {label for s in samples if s.group not in learned for label in s.labels}
    new = {label for s in samples for label in s.labels}.difference(start.info.labels)
    learned -= {s.group for s in samples if (new - unlearned).intersection(s.labels)}
    if all(sample.group in learned for sample in samples):
        raise BadData(
            f"the task '{start.name}' has learned every picture in {job.dataset.path}, so none can "
            'validate; add pictures, or leave out --start'
        )
    every_label = bool(new) or job.dataset.origin == 'photos'
    return split_by_group(samples, job.recipe.validation_share, every_label, learned)


def split_as(
    task: Task, samples: list[Sample], data: Path
) -> tuple[list[Sample], list[Sample]] | None:
    """If it was trained on this data: with the groups that it validated on."""
    tags = set(task.info.training.get('validation_groups') or _tags_before_format_3(task, data))
    groups = {s.group for s in samples if group_tag(s.group) in tags}
    return holding_out(samples, groups) if tags and len(groups) == len(tags) else None


def _as_read(dataset: Dataset, samples: list[Sample]) -> Dataset:
    """The one data set, of perhaps several, that these samples are from."""
    if not (part := samples[0].part):
        return dataset
    return replace(
        dataset, path=Path(part.name), train=[s for s in dataset.train if s.part == part]
    )


def _learned_groups(task: Task, dataset: Dataset) -> set[str]:
    """By their pictures. Where the task records none, the rest of the data that it validated on."""
    samples, training = dataset.train, task.info.training
    if not (pictures := learned_sources(samples, training)):
        own, _ = split_as(task, samples, dataset.path) or ([], [])
        return {sample.group for sample in own}
    validated = set(training.get('validation_groups', ()))
    return {
        s.group for s in samples if s.source in pictures and group_tag(s.group) not in validated
    }


def _tags_before_format_3(task: Task, data: Path) -> list[str]:
    """Those files record only enough to check a guess."""
    training = task.info.training
    try:
        dataset = read_dataset(data, task.info.kind)
        share = training['recipe']['validation_share']
        _, held_out = split_by_group(dataset.train, share, dataset.origin == 'photos')
    except (BadData, KeyError):
        return []
    facts = {'validation_samples': len(held_out), 'validation_sha256': groups_digest(held_out)}
    is_same = all(training.get(name, value) == value for name, value in facts.items())
    return [group_tag(sample.group) for sample in held_out] if is_same else []
