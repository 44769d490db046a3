"""ResNet-18 as an ONNX graph. Where its weights come from is the caller's business."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TypeVar

from triathlon_ros.engines.onnx_builder import Graph
from triathlon_ros.tasks.pyramid import STRIDES
from triathlon_ros.tasks.resnet import STEM, Conv, body_maps, stage_maps, sum_name

Named = tuple[str, str]  # a value in the graph, and the activation that it is
Convolve = Callable[[Conv, str], str]
T = TypeVar('T')


def max_pool(graph: Graph, x: str) -> str:
    return graph.node('MaxPool', x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)


def geometry(conv: Conv) -> dict[str, list[int]]:
    return {'strides': [conv.stride] * 2, 'pads': [conv.padding] * 4}


def finished(graph: Graph, stages: list[str], pooled: bool) -> bytes:
    """The model, which gives the last stage's average, or else the maps that a pyramid reads."""
    return graph.serialized(*[graph.node('GlobalAveragePool', stages[-1])] if pooled else stages)


def read_stages(stages: list[T], pooled: bool) -> list[T]:
    return stages[-1 if pooled else -len(STRIDES) :]


def float_network(graph: Graph, convolve: Convolve, pooled: bool) -> list[str]:
    """From the input `image` to the stages that are read."""

    def activate(conv: Conv, x: str, skip: str | None) -> str:
        x = convolve(conv, x)
        return graph.node('Relu', graph.node('Add', x, skip) if skip else x)

    return read_stages(stage_maps('image', convolve, activate, partial(max_pool, graph)), pooled)


def grid_names(activation: str) -> tuple[str, str]:
    return f'{activation}.step', f'{activation}.zero'


def int8_network(graph: Graph, stem: str, convolve: Convolve, pooled: bool) -> list[str]:
    """From the stem's output to the stages that are read. The graph must have all `grid_names`.

    No ReLU is needed: where one belongs, the grid begins at zero.
    """

    def convolved(conv: Conv, x: Named) -> Named:
        return convolve(conv, x[0]), conv.name

    def with_grid(x: Named) -> tuple[str, str, str]:
        return x[0], *grid_names(x[1])

    def activate(conv: Conv, x: Named, skip: Named | None) -> Named:
        if skip is None:
            return convolved(conv, x)
        operands = *with_grid(convolved(conv, x)), *with_grid(skip), *grid_names(sum_name(conv))
        return graph.node('QLinearAdd', *operands), sum_name(conv)

    first = graph.node('QuantizeLinear', stem, *grid_names(STEM.name)), STEM.name
    stages = read_stages(body_maps(first, convolved, activate), pooled)
    return [graph.node('DequantizeLinear', *with_grid(stage)) for stage in stages]
