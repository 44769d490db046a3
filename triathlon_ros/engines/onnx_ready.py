"""A stream's own graph, with its weights as constants. It is the fastest, and takes memory."""

from __future__ import annotations

import numpy as np

from triathlon_ros.engines import Size
from triathlon_ros.engines.int8 import SOURCES, rounded_layers
from triathlon_ros.engines.onnx_builder import Graph
from triathlon_ros.engines.onnx_graph import (
    Convolve,
    float_network,
    geometry,
    grid_names,
    grid_values,
    int8_network,
    max_pool,
)
from triathlon_ros.tasks.folding import Layer
from triathlon_ros.tasks.resnet import STEM, Conv
from triathlon_ros.tasks.task import Int8Scales


def float_model(layers: list[Layer], size: Size, stages: int) -> bytes:
    graph = _graph(layers[0], size)
    return float_network(graph, folded_convolution(graph, layers), stages)


def folded_convolution(graph: Graph, layers: list[Layer]) -> Convolve:
    by_conv = {layer.conv: layer for layer in layers}

    def convolve(conv: Conv, x: str) -> str:
        return graph.node('Conv', x, *map(graph.constant, by_conv[conv].folded()), **geometry(conv))

    return convolve


def int8_model(layers: list[Layer], scales: Int8Scales, size: Size, stages: int) -> bytes:
    graph = _graph(layers[0], size)
    rounded = {conv: (each, weight) for conv, each, weight in rounded_layers(layers, scales)}
    for name, value in grid_values(scales).items():
        graph.constant(value, name)

    def convolve(conv: Conv, x: str) -> str:
        rounding, weight = rounded[conv]
        kernel = map(graph.constant, (weight.reshape(conv.shape), rounding.step, np.int8(0)))
        operands = x, *grid_names(SOURCES[conv]), *kernel, *grid_names(conv.name)
        return graph.node('QLinearConv', *operands, graph.constant(rounding.bias), **geometry(conv))

    return int8_network(graph, _stem(graph, layers[0]), convolve, stages)


def stem_model(stem: Layer, size: Size) -> bytes:
    """For the shared int8 graph. Given these weights as inputs, it would round differently."""
    graph = _graph(stem, size)
    return graph.serialized(_stem(graph, stem))


def _stem(graph: Graph, stem: Layer) -> str:
    constants = map(graph.constant, stem.folded())
    pooled = max_pool(graph, graph.node('Conv', 'image', *constants, **geometry(STEM)))
    # Only here does ReLU keep ONNX Runtime from rounding before the pool, which is slow on bytes.
    return graph.node('Relu', pooled)


def _graph(stem: Layer, size: Size) -> Graph:
    graph = Graph()
    graph.input('image', np.float32, (1, stem.base.shape[1] // STEM.kernel**2, size[1], size[0]))
    return graph
