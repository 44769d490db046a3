"""The CPU engine: one ONNX Runtime session a stream, with the weights as constants."""

from __future__ import annotations

import os
from functools import partial
from typing import Any

import numpy as np
import onnxruntime
from onnx import NodeProto, TensorProto, helper, numpy_helper

from triathlon_ros.engines import Stream
from triathlon_ros.tasks.folding import FoldedWeights, fold
from triathlon_ros.tasks.resnet import FEATURES, Conv, stage_maps

# Old enough for every ONNX Runtime that installs on Python 3.10.
OPSET, IR_VERSION = 13, 8
# One small image doesn't keep more threads busy, and a robot has other work for them.
MAX_THREADS = 4


class OnnxEngine:
    def __init__(self, backbone) -> None:
        self._backbone = backbone
        cores = os.sched_getaffinity(0) if hasattr(os, 'sched_getaffinity') else range(MAX_THREADS)
        self._threads = min(len(cores), MAX_THREADS)
        self.description = f'cpu (ONNX Runtime {onnxruntime.__version__}, {self._threads} threads)'

    def run(self, streams, images):
        return [s(i) for s, i in zip(streams, images)]

    def load(self, edits, size, int8_ranges=None) -> Stream:
        weights = fold(edits, self._backbone)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = self._threads
        # Each session has its own threads; one that spun on would slow the next stream's pass.
        options.add_session_config_entry('session.force_spinning_stop', '1')
        session = onnxruntime.InferenceSession(
            _model(weights, size), options, providers=['CPUExecutionProvider']
        )
        # Kept only to rebuild the session for another provider, and as large as the weights.
        session._model_bytes = None

        def run(image: np.ndarray) -> np.ndarray:
            return session.run(None, {'image': image[None]})[0].reshape(FEATURES)

        return run


def _model(weights: FoldedWeights, size: tuple[int, int]) -> bytes:
    nodes: list[NodeProto] = []
    constants: list[TensorProto] = []

    def node(operation: str, *inputs: str, **attributes: Any) -> str:
        output = f'value{len(nodes)}'
        nodes.append(helper.make_node(operation, inputs, [output], **attributes))
        return output

    def convolve(conv: Conv, x: str) -> str:
        names = f'{conv.name}.weight', f'{conv.name}.bias'
        constants.extend(map(numpy_helper.from_array, weights[conv.name], names))
        return node('Conv', x, *names, strides=[conv.stride] * 2, pads=[conv.padding] * 4)

    max_pool = partial(node, 'MaxPool', kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    last = stage_maps('image', convolve, lambda c, x, s: node('Relu', node('Add', convolve(c, x), s) if s else convolve(c, x)), max_pool)[-1]
    pooled = node('GlobalAveragePool', last)
    graph = helper.make_graph(
        nodes,
        'resnet18',
        [helper.make_tensor_value_info('image', TensorProto.FLOAT, [1, 3, size[1], size[0]])],
        [helper.make_tensor_value_info(pooled, TensorProto.FLOAT, [1, FEATURES, 1, 1])],
        constants,
    )
    opsets = [helper.make_opsetid('', OPSET)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=IR_VERSION).SerializeToString()
