"""Check a job's data, and cut it into training and validation examples."""

from __future__ import annotations

import math
import os
from dataclasses import dataclass, replace
from typing import Any

import msgspec

from triathlon_ros.datasets.sample import FrameSource, InMemory, Sample, checked_frames
from triathlon_ros.datasets.splits import groups_digest, split_by_group
from triathlon_ros.errors import BadData
from triathlon_ros.frames.files import read_color
from triathlon_ros.training.augmentation.backgrounds import Backgrounds
from triathlon_ros.training.augmentation.negatives import Negatives
from triathlon_ros.training.batches import steps_an_epoch
from triathlon_ros.training.examples import Examples
from triathlon_ros.training.job import Job
from triathlon_ros.training.warm_start import split_after, split_as

# Decoding a frame costs as much as augmenting it, so frames are kept, in this share of the memory.
KEPT_SHARE = 1 / 8


@dataclass(frozen=True)
class Split:
    training: Examples
    validation: Examples

    @property
    def augmented_validation(self) -> Examples:
        """Validation shot on the training table is far easier than a robot's day."""
        return self.training.of(self.validation.samples)

    def record(self) -> dict[str, Any]:
        """Enough to tell later whether the same samples are held out."""
        return {
            'samples': len(self.training.samples),
            'validation_samples': len(self.validation),
            'validation_sha256': groups_digest(self.validation.samples),
        }


def prepare(job: Job, examples_class: type[Examples] = Examples) -> tuple[Job, Split]:
    """The job comes back with the epochs that will be run."""
    recipe, teacher, data, finished = job.recipe, job.recipe.teacher, job.dataset, job.finished
    _check_labels(job)
    samples = _decoded(data.train, job.reads_depth)
    inherited = split_as(finished, samples, data.path) if finished else None
    if job.start:
        inherited = split_after(job.start, samples, job)
    every_label = data.origin == 'photos'
    own, held_out = inherited or split_by_group(samples, recipe.validation_share, every_label)
    for photo in job.backgrounds:
        read_color(photo)

    negatives = Negatives(math.ceil(recipe.strangers * len(own)), recipe.close_ups)
    steps = steps_an_epoch(len(own) + negatives.count, recipe.batch_size)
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
    if finished and any(finished.info.training.get(k, v) != v for k, v in split.record().items()):
        raise BadData(
            f"{data.path} is not the data that '{finished.name}' was trained on, so "
            'validation would hold pictures that it has learned; train anew with --hallucinate'
        )
    return replace(job, recipe=msgspec.structs.replace(recipe, epochs=epochs)), split


def _check_labels(job: Job) -> None:
    data = job.dataset
    if not job.labels:
        raise BadData(f'{data.path} has no training samples')
    # Outlines and boxes show what is not the label, and a pose has its rotation to tell.
    has_more = any(s.mask or s.things or s.rotation is not None for s in data.train)
    if len(job.labels) == 1 and not (has_more or job.finished):
        raise BadData(
            f"{data.path} has the one label '{job.labels[0]}', so the task would give it to "
            "nearly everything; add a second, such as 'other', with what else the robot will see"
        )


def _decoded(samples: list[Sample], with_depth: bool) -> list[Sample]:
    room = KEPT_SHARE * os.sysconf('SC_PHYS_PAGES') * os.sysconf('SC_PAGE_SIZE')
    kept: dict[FrameSource, FrameSource] = {}
    for source, frame in checked_frames(samples, with_depth):
        room -= frame.color.nbytes + (0 if frame.depth is None else frame.depth.nbytes)
        if room > 0:
            kept[source] = InMemory(frame, str(source))
    return [replace(sample, source=kept.get(sample.source, sample.source)) for sample in samples]
