"""Graphs that run any stream, by folding its masks on the way. A stream then takes no memory.

The int8 one does the same integer arithmetic as a stream's own graph, so an answer doesn't depend
on what else is loaded.
"""

from __future__ import annotations

from functools import lru_cache

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from onnx import TensorProto

from triathlon_ros.engines import Size
from triathlon_ros.engines.int8 import SOURCES, Grid, Rounding
from triathlon_ros.engines.onnx_graph import (
    Graph,
    float_network,
    geometry,
    grid_names,
    int8_network,
)
from triathlon_ros.tasks.folding import Layer
from triathlon_ros.tasks.resnet import ACTIVATIONS, FEATURES, STEM, Conv, stage_maps

Feed = dict[str, np.ndarray]
_BITS = np.unpackbits(np.arange(256, dtype=np.uint8)).reshape(256, 8).astype(np.float32)


def float_model() -> bytes:
    graph = Graph()
    graph.input('image', np.float32, (1, 3, None, None))

    def convolve(conv: Conv, x: str) -> str:
        x = graph.node(
            'Conv', x, graph.reshape(_unscaled(graph, conv), *conv.shape), **geometry(conv)
        )
        scale, bias = (_per_channel(graph, conv, part, np.float32) for part in ('scale', 'bias'))
        zeros, ones = (graph.constant(np.full(conv.outputs, n, np.float32)) for n in (0, 1))
        return graph.node('BatchNormalization', x, scale, bias, zeros, ones, epsilon=0.0)

    return graph.serialized(float_network(graph, convolve))


def float_feed(layers: list[Layer]) -> Feed:
    feed = _mask_feed(layers)
    for layer in layers:
        feed |= {f'{layer.conv.name}.scale': layer.scale, f'{layer.conv.name}.bias': layer.bias}
    return feed


def int8_model() -> bytes:
    """From the stem on, with a row for each pixel and a matrix product for each convolution.

    QLinearConv would spend longer on rearranging its weights than on the whole pass.
    """
    graph = Graph()
    for activation in ACTIVATIONS:
        for name, dtype in zip(grid_names(activation), (np.float32, np.uint8), strict=True):
            graph.input(name, dtype, ())

    def convolve(conv: Conv, x: str) -> str:
        divisor, step = (_per_channel(graph, conv, p, np.float32) for p in ('divisor', 'steps'))
        bias = _per_channel(graph, conv, 'bias', np.int32)
        zeros = graph.constant(np.zeros(conv.outputs, np.int8))
        weight = graph.node('QuantizeLinear', _unscaled(graph, conv), divisor, zeros, axis=0)
        weight = graph.reshape(graph.node('Transpose', weight), conv.inputs, -1, conv.outputs)
        weight = graph.reshape(graph.node('Transpose', weight, perm=[1, 0, 2]), -1, conv.outputs)
        padded = graph.node(
            'Concat', x, graph.constant(np.zeros((1, conv.inputs), np.uint8)), axis=0
        )
        taps = graph.node('Gather', padded, graph.input(f'{conv.name}.taps', np.int32, (None,)))
        patches = graph.reshape(taps, -1, conv.kernel**2 * conv.inputs)
        operands = patches, *grid_names(SOURCES[conv]), weight, step, zeros, bias
        return graph.node('QGemm', *operands, *grid_names(conv.name))

    stem = graph.reshape(
        graph.input('stem', np.float32, (1, None, None, STEM.outputs)), -1, STEM.outputs
    )
    last = graph.node('Transpose', int8_network(graph, stem, convolve))
    return graph.serialized(graph.node('GlobalAveragePool', graph.reshape(last, 1, FEATURES, -1)))


def int8_feed(
    layers: list[Layer], roundings: dict[Conv, Rounding], grids: dict[str, Grid], size: Size
) -> Feed:
    feed = _mask_feed(layers[1:]) | _taps(size)
    for activation, grid in grids.items():
        feed.update(zip(grid_names(activation), (grid.step, grid.zero), strict=True))
    for conv, rounding in roundings.items():
        parts = {'divisor': rounding.divisor, 'steps': rounding.step, 'bias': rounding.bias}
        feed |= {f'{conv.name}.{part}': values for part, values in parts.items()}
    return feed


def _per_channel(graph: Graph, conv: Conv, part: str, dtype: type) -> str:
    return graph.input(f'{conv.name}.{part}', dtype, (conv.outputs,))


def _unscaled(graph: Graph, conv: Conv) -> str:
    """`Layer.unscaled`. Each byte of the mask looks up the factors or offsets of eight weights."""
    shape = conv.outputs, conv.inputs * conv.kernel**2
    mask = graph.input(f'{conv.name}.mask', np.uint8, (shape[0] * shape[1] // 8,))
    bytes_ = graph.node('Cast', mask, to=TensorProto.INT32)
    tables = (
        graph.input(f'{conv.name}.{p}', np.float32, _BITS.shape) for p in ('factors', 'offsets')
    )
    factors, offsets = (graph.reshape(graph.node('Gather', t, bytes_), *shape) for t in tables)
    base = graph.input(f'{conv.name}.base', np.float32, shape)
    return graph.node('Add', graph.node('Mul', factors, base), offsets)


def _mask_feed(layers: list[Layer]) -> Feed:
    feed = {}
    for layer in layers:
        a, b, c, d = layer.coefficients
        parts = {
            'base': layer.base,
            'mask': layer.mask,
            'factors': _BITS * c + a,
            'offsets': _BITS * d + b,
        }
        feed |= {f'{layer.conv.name}.{part}': values for part, values in parts.items()}
    return feed


@lru_cache(16)
def _taps(size: Size) -> Feed:
    """The pixel that each tap of each convolution reads. The one after the last is the padding."""
    feed = {}

    def halved(shape: tuple[int, int]) -> tuple[int, int]:
        return (shape[0] + 1) // 2, (shape[1] + 1) // 2

    def convolve(conv: Conv, shape: tuple[int, int], skip: object = None) -> tuple[int, int]:
        if conv != STEM:
            pixels = np.arange(shape[0] * shape[1], dtype=np.int32).reshape(shape)
            padded = np.pad(pixels, conv.padding, constant_values=pixels.size)
            windows = sliding_window_view(padded, (conv.kernel, conv.kernel))
            feed[f'{conv.name}.taps'] = windows[:: conv.stride, :: conv.stride].ravel()
        return halved(shape) if conv.stride > 1 else shape

    stage_maps((size[1], size[0]), convolve, convolve, halved)
    return feed
