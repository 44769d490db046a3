"""Check a job's data, and cut it into training and validation examples."""

from __future__ import annotations

import math
import os
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, filterfalse
from pathlib import Path
from typing import Any

import msgspec

from triathlon_ros.datasets import read_dataset
from triathlon_ros.datasets.sample import Dataset, FrameSource, InMemory, Sample, checked_frames
from triathlon_ros.datasets.splits import (
    group_tag,
    groups_digest,
    holding_out,
    learned_sources,
    split_by_group,
    split_each_part,
)
from triathlon_ros.errors import BadData
from triathlon_ros.frames.files import read_color
from triathlon_ros.tasks.task import Task
from triathlon_ros.training.augmentation import Backgrounds
from triathlon_ros.training.examples import ExampleSet, steps_an_epoch
from triathlon_ros.training.job import TrainingJob
from triathlon_ros.training.negatives import Negatives

# Decoding a frame costs as much as augmenting it, so frames are kept, in this share of the memory.
KEPT_SHARE = 1 / 8
# With nothing held out, one training sample in so many stands in for validation.
WATCHED_EVERY = 25

Partition = tuple[list[Sample], list[Sample]]  # to train on, and held out


@dataclass(frozen=True)
class Split:
    training: ExampleSet
    validation: ExampleSet

    @property
    def augmented_validation(self) -> ExampleSet:
        """Plain validation shares its table with training, and is easier than a robot's view."""
        labelled = [s for s in self.validation.samples if s.label]
        return self.training.of(labelled or self.validation.samples)

    def record(self) -> dict[str, Any]:
        """Enough to tell later whether the same samples are held out."""
        return {
            'samples': len(self.training.samples),
            'validation_samples': len(self.validation),
            'validation_sha256': groups_digest(self.validation.samples),
        }


def prepare(
    job: TrainingJob, examples_class: type[ExampleSet] = ExampleSet
) -> tuple[TrainingJob, Split]:
    """The job comes back with the epochs that will be run."""
    data, finished = job.dataset, job.finished
    _check_labels(job)
    samples = _decoded(data.train, job)
    fixed = _recorded_partition(finished, samples, data.path) if finished else None
    if not job.recipe.validation_share:
        fixed = samples, samples[::WATCHED_EVERY]
    training, held_out = fixed or split_each_part(samples, partial(_partition, job))
    if not any(sample.labels for sample in held_out) and any(sample.part for sample in training):
        raise BadData(
            f'no labelled group of {data.path} can be spared for validation; '
            'give each label at least two groups, such as takes or subfolders'
        )
    for photo in job.backgrounds:
        read_color(photo)
    job, split = with_split(job, training, held_out, examples_class)
    if finished and any(finished.info.training.get(k, v) != v for k, v in split.record().items()):
        raise BadData(
            f"{data.path} is not the data that '{finished.name}' was trained on, so "
            'validation would hold pictures that it has learned; train anew with --hallucinate'
        )
    return job, split


def with_split(
    job: TrainingJob,
    training: list[Sample],
    held_out: list[Sample],
    examples_class: type[ExampleSet] = ExampleSet,
) -> tuple[TrainingJob, Split]:
    """The job, with epochs enough for `min_steps`, and these samples as its examples."""
    recipe, teacher = job.recipe, job.recipe.teacher
    shares = recipe.close_ups, recipe.ruined, recipe.patterns
    negatives = Negatives(math.ceil(recipe.strangers * len(training)), *shares)
    size = ExampleSet(training, job.labels, job.inputs, negatives=negatives).epoch_size
    steps = steps_an_epoch(size, recipe.batch_size)
    epochs = max(recipe.epochs, math.ceil(recipe.min_steps / steps))
    examples = examples_class(
        training,
        job.labels,
        job.inputs,
        recipe.augmentation,
        Backgrounds(job.backgrounds),
        negatives,
        job.seed,
        views=min(teacher.views, epochs) if teacher and teacher.views else None,
        with_places=bool(teacher and not teacher.views),
    )
    split = Split(examples, examples_class(held_out, job.labels, job.inputs))
    return replace(job, recipe=msgspec.structs.replace(recipe, epochs=epochs)), split


def _partition(job: TrainingJob, samples: list[Sample]) -> Partition:
    if job.start:
        return _partition_for_start(job.start, samples, job)
    return split_by_group(samples, job.recipe.validation_share, job.dataset.origin == 'photos')


def _partition_for_start(start: Task, samples: list[Sample], job: TrainingJob) -> Partition:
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


def _recorded_partition(task: Task, samples: list[Sample], data: Path) -> Partition | None:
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
        learned, _ = _recorded_partition(task, samples, dataset.path) or ([], [])
        return {sample.group for sample in learned}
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


def _check_labels(job: TrainingJob) -> None:
    data = job.dataset
    if not job.labels:
        raise BadData(f'{data.path} has no training samples')
    # Outlines and boxes show what is not the label, and a pose has its rotation to tell.
    has_more = any(s.mask or s.things or not s.label or s.rotation is not None for s in data.train)
    if len(job.labels) == 1 and not (has_more or job.finished):
        raise BadData(
            f"{data.path} has the one label '{job.labels[0]}', so the task would give it to "
            "nearly everything; add a second, such as 'other', with what else the robot will see"
        )


def _decoded(samples: list[Sample], job: TrainingJob) -> list[Sample]:
    """Every frame is checked, and as many as fit stay in memory."""
    room = KEPT_SHARE * os.sysconf('SC_PHYS_PAGES') * os.sysconf('SC_PAGE_SIZE')
    kept: dict[FrameSource, FrameSource] = {}

    def reads_depth(sample: Sample) -> bool:
        return job.reads_depth and (sample.source.has_depth or not job.depth_recipe)

    deep, flat = [*filter(reads_depth, samples)], [*filterfalse(reads_depth, samples)]
    for source, frame in chain(checked_frames(deep, True), checked_frames(flat, False)):
        if source in kept:
            continue
        room -= frame.color.nbytes + (0 if frame.depth is None else frame.depth.nbytes)
        if room > 0:
            kept[source] = InMemory(frame, str(source))
    return [replace(sample, source=kept.get(sample.source, sample.source)) for sample in samples]
