"""A stream's decoder as a graph of its own. It follows any of the graphs that run a stream."""

from __future__ import annotations

from functools import partial

import numpy as np

from triathlon_ros.inference.onnx_graph import Graph, geometry
from triathlon_ros.inference.streams import Size
from triathlon_ros.tasks.backbone import Conv
from triathlon_ros.tasks.decoders import Decoder
from triathlon_ros.tasks.folding import Tensors, decoder_weights


def input_shapes(decoder: Decoder, size: Size) -> dict[str, tuple[int, ...]]:
    return {f'stage{shape[0]}': (1, *shape) for shape in decoder.stage_shapes(size)}


def model(decoder: Decoder, stream: Tensors, size: Size) -> bytes:
    graph, shapes = Graph(), input_shapes(decoder, size)
    stages = [graph.input(name, np.float32, shape) for name, shape in shapes.items()]
    return graph.serialized(rows(graph, decoder, stream, stages, size))


def rows(graph: Graph, decoder: Decoder, stream: Tensors, stages: list[str], size: Size) -> str:
    """For each picture, a row for each channel, with a column for each location."""
    constants = {name: graph.constant(each) for name, each in decoder_weights(stream).items()}

    def convolve(conv: Conv, x: str) -> str:
        terms = constants[f'{conv.name}.weight'], constants[f'{conv.name}.bias']
        return graph.node('Conv', x, *terms, **geometry(conv))

    def add_enlarged(coarse: str, fine: str, level: int) -> str:
        as_torch = {'coordinate_transformation_mode': b'asymmetric', 'nearest_mode': b'floor'}
        doubled = graph.node('Resize', coarse, '', graph.floats([1, 1, 2, 2]), **as_torch)
        for axis, side in enumerate(decoder.stage_shapes(size)[level][1:], 2):
            doubled = graph.slice(doubled, axis, 0, side) if side % 2 else doubled
        return graph.node('Add', fine, doubled)

    read = stages[-decoder.stages :]
    maps = decoder.maps(read, convolve, add_enlarged, partial(graph.node, 'Relu'))
    return graph.node('Concat', *(graph.reshape(x, 0, decoder.features, -1) for x in maps), axis=2)
