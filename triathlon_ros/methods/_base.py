"""What every method is: a trainable wrapper around one convolution of the backbone."""

from __future__ import annotations

from typing import ClassVar

from torch import Tensor, nn

from triathlon_ros.methods._convolution import convolve
from triathlon_ros.tasks.resnet import Conv


class AdaptedConv(nn.Module):
    """The backbone's convolution, unchanged. A method overrides what it changes."""

    adapts_stem: ClassVar[bool] = True
    owns_batch_norm: ClassVar[bool] = True

    base: Tensor

    def __init__(self, conv: Conv, base: Tensor) -> None:
        super().__init__()
        self.conv = conv
        self.register_buffer('base', base, persistent=False)

    def kernel(self) -> Tensor:
        return self.base

    def forward(self, x: Tensor) -> Tensor:
        return convolve(x, self.kernel(), self.conv)

    def edits(self) -> dict[str, Tensor]:
        """What was learned, as the edits that `tasks.folding` lists."""
        return {}

    def start_from(self, edits: dict[str, Tensor]) -> None:
        """Load what `edits` gave, to train on from there: for --start and hallucination."""
        if edits:
            raise NotImplementedError

    def bits(self) -> int:
        """What it learns takes 32 bits a number, but one for each of a mask's scores."""
        masked = 'mask' in self.edits()
        return sum(
            parameter.numel() * (1 if masked and parameter.shape == self.base.shape else 32)
            for parameter in self.parameters()
        )
