"""ResNet-18 as an ONNX graph. Where its weights come from is the caller's business."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from triathlon_ros.engines.onnx_builder import Graph
from triathlon_ros.tasks.resnet import STEM, Conv, body_maps, stage_maps, sum_name

Named = tuple[str, str]  # a value in the graph, and the activation that it is
Convolve = Callable[[Conv, str], str]


def max_pool(graph: Graph, x: str) -> str:
    return graph.node('MaxPool', x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)


def geometry(conv: Conv) -> dict[str, list[int]]:
    return {'strides': [conv.stride] * 2, 'pads': [conv.padding] * 4}


def float_network(graph: Graph, convolve: Convolve) -> str:
    """From the input `image` to the pooled features."""

    def activate(conv: Conv, x: str, skip: str | None) -> str:
        x = convolve(conv, x)
        return graph.node('Relu', graph.node('Add', x, skip) if skip else x)

    last = stage_maps('image', convolve, activate, partial(max_pool, graph))[-1]
    return graph.node('GlobalAveragePool', last)


def grid_names(activation: str) -> tuple[str, str]:
    return f'{activation}.step', f'{activation}.zero'


def int8_network(graph: Graph, stem: str, convolve: Convolve) -> str:
    """From the stem's pooled output to the last activation. The graph must have all `grid_names`.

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
    return graph.node('DequantizeLinear', *with_grid(body_maps(first, convolved, activate)[-1]))
