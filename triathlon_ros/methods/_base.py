"""What every method is: a trainable wrapper around one convolution of the backbone."""

from __future__ import annotations

from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from torch.nn import functional

from triathlon_ros.tasks.backbone import Conv

# With this many channels for each output pixel, the matrix product is faster: measured with AMX
# in bfloat16 (up to 7x), and with AVX2 in float32 (up to 2x).
CHANNELS_A_PIXEL = 10
# A file keeps only a score's sign. This is about the size that training leaves scores at; much
# smaller ones would all flip in the first steps.
RESUMED_SCORE = 0.01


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


class MaskedConv(AdaptedConv):
    """A learned binary mask M, under which the weight is (a W + b) + M (c W + d).

    Scores start positive, so every zero in the mask is a bit that training flipped.
    """

    scores: nn.Parameter

    def coefficients(self) -> Tensor:
        raise NotImplementedError

    def kernel(self) -> Tensor:
        return _StraightThrough.apply(self.scores, self.coefficients(), self.base)

    def edits(self) -> dict[str, Tensor]:
        return {'mask': self.scores > 0, 'coefficients': self.coefficients()}

    def start_from(self, edits: dict[str, Tensor]) -> None:
        sizes = torch.empty_like(self.scores).uniform_(RESUMED_SCORE / 100, RESUMED_SCORE)
        self.scores.data = torch.where(edits['mask'], sizes, -sizes)


class _StraightThrough(torch.autograd.Function):
    """The masked weight, with the threshold's gradient taken as 1.

    Written out because autograd would make twice as many passes over 11 million weights.
    """

    @staticmethod
    def forward(ctx: Any, scores: Tensor, coefficients: Tensor, base: Tensor) -> Tensor:
        a, b, c, d = coefficients
        mask = torch.gt(scores, 0, out=torch.empty_like(scores))
        change = torch.addcmul(d, base, c)
        ctx.save_for_backward(mask, change, base)
        return torch.addcmul(b, base, a).addcmul_(mask, change)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor | None, None]:
        mask, change, base = ctx.saved_tensors
        for_coefficients = None
        if ctx.needs_input_grad[1]:
            masked = gradient * mask
            b, d = gradient.sum(), masked.sum()
            # No method learns a: BatchNorm would undo it.
            for_coefficients = torch.stack([torch.zeros_like(b), b, masked.mul_(base).sum(), d])
        return gradient * change, for_coefficients, None


def convolve(x: Tensor, kernel: Tensor, conv: Conv) -> Tensor:
    """`conv2d`, or on a CPU a faster way to the same result."""
    if x.is_cpu and x.shape[2] * x.shape[3] / conv.stride**2 * CHANNELS_A_PIXEL <= conv.outputs:
        return as_matrix_product(x, kernel, conv)
    return functional.conv2d(x, kernel, None, conv.stride, conv.padding)


def as_matrix_product(x: Tensor, kernel: Tensor, conv: Conv) -> Tensor:
    """On a small feature map, oneDNN spends its time rearranging the weights. This doesn't."""
    (rows, columns), step, taps = x.shape[2:], conv.stride, range(conv.kernel)
    padded = functional.pad(x.permute(0, 2, 3, 1), (0, 0, *[conv.padding] * 4))
    patches = [padded[:, i : i + rows : step, j : j + columns : step] for i in taps for j in taps]
    weights = kernel.permute(0, 2, 3, 1).flatten(1)
    return functional.linear(torch.cat(patches, dim=3), weights).permute(0, 3, 1, 2)
