"""Check a job's data, and cut it into training and validation examples."""

from __future__ import annotations

import math
import os
from dataclasses import replace

import msgspec

from triathlon_ros.datasets.sample import FrameSource, InMemory, Sample, checked_frames
from triathlon_ros.datasets.splits import split_by_group
from triathlon_ros.errors import BadData
from triathlon_ros.frames.files import read_color
from triathlon_ros.tasks.task import Task
from triathlon_ros.training.augmentation.backgrounds import Backgrounds
from triathlon_ros.training.examples import Examples
from triathlon_ros.training.job import Job
from triathlon_ros.training.trainer import steps_an_epoch
from triathlon_ros.training.warm_start import split_after, split_as

# Decoding a frame costs as much as augmenting it, so frames are kept, in this share of the memory.
KEPT_SHARE = 1 / 8


def prepare(
    job: Job, examples_class: type[Examples] = Examples, finished: Task | None = None
) -> tuple[Job, Examples, Examples]:
    """The job comes back with the epochs that will be run. It may add to a `finished` task."""
    recipe, inputs = job.recipe, job.inputs
    if not job.labels:
        raise BadData(f'{job.dataset.path} has no training samples')
    samples = _decoded(job.dataset.train, any(spec.reads_depth for spec in inputs.values()))
    inherited = split_as(finished, samples, job.dataset.path) if finished else None
    if job.start:
        inherited = split_after(job.start, samples, job)
    every_label = job.dataset.origin == 'photos'
    own, held_out = inherited or split_by_group(samples, recipe.validation_share, every_label)
    for photo in job.backgrounds:
        read_color(photo)

    strangers = math.ceil(recipe.strangers * len(own))
    steps = steps_an_epoch(len(own) + strangers, recipe)
    epochs = max(recipe.epochs, math.ceil(recipe.min_steps / steps))
    views = recipe.teacher.views if recipe.teacher else None
    examples = examples_class(
        own,
        job.labels,
        inputs,
        recipe.augmentation,
        Backgrounds(job.backgrounds),
        strangers,
        job.seed,
        min(views, epochs) if views else None,
        recipe.close_ups,
    )
    job = replace(job, recipe=msgspec.structs.replace(recipe, epochs=epochs))
    return job, examples, examples_class(held_out, job.labels, inputs)


def _decoded(samples: list[Sample], with_depth: bool) -> list[Sample]:
    room = KEPT_SHARE * os.sysconf('SC_PHYS_PAGES') * os.sysconf('SC_PAGE_SIZE')
    kept: dict[FrameSource, FrameSource] = {}
    for source, frame in checked_frames(samples, with_depth):
        room -= frame.color.nbytes + (0 if frame.depth is None else frame.depth.nbytes)
        if room > 0:
            kept[source] = InMemory(frame, str(source))
    return [replace(sample, source=kept.get(sample.source, sample.source)) for sample in samples]
