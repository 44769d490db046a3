"""The ways to run a task in plain PyTorch. Like an engine, they take and give NumPy arrays."""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils import parametrize
from torchvision.models import resnet18

from tools.speed.timing import Contender
from triathlon_ros.tasks.backbone import Backbone


class _Mask(nn.Module):
    def __init__(self, weight: Tensor) -> None:
        super().__init__()
        self.scores = nn.Parameter(torch.randn_like(weight))
        self.k = nn.Parameter(torch.full((3,), 1e-3))

    def forward(self, weight: Tensor) -> Tensor:
        mask = (self.scores > 0).float()
        return weight + self.k[0] + self.k[1] * mask + self.k[2] * weight * mask


def dedicated(backbone: Backbone, image: np.ndarray, device: str) -> Contender:
    return _contender(_resnet(backbone), image, device)


def masked_at_each_pass(backbone: Backbone, image: np.ndarray, device: str) -> Contender:
    network = _resnet(backbone)
    for conv in [module for module in network.modules() if isinstance(module, nn.Conv2d)]:
        parametrize.register_parametrization(conv, 'weight', _Mask(conv.weight))
    return _contender(network, image, device)


def _resnet(backbone: Backbone) -> nn.Module:
    network = resnet18()
    network.fc = nn.Identity()
    network.load_state_dict({k: torch.tensor(v) for k, v in backbone.tensors.items()}, strict=False)
    return network.eval()


def _contender(network: nn.Module, image: np.ndarray, device: str) -> Contender:
    network.to(device)

    @torch.inference_mode()
    def run() -> np.ndarray:
        return network(torch.from_numpy(image)[None].to(device)).cpu().numpy()

    return run
