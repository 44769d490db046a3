"""Run a network's epochs, with reports, from wherever its checkpoint stopped."""

from __future__ import annotations

import time
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import nn

from triathlon_ros.training.best_epoch import BestEpoch
from triathlon_ros.training.checkpoint import Checkpoint
from triathlon_ros.training.examples import Examples
from triathlon_ros.training.fusion import mixed, plain_shares
from triathlon_ros.training.job import Job
from triathlon_ros.training.network import TaskNetwork
from triathlon_ros.training.objectives.base import Objective
from triathlon_ros.training.objectives.distillation import MapDistillation, ViewDistillation
from triathlon_ros.training.objectives.teacher import embed_maps, embed_views
from triathlon_ros.training.trainer import Loop

# On a GPU, an epoch can take less time than saving and validating it.
GPU_SECONDS_A_REPORT = 60
# By whether the teacher gives maps.
TEACHING = {False: (embed_views, ViewDistillation), True: (embed_maps, MapDistillation)}


@dataclass(frozen=True)
class EpochReport:
    epoch: int  # from 1
    epochs: int
    loss: float
    accuracy: float  # percent, on validation
    flipped: float | None  # the share of mask bits
    stage: str = ''

    def __str__(self) -> str:
        bits = '' if self.flipped is None else f', {self.flipped:.2%} of mask bits flipped'
        return (
            f'{self.stage} epoch {self.epoch}/{self.epochs}: loss {self.loss:.3f}, '
            f'validation {self.accuracy:.1f}%{bits}'
        ).lstrip()


@dataclass(frozen=True)
class Stage:
    """One network's training. A task with hallucination takes two."""

    job: Job
    objective: Objective
    examples: Examples
    validation: Examples
    checkpoint: Checkpoint
    device: torch.device
    on_epoch: Callable[[EpochReport], None]
    quiet: bool
    name: str = ''

    def run(
        self, network: TaskNetwork, guides: list[nn.Module], max_gradient: float | None = None
    ) -> Loop:
        job, recipe, saved = self.job, self.job.recipe, self.checkpoint.read()
        embedded = saved['teacher'] if saved else None
        if teacher := recipe.teacher:
            embed, guide = TEACHING[teacher.views is None]
            if embedded is None:
                color = recipe.inputs['rgb']
                embedded = embed(teacher, self.examples, color, self.device, self.quiet)
            with torch.random.fork_rng(devices=[]):
                torch.manual_seed(job.seed)
                guides = [*guides, guide(teacher, embedded, [*network.adapted])]
        loop = Loop(network, self.objective, guides, recipe, self.device, max_gradient)
        if saved:
            loop.restore(saved['loop'])

        done, reported = saved['epochs_done'] if saved else 0, time.monotonic()
        pause = GPU_SECONDS_A_REPORT if self.device.type == 'cuda' else 0
        examples = self.examples.shrunk() if recipe.shrink else self.examples
        best = BestEpoch(*saved['best']) if saved else BestEpoch()
        judged = sum(max(len(sample.labels), 1) for sample in self.validation.samples)
        for epoch, loss in enumerate(loop.train(examples, done, self.quiet), done + 1):
            if epoch < recipe.epochs and time.monotonic() < reported + pause:
                continue
            predicted = loop.predict(self.validation)
            outputs = mixed(predicted.outputs, plain_shares(predicted.outputs, recipe.fusion))
            accuracy = self.objective.accuracy(outputs, predicted.truth)
            flipped = network.flipped_share()
            if recipe.keep_best and accuracy >= best.accuracy:
                weights = {k: v.to('cpu', copy=True) for k, v in network.state_dict().items()}
                best = BestEpoch(epoch, accuracy, weights)
            if epoch == recipe.epochs and not best.beats(accuracy, judged):
                best = BestEpoch()
            self.checkpoint.write(
                epochs_done=epoch, loop=loop.state(), teacher=embedded, best=tuple(best)
            )
            self.on_epoch(EpochReport(epoch, recipe.epochs, loss, accuracy, flipped, self.name))
            reported = time.monotonic()
        if best.weights:
            network.load_state_dict(best.weights)
        loop.epoch = best.epoch or recipe.epochs
        return loop
