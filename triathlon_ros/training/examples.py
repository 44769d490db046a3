"""Samples as batches for a network. Each example depends only on the seed, epoch and index."""

from __future__ import annotations

import math
import os
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import product
from typing import Any, TypeVar

import cv2
import numpy as np
import torch
from numpy.random import Generator, default_rng
from torch import Tensor
from torch.utils.data import DataLoader, default_collate

from triathlon_ros.datasets.sample import Sample
from triathlon_ros.frames.inputs import InputSpec
from triathlon_ros.rendering import sensor
from triathlon_ros.rendering.sensor import with_depth_holes
from triathlon_ros.training.augmentation import (
    Backgrounds,
    TrainingView,
    flipped,
    misplaced,
    restaged,
    rolled,
    spanning,
    without_context,
    zoomed,
)
from triathlon_ros.training.negatives import Negatives
from triathlon_ros.training.recipe import Augmentation

MAX_HOLES = 0.45
# Of ResNet's last map.
STRIDE = 32
MAX_WORKERS = 12
REPEAT_EPOCHS = 1_000_000

Key = tuple[int, int]  # epoch, index
T = TypeVar('T')


def place_key(stream: str) -> str:
    """Of the matrix that takes a stream's crop into the sample's box. Both span -1..1."""
    return f'{stream} place'


@dataclass(frozen=True)
class ExampleSet:
    """The samples, followed by the negatives, whose label is "none"."""

    samples: Sequence[Sample]
    labels: Sequence[str]
    inputs: dict[str, InputSpec]
    augmentation: Augmentation = field(default_factory=Augmentation)
    backgrounds: Backgrounds = field(default_factory=Backgrounds)
    negatives: Negatives = field(default_factory=Negatives)
    seed: int = 0
    # A teacher without maps embeds each view once, so the framing repeats after this many epochs.
    views: int | None = None
    with_places: bool = False  # for a teacher with maps

    def __len__(self) -> int:
        return len(self.samples) + self.negatives.count

    @cached_property
    def repeats(self) -> np.ndarray:
        """How often an epoch shows each, on average."""
        own = [sample.part.repeat if sample.part else 1.0 for sample in self.samples]
        return np.array(own + [1.0] * self.negatives.count)

    @cached_property
    def _running_repeats(self) -> np.ndarray:
        return np.cumsum(self.repeats[: len(self.samples)])

    @property
    def epoch_size(self) -> int:
        return math.ceil(self.repeats.sum())

    @property
    def reads_depth(self) -> bool:
        return any(spec.reads_depth for spec in self.inputs.values())

    @property
    def things(self) -> int:
        """How many an accuracy on the samples counts."""
        return sum(max(len(sample.labels), 1) for sample in self.samples)

    def __getitem__(self, key: Key) -> dict[str, np.ndarray]:
        epoch, index = key
        view, settings = self.view(key), self.augmentation
        rng = default_rng([self.seed, epoch, index, 1])
        if rng.random() < settings.occlusion:
            view = self.backgrounds.occluded(view, rng)
        frame = view.frame
        if rng.random() < settings.depth_holes and self.reads_depth:
            frame = with_depth_holes(frame, rng.uniform(0, MAX_HOLES), rng)

        example = {'epoch': np.array(epoch), 'index': np.array(index), **self.truth(view, index)}
        for stream, spec in self.inputs.items():
            picture = spec.picture(frame, view.box)
            if not spec.reads_depth:
                picture = self._photometric(picture, rng)
            example[stream] = spec.normalize(picture)
            if self.with_places:
                place = view.to_sample @ spanning(spec.window(view.box))
                example[place_key(stream)] = place[:2].astype(np.float32)
        return example

    def truth(self, view: TrainingView, index: int) -> dict[str, np.ndarray]:
        name = self.samples[index].label if index < len(self.samples) else ''
        label = self.labels.index(name) if name else len(self.labels)
        rotation = np.eye(3) if view.rotation is None else view.rotation
        return {'label': np.array(label), 'rotation': rotation.astype(np.float32)}

    def truth_in(self, batch: dict[str, T]) -> dict[str, T]:
        return {name: values for name, values in batch.items() if name not in self.inputs}

    def of(self, samples: Sequence[Sample]) -> ExampleSet:
        """These samples alone, augmented the same way, and anew in each epoch."""
        return replace(self, samples=samples, negatives=Negatives(), views=None, with_places=False)

    def shrunk(self) -> ExampleSet:
        """With inputs so small that things in an average crop look as large as in a whole box."""
        return self.scaled(math.sqrt((1 + self.augmentation.min_area) / 2))

    def scaled(self, scale: float) -> ExampleSet:
        def side(full: int) -> int:
            return min(max(round(scale * full / STRIDE), 2) * STRIDE, full)

        inputs = {
            name: replace(spec, size=(side(spec.size[0]), side(spec.size[1])))
            for name, spec in self.inputs.items()
        }
        return replace(self, inputs=inputs)

    def view(self, key: Key) -> TrainingView:
        """What is in the picture and how it is framed, before any flaw of the camera."""
        (epoch, index), with_depth = key, self.reads_depth
        if index < len(self.samples):
            rng = default_rng([self.seed, epoch % self.views if self.views else epoch, index])
            view = self._staged(TrainingView.of(self.samples[index], with_depth), rng)
        else:
            rng = default_rng([self.seed, epoch, index])
            shown = self._running_repeats
            sample = self.samples[int(shown.searchsorted(rng.random() * shown[-1]))]
            view = self.negatives.view(TrainingView.of(sample, with_depth), self.backgrounds, rng)
        return self._framed(view, rng)

    def _photometric(self, picture: np.ndarray, rng: Generator) -> np.ndarray:
        settings = self.augmentation
        if rng.random() < settings.blur:
            picture = sensor.blurred(picture, rng)
        if _chance(settings.poor_camera, rng):
            picture = sensor.poorer(picture, rng)
        if settings.color:
            picture = sensor.relit(picture, settings.color, rng)
        return sensor.greyed(picture) if _chance(settings.grey, rng) else picture

    def _staged(self, view: TrainingView, rng: Generator) -> TrainingView:
        settings, frame = self.augmentation, view.frame
        is_photo = view.box == frame.whole and frame.depth is None and view.rotation is None
        if is_photo and _chance(settings.restage, rng):
            return restaged(view, self.backgrounds, rng)
        if not (settings.roll or settings.any_roll or settings.new_background):
            return view
        limit = math.pi if rng.random() < settings.any_roll else math.radians(settings.roll)
        view = rolled(view, rng.uniform(-limit, limit))
        return (
            self.backgrounds.behind(view, rng) if rng.random() < settings.new_background else view
        )

    def _framed(self, view: TrainingView, rng: Generator) -> TrainingView:
        settings, box = self.augmentation, view.box
        if settings.min_area < 1:
            box = zoomed(box, settings.min_area, rng)
        if settings.box_error:
            box = misplaced(box, settings.box_error * rng.random() ** 0.5, rng)
        view = replace(view, box=box)
        if settings.flip and view.rotation is None and rng.random() < 0.5:
            view = flipped(view)
        return without_context(view) if rng.random() < settings.no_context else view


