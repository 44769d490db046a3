"""Give a task the scales that int8 needs, and measure on validation data what int8 costs it."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from triathlon_ros.inference.int8 import rounded_layers
from triathlon_ros.inference.onnx_engine import OnnxEngine
from triathlon_ros.tasks.backbone import ACTIVATIONS, BODY_CHANNELS, Backbone, Conv, sum_name
from triathlon_ros.tasks.folding import Tensors, layers_of
from triathlon_ros.tasks.task import MODALITIES, Int8Scales, Task
from triathlon_ros.training.examples import ExampleSet, batches, concatenated, in_order
from triathlon_ros.training.network import FinishedStream
from triathlon_ros.training.preparation import Split
from triathlon_ros.training.trainer import Trainer

RANGE_VIEWS = 128
BATCH_SIZE = 8
LOSS_VIEWS = 1000
# With fewer views, a single one would weigh more than the loss that is allowed.
MIN_VIEWS = 200
MAX_VIEWS_A_SAMPLE = 10
MAX_LOSS = 0.5  # points of accuracy, and degrees of median error
# Where whole ranges lose too much, a few outliers may have stretched them, and clipping is tried.
RANGE_SHARES = (1.0, 0.6)
MIN_SPAN = 1e-3


class _Watched(FinishedStream):
    """Notes, for each batch, the extremes of every activation and each convolution's mean input."""

    def __init__(self, stream: Tensors, backbone: Backbone) -> None:
        super().__init__(stream, backbone)
        self.extremes: dict[str, list[Tensor]] = defaultdict(list)
        self.mean_patches: dict[Conv, list[Tensor]] = defaultdict(list)

    def convolve(self, conv: Conv, x: Tensor) -> Tensor:
        return self._noted(conv.name, self._watched(conv, x))

    def activate(self, conv: Conv, x: Tensor, skip: Tensor | None) -> Tensor:
        if skip is None:
            return self._noted(conv.name, self._watched(conv, x).relu_())
        return self._noted(sum_name(conv), super().activate(conv, x, skip))

    def _watched(self, conv: Conv, x: Tensor) -> Tensor:
        patches = functional.unfold(x.mean(dim=0), conv.kernel, 1, conv.padding, conv.stride)
        self.mean_patches[conv].append(patches.mean(dim=1))
        return super().convolve(conv, x)

    def _noted(self, name: str, x: Tensor) -> Tensor:
        self.extremes[name].append(torch.stack(x.aminmax()))
        return x


@torch.no_grad()
def with_int8(
    task: Task, modality: str, backbone: Backbone, trainer: Trainer, split: Split
) -> Task:
    """Decides for those of the modality's streams that are new, and leaves the others."""
    streams = MODALITIES[modality]
    # A stream that another head reads already must go on giving the same features.
    new = streams[-1:] if modality == 'hallucinated' else streams
    scales = {name: _scales(task, name, backbone, split.training, trainer.device) for name in new}
    scaled = replace(task, int8=task.int8 | scales)
    return with_precision(scaled, modality, new, backbone, trainer, split.augmented_validation)


@torch.no_grad()
def with_precision(
    task: Task,
    modality: str,
    new: tuple[str, ...],
    backbone: Backbone,
    trainer: Trainer,
    examples: ExampleSet,
) -> Task:
    """The `new` streams run in int8 by default, if that hardly hurts this modality's answers."""
    others = tuple(name for name in task.info.int8_streams if name not in new)
    if len(examples) * MAX_VIEWS_A_SAMPLE < MIN_VIEWS:
        return replace(task, info=replace(task.info, int8_streams=others))
    info = replace(task.info, int8_streams=(*others, *new))
    for share in RANGE_SHARES:
        clipped = {n: replace(task.int8[n], ranges=share * task.int8[n].ranges) for n in new}
        trial = replace(task, info=info, int8=task.int8 | clipped)
        loss = _loss(trial, modality, backbone, trainer, examples)
        info = replace(info, int8_loss=info.int8_loss | {modality: loss})
        if loss <= MAX_LOSS:
            return replace(trial, info=info)
    return replace(task, info=replace(info, int8_streams=others))


def _scales(
    task: Task, name: str, backbone: Backbone, examples: ExampleSet, device: torch.device
) -> Int8Scales:
    chosen = np.random.default_rng(examples.seed).permutation(len(examples.samples))[:RANGE_VIEWS]
    some = examples.of([examples.samples[index] for index in chosen])
    images = (batch[name] for batch in batches(some, in_order(len(some), 1, BATCH_SIZE), device))
    return int8_scales(task.streams[name], backbone, images, device)


@torch.no_grad()
def int8_scales(
    edits: Tensors, backbone: Backbone, images: Iterable[Tensor], device: torch.device
) -> Int8Scales:
    """Measured on these batches."""
    stream = _Watched(edits, backbone).to(device)
    for batch in images:
        stream(batch)
    # No outlier is clipped: a live camera's sharp depth edges go further than a data set's.
    extremes = [torch.cat(stream.extremes[each]).aminmax() for each in ACTIVATIONS]
    lowest, highest = np.array([[float(value) for value in pair] for pair in extremes], 'f').T
    ranges = np.column_stack([lowest.clip(max=0), highest.clip(min=MIN_SPAN)])

    layers, drifts = layers_of(edits, backbone), []
    rounded = rounded_layers(layers, Int8Scales(ranges, np.zeros(BODY_CHANNELS)))
    for layer, (conv, rounding, integers) in zip(layers[1:], rounded, strict=True):
        error = integers * rounding.step[:, None] - layer.folded()[0].reshape(integers.shape)
        drifts.append(error @ torch.stack(stream.mean_patches[conv]).mean(dim=0).cpu().numpy())
    return Int8Scales(ranges, np.concatenate(drifts).astype(np.float16))


def _loss(
    task: Task, modality: str, backbone: Backbone, trainer: Trainer, examples: ExampleSet
) -> float:
    objective, device = trainer.objective, trainer.device
    engine, names, head = OnnxEngine(backbone), MODALITIES[modality], task.heads[modality]
    exact = [
        FinishedStream(task.streams[n], backbone, objective.readout()).to(device) for n in names
    ]
    rounded = [
        engine.load(task.streams[name], task.info.inputs[name].size, task.int8_at(name, 'auto'))
        for name in names
    ]
    views = min(math.ceil(LOSS_VIEWS / examples.things), MAX_VIEWS_A_SAMPLE)
    before, after, truths = [], [], []
    for batch in batches(examples, in_order(len(examples), views, BATCH_SIZE), device):
        features = torch.cat([s(batch[name]) for s, name in zip(exact, names, strict=True)], dim=-1)
        before.extend([head(each) for each in features.cpu().numpy()])
        for images in zip(*(batch[name].cpu().numpy() for name in names), strict=True):
            after.append(head(np.concatenate(engine.run(rounded, images), axis=-1)))
        truths.append({part: each.cpu() for part, each in examples.truth_in(batch).items()})
    truth = concatenated(truths)
    without, with_it = (
        objective.shortfall(torch.tensor(np.stack(o)), truth) for o in (before, after)
    )
    return round(float(np.subtract(with_it, without).max()), 2)
