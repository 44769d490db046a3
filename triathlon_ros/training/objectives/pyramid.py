"""The trainable form of `tasks.pyramid`."""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor, nn
from torchvision.ops import Conv2dNormActivation, FeaturePyramidNetwork

from triathlon_ros.tasks.folding import Tensors, decoder_weights
from triathlon_ros.tasks.pyramid import CHANNELS, PREFIX, STAGE_CHANNELS, TOWER
from triathlon_ros.training.network import Readout


class Pyramid(Readout):
    def __init__(self) -> None:
        super().__init__()
        self.fpn = FeaturePyramidNetwork(list(STAGE_CHANNELS), CHANNELS)
        self.tower = nn.Sequential(
            *(Conv2dNormActivation(CHANNELS, CHANNELS, norm_layer=None) for _ in TOWER)
        )
        for conv in (module for module in self.tower.modules() if isinstance(module, nn.Conv2d)):
            nn.init.kaiming_normal_(conv.weight, nonlinearity='relu')

    def forward(self, stages: list[Tensor]) -> Tensor:
        levels = self.fpn(dict(enumerate(stages[-len(STAGE_CHANNELS) :]))).values()
        rows = [self.tower(level).permute(0, 2, 3, 1).flatten(1, 2) for level in levels]
        return torch.cat(rows, dim=1).float()

    def export(self) -> dict[str, np.ndarray]:
        weights = self.state_dict().items()
        return {f'{PREFIX}.{name}': each.half().cpu().numpy() for name, each in weights}

    def start_from(self, stream: Tensors) -> None:
        if weights := decoder_weights(stream):
            self.load_state_dict({name: torch.tensor(each) for name, each in weights.items()})
