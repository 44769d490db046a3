"""The shape of ResNet-18, in torchvision's names. Folding and both engines are written from it."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

FEATURES = 512
STAGES = ((64, 4), (128, 8), (256, 16), (512, 32))  # channels and stride
NORM_EPSILON = 1e-5
NORM_TENSORS = ('weight', 'bias', 'running_mean', 'running_var')


@dataclass(frozen=True)
class Conv:
    name: str
    norm: str
    inputs: int
    outputs: int
    kernel: int
    stride: int

    @property
    def shape(self) -> tuple[int, int, int, int]:
        return self.outputs, self.inputs, self.kernel, self.kernel

    @property
    def padding(self) -> int:
        return self.kernel // 2


@dataclass(frozen=True)
class Block:
    first: Conv
    second: Conv
    shortcut: Conv | None


def _block(name: str, inputs: int, outputs: int) -> Block:
    stride = outputs // inputs
    shortcut = Conv(f'{name}.downsample.0', f'{name}.downsample.1', inputs, outputs, 1, stride)
    return Block(
        Conv(f'{name}.conv1', f'{name}.bn1', inputs, outputs, 3, stride),
        Conv(f'{name}.conv2', f'{name}.bn2', outputs, outputs, 3, 1),
        shortcut if stride > 1 else None,
    )


STEM = Conv('conv1', 'bn1', 3, 64, 7, 2)
BLOCKS = tuple(
    _block(f'layer{stage}.{index}', outputs if index else inputs, outputs)
    for stage, (inputs, outputs) in enumerate([(64, 64), (64, 128), (128, 256), (256, 512)], 1)
    for index in range(2)
)
CONVS = (STEM, *(c for b in BLOCKS for c in (b.first, b.second, b.shortcut) if c))
BODY = CONVS[1:]
BODY_CHANNELS = sum(conv.outputs for conv in BODY)
PARAMETERS = sum(math.prod(conv.shape) + 2 * conv.outputs for conv in CONVS)

T = TypeVar('T')


def stage_maps(
    image: T,
    convolve: Callable[[Conv, T], T],
    activate: Callable[[Conv, T, T | None], T],
    max_pool: Callable[[T], T],
) -> list[T]:
    """The output of each of the four stages, in the caller's own operations.

    `activate` convolves, adds its third argument if there is one, and applies ReLU. Engines have
    single kernels for that.
    """
    return body_maps(max_pool(activate(STEM, image, None)), convolve, activate)


def body_maps(
    x: T, convolve: Callable[[Conv, T], T], activate: Callable[[Conv, T, T | None], T]
) -> list[T]:
    """`stage_maps`, from the stem's pooled output."""
    maps = []
    for block in BLOCKS:
        inner = activate(block.first, x, None)
        x = activate(block.second, inner, convolve(block.shortcut, x) if block.shortcut else x)
        maps.append(x)
    return maps[1::2]


def sum_name(conv: Conv) -> str:
    """Of the activation at the end of the block whose second convolution this is."""
    return conv.name.rpartition('.')[0]


# Every activation that int8 rounds. A convolution's is after its ReLU, if one follows at once.
ACTIVATIONS = (*(conv.name for conv in CONVS), *(sum_name(block.second) for block in BLOCKS))
