"""From a job to a calibrated task file."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import msgspec
import torch

from triathlon_ros.datasets.sample import check_samples
from triathlon_ros.datasets.splits import split_by_group
from triathlon_ros.engines import resolve_device
from triathlon_ros.errors import BadData, BadInput
from triathlon_ros.frames.files import read_color
from triathlon_ros.methods import method_class
from triathlon_ros.tasks.backbone import Backbone
from triathlon_ros.tasks.kinds import KINDS
from triathlon_ros.tasks.task import Task
from triathlon_ros.tasks.task_file import write_task
from triathlon_ros.training.backgrounds import Backgrounds
from triathlon_ros.training.calibration import whole_shares
from triathlon_ros.training.checkpoint import Checkpoint
from triathlon_ros.training.distillation import Distillation, embed_views
from triathlon_ros.training.examples import Examples
from triathlon_ros.training.finishing import finish, percent_correct
from triathlon_ros.training.job import Job
from triathlon_ros.training.loop import Loop, steps_an_epoch
from triathlon_ros.training.network import AdaptedStream, TaskNetwork
from triathlon_ros.training.objectives import OBJECTIVES


@dataclass(frozen=True)
class EpochReport:
    epoch: int  # from 1
    epochs: int
    loss: float
    accuracy: float  # percent, on validation
    flipped: float | None  # the share of mask bits

    def __str__(self) -> str:
        bits = '' if self.flipped is None else f', {self.flipped:.2%} of mask bits flipped'
        return (
            f'epoch {self.epoch}/{self.epochs}: loss {self.loss:.3f}, '
            f'validation {self.accuracy:.1f}%{bits}'
        )


def train(
    job: Job,
    backbone: Backbone,
    out: Path,
    device: str = 'auto',
    on_epoch: Callable[[EpochReport], None] = lambda report: None,
    quiet: bool = True,
) -> Task:
    """Train, or go on from `OUT.checkpoint`, and write the task to `out`."""
    target = torch.device(resolve_device(device))
    _check_method(job.method, backbone)
    job, examples, validation = _prepare(job)
    recipe, streams = job.recipe, list(job.inputs)
    checkpoint = Checkpoint(Path(f'{out}.checkpoint'), job.fingerprint(backbone.id.sha256))
    saved = checkpoint.read()

    targets = saved['teacher'] if saved else None
    if recipe.teacher and not saved:
        targets = embed_views(recipe.teacher, examples, recipe.inputs['rgb'], target, quiet)
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(job.seed)
        outputs = KINDS[job.kind].outputs(len(job.labels), recipe.rotation_form)
        network = TaskNetwork(backbone, method_class(job.method), streams, outputs)
        distillation = None
        if recipe.teacher and targets is not None:
            distillation = Distillation(targets, streams, recipe.teacher.weight)
    objective = OBJECTIVES[job.kind](job.labels, recipe, job.dataset.symmetries)
    loop = Loop(network, objective, distillation, recipe, target)
    if saved:
        loop.restore(saved['loop'])

    for epoch in range(saved['epochs_done'] if saved else 0, recipe.epochs):
        loss = loop.train_epoch(examples, epoch, quiet)
        checkpoint.write(epochs_done=epoch + 1, loop=loop.state(), teacher=targets)
        predicted = loop.predict(validation)
        accuracy = percent_correct(objective, predicted, whole_shares(predicted.outputs))
        on_epoch(EpochReport(epoch + 1, recipe.epochs, loss, accuracy, network.flipped_share()))

    task = finish(out.stem, job, backbone, loop, examples, validation)
    write_task(task, out)
    checkpoint.path.unlink()
    return task


def _check_method(name: str, backbone: Backbone) -> None:
    try:
        AdaptedStream(backbone, method_class(name)).check_export()
    except ValueError as error:
        raise BadInput(f"the method {name} can't be saved: {error}") from None


def _prepare(job: Job) -> tuple[Job, Examples, Examples]:
    """Check the data and split it. The job comes back with the epochs that will be run."""
    recipe, inputs = job.recipe, job.inputs
    if not job.dataset.train:
        raise BadData(f'{job.dataset.path} has no training samples')
    own, held_out = split_by_group(job.dataset.train, recipe.validation_share)
    check_samples(job.dataset.train, any(spec.reads_depth for spec in inputs.values()))
    for photo in job.backgrounds:
        read_color(photo)

    strangers = math.ceil(recipe.strangers * len(own))
    steps = steps_an_epoch(len(own) + strangers, recipe)
    epochs = max(recipe.epochs, math.ceil(recipe.min_steps / steps))
    examples = Examples(
        own,
        job.labels,
        inputs,
        recipe.augmentation,
        Backgrounds(job.backgrounds),
        strangers,
        job.seed,
        min(recipe.teacher.views, epochs) if recipe.teacher else None,
    )
    job = replace(job, recipe=msgspec.structs.replace(recipe, epochs=epochs))
    return job, examples, Examples(held_out, job.labels, inputs)
