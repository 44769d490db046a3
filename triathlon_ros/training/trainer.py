"""Epochs of gradient descent, with a state that can be saved between them."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from tqdm import trange

from triathlon_ros.errors import BadInput
from triathlon_ros.training.batches import batches, in_order, joined, shuffled
from triathlon_ros.training.examples import Examples
from triathlon_ros.training.fusion import mixed, plain_shares
from triathlon_ros.training.network import TaskNetwork, pooled
from triathlon_ros.training.objectives.base import Objective
from triathlon_ros.training.optimizers import create_optimizer, rate_factor
from triathlon_ros.training.precision import mixed_precision
from triathlon_ros.training.recipe import Recipe
from triathlon_ros.training.step import Step


@dataclass(frozen=True)
class Predictions:
    features: dict[str, Tensor]  # by stream; pooled
    outputs: dict[str, Tensor]  # by stream
    truth: dict[str, Tensor]


class Loop:
    """Each of the `guides` turns a `Step` into one more loss."""

    def __init__(
        self,
        network: TaskNetwork,
        objective: Objective,
        guides: list[nn.Module],
        recipe: Recipe,
        device: torch.device,
        max_gradient: float | None = None,
    ) -> None:
        self.network, self.objective, self.recipe, self.device = network, objective, recipe, device
        self.epoch = 0  # whose weights the network ends with
        self._guides, self._max_gradient = guides, max_gradient
        self._modules = nn.ModuleList([network, *guides]).to(device)
        self._modules.to(memory_format=torch.channels_last)
        streams = network.adapted.values()
        self._optimizers = [
            *create_optimizer(recipe.head, [network.heads, *(s.readout for s in streams), *guides]),
            *create_optimizer(recipe.norm, [stream.norms for stream in streams]),
            *create_optimizer(recipe.adapter, [stream.convs for stream in streams]),
        ]
        self._scaler = torch.GradScaler(device.type, enabled=device.type == 'cuda')

    def train(self, examples: Examples, first_epoch: int, quiet: bool) -> Iterator[float]:
        """Yields each epoch's mean loss."""
        epochs = range(first_epoch, self.recipe.epochs)
        steps = steps_an_epoch(len(examples), self.recipe)
        # One loader for all epochs: on a GPU, starting its workers takes longer than an epoch.
        keys = (part for epoch in epochs for part in shuffled(examples, epoch, steps))
        loader = batches(examples, keys, self.device)
        for epoch in epochs:
            self._modules.train()
            title = f'epoch {epoch + 1}/{self.recipe.epochs}'
            total = torch.zeros((), device=self.device)
            for step in trange(steps, desc=title, leave=False, disable=quiet):
                factor = rate_factor(self.recipe, (epoch + (step + 0.5) / steps) / epochs.stop)
                total += self.step(next(loader), epoch, factor)
            if not total.isfinite():
                raise BadInput(f"training diverged in {title}; lower the recipe's rates")
            yield float(total) / steps

    def step(self, batch: dict[str, Tensor], epoch: int, factor: float) -> Tensor:
        with mixed_precision(self.device):
            stages = self.network.stages(batch)
            features = self.network.features(stages)
        step = Step(epoch, batch, stages, self.network(features), self.objective)
        heads = list(step.outputs.values())
        if self.recipe.fusion == 'joint':
            heads = [mixed(step.outputs, plain_shares(step.outputs, 'joint'))]
        losses = [*map(step.task_loss, heads), *(guide(step) for guide in self._guides)]
        loss = torch.stack(losses).sum()

        self._scaler.scale(loss).backward()
        if self._max_gradient:
            for optimizer in self._optimizers:
                self._scaler.unscale_(optimizer)
            nn.utils.clip_grad_norm_(self._modules.parameters(), self._max_gradient)
        for optimizer in self._optimizers:
            optimizer.param_groups[0]['lr'] = optimizer.defaults['lr'] * factor
            self._scaler.step(optimizer)
            optimizer.zero_grad()
        self._scaler.update()
        return loss.detach()

    @torch.no_grad()
    def predict(self, examples: Examples, views: int = 1) -> Predictions:
        self._modules.eval()
        features, outputs, truths = [], [], []
        keys = in_order(len(examples), views, self.recipe.batch_size)
        for batch in batches(examples, keys, self.device):
            stages = self.network.stages(batch)
            features.append({name: pooled(maps) for name, maps in stages.items()})
            outputs.append(self.network(self.network.features(stages)))
            truths.append(examples.truth_in(batch))
        return Predictions(joined(features), joined(outputs), joined(truths))

    def state(self) -> dict[str, Any]:
        return {
            'modules': self._modules.state_dict(),
            'optimizers': [optimizer.state_dict() for optimizer in self._optimizers],
            'scaler': self._scaler.state_dict(),
        }

    def restore(self, state: dict[str, Any]) -> None:
        self._modules.load_state_dict(state['modules'])
        for optimizer, saved in zip(self._optimizers, state['optimizers'], strict=True):
            optimizer.load_state_dict(saved)
        if state['scaler']:
            self._scaler.load_state_dict(state['scaler'])


def steps_an_epoch(examples: int, recipe: Recipe) -> int:
    return max(min(math.ceil(examples / recipe.batch_size), examples // 2), 1)
