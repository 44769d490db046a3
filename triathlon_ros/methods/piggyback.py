"""Piggyback (Mallya, Davis and Lazebnik, 2018): W * M."""

import torch
from torch import Tensor, nn

from triathlon_ros.methods._base import MaskedConv
from triathlon_ros.tasks.backbone import Conv


class Method(MaskedConv):
    def __init__(self, conv: Conv, base: Tensor) -> None:
        super().__init__(conv, base)
        self.scores = nn.Parameter(torch.full_like(base, 0.01))

    def coefficients(self) -> Tensor:
        return self.base.new_tensor([0, 0, 1, 0])
