"""Low-rank adaptation (Hu et al., 2021): W + up down, in no more bytes than a mask."""

import torch
from torch import Tensor, nn

from triathlon_ros.methods._base import AdaptedConv
from triathlon_ros.tasks.backbone import Conv


class Method(AdaptedConv):
    def __init__(self, conv: Conv, base: Tensor) -> None:
        super().__init__(conv, base)
        fan_in = base[0].numel()
        # A mask spends one bit a weight, and each of these numbers takes 32.
        rank = max(base.numel() // (32 * (conv.outputs + fan_in)), 1)
        self.up = nn.Parameter(torch.zeros(conv.outputs, rank))
        self.down = nn.Parameter(torch.randn(rank, fan_in) / fan_in**0.5)

    def kernel(self) -> Tensor:
        return self.base + (self.up @ self.down).view(self.conv.shape)

    def edits(self) -> dict[str, Tensor]:
        return {'up': self.up, 'down': self.down}

    def start_from(self, edits: dict[str, Tensor]) -> None:
        self.up.data, self.down.data = edits['up'], edits['down']
