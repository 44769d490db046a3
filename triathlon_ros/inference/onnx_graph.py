"""ResNet-18 and its pyramid as ONNX graphs."""

from __future__ import annotations

import runpy
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from triathlon_ros.inference.int8 import SOURCES, grids_of, rounded_layers
from triathlon_ros.inference.streams import Size
from triathlon_ros.tasks.backbone import STEM, Conv, body_maps, stage_maps, sum_name
from triathlon_ros.tasks.folding import Layer, Tensors
from triathlon_ros.tasks.pyramid import CHANNELS, STAGE_CHANNELS, STRIDES, level_maps, level_shapes
from triathlon_ros.tasks.task import Int8Scales

# Only the format's message classes: importing all of onnx would add half a second and 10 MB.
_ONNX = Path(find_spec('onnx').origin)  # type: ignore[arg-type, union-attr]
_MESSAGES = runpy.run_path(str(_ONNX.with_name('onnx_ml_pb2.py')))
_Tensor = _MESSAGES['TensorProto']
_FIELDS = {list: ('INTS', 'ints'), bytes: ('STRING', 's'), int: ('INT', 'i'), float: ('FLOAT', 'f')}
_TYPES: dict[type, int] = {
    np.float32: _Tensor.FLOAT,
    np.uint8: _Tensor.UINT8,
    np.int8: _Tensor.INT8,
    np.int32: _Tensor.INT32,
    np.int64: _Tensor.INT64,
}
# Old enough for every ONNX Runtime that installs on Python 3.10.
OPSET, IR_VERSION = 13, 8
EXTENSION, EXTENDED = 'com.microsoft', ('QLinearAdd',)
Shape = tuple[int | str | None, ...]  # A side that is free has a name, or none.


class Graph:
    """Values are known by their names."""

    def __init__(self) -> None:
        opsets = [{'domain': '', 'version': OPSET}]
        self._model = _MESSAGES['ModelProto'](ir_version=IR_VERSION, opset_import=opsets)
        self._graph = self._model.graph
        self._graph.name = 'resnet18'
        self._inputs: set[str] = set()

    def node(self, operation: str, *inputs: str, **attributes: float | bytes | list[int]) -> str:
        output = f'value{len(self._graph.node)}'
        domain = EXTENSION if operation in EXTENDED else ''
        if domain and len(self._model.opset_import) == 1:
            self._model.opset_import.add(domain=domain, version=1)
        node = self._graph.node.add(op_type=operation, domain=domain, input=inputs, output=[output])
        for name, value in attributes.items():
            kind, field = _FIELDS[type(value)]
            node.attribute.add(name=name, type=kind, **{field: value})
        return output

    def constant(self, value: Any, name: str = '') -> str:
        array, name = np.asarray(value), name or f'constant{len(self._graph.initializer)}'
        kind = _TYPES[array.dtype.type]
        self._graph.initializer.add(
            name=name, data_type=kind, dims=array.shape, raw_data=array.tobytes()
        )
        return name

    def floats(self, value: Any) -> str:
        return self.constant(np.asarray(value, np.float32))

    def as_floats(self, x: str) -> str:
        return self.node('Cast', x, to=_Tensor.FLOAT)

    def input(self, name: str, dtype: type, shape: Shape) -> str:
        if name not in self._inputs:
            self._inputs.add(name)
            self._graph.input.add(name=name, type=_tensor_type(dtype, shape))
        return name

    def output(self, name: str, x: str, shape: Shape) -> None:
        self._graph.node.add(op_type='Identity', input=[x], output=[name])
        self._graph.output.add(name=name, type=_tensor_type(np.float32, shape))

    def slice(self, x: str, axis: int, start: int, end: int) -> str:
        bounds = (self.constant(np.array([each], np.int64)) for each in (start, end, axis))
        return self.node('Slice', x, *bounds)

    def reshape(self, x: str, *shape: int) -> str:
        return self.node('Reshape', x, self.constant(np.array(shape, np.int64)))

    def serialized(self, *outputs: str) -> bytes:
        for name in outputs:
            self._graph.output.add(name=name, type={'tensor_type': {'elem_type': _Tensor.FLOAT}})
        return self._model.SerializeToString()


def _tensor_type(dtype: type, shape: Shape) -> dict[str, Any]:
    sides = [{'dim_value' if isinstance(side, int) else 'dim_param': side} for side in shape]
    return {'tensor_type': {'elem_type': _TYPES[dtype], 'shape': {'dim': sides}}}


# ResNet-18 as an ONNX graph. Where its weights come from is the caller's business.

Convolve = Callable[[Conv, str], str]
Feed = dict[str, np.ndarray]


def max_pool(graph: Graph, x: str) -> str:
    return graph.node('MaxPool', x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)


def geometry(conv: Conv) -> dict[str, list[int]]:
    return {'strides': [conv.stride] * 2, 'pads': [conv.padding] * 4}


def float_network(graph: Graph, convolve: Convolve, pooled: bool) -> bytes:
    """From the input `image`."""
    return _model(graph, float_stages(graph, 'image', convolve), pooled)


