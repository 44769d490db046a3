"""Write an ONNX graph, node by node."""

from __future__ import annotations

import runpy
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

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
