"""What one step of training has computed, for the losses that are made of it."""

from __future__ import annotations

from dataclasses import dataclass

from torch import Tensor

from triathlon_ros.training.objectives import LabelObjective


@dataclass(frozen=True)
class Blend:
    """Mixup: each example keeps this share of itself, and takes the rest from its neighbour."""

    own_share: float = 1.0

    def of(self, values: Tensor) -> Tensor:
        return values if self.own_share == 1 else values.roll(1, 0).lerp(values, self.own_share)


@dataclass(frozen=True)
class Step:
    epoch: int
    batch: dict[str, Tensor]  # its pictures are blended already
    blend: Blend
    stages: dict[str, list[Tensor]]  # these three by stream
    features: dict[str, Tensor]
    outputs: dict[str, Tensor]
    objective: LabelObjective

    def task_loss(self, outputs: Tensor) -> Tensor:
        loss = self.objective.loss(outputs, self.batch)
        if self.blend.own_share == 1:
            return loss
        neighbours = {name: self.batch[name].roll(1, 0) for name in ('label', 'rotation')}
        return self.objective.loss(outputs, neighbours).lerp(loss, self.blend.own_share)
