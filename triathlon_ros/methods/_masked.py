"""A learned binary mask M, under which the weight is (a W + b) + M (c W + d)."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor, nn

from triathlon_ros.methods._base import AdaptedConv

# A file keeps only a score's sign. This is about the size that training leaves scores at; much
# smaller ones would all flip in the first steps.
RESUMED_SCORE = 0.01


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


class MaskedConv(AdaptedConv):
    """Scores start positive, so every zero in the mask is a bit that training flipped."""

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
