"""The top-down decoder that a segmenting stream ends in. It gives outputs for each 4x4 cell.

Such a stream's stem reads six channels: colour, and then `inputs.relief`.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeVar

from triathlon_ros.tasks.backbone import Conv

PREFIX = 'masks'
STRIDE = 4
EMBEDDING = 12
# Logits: that the cell shows a thing, that the mask which it seeds is right, and of the share of
# the thing that is in view.
THING, QUALITY, VISIBLE = 0, 1, 2
REACH = slice(3, 7)  # log distances to the left, top, right and bottom of the thing's box
TYPICAL_REACH, MAX_LOG_REACH = 5.0, 3.5  # An output of 0 is the first, in cells.
# As a seed: how much it minds a cell that sees another box, and a linear function of FEATURES.
STRICTNESS, BIAS, KERNEL = 7, 8, slice(9, 9 + EMBEDDING)
FEATURES = slice(KERNEL.stop, KERNEL.stop + EMBEDDING)
OUTPUTS = FEATURES.stop
# What the task's own head reads of a finished mask, to score it.
SCORED = (
    *('promise', 'thing', 'quality', 'visible', 'misfit', 'discord', 'area', 'thin'),
    *('taken', 'contested', 'far', 'large', 'unseen', 'flat'),
)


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


def maps(
    stages: Sequence[T],
    convolve: Callable[[Conv, T], T],
    add_enlarged: Callable[[T, T, int], T],
    relu: Callable[[T], T],
) -> list[T]:
    """Its one map from all four stages, with the arguments of `pyramid.level_maps`."""
    x = convolve(LATERALS[-1], stages[-1])
    for stage in reversed(range(len(BLENDS))):
        x = add_enlarged(x, convolve(LATERALS[stage], stages[stage]), stage)
        for conv in BLENDS[stage]:
            x = convolve(conv, relu(x))
    return [convolve(LAST, relu(x))]
