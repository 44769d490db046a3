"""One modality of a task as a graph of standard operators, with a free batch size."""

from __future__ import annotations

from functools import cache

import numpy as np

from triathlon_ros.engines import onnx_decoder
from triathlon_ros.engines.int8 import SOURCES, grids_of, rounded_layers
from triathlon_ros.engines.onnx_builder import Graph
from triathlon_ros.engines.onnx_graph import Convolve, float_stages, geometry, max_pool
from triathlon_ros.engines.onnx_ready import folded_convolution
from triathlon_ros.exporting.outputs import BATCH, add_outputs
from triathlon_ros.frames.inputs import InputSpec
from triathlon_ros.tasks.backbone import Backbone
from triathlon_ros.tasks.folding import Layer, decoder_of, layers_of
from triathlon_ros.tasks.resnet import ACTIVATIONS, STEM, Conv, body_maps, sum_name
from triathlon_ros.tasks.task import Int8Scales, Task


def int8_streams(task: Task, modality: str) -> list[str]:
    """Those that were measured to lose next to nothing. The others stay in floats."""
    return [name for name in task.info.streams_of(modality) if task.int8_at(name, 'auto')]


def model(task: Task, modality: str, backbone: Backbone, int8: bool, relief: bool = False) -> bytes:
    """A task that gives masks has a second input with `relief`, and else sees no depth."""
    graph, features = Graph(), {}
    for name in task.info.streams_of(modality):
        spec, layers = task.info.inputs[name], layers_of(task.streams[name], backbone)
        image, convolve = _normalized(graph, name, spec), folded_convolution(graph, layers)
        if relief:
            depth = graph.input('relief', np.float32, (BATCH, 3, *spec.size[::-1]))
            image = graph.node('Concat', image, depth, axis=1)
        elif task.segments:
            image = graph.node('Pad', image, graph.constant(np.array([0, 0, 0, 0, 0, 3, 0, 0])))
        if int8 and (scales := task.int8_at(name, 'auto')):
            stages = _rounded_stages(graph, image, convolve, layers, scales)
        else:
            stages = float_stages(graph, image, convolve)
        if decoder := decoder_of(task.streams[name]):
            rows = onnx_decoder.rows(graph, decoder, task.streams[name], stages, spec.size)
            features[name] = graph.node('Transpose', rows, perm=[0, 2, 1])
        else:
            features[name] = graph.node('Flatten', graph.node('GlobalAveragePool', stages[-1]))
    add_outputs(graph, task, modality, features)
    return graph.serialized()


def _normalized(graph: Graph, name: str, spec: InputSpec) -> str:
    """In the graph, since DeepStream can't give each channel its own scale."""
    picture = graph.input(name, np.float32, (BATCH, 3, *spec.size[::-1]))
    mean, std = (graph.floats(np.reshape(each, (1, 3, 1, 1))) for each in (spec.mean, spec.std))
    return graph.node('Div', graph.node('Sub', picture, mean), std)


def _rounded_stages(
    graph: Graph, image: str, in_floats: Convolve, layers: list[Layer], scales: Int8Scales
) -> list[str]:
    """As TensorRT wants it: signed with no zero point, and only a convolution's or a sum's
    inputs rounded. The weights are the engine's own integers, and the stem stays in floats.
    """
    steps = dict(zip(ACTIVATIONS, np.abs(scales.ranges).max(axis=1) / 127, strict=True))
    grids = grids_of(scales.ranges)
    weights = {conv: (each, integers) for conv, each, integers in rounded_layers(layers, scales)}

    def rounded(x: str, step: np.ndarray, **axis: int) -> str:
        grid = graph.floats(step), graph.constant(np.zeros(np.shape(step), np.int8))
        integers = graph.node('QuantizeLinear', x, *grid, **axis)
        return graph.node('DequantizeLinear', integers, *grid, **axis)

    @cache
    def on_grid(x: str, activation: str) -> str:
        return rounded(x, steps[activation])

    def convolve(conv: Conv, x: tuple[str, str]) -> tuple[str, str]:
        rounding, integers = weights[conv]
        kernel = graph.floats((integers * rounding.step[:, None]).reshape(conv.shape))
        bias = graph.floats(rounding.bias * rounding.step * grids[SOURCES[conv]].step)
        operands = on_grid(*x), rounded(kernel, rounding.step, axis=0), bias
        return graph.node('Conv', *operands, **geometry(conv)), conv.name

    def activate(conv: Conv, x: tuple[str, str], skip: tuple[str, str] | None) -> tuple[str, str]:
        value, name = convolve(conv, x)
        if skip:
            value, name = graph.node('Add', value, on_grid(*skip)), sum_name(conv)
        return graph.node('Relu', value), name

    stem = max_pool(graph, graph.node('Relu', in_floats(STEM, image)))
    return [value for value, _ in body_maps((stem, STEM.name), convolve, activate)]
