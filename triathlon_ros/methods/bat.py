"""Binary affine transform (Mancini et al., 2018): W + k1 + k2 M + k3 W * M."""

import torch
from torch import Tensor, nn

from triathlon_ros.methods._base import MaskedConv
from triathlon_ros.tasks.backbone import Conv


class Method(MaskedConv):
    def __init__(self, conv: Conv, base: Tensor) -> None:
        super().__init__(conv, base)
        self.scores = nn.Parameter(torch.empty_like(base).uniform_(1e-5, 2e-5))
        self.k = nn.Parameter(torch.zeros(3))

    def coefficients(self) -> Tensor:
        k1, k2, k3 = self.k
        return torch.stack([torch.ones_like(k1), k1, k3, k2])

    def start_from(self, edits: dict[str, Tensor]) -> None:
        super().start_from(edits)
        self.k.data = edits['coefficients'][[1, 3, 2]]
