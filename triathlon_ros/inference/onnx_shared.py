"""Graphs that run any stream, by folding its masks on the way. A stream then takes no memory.

The int8 one does the same integer arithmetic as a stream's own graph, so an answer doesn't depend
on what else is loaded.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import partial

import numpy as np

from triathlon_ros.inference.int8 import MAX_WEIGHT, SOURCES, Rounding, signed
from triathlon_ros.inference.onnx_graph import (
    Feed,
    Graph,
    float_network,
    geometry,
    grid_names,
    int8_network,
)
from triathlon_ros.scheduler import Backlog
from triathlon_ros.tasks.backbone import ACTIVATIONS, CONVS, STEM, Conv
from triathlon_ros.tasks.folding import Layer

# A large layer is folded a part at a time, which stays in the cache and needs small buffers.
PART_WEIGHTS = 64 * 512 * 9
WIDE = 256  # output channels


@dataclass(frozen=True)
class _Part:
    """Some of a convolution's output channels."""

    conv: Conv
    first: int
    outputs: int

    def name(self, what: str) -> str:
        return f'{self.conv.name}.{self.first}.{what}'

    def feed(self, **by_channel: np.ndarray) -> Feed:
        rows = slice(self.first, self.first + self.outputs)
        return {self.name(what): values[rows] for what, values in by_channel.items()}


def _parts(conv: Conv) -> list[_Part]:
    outputs = conv.outputs // math.ceil(math.prod(conv.shape) / PART_WEIGHTS)
    return [_Part(conv, first, outputs) for first in range(0, conv.outputs, outputs)]


_PARTS = {conv: _parts(conv) for conv in CONVS}


def float_model(pooled: bool) -> bytes:
    graph = Graph()
    graph.input('image', np.float32, (1, 3, None, None))

    def convolve(conv: Conv, x: str) -> str:
        kernels = [graph.reshape(_unscaled(graph, p), -1, *conv.shape[1:]) for p in _PARTS[conv]]
        x = _joined(graph, [graph.node('Conv', x, kernel, **geometry(conv)) for kernel in kernels])
        terms = [
            graph.input(f'{conv.name}.{t}', np.float32, (conv.outputs,)) for t in ('scale', 'bias')
        ]
        mean, variance = (graph.constant(np.full(conv.outputs, n, np.float32)) for n in (0, 1))
        return graph.node('BatchNormalization', x, *terms, mean, variance, epsilon=0.0)

    return float_network(graph, convolve, pooled)


def float_feed(layers: list[Layer]) -> Feed:
    feed = _mask_feed(layers)
    for layer in layers:
        feed |= {f'{layer.conv.name}.scale': layer.scale, f'{layer.conv.name}.bias': layer.bias}
    return feed


def int8_model(pooled: bool) -> bytes:
    """From the stem on. Its weights are inputs."""
    graph = Graph()
    for activation in ACTIVATIONS:
        for name, dtype in zip(grid_names(activation), (np.float32, np.uint8), strict=True):
            graph.input(name, dtype, ())

    def convolve(conv: Conv, x: str) -> str:
        source, target = grid_names(SOURCES[conv]), grid_names(conv.name)
        dtype = np.uint8 if _is_wide(conv) else np.int8
        weight = graph.input(f'{conv.name}.weight', dtype, conv.shape)
        step = graph.input(f'{conv.name}.scale', np.float32, (conv.outputs,))
        bias = graph.input(f'{conv.name}.bias', np.int32, (conv.outputs,))
        if not _is_wide(conv):
            operands = x, *source, weight, step, graph.constant(np.int8(0)), *target, bias
            return graph.node('QLinearConv', *operands, **geometry(conv))
        zeros = source[1], graph.constant(np.uint8(MAX_WEIGHT))
        sums = graph.node('ConvInteger', x, weight, *zeros, **geometry(conv))
        sums = graph.node('Add', sums, graph.reshape(bias, -1, 1, 1))
        factor = graph.node('Div', graph.node('Mul', source[0], step), target[0])
        steps = graph.node('Mul', graph.as_floats(sums), graph.reshape(factor, -1, 1, 1))
        return graph.node('QuantizeLinear', steps, graph.floats(1), target[1])

    stem = graph.input('stem', np.float32, (1, STEM.outputs, None, None))
    return int8_network(graph, stem, convolve, pooled)


def int8_feed(layers: list[Layer], roundings: list[Rounding]) -> Feed:
    pairs, weights, feed = [*zip(layers[1:], roundings, strict=True)], Backlog[np.ndarray](), {}
    for layer, rounding in reversed(pairs):
        weights.offer(layer.conv, partial(rounding.raised, layer))
    for layer, rounding in pairs:
        conv, weight = layer.conv, weights[layer.conv].reshape(layer.conv.shape)
        feed[f'{conv.name}.weight'] = weight if _is_wide(conv) else signed(weight)
        feed |= {f'{conv.name}.scale': rounding.step, f'{conv.name}.bias': rounding.bias}
    return feed


def _is_wide(conv: Conv) -> bool:
    """QLinearConv would spend its time rearranging so many weights. ConvInteger leaves them."""
    return conv.outputs >= WIDE


def _joined(graph: Graph, channels: list[str]) -> str:
    return graph.node('Concat', *channels, axis=1) if len(channels) > 1 else channels[0]


def _unscaled(graph: Graph, part: _Part) -> str:
    """`Layer.unscaled`. DequantizeLinear is the quickest way to multiply bytes by a float."""
    shape = part.outputs, math.prod(part.conv.shape[1:])
    mask = graph.input(part.name('mask'), np.uint8, shape)
    a, b, c, d = (graph.input(f'{part.conv.name}.{name}', np.float32, ()) for name in 'abcd')
    factors = graph.node('Add', graph.node('DequantizeLinear', mask, c), a)
    offsets = graph.node('Add', graph.node('DequantizeLinear', mask, d), b)
    base = graph.input(part.name('base'), np.float32, shape)
    return graph.node('Add', graph.node('Mul', factors, base), offsets)


def _mask_feed(layers: list[Layer]) -> Feed:
    feed: Feed = {}
    for layer in layers:
        for name, value in zip('abcd', layer.coefficients, strict=True):
            feed[f'{layer.conv.name}.{name}'] = np.array(value)
        mask = np.unpackbits(layer.mask).reshape(layer.base.shape)
        for part in _PARTS[layer.conv]:
            feed |= part.feed(base=layer.base, mask=mask)
    return feed
