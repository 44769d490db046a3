"""The top-down decoder that a segmenting stream ends in. It gives outputs for each 4x4 cell."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeVar

from triathlon_ros.tasks.resnet import Conv

PREFIX = 'masks'
STRIDE = 4
EMBEDDING = 12
# Logits: that the cell shows a thing, that the mask which it seeds is right, and of the share of
# the thing that is in view.
THING, QUALITY, VISIBLE = 0, 1, 2
REACH = slice(3, 7)  # log distances to the left, top, right and bottom of the thing's box
# As a seed: how much it minds a cell that sees another box, and a linear function of FEATURES.
STRICTNESS, BIAS, KERNEL = 7, 8, slice(9, 9 + EMBEDDING)
FEATURES = slice(KERNEL.stop, KERNEL.stop + EMBEDDING)
OUTPUTS = FEATURES.stop


def _conv(name: str, inputs: int, outputs: int, kernel: int) -> Conv:
    return Conv(name, '', inputs, outputs, kernel, 1)


# By stage, from the finest.
LATERALS = tuple(
    _conv(f'lateral{stage}', inputs, outputs, 1)
    for stage, (inputs, outputs) in enumerate([(64, 48), (128, 96), (256, 128), (512, 128)])
)
BLENDS = (
    (_conv('blend0', 48, 48, 3),),
    (_conv('blend1a', 96, 96, 3), _conv('blend1b', 96, 48, 3)),
    (_conv('blend2a', 128, 128, 3), _conv('blend2b', 128, 96, 3)),
)
LAST = _conv('outputs', 48, OUTPUTS, 1)
CONVS = (*LATERALS, *(conv for level in BLENDS for conv in level), LAST)

T = TypeVar('T')


def output_map(
    stages: Sequence[T],
    convolve: Callable[[Conv, T], T],
    add_enlarged: Callable[[T, T], T],
    relu: Callable[[T], T],
) -> T:
    """From all four stages, in the caller's own operations."""
    x = convolve(LATERALS[-1], stages[-1])
    for stage in reversed(range(len(BLENDS))):
        x = add_enlarged(x, convolve(LATERALS[stage], stages[stage]))
        for conv in BLENDS[stage]:
            x = convolve(conv, relu(x))
    return convolve(LAST, relu(x))
