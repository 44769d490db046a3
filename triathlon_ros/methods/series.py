"""Series residual adapters (Rebuffi, Bilen and Vedaldi, 2017): z + conv1x1(BatchNorm(z))."""

import torch
from torch import Tensor, nn

from triathlon_ros.methods._base import AdaptedConv
from triathlon_ros.tasks.resnet import Conv


class Method(AdaptedConv):
    adapts_stem = False

    def __init__(self, conv: Conv, base: Tensor) -> None:
        super().__init__(conv, base)
        self.norm = nn.BatchNorm2d(conv.outputs)
        self.adapter = nn.Conv2d(conv.outputs, conv.outputs, 1, bias=False)
        nn.init.normal_(self.adapter.weight, std=1e-4)

    def forward(self, x: Tensor) -> Tensor:
        z = super().forward(x)
        return z + self.adapter(self.norm(z))

    def edits(self) -> dict[str, Tensor]:
        norm, adapter = self.norm, self.adapter.weight.flatten(1)
        scale = norm.weight * torch.rsqrt(norm.get_buffer('running_var') + norm.eps)
        shift = norm.bias - norm.get_buffer('running_mean') * scale
        return {'mix': adapter * scale, 'shift': adapter @ shift}
