"""ResNet-18 as an ONNX graph. Where its weights come from is the caller's business."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np

from triathlon_ros.engines.int8 import grids_of
from triathlon_ros.engines.onnx_builder import Graph
from triathlon_ros.tasks.resnet import STEM, Conv, body_maps, stage_maps, sum_name
from triathlon_ros.tasks.task import Int8Scales

Convolve = Callable[[Conv, str], str]
Feed = dict[str, np.ndarray]


def max_pool(graph: Graph, x: str) -> str:
    return graph.node('MaxPool', x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)


def geometry(conv: Conv) -> dict[str, list[int]]:
    return {'strides': [conv.stride] * 2, 'pads': [conv.padding] * 4}


def float_network(graph: Graph, convolve: Convolve, stages: int) -> bytes:
    """From the input `image`."""
    return _model(graph, float_stages(graph, 'image', convolve), stages)


def float_stages(graph: Graph, image: str, convolve: Convolve) -> list[str]:
    def activate(conv: Conv, x: str, skip: str | None) -> str:
        x = convolve(conv, x)
        return graph.node('Relu', graph.node('Add', x, skip) if skip else x)

    return stage_maps(image, convolve, activate, partial(max_pool, graph))


def int8_network(graph: Graph, stem: str, convolve: Convolve, stages: int) -> bytes:
    """From the stem's output. The graph must have all `grid_names`.

    No ReLU is needed: where one belongs, the grid begins at zero.
    """
    Operand = tuple[str, str, str]  # a value, and its grid

    def convolved(conv: Conv, x: Operand) -> Operand:
        return convolve(conv, x[0]), *grid_names(conv.name)

    def activate(conv: Conv, x: Operand, skip: Operand | None) -> Operand:
        x, grid = convolved(conv, x), grid_names(sum_name(conv))
        return (graph.node('QLinearAdd', *x, *skip, *grid), *grid) if skip else x

    grid = grid_names(STEM.name)
    maps = body_maps((graph.node('QuantizeLinear', stem, *grid), *grid), convolved, activate)
    return _model(graph, maps, stages, lambda x: graph.node('DequantizeLinear', *x))


def grid_names(activation: str) -> tuple[str, str]:
    return f'{activation}.step', f'{activation}.zero'


def grid_values(scales: Int8Scales) -> Feed:
    return {
        name: value
        for activation, grid in grids_of(scales.ranges).items()
        for name, value in zip(grid_names(activation), (grid.step, grid.zero), strict=True)
    }


def _model(graph: Graph, maps: list, stages: int, as_map: Callable = str) -> bytes:
    """It gives the maps of the last `stages`, for a decoder. With 0, the last one's average."""
    if not stages:
        return graph.serialized(graph.node('GlobalAveragePool', as_map(maps[-1])))
    return graph.serialized(*map(as_map, maps[-stages:]))
