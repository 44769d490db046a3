"""The feature pyramid that a detecting stream ends in, in place of the average over its last map.

It is torchvision's FeaturePyramidNetwork on the last three stages, then a tower that all levels
share. It gives features for each location: level by level from the finest, and row by row.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import TypeVar

import numpy as np

from triathlon_ros.tasks.backbone import Conv

PREFIX = 'pyramid'
CHANNELS = 96
STRIDES = (8, 16, 32)
STAGE_CHANNELS = (128, 256, 512)


def _conv(name: str, inputs: int, kernel: int) -> Conv:
    return Conv(name, '', inputs, CHANNELS, kernel, 1)


LATERALS = tuple(_conv(f'fpn.inner_blocks.{i}.0', c, 1) for i, c in enumerate(STAGE_CHANNELS))
BLENDS = tuple(_conv(f'fpn.layer_blocks.{i}.0', CHANNELS, 3) for i in range(len(STRIDES)))
TOWER = tuple(_conv(f'tower.{i}.0', CHANNELS, 3) for i in range(2))
CONVS = (*LATERALS, *BLENDS, *TOWER)
SHAPES: dict[str, tuple[int, ...]] = {
    f'{conv.name}.{part}': shape
    for conv in CONVS
    for part, shape in (('weight', conv.shape), ('bias', (CHANNELS,)))
}

T = TypeVar('T')


def level_maps(
    stages: Sequence[T],
    convolve: Callable[[Conv, T], T],
    add_enlarged: Callable[[T, T, int], T],
    relu: Callable[[T], T],
) -> list[T]:
    """The features of each level, in the caller's own operations.

    `add_enlarged` adds a map to the finer one of the given level, by nearest neighbours.
    """
    levels = [convolve(conv, x) for conv, x in zip(LATERALS, stages, strict=True)]
    for level in reversed(range(len(levels) - 1)):
        levels[level] = add_enlarged(levels[level + 1], levels[level], level)
    levels = [convolve(conv, x) for conv, x in zip(BLENDS, levels, strict=True)]
    for conv in TOWER:
        levels = [relu(convolve(conv, x)) for x in levels]
    return levels


def level_shapes(size: tuple[int, int]) -> list[tuple[int, int]]:
    """Rows and columns, for an input of this width and height."""
    return [(-(-size[1] // stride), -(-size[0] // stride)) for stride in STRIDES]


@lru_cache(16)
def locations(size: tuple[int, int]) -> tuple[np.ndarray, np.ndarray]:
    """Each location's x and y in the input's pixels, and its stride."""
    points, strides = [], []
    for (rows, columns), stride in zip(level_shapes(size), STRIDES, strict=True):
        cells = np.dstack(np.meshgrid(np.arange(columns), np.arange(rows))).reshape(-1, 2)
        points.append((cells + 0.5) * stride)
        strides.append(np.full(len(cells), stride))
    return np.concatenate(points).astype(np.float32), np.concatenate(strides).astype(np.float32)
