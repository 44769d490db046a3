"""The training convolution, with a faster way to the same result on a CPU."""

from __future__ import annotations

import torch
from torch import Tensor
from torch.nn import functional

from triathlon_ros.tasks.resnet import Conv

# With this many channels for each output pixel, the matrix product is faster: measured with AMX
# in bfloat16 (up to 7x), and with AVX2 in float32 (up to 2x).
CHANNELS_A_PIXEL = 10


def convolve(x: Tensor, kernel: Tensor, conv: Conv) -> Tensor:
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
