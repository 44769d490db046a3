"""Check a job's data, and cut it into training and validation examples."""

from __future__ import annotations

import math
import os
from collections import Counter
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from typing import Any

import msgspec

from triathlon_ros.datasets.sample import FrameSource, InMemory, Sample, checked_frames
from triathlon_ros.datasets.splits import groups_digest, split_by_group, split_each_part
from triathlon_ros.errors import BadData
from triathlon_ros.frames.files import read_color
from triathlon_ros.training.augmentation import Backgrounds
from triathlon_ros.training.examples import Examples, steps_an_epoch
from triathlon_ros.training.job import Job
from triathlon_ros.training.negatives import Negatives
from triathlon_ros.training.warm_start import split_after, split_as

# Decoding a frame costs as much as augmenting it, so frames are kept, in this share of the memory.
KEPT_SHARE = 1 / 8
# With nothing held out, one training sample in so many stands in for validation.
WATCHED_EVERY = 25


@dataclass(frozen=True)
class Split:
    training: Examples
    validation: Examples

    @property
    def augmented_validation(self) -> Examples:
        """Validation shot on the training table is far easier than a robot's day."""
        own = [s for s in self.validation.samples if s.label] or self.validation.samples
        return self.training.of(own)

    def record(self) -> dict[str, Any]:
        """Enough to tell later whether the same samples are held out."""
        return {
            'samples': len(self.training.samples),
            'validation_samples': len(self.validation),
            'validation_sha256': groups_digest(self.validation.samples),
        }


def prepare(job: Job, examples_class: type[Examples] = Examples) -> tuple[Job, Split]:
    """The job comes back with the epochs that will be run."""
    data, finished = job.dataset, job.finished
    _check_labels(job)
    samples = _decoded(data.train, job)
    fixed = split_as(finished, samples, data.path) if finished else None
    if not job.recipe.validation_share:
        fixed = samples, samples[::WATCHED_EVERY]
    own, held_out = fixed or split_each_part(samples, partial(_cut, job))
    if not any(sample.labels for sample in held_out) and any(sample.part for sample in own):
        raise BadData(
            f'no labelled group of {data.path} can be spared for validation; '
            'give each label at least two groups, such as takes or subfolders'
        )
    for photo in job.backgrounds:
        read_color(photo)
    job, split = with_examples(job, own, held_out, examples_class)
    if finished and any(finished.info.training.get(k, v) != v for k, v in split.record().items()):
        raise BadData(
            f"{data.path} is not the data that '{finished.name}' was trained on, so "
            'validation would hold pictures that it has learned; train anew with --hallucinate'
        )
    return job, split


def with_examples(
    job: Job, own: list[Sample], held_out: list[Sample], examples_class: type[Examples] = Examples
) -> tuple[Job, Split]:
    recipe, teacher = job.recipe, job.recipe.teacher
    shares = recipe.close_ups, recipe.ruined, recipe.patterns
    negatives = Negatives(math.ceil(recipe.strangers * len(own)), *shares)
    size = Examples(own, job.labels, job.inputs, negatives=negatives).epoch_size
    steps = steps_an_epoch(size, recipe.batch_size)
    epochs = max(recipe.epochs, math.ceil(recipe.min_steps / steps))
    examples = examples_class(
        own,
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


def _cut(job: Job, samples: list[Sample]) -> tuple[list[Sample], list[Sample]]:
    if job.start:
        return split_after(job.start, samples, job)
    return split_by_group(samples, job.recipe.validation_share, job.dataset.origin == 'photos')


def _check_labels(job: Job) -> None:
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


def _decoded(samples: list[Sample], job: Job) -> list[Sample]:
    room = KEPT_SHARE * os.sysconf('SC_PHYS_PAGES') * os.sysconf('SC_PAGE_SIZE')
    kept: dict[FrameSource, FrameSource] = {}
    deep = [s for s in samples if job.reads_depth and (s.source.has_depth or not job.depth_recipe)]
    flat = [
        s for s in samples if not job.reads_depth or (job.depth_recipe and not s.source.has_depth)
    ]
    for source, frame in chain(checked_frames(deep, True), checked_frames(flat, False)):
        if source in kept:
            continue
        room -= frame.color.nbytes + (0 if frame.depth is None else frame.depth.nbytes)
        if room > 0:
            kept[source] = InMemory(frame, str(source))
    return [replace(sample, source=kept.get(sample.source, sample.source)) for sample in samples]


# Where only some samples have depth: colour learns from all of them, and depth from those.

# With fewer, depth would take a label's other things for something else, and outvote colour.
MIN_SAMPLES = 5


def stream_by_stream(
    job: Job, split: Split
) -> tuple[tuple[Job, Split], tuple[Job, Split], list[int]]:
    """A job for colour, one for depth, and which of colour's validation samples are depth's."""
    assert job.depth_recipe
    own, held_out = [*split.training.samples], [*split.validation.samples]
    counts = Counter(
        s.label for s in own if s.source.has_depth and not (s.part and s.part.is_auxiliary)
    )
    known = {label for label, count in counts.items() if label and count >= MIN_SAMPLES}

    def for_depth(samples: list[Sample]) -> list[Sample]:
        return [
            sample if sample.label in known else replace(sample, label='', things=())
            for sample in samples
            if sample.source.has_depth
        ]

    learned, validating = for_depth(own), for_depth(held_out)
    if not any(sample.label for sample in validating):
        raise BadData(
            f'{job.dataset.path} has too few samples with depth to learn from and validate on; '
            'add some, or pass --modality rgb'
        )
    # Its clusters would refuse every label that it hasn't seen.
    recipe = msgspec.structs.replace(job.depth_recipe, unfamiliar_share=0)
    depth = replace(
        job, dataset=replace(job.dataset, train=learned), modality='depth', recipe=recipe
    )
    return (
        with_examples(replace(job, modality='rgb'), own, held_out),
        with_examples(depth, learned, validating),
        [row for row, sample in enumerate(held_out) if sample.source.has_depth],
    )
