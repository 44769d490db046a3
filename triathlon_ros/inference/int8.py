"""The arithmetic of int8: unsigned activations, and signed weights with a step for each channel.

The stem stays in floats. Rounding it, or its input, moves a depth stream's features by a quarter.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import cv2
import numpy as np

from triathlon_ros.tasks.backbone import ACTIVATIONS, BLOCKS, BODY, STEM, Conv, sum_name
from triathlon_ros.tasks.folding import Layer
from triathlon_ros.tasks.task import Int8Scales

# Without VNNI, AVX2 adds two products in 16 bits, and saturates. 2 * 255 * 64 still fits.
MAX_WEIGHT = 64
MAX_BIAS = 2**30
TINY = 1e-20
ROUNDED_AT_ONCE = 2**18  # weights, which stay in the cache


@dataclass(frozen=True)
class Grid:
    """An activation is (its byte - zero) * step."""

    step: np.ndarray
    zero: np.ndarray


@dataclass(frozen=True)
class Rounding:
    """How one layer's weights become integers."""

    factor: np.ndarray  # from the unscaled weights
    step: np.ndarray  # of the folded weights
    bias: np.ndarray

    @classmethod
    def of(cls, layer: Layer, source: Grid, drift: np.ndarray) -> Rounding:
        unscaled = layer.unscaled()
        largest = np.maximum(unscaled.max(axis=1), -unscaled.min(axis=1)) * np.abs(layer.scale)
        # A channel that BatchNorm has switched off has no weights to speak of, but still a bias.
        step = np.maximum(largest / MAX_WEIGHT, np.abs(layer.bias) / source.step / MAX_BIAS)
        step = step.clip(min=TINY).astype(np.float32)
        bias = ((layer.bias - drift) / step / source.step).clip(-MAX_BIAS, MAX_BIAS)
        return cls(layer.scale / step, step, np.rint(bias).astype(np.int32))

    def raised(self, layer: Layer) -> np.ndarray:
        """Its integer weights plus MAX_WEIGHT, as unsigned bytes."""
        weights, count = np.empty(layer.base.shape, np.uint8), ROUNDED_AT_ONCE // len(layer.base[0])
        for first in range(0, len(weights), count):
            rows = slice(first, first + count)
            steps = layer.unscaled(rows)
            steps *= self.factor[rows, None]
            cv2.convertScaleAbs(steps, weights[rows], 1, MAX_WEIGHT)
        return weights


def signed(raised: np.ndarray) -> np.ndarray:
    return (raised - np.uint8(MAX_WEIGHT)).view(np.int8)


def roundings_of(layers: list[Layer], scales: Int8Scales) -> list[Rounding]:
    """Of all but the stem."""
    grids = grids_of(scales.ranges)
    drifts = np.split(scales.drifts, np.cumsum([conv.outputs for conv in BODY[:-1]]))
    pairs = zip(layers[1:], drifts, strict=True)
    return [Rounding.of(layer, grids[SOURCES[layer.conv]], drift) for layer, drift in pairs]


def rounded_layers(
    layers: list[Layer], scales: Int8Scales
) -> Iterator[tuple[Conv, Rounding, np.ndarray]]:
    """All but the stem, each with its integer weights."""
    for layer, rounding in zip(layers[1:], roundings_of(layers, scales), strict=True):
        yield layer.conv, rounding, signed(rounding.raised(layer))


def grids_of(ranges: np.ndarray) -> dict[str, Grid]:
    """From the lowest and highest value of each of `ACTIVATIONS`."""
    steps = ((ranges[:, 1] - ranges[:, 0]) / 255).astype(np.float32)
    zeros = np.rint(-ranges[:, 0] / steps).astype(np.uint8)
    return {
        name: Grid(np.array(steps[i]), np.array(zeros[i])) for i, name in enumerate(ACTIVATIONS)
    }


_BLOCK_INPUTS = dict(zip(BLOCKS, (STEM.name, *(sum_name(b.second) for b in BLOCKS)), strict=False))
# The activation that each convolution reads.
SOURCES = {
    conv: block.first.name if conv == block.second else source
    for block, source in _BLOCK_INPUTS.items()
    for conv in filter(None, (block.first, block.second, block.shortcut))
}