def float_stages(graph: Graph, image: str, convolve: Convolve) -> list[str]:
    def activate(conv: Conv, x: str, skip: str | None) -> str:
        x = convolve(conv, x)
        return graph.node('Relu', graph.node('Add', x, skip) if skip else x)

    return stage_maps(image, convolve, activate, partial(max_pool, graph))


def int8_network(graph: Graph, stem: str, convolve: Convolve, pooled: bool) -> bytes:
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
    stages = body_maps((graph.node('QuantizeLinear', stem, *grid), *grid), convolved, activate)
    return _model(graph, stages, pooled, lambda x: graph.node('DequantizeLinear', *x))


def grid_names(activation: str) -> tuple[str, str]:
    return f'{activation}.step', f'{activation}.zero'


def grid_values(scales: Int8Scales) -> Feed:
    return {
        name: value
        for activation, grid in grids_of(scales.ranges).items()
        for name, value in zip(grid_names(activation), (grid.step, grid.zero), strict=True)
    }


def _model(graph: Graph, stages: list, pooled: bool, as_map: Callable = str) -> bytes:
    """It gives the last stage's average, or else the maps that a pyramid reads."""
    if pooled:
        return graph.serialized(graph.node('GlobalAveragePool', as_map(stages[-1])))
    return graph.serialized(*map(as_map, stages[-len(STRIDES) :]))


# A stream's own graph, with its weights as constants. It is the fastest, and takes memory.


def float_model(layers: list[Layer], size: Size, pooled: bool) -> bytes:
    graph = _graph(size)
    return float_network(graph, folded_convolution(graph, layers), pooled)


def folded_convolution(graph: Graph, layers: list[Layer]) -> Convolve:
    by_conv = {layer.conv: layer for layer in layers}

    def convolve(conv: Conv, x: str) -> str:
        return graph.node('Conv', x, *map(graph.constant, by_conv[conv].folded()), **geometry(conv))

    return convolve


def int8_model(layers: list[Layer], scales: Int8Scales, size: Size, pooled: bool) -> bytes:
    graph = _graph(size)
    rounded = {conv: (each, weight) for conv, each, weight in rounded_layers(layers, scales)}
    for name, value in grid_values(scales).items():
        graph.constant(value, name)

    def convolve(conv: Conv, x: str) -> str:
        rounding, weight = rounded[conv]
        kernel = map(graph.constant, (weight.reshape(conv.shape), rounding.step, np.int8(0)))
        operands = x, *grid_names(SOURCES[conv]), *kernel, *grid_names(conv.name)
        return graph.node('QLinearConv', *operands, graph.constant(rounding.bias), **geometry(conv))

    return int8_network(graph, _stem(graph, layers[0]), convolve, pooled)


def stem_model(stem: Layer, size: Size) -> bytes:
    """For the shared int8 graph. Given these weights as inputs, it would round differently."""
    graph = _graph(size)
    return graph.serialized(_stem(graph, stem))


def _stem(graph: Graph, stem: Layer) -> str:
    constants = map(graph.constant, stem.folded())
    pooled = max_pool(graph, graph.node('Conv', 'image', *constants, **geometry(STEM)))
    # Only here does ReLU keep ONNX Runtime from rounding before the pool, which is slow on bytes.
    return graph.node('Relu', pooled)


def _graph(size: Size) -> Graph:
    graph = Graph()
    graph.input('image', np.float32, (1, 3, size[1], size[0]))
    return graph


# A pyramid as a graph of its own. It follows any of the graphs that run a stream.


def input_shapes(size: Size) -> dict[str, tuple[int, ...]]:
    shapes = zip(STAGE_CHANNELS, level_shapes(size), strict=True)
    return {f'stage{channels}': (1, channels, *shape) for channels, shape in shapes}


def model(weights: Tensors, size: Size) -> bytes:
    graph = Graph()
    stages = [graph.input(name, np.float32, shape) for name, shape in input_shapes(size).items()]
    return graph.serialized(rows(graph, weights, stages, size))


def rows(graph: Graph, weights: Tensors, stages: list[str], size: Size) -> str:
    """For each picture, a row for each channel, with a column for each location."""
    constants = {name: graph.constant(values) for name, values in weights.items()}

    def convolve(conv: Conv, x: str) -> str:
        terms = constants[f'{conv.name}.weight'], constants[f'{conv.name}.bias']
        return graph.node('Conv', x, *terms, **geometry(conv))

    def add_enlarged(coarse: str, fine: str, level: int) -> str:
        as_torch = {'coordinate_transformation_mode': b'asymmetric', 'nearest_mode': b'floor'}
        doubled = graph.node('Resize', coarse, '', graph.floats([1, 1, 2, 2]), **as_torch)
        for axis, side in enumerate(level_shapes(size)[level], 2):
            doubled = graph.slice(doubled, axis, 0, side) if side % 2 else doubled
        return graph.node('Add', fine, doubled)

    levels = level_maps(stages, convolve, add_enlarged, partial(graph.node, 'Relu'))
    return graph.node('Concat', *(graph.reshape(x, 0, CHANNELS, -1) for x in levels), axis=2)
