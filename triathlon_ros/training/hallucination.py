"""Modality hallucination (Hoffman, Gupta and Darrell, 2016): a stream that reads colour, and learns
to give the depth stream's features.

The colour and depth streams are finished, and stay as they are.
"""

from __future__ import annotations

from dataclasses import replace

import msgspec
import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from triathlon_ros.datasets.sample import digest_of
from triathlon_ros.methods import method_class
from triathlon_ros.tasks.backbone import CONVS, Backbone
from triathlon_ros.tasks.folding import Tensors, below
from triathlon_ros.tasks.heads import head_shape
from triathlon_ros.tasks.task import Task
from triathlon_ros.training.job import TrainingJob
from triathlon_ros.training.network import (
    AdaptedStream,
    Batch,
    FinishedStream,
    Stages,
    TaskNetwork,
    mixed_precision,
    seeded,
)
from triathlon_ros.training.objectives import Objective
from triathlon_ros.training.preparation import Split
from triathlon_ros.training.trainer import Trainer

STREAM = 'hallucination'
# Under a random mask, these give each weight a random sign.
SIGN_FLIP = np.array([1, 0, -2, 0], np.float32)


def second_stage(job: TrainingJob, split: Split, task: Task) -> tuple[TrainingJob, Split]:
    # Late fusion gives the new stream a task loss of its own, and the depth stream is its teacher.
    recipe = msgspec.structs.replace(job.recipe, fusion='late', teacher=None)
    # The new stream sees colour through the depth stream's window, so their maps line up.
    color, depth = task.info.inputs['rgb'], task.info.inputs['depth']
    seen = replace(depth, encoding='color', mean=color.mean, std=color.std)
    inputs = {'rgb': color, 'depth': depth, STREAM: seen}
    training = replace(split.training, inputs=inputs, views=None, with_places=False)
    return replace(job, recipe=recipe), Split(training, replace(split.validation, inputs=inputs))


def digest(task: Task) -> str:
    """Of the streams that it learns from."""
    return digest_of(*(t for s in ('rgb', 'depth') for _, t in sorted(task.streams[s].items())))


def new_trainer(
    job: TrainingJob, task: Task, backbone: Backbone, objective: Objective, device: torch.device
) -> Trainer:
    with seeded(job.seed):
        network = _network(task, backbone, objective)
    imitation, limit = _Imitation(task, backbone, objective), job.recipe.hallucination.max_gradient
    return Trainer(network, objective, [imitation], job.recipe, device, limit)


def _network(task: Task, backbone: Backbone, objective: Objective) -> TaskNetwork:
    settings = objective.recipe.hallucination
    stream = AdaptedStream(backbone, method_class(task.info.method), objective.readout())
    if settings.start in ('rgb', 'backbone'):  # The others' first layers must learn to read colour.
        stream.freeze(objective.recipe.frozen_stages)
    if settings.start == 'random':
        stream.start_from(_scrambled(task.streams['depth']))
    elif settings.start != 'backbone':
        stream.start_from(task.streams[settings.start])
    head = task.heads['rgbd']
    color = FinishedStream(task.streams['rgb'], backbone, objective.readout())
    network = TaskNetwork(
        {'rgb': color, STREAM: stream}, len(head.bias), head_shape(task.info.kind, 1)[1]
    )
    objective.init_head(network.heads[STREAM])
    # The mean of the two heads starts as the RGB-D head.
    halves = dict(zip(('rgb', 'depth'), np.hsplit(2 * head.weight, 2), strict=True))
    for name, start in (('rgb', 'rgb'), (STREAM, settings.start)):
        if start in halves:
            network.load_head(name, halves[start], head.bias)
    return network


def _scrambled(stream: Tensors) -> Tensors:
    """As near to random weights as the stream's method gets."""
    rng, edits = np.random.default_rng(int(torch.randint(2**31, ()))), {}
    for conv in CONVS:
        for name, edit in below(conv.name, stream).items():
            if name == 'mask':
                edit = rng.integers(0, 256, edit.shape, np.uint8)
            elif name == 'coefficients':
                edit = SIGN_FLIP
            else:
                edit = edit * rng.choice(np.array([-1, 1], np.float32), edit.shape)
            edits[f'{conv.name}.{name}'] = edit
    return edits


class _Imitation(nn.Module):
    """The feature loss, and the task's loss on colour and hallucination together."""

    weight: Tensor

    def __init__(self, task: Task, backbone: Backbone, objective: Objective) -> None:
        super().__init__()
        self.objective, self.settings = objective, objective.recipe.hallucination
        self.depth = FinishedStream(task.streams['depth'], backbone)
        self.register_buffer('weight', torch.zeros(()))

    def forward(self, batch: Batch, stages: Stages, outputs: Batch) -> Tensor:
        together = self.objective.loss(torch.stack(list(outputs.values())).mean(dim=0), batch)
        if not self.settings.loss_ratio:
            return together
        with mixed_precision(self.weight.device):
            pair = self.depth.stages(batch['depth']), stages[STREAM]
        wanted, own = (maps[self.settings.layer - 1].float().sigmoid() for maps in pair)
        distance = functional.mse_loss(own, wanted)
        with torch.no_grad():
            # Set on the first batch, and kept.
            alone = (self.objective.loss(each, batch) for each in outputs.values())
            largest = torch.stack([together, *alone]).max()
            fitting = self.settings.loss_ratio * largest / distance.clamp(min=1e-6)
            self.weight = torch.where(self.weight > 0, self.weight, fitting)
        return together + self.weight * distance
