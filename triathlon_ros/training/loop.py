"""Epochs of gradient descent, with a state that can be saved between them."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from tqdm import tqdm

from triathlon_ros.errors import BadInput
from triathlon_ros.training.batches import batches, in_order
from triathlon_ros.training.calibration import mixed, whole_shares
from triathlon_ros.training.distillation import Distillation
from triathlon_ros.training.examples import Examples
from triathlon_ros.training.network import TaskNetwork
from triathlon_ros.training.objectives import LabelObjective
from triathlon_ros.training.optimizers import create_optimizer, rate_factor
from triathlon_ros.training.precision import mixed_precision
from triathlon_ros.training.recipe import Recipe


@dataclass(frozen=True)
class Predictions:
    features: dict[str, Tensor]  # by stream
    outputs: dict[str, Tensor]  # by stream
    truth: dict[str, Tensor]


class Loop:
    def __init__(
        self,
        network: TaskNetwork,
        objective: LabelObjective,
        distillation: Distillation | None,
        recipe: Recipe,
        device: torch.device,
    ) -> None:
        self.network, self.objective, self.distillation = network, objective, distillation
        self.recipe, self.device = recipe, device
        extras = [distillation] if distillation else []
        self._modules = nn.ModuleList([network, *extras]).to(device)
        self._modules.to(memory_format=torch.channels_last)

        def of_streams(part: str) -> list[nn.Module]:
            return [stream.get_submodule(part) for stream in network.streams.values()]

        self._optimizers = [
            *create_optimizer(recipe.head, [network.heads, *extras]),
            *create_optimizer(recipe.norm, of_streams('norms')),
            *create_optimizer(recipe.adapter, of_streams('convs')),
        ]
        self._scaler = torch.GradScaler(device.type, enabled=device.type == 'cuda')

    def train_epoch(self, examples: Examples, epoch: int, quiet: bool) -> float:
        """The mean loss."""
        self._modules.train()
        order = np.random.default_rng([examples.seed, epoch]).permutation(len(examples))
        # Batches of equal size: a last one of two images would upset BatchNorm.
        parts = np.array_split(order, steps_an_epoch(len(examples), self.recipe))
        keys = [[(epoch, index) for index in part.tolist()] for part in parts]
        title = f'epoch {epoch + 1}/{self.recipe.epochs}'
        total = torch.zeros((), device=self.device)
        loader = batches(examples, keys, self.device)
        for step, batch in enumerate(tqdm(loader, title, len(keys), leave=False, disable=quiet)):
            progress = (epoch + (step + 0.5) / len(keys)) / self.recipe.epochs
            total += self._step(batch, epoch, rate_factor(self.recipe, progress))
        if not total.isfinite():
            raise BadInput(f"training diverged in {title}; lower the recipe's rates")
        return float(total) / len(keys)

    def _step(self, batch: dict[str, Tensor], epoch: int, factor: float) -> Tensor:
        with mixed_precision(self.device):
            features = self.network.features(batch)
        outputs = self.network(features)
        if self.recipe.fusion == 'joint':
            outputs = {'all': mixed(outputs, whole_shares(outputs))}
        loss = torch.stack([self.objective.loss(each, batch) for each in outputs.values()]).sum()
        if self.distillation:
            loss = loss + self.distillation(features, epoch, batch['index'])

        self._scaler.scale(loss).backward()
        for optimizer in self._optimizers:
            optimizer.param_groups[0]['lr'] = optimizer.defaults['lr'] * factor
            self._scaler.step(optimizer)
            optimizer.zero_grad()
        self._scaler.update()
        return loss.detach()

    @torch.no_grad()
    def predict(self, examples: Examples, views: int = 1) -> Predictions:
        self._modules.eval()
        parts, truths = [], []
        keys = in_order(len(examples), views, self.recipe.batch_size)
        for batch in batches(examples, keys, self.device):
            parts.append(self.network.features(batch))
            truths.append({name: batch[name] for name in ('label', 'rotation')})
        features = _joined(parts)
        return Predictions(features, self.network(features), _joined(truths))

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


def _joined(parts: list[dict[str, Tensor]]) -> dict[str, Tensor]:
    return {name: torch.cat([part[name] for part in parts]) for name in parts[0]}
