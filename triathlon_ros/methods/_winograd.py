"""A 3x3 convolution with a quarter of the multiplications: F(4x4, 3x3) of Lavin and Gray, 2016.

PyTorch has no such path for training on a CPU. Tiles are laid out as (position, tile, channel), so
that each transform and the convolution itself are matrix products.
"""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

STEP = 4


def _both_axes(rows: list[list[float]]) -> Tensor:
    along_one = torch.tensor(rows, dtype=torch.float32)
    return torch.kron(along_one, along_one)


FROM_INPUT = _both_axes(
    [
        [4, 0, -5, 0, 1, 0],
        [0, -4, -4, 1, 1, 0],
        [0, 4, -4, -1, 1, 0],
        [0, -2, -1, 2, 1, 0],
        [0, 2, -1, -2, 1, 0],
        [0, 4, 0, -5, 0, 1],
    ]
)
FROM_KERNEL = _both_axes(
    [
        [1 / 4, 0, 0],
        [-1 / 6, -1 / 6, -1 / 6],
        [-1 / 6, 1 / 6, -1 / 6],
        [1 / 24, 1 / 12, 1 / 6],
        [1 / 24, -1 / 12, 1 / 6],
        [0, 0, 1],
    ]
)
TO_OUTPUT = _both_axes(
    [[1, 1, 1, 1, 1, 0], [0, 1, -1, 2, -2, 0], [0, 1, 1, 4, 4, 0], [0, 1, -1, 8, -8, 1]]
)


def _transformed(matrix: Tensor, tiles: Tensor) -> Tensor:
    return (matrix @ tiles.flatten(1)).unflatten(1, tiles.shape[1:])


def _cut(x: Tensor, margin: int) -> Tensor:
    """Images as tiles that overlap by twice the margin."""
    side = STEP + 2 * margin
    right, below = margin + -x.shape[3] % STEP, margin + -x.shape[2] % STEP
    x = x.permute(0, 2, 3, 1)
    if right or below:
        x = functional.pad(x, (0, 0, margin, right, margin, below))
    tiles = x.unfold(1, side, STEP).unfold(2, side, STEP).permute(4, 5, 0, 1, 2, 3)
    return tiles.contiguous().view(side * side, -1, x.shape[3])


def _joined(tiles: Tensor, margin: int, shape: torch.Size) -> Tensor:
    """Tiles as images, added up where they overlap."""
    count, _, rows, columns = shape
    side, down, across = STEP + 2 * margin, -(-rows // STEP), -(-columns // STEP)
    tiles = tiles.view(side, side, count, down, across, -1).permute(2, 3, 0, 4, 1, 5)
    if margin:
        x = tiles.new_zeros(count, down + 1, STEP, across + 1, STEP, tiles.shape[5])
        for i in (0, 1):
            for j in (0, 1):
                part = tiles[:, :, i * STEP : (i + 1) * STEP, :, j * STEP : (j + 1) * STEP]
                x[:, i : i + down, : part.shape[2], j : j + across, : part.shape[4]].add_(part)
        tiles = x
    x = tiles.flatten(3, 4).flatten(1, 2)[:, margin : margin + rows, margin : margin + columns]
    return x.contiguous().permute(0, 3, 1, 2)


class Winograd(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, kernel: Tensor) -> Tensor:
        tiles = _transformed(FROM_INPUT, _cut(x, 1))
        weights = _transformed(FROM_KERNEL, kernel.permute(2, 3, 0, 1).flatten(0, 1))
        ctx.save_for_backward(tiles, weights)
        return _joined(_transformed(TO_OUTPUT, tiles @ weights.mT), 0, x.shape)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, Tensor | None]:
        tiles, weights = ctx.saved_tensors
        products = _transformed(TO_OUTPUT.T, _cut(gradient, 0))
        for_x = for_kernel = None
        if ctx.needs_input_grad[0]:
            for_x = _joined(_transformed(FROM_INPUT.T, products @ weights), 1, gradient.shape)
        if ctx.needs_input_grad[1]:
            taps = _transformed(FROM_KERNEL.T, products.mT @ tiles)
            for_kernel = taps.unflatten(0, (3, 3)).permute(2, 3, 0, 1)
        return for_x, for_kernel
