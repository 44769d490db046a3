"""The losses that have the streams predict a teacher's features."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from triathlon_ros.tasks.resnet import FEATURES
from triathlon_ros.training.examples import Examples, place_key
from triathlon_ros.training.network import Batch, Stages, pooled
from triathlon_ros.training.objectives.teacher import Looker
from triathlon_ros.training.optimizers import minimized
from triathlon_ros.training.recipe import Teacher

# Of the head on the teacher's features. Stronger, it would learn less; weaker, every wrong label.
FEATURE_LENGTH, HEAD_PENALTY = 4.0, 1.0


class ViewDistillation(nn.Module):
    """The teacher has seen the very framing that a step shows."""

    embed = staticmethod(Looker.views)

    def __init__(self, teacher: Teacher, targets: Tensor, examples: Examples) -> None:
        super().__init__()
        self.teacher, self.targets, self.trust = teacher, targets, _trust(teacher, examples)
        self.projections = _projections([*examples.inputs], targets.shape[-1])

    def forward(self, batch: Batch, stages: Stages, outputs: Batch) -> Tensor:
        targets = self.targets[int(batch['epoch'][0]) % len(self.targets)]
        wanted, trust = _for_batch(targets, batch), _for_batch(self.trust, batch)
        distances = [
            _unlike(projection(pooled(stages[name])), wanted)
            for name, projection in self.projections.items()
        ]
        return self.teacher.weight * (torch.stack(distances) * trust).mean(dim=1).sum()


class MapDistillation(nn.Module):
    """Each cell of a stream's last map predicts what the teacher saw at that place in the sample.

    That is many lessons from one picture, and any framing can be cut from one map.
    """

    embed = staticmethod(Looker.maps)

    def __init__(
        self, teacher: Teacher, targets: tuple[Tensor, Tensor], examples: Examples
    ) -> None:
        super().__init__()
        self.teacher, (self.wholes, self.maps) = teacher, targets
        self.trust, streams = _trust(teacher, examples), [*examples.inputs]
        self.projections = _projections(streams, 2 * self.maps.shape[1])
        self.cell_projections = _projections(streams, self.maps.shape[1])

    def forward(self, batch: Batch, stages: Stages, outputs: Batch) -> Tensor:
        wholes, maps = _for_batch(self.wholes, batch), _for_batch(self.maps, batch)
        losses = []
        for name, projection in self.projections.items():
            last = stages[name][-1]
            wanted = cut_from(maps, batch[place_key(name)], last.shape[2:])
            overall = torch.cat([wholes, wanted.mean(dim=(2, 3))], dim=1)
            cells = self.cell_projections[name](last.float().movedim(1, -1))
            losses += [
                _unlike(projection(pooled(stages[name])), overall),
                self.teacher.map_ratio * _unlike(cells, wanted.movedim(1, -1)).mean(dim=(1, 2)),
            ]
        trust = _for_batch(self.trust, batch)
        return self.teacher.weight * (torch.stack(losses) * trust).mean(dim=1).sum()


class LabelDistillation(nn.Module):
    """Each head also gives the scores of a linear head on the teacher's map, for the crop it sees.

    They say which labels are alike, and doubt a wrong one.
    """

    head: Tensor

    def __init__(self, maps: MapDistillation, examples: Examples) -> None:
        super().__init__()
        self.weight, self.wholes, self.maps = maps.teacher.label_weight, maps.wholes, maps.maps
        self.trust = maps.trust
        names = [*examples.labels, '']
        truth = torch.tensor([names.index(sample.label) for sample in examples.samples])
        features = _side_by_side(self.wholes, self.maps.mean(dim=(2, 3)))

        def cost(head: Tensor) -> Tensor:
            misfit = functional.cross_entropy(features @ head, truth)
            return misfit + HEAD_PENALTY * head.square().sum() / len(truth)

        self.register_buffer('head', minimized(cost, torch.zeros(features.shape[1], len(names))))

    def forward(self, batch: Batch, stages: Stages, outputs: Batch) -> Tensor:
        wholes, maps = _for_batch(self.wholes, batch), _for_batch(self.maps, batch)
        losses = []
        for name, logits in outputs.items():
            shown = cut_from(maps, batch[place_key(name)], stages[name][-1].shape[2:])
            scores = (_side_by_side(wholes, shown.mean(dim=(2, 3))) @ self.head).softmax(dim=1)
            losses.append(
                functional.cross_entropy(logits[:, : scores.shape[1]], scores, reduction='none')
            )
        trust = _for_batch(self.trust, batch)
        return self.weight * (torch.stack(losses) * trust).mean(dim=1).sum()


def teacher_losses(teacher: Teacher, targets: Any, examples: Examples) -> list[nn.Module]:
    """`targets` are what the `distillation_class` has embedded."""
    features = distillation_class(teacher)(teacher, targets, examples)
    if teacher.label_weight and isinstance(features, MapDistillation):
        return [features, LabelDistillation(features, examples)]
    return [features]


def distillation_class(teacher: Teacher) -> type[ViewDistillation | MapDistillation]:
    return ViewDistillation if teacher.views else MapDistillation


def cut_from(maps: Tensor, places: Tensor, shape: tuple[int, ...]) -> Tensor:
    """The maps as the crops frame them. Beyond a map there are zeros, which teach nothing."""
    grid = functional.affine_grid(places, [len(maps), 1, *shape], align_corners=False)
    return functional.grid_sample(maps, grid, align_corners=False)


def _trust(teacher: Teacher, examples: Examples) -> Tensor:
    """How much each sample's lessons count, and last, a negative's.

    Which of the things in a box is meant shows from its surroundings, which a map leaves out.
    """
    return torch.tensor([teacher.in_boxes if s.box else 1.0 for s in examples.samples] + [0.0])


def _side_by_side(*features: Tensor) -> Tensor:
    return FEATURE_LENGTH * torch.cat([functional.normalize(f.float()) for f in features], dim=1)


def _projections(streams: list[str], width: int) -> nn.ModuleDict:
    return nn.ModuleDict({name: nn.Linear(FEATURES, width) for name in streams})


def _for_batch(targets: Tensor, batch: Batch) -> Tensor:
    """A negative has no target. It gets the last sample's, and must not count."""
    indices = batch['index']
    return targets[indices.clamp(max=len(targets) - 1).cpu()].to(indices.device, torch.float32)


def _unlike(features: Tensor, wanted: Tensor) -> Tensor:
    return 1 - functional.cosine_similarity(features, wanted, dim=-1)
