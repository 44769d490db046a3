"""Graphs that run any stream, by folding its masks on the way. A stream then takes no memory.

The int8 one does the same integer arithmetic as a stream's own graph, so an answer doesn't depend
on what else is loaded.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from triathlon_ros.engines import Size
from triathlon_ros.engines.int8 import SOURCES, Rounding
from triathlon_ros.engines.onnx_builder import Graph
from triathlon_ros.engines.onnx_graph import Feed, float_network, geometry, grid_names, int8_network
from triathlon_ros.tasks.folding import Layer
from triathlon_ros.tasks.resnet import ACTIVATIONS, BODY, CONVS, STEM, Conv

# A large layer is folded a part at a time, which stays in the cache and needs small buffers.
PART_WEIGHTS = 64 * 512 * 9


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
    """From the stem on, with a row for each pixel and a matrix product for each convolution.

    QLinearConv would take a tenth longer, because it rearranges its weights at each pass.
    """
    graph = Graph()
    for activation in ACTIVATIONS:
        for name, dtype in zip(grid_names(activation), (np.float32, np.uint8), strict=True):
            graph.input(name, dtype, ())

    def multiply(part: _Part, patches: str) -> str:
        conv, outputs = part.conv, part.outputs
        divisor, step = (
            graph.input(part.name(n), np.float32, (outputs,)) for n in ('divisor', 'step')
        )
        bias = graph.input(part.name('bias'), np.int32, (outputs,))
        zeros = graph.constant(np.zeros(outputs, np.int8))
        weight = graph.node('QuantizeLinear', _unscaled(graph, part), divisor, zeros, axis=0)
        weight = graph.reshape(graph.node('Transpose', weight), conv.inputs, -1, outputs)
        weight = graph.reshape(graph.node('Transpose', weight, perm=[1, 0, 2]), -1, outputs)
        operands = patches, *grid_names(SOURCES[conv]), weight, step, zeros, bias
        return graph.node('QGemm', *operands, *grid_names(conv.name))

    def convolve(conv: Conv, x: str) -> str:
        padded = graph.node(
            'Concat', x, graph.constant(np.zeros((1, conv.inputs), np.uint8)), axis=0
        )
        taps = graph.node('Gather', padded, graph.input(f'{conv.name}.taps', np.int32, (None,)))
        patches = graph.reshape(taps, -1, conv.kernel**2 * conv.inputs)
        return _joined(graph, [multiply(part, patches) for part in _PARTS[conv]])

    def as_map(rows: str) -> str:
        return graph.node(
            'Unsqueeze', graph.node('Transpose', rows), graph.constant(np.zeros(1, int))
        )

    stem = graph.input('stem', np.float32, (1, None, None, STEM.outputs))
    return int8_network(graph, graph.reshape(stem, -1, STEM.outputs), convolve, pooled, as_map)


def int8_feed(layers: list[Layer], roundings: dict[Conv, Rounding], size: Size) -> Feed:
    feed = _mask_feed(layers[1:]) | _taps(size)
    for conv, rounding in roundings.items():
        for part in _PARTS[conv]:
            feed |= part.feed(divisor=rounding.divisor, step=rounding.step, bias=rounding.bias)
    return feed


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


@lru_cache(16)
def _taps(size: Size) -> Feed:
    """The pixel that each tap of each convolution reads. The one after the last is the padding."""
    feed = {}
    for conv in BODY:
        # The stem quarters each side, and each doubling of the channels halves it.
        width, height = (math.ceil(side / 4 * STEM.outputs / conv.inputs) for side in size)
        pixels = np.arange(height * width, dtype=np.int32).reshape(height, width)
        padded = np.pad(pixels, conv.padding, constant_values=pixels.size)
        windows = sliding_window_view(padded, (conv.kernel, conv.kernel))
        feed[f'{conv.name}.taps'] = windows[:: conv.stride, :: conv.stride].ravel()
    return feed
