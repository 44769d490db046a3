"""One modality of a task as a graph of standard operators, with a free batch size."""

from __future__ import annotations

import math
from functools import cache

import numpy as np

from triathlon_ros.frames.inputs import InputSpec
from triathlon_ros.inference.int8 import SOURCES, grids_of, rounded_layers
from triathlon_ros.inference.onnx_graph import (
    Convolve,
    Graph,
    decoder_rows,
    float_stages,
    folded_convolution,
    geometry,
    max_pool,
)
from triathlon_ros.tasks import mask_head
from triathlon_ros.tasks.backbone import (
    ACTIVATIONS,
    FEATURES,
    STEM,
    Backbone,
    Conv,
    body_maps,
    sum_name,
)
from triathlon_ros.tasks.folding import Layer, decoder_of, layers_of
from triathlon_ros.tasks.heads import EDGES, MAX_LOG_REACH, TYPICAL_REACH, rotation_slots
from triathlon_ros.tasks.pyramid import locations
from triathlon_ros.tasks.task import Calibration, Clusters, Int8Scales, Task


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
            rows = decoder_rows(graph, decoder, task.streams[name], stages, spec.size)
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


# A head and its calibration as operators, so that another runtime gives our scores.

BATCH = 'batch'


def add_outputs(graph: Graph, task: Task, modality: str, features: dict[str, str]) -> None:
    """`features` are by stream, with the channels last."""
    if task.segments:
        _add_cells(graph, task, features['rgb'])
        return
    head, calibration = task.heads[modality], task.info.calibration[modality]
    joined = graph.node('Concat', *features.values(), axis=-1)
    weighted = graph.node('MatMul', joined, graph.floats(head.weight.T))
    outputs = graph.node('Add', weighted, graph.floats(head.bias))
    if task.info.kind == 'detect':
        _add_boxes(graph, task, outputs, calibration)
        return
    _add_scores(graph, task, modality, outputs, features)
    if task.info.kind == 'pose':
        _add_rotations(graph, task, outputs, calibration)


def _add_scores(
    graph: Graph, task: Task, modality: str, outputs: str, features: dict[str, str]
) -> None:
    """All are 0 for an unfamiliar picture, so that one threshold refuses what we would."""
    labels, calibration = len(task.info.labels), task.info.calibration[modality]
    logits = graph.slice(outputs, 1, 0, labels + 1)
    logits = graph.node('Div', logits, graph.floats(calibration.temperature))
    scores = graph.slice(graph.node('Softmax', logits, axis=1), 1, 0, labels)
    for streams, limit in task.distance_limits(modality):
        by_stream = [_distances(graph, task.clusters[name], features[name]) for name in streams]
        nearest = graph.node('ReduceMin', graph.node('Sum', *by_stream), axes=[1])
        is_near = graph.node('LessOrEqual', nearest, graph.floats(limit * len(streams)))
        scores = graph.node('Where', is_near, scores, graph.floats(0))
    graph.output('scores', scores, (BATCH, labels))


def _distances(graph: Graph, clusters: Clusters, features: str) -> str:
    """`Clusters.distances`."""
    point = graph.node('Div', features, graph.node('ReduceL2', features, axes=[1]))
    offsets = graph.node('Sub', graph.reshape(point, 0, 1, -1), graph.floats(clusters.centers))
    weights, axes = 1 / clusters.variances / FEATURES, clusters.axes.T

    def squares(x: str, factors: np.ndarray) -> str:
        return graph.node('MatMul', graph.node('Mul', x, x), graph.floats(factors[:, None]))

    total = squares(offsets, np.full(FEATURES, weights[-1]))
    if axes.size:
        along = graph.node('MatMul', offsets, graph.floats(axes))
        total = graph.node('Add', total, squares(along, weights[:-1] - weights[-1]))
    return graph.reshape(total, 0, -1)


def _add_rotations(graph: Graph, task: Task, outputs: str, calibration: Calibration) -> None:
    first = len(task.info.labels) + 1
    count, length = rotation_slots(first - 1, task.info.rotation_form)
    slots = graph.reshape(graph.slice(outputs, 1, first, first + count * length), 0, count, length)
    graph.output('rotations', graph.slice(slots, 2, 0, length - 1), (BATCH, count, length - 1))
    errors = graph.node('Exp', graph.reshape(graph.slice(slots, 2, length - 1, length), 0, count))
    errors = graph.node('Mul', errors, graph.floats(calibration.error_scale))
    errors = graph.node('Min', errors, graph.floats(math.pi))
    graph.output('orientation_errors', errors, (BATCH, count))


def _add_boxes(graph: Graph, task: Task, outputs: str, calibration: Calibration) -> None:
    labels, size = len(task.info.labels), next(iter(task.info.inputs.values())).size
    points, strides = locations(size)
    logits = graph.slice(outputs, 2, 0, labels)
    logits = graph.node('Div', logits, graph.floats(calibration.temperature))
    logits = graph.node('Add', logits, graph.floats(calibration.offset))
    graph.output('scores', graph.node('Sigmoid', logits), (BATCH, len(points), labels))

    reach = graph.slice(outputs, 2, labels, labels + EDGES)
    reach = graph.node('Exp', graph.node('Min', reach, graph.floats(MAX_LOG_REACH)))
    outwards = np.outer(strides * TYPICAL_REACH, (-1, -1, 1, 1))
    _add_corners(graph, reach, outwards, points, size)


def _add_cells(graph: Graph, task: Task, cells: str) -> None:
    """All that masks are made from. And each cell's box, so that it serves as a detector too."""
    size = task.info.inputs['rgb'].size
    middles = (np.arange(mask_head.STRIDE / 2, side, mask_head.STRIDE) for side in size)
    points = np.dstack(np.meshgrid(*middles)).reshape(-1, 2)
    thing, quality = (
        graph.node('Sigmoid', graph.slice(cells, 2, channel, channel + 1))
        for channel in (mask_head.THING, mask_head.QUALITY)
    )
    graph.output('scores', graph.node('Mul', thing, quality), (BATCH, len(points), 1))
    reach = graph.slice(cells, 2, mask_head.REACH.start, mask_head.REACH.stop)
    reach = graph.node('Exp', graph.node('Min', reach, graph.floats(mask_head.MAX_LOG_REACH)))
    outwards = mask_head.STRIDE * mask_head.TYPICAL_REACH * np.array([-1, -1, 1, 1])
    _add_corners(graph, reach, outwards, points, size)
    graph.output('cells', cells, (BATCH, len(points), mask_head.OUTPUTS))


def _add_corners(
    graph: Graph, reach: str, outwards: np.ndarray, points: np.ndarray, size: tuple[int, int]
) -> None:
    corners = graph.node('Mul', reach, graph.floats(outwards))
    corners = graph.node('Add', corners, graph.floats(np.tile(points, 2)))
    corners = graph.node('Min', graph.node('Relu', corners), graph.floats(np.tile(size, 2)))
    graph.output('boxes', corners, (BATCH, len(points), EDGES))
