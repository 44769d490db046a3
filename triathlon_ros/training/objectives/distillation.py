"""The losses that have the streams predict a teacher's features."""

from __future__ import annotations

import torch
from torch import Tensor, nn
from torch.nn import functional

from triathlon_ros.tasks.resnet import FEATURES
from triathlon_ros.training.examples import place_key
from triathlon_ros.training.network import pooled
from triathlon_ros.training.recipe import Teacher
from triathlon_ros.training.step import Step


class ViewDistillation(nn.Module):
    """The teacher has seen the very framing that a step shows."""

    def __init__(self, teacher: Teacher, targets: Tensor, streams: list[str]) -> None:
        super().__init__()
        self.teacher, self.targets = teacher, targets
        self.projections = _projections(streams, targets.shape[-1])

    def forward(self, step: Step) -> Tensor:
        targets = self.targets[step.epoch % len(self.targets)]
        wanted, is_own = _for_batch(targets, step), step.batch['index'] < len(targets)
        distances = [
            _unlike(projection(pooled(step.stages[name])), wanted)
            for name, projection in self.projections.items()
        ]
        return self.teacher.weight * (torch.stack(distances) * is_own).mean(dim=1).sum()


class MapDistillation(nn.Module):
    """Each cell of a stream's last map predicts what the teacher saw at that place in the sample.

    That is many lessons from one picture, and any framing can be cut from one map.
    """

    def __init__(
        self, teacher: Teacher, targets: tuple[Tensor, Tensor], streams: list[str]
    ) -> None:
        super().__init__()
        self.teacher, (self.wholes, self.maps) = teacher, targets
        self.projections = _projections(streams, 2 * self.maps.shape[1])
        self.cell_projections = _projections(streams, self.maps.shape[1])

    def forward(self, step: Step) -> Tensor:
        wholes, maps = _for_batch(self.wholes, step), _for_batch(self.maps, step)
        losses = []
        for name, projection in self.projections.items():
            stages = step.stages[name]
            wanted = cut_from(maps, step.batch[place_key(name)], stages[-1].shape[2:])
            overall = torch.cat([wholes, wanted.mean(dim=(2, 3))], dim=1)
            cells = self.cell_projections[name](stages[-1].float().movedim(1, -1))
            losses += [
                _unlike(projection(pooled(stages)), overall),
                self.teacher.map_ratio * _unlike(cells, wanted.movedim(1, -1)).mean(dim=(1, 2)),
            ]
        is_own = step.batch['index'] < len(self.maps)
        return self.teacher.weight * (torch.stack(losses) * is_own).mean(dim=1).sum()


def cut_from(maps: Tensor, places: Tensor, shape: tuple[int, ...]) -> Tensor:
    """The maps as the crops frame them. Beyond a map there are zeros, which teach nothing."""
    grid = functional.affine_grid(places, [len(maps), 1, *shape], align_corners=False)
    return functional.grid_sample(maps, grid, align_corners=False)


def _projections(streams: list[str], width: int) -> nn.ModuleDict:
    return nn.ModuleDict({name: nn.Linear(FEATURES, width) for name in streams})


def _for_batch(targets: Tensor, step: Step) -> Tensor:
    """A stranger has no target. It gets the last sample's, and must not count."""
    indices = step.batch['index']
    return targets[indices.clamp(max=len(targets) - 1).cpu()].to(indices.device, torch.float32)


def _unlike(features: Tensor, wanted: Tensor) -> Tensor:
    return 1 - functional.cosine_similarity(features, wanted, dim=-1)
