"""Parallel residual adapters (Rebuffi, Bilen and Vedaldi, 2018): conv(x) + conv1x1(x)."""

import torch
from torch import Tensor, nn

from triathlon_ros.methods._base import AdaptedConv
from triathlon_ros.tasks.backbone import Conv


class Method(AdaptedConv):
    adapts_stem = False

    def __init__(self, conv: Conv, base: Tensor) -> None:
        super().__init__(conv, base)
        self.adapter = nn.Conv2d(conv.inputs, conv.outputs, 1, conv.stride, bias=False)
        torch.nn.init.normal_(self.adapter.weight, std=1e-4)

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x) + self.adapter(x)

    def edits(self) -> dict[str, Tensor]:
        return {'center': self.adapter.weight.flatten(1)}

    def start_from(self, edits: dict[str, Tensor]) -> None:
        self.adapter.weight.data = edits['center'][..., None, None]
