"""Series residual adapters (Rebuffi, Bilen and Vedaldi, 2017): z + conv1x1(BatchNorm(z))."""

import torch
from torch import Tensor, nn

from triathlon_ros.methods._base import AdaptedConv
from triathlon_ros.tasks.backbone import Conv


class Method(AdaptedConv):
    adapts_stem = False
    keeps_statistics = False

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

    def start_from(self, edits: dict[str, Tensor]) -> None:
        # The file has the statistics folded into the adapter, so this BatchNorm stays at 0 and 1.
        self.keeps_statistics = True
        mix, shift = edits['mix'], edits['shift']
        self.adapter.weight.data = mix[..., None, None]
        self.norm.bias.data = torch.linalg.pinv(mix, rtol=1e-4) @ shift
        self.train(self.training)

    def train(self, mode: bool = True) -> 'Method':
        super().train(mode)
        self.norm.train(mode and not self.keeps_statistics)
        return self