def _chance(share: float, rng: Generator) -> bool:
    """With a share of 0 it draws no number, so a setting that is off shifts no later draw."""
    return bool(share and rng.random() < share)


def batches(
    examples: Any, keys: Iterable[list[Key]], device: torch.device
) -> Iterator[dict[str, Tensor]]:
    if device.type == 'cpu':
        # Loading beside the network would stall its threads, so the two take turns on all cores.
        with ThreadPoolExecutor(min(torch.get_num_threads(), MAX_WORKERS)) as pool:
            for part in keys:
                yield default_collate(list(pool.map(examples.__getitem__, part)))
        return
    workers = min(len(os.sched_getaffinity(0)) - 1, MAX_WORKERS)
    # Set before the workers fork: OpenCV's threads don't survive a fork, and each has one core.
    cv2.setNumThreads(0)
    for batch in DataLoader(examples, batch_sampler=keys, num_workers=workers, pin_memory=True):
        yield {name: value.to(device, non_blocking=True) for name, value in batch.items()}


def steps_an_epoch(examples: int, batch_size: int) -> int:
    return max(min(math.ceil(examples / batch_size), examples // 2), 1)


def shuffled(examples: ExampleSet, epoch: int, steps: int) -> list[list[Key]]:
    rng, keys = np.random.default_rng([examples.seed, epoch]), list[Key]()
    order = rng.permutation(len(examples))
    # Rounding the running total shows a sample that counts half in half of the epochs.
    counts = np.diff(np.ceil(np.cumsum(examples.repeats[order])), prepend=0).astype(int)
    for again in range(counts.max()):
        # Like a far later epoch, a repeat has other flaws; but one of the teacher's framings.
        later = epoch + again * REPEAT_EPOCHS * (examples.views or 1)
        keys += [(later, index) for index in order[counts > again].tolist()]
    rows = np.array(keys) if counts.max() == 1 else rng.permutation(keys)
    # Batches of equal size: a last one of two images would upset BatchNorm.
    return [[(e, index) for e, index in part.tolist()] for part in np.array_split(rows, steps)]


def in_order(count: int, epochs: int, batch_size: int) -> list[list[Key]]:
    return in_batches([*product(range(epochs), range(count))], batch_size)


def in_batches(keys: list[Key], size: int) -> list[list[Key]]:
    return [keys[start : start + size] for start in range(0, len(keys), size)]


def concatenated(parts: list[dict[str, Tensor]]) -> dict[str, Tensor]:
    return {name: torch.cat([part[name] for part in parts]) for name in parts[0]}
