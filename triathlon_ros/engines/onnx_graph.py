"""ResNet-18 as an ONNX graph. Where its weights come from is the caller's business."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from onnx import NodeProto, TensorProto, ValueInfoProto, helper, numpy_helper

from triathlon_ros.tasks.resnet import STEM, Conv, body_maps, stage_maps, sum_name

# Old enough for every ONNX Runtime that installs on Python 3.10.
OPSET, IR_VERSION = 13, 8
EXTENSIONS = dict.fromkeys(('QLinearAdd', 'QGemm'), 'com.microsoft')

Named = tuple[str, str]  # a value in the graph, and the activation that it is
Convolve = Callable[[Conv, str], str]


class Graph:
    def __init__(self) -> None:
        self._nodes: list[NodeProto] = []
        self._constants: list[TensorProto] = []
        self._inputs: dict[str, ValueInfoProto] = {}

    def node(self, operation: str, *inputs: str, **attributes: Any) -> str:
        output, domain = f'value{len(self._nodes)}', EXTENSIONS.get(operation)
        self._nodes.append(
            helper.make_node(operation, inputs, [output], domain=domain, **attributes)
        )
        return output

    def constant(self, value: Any, name: str = '') -> str:
        name = name or f'constant{len(self._constants)}'
        self._constants.append(numpy_helper.from_array(np.asarray(value), name))
        return name

    def input(self, name: str, dtype: type, shape: tuple[int | None, ...]) -> str:
        kind = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        self._inputs[name] = helper.make_tensor_value_info(name, kind, shape)
        return name

    def reshape(self, x: str, *shape: int) -> str:
        return self.node('Reshape', x, self.constant(np.array(shape, np.int64)))

    def max_pool(self, x: str) -> str:
        return self.node('MaxPool', x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)

    def serialized(self, output: str) -> bytes:
        outputs = [helper.make_tensor_value_info(output, TensorProto.FLOAT, None)]
        opsets = [helper.make_opsetid('', OPSET), helper.make_opsetid('com.microsoft', 1)]
        graph = helper.make_graph(self._nodes, 'resnet18', list(self._inputs.values()), outputs)
        model = helper.make_model(graph, opset_imports=opsets, ir_version=IR_VERSION)
        # Added last, since each of those steps copies what it is given.
        model.graph.initializer.extend(self._constants)
        return model.SerializeToString()


def geometry(conv: Conv) -> dict[str, list[int]]:
    return {'strides': [conv.stride] * 2, 'pads': [conv.padding] * 4}


def float_network(graph: Graph, convolve: Convolve) -> str:
    """From the input `image` to the pooled features."""

    def activate(conv: Conv, x: str, skip: str | None) -> str:
        x = convolve(conv, x)
        return graph.node('Relu', graph.node('Add', x, skip) if skip else x)

    last = stage_maps('image', convolve, activate, graph.max_pool)[-1]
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
