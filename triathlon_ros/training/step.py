"""What one step of training has computed, for the losses that are made of it."""

from __future__ import annotations

from dataclasses import dataclass

from torch import Tensor

from triathlon_ros.training.objectives.base import Objective


@dataclass(frozen=True)
class Step:
    epoch: int
    batch: dict[str, Tensor]
    stages: dict[str, list[Tensor]]  # these two by stream
    outputs: dict[str, Tensor]
    objective: Objective

    def task_loss(self, outputs: Tensor) -> Tensor:
        return self.objective.loss(outputs, self.batch)
