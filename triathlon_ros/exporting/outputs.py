"""A head and its calibration as operators, so that another runtime gives our scores."""

from __future__ import annotations

import math

import numpy as np

from triathlon_ros.engines.onnx_builder import Graph
from triathlon_ros.tasks.clusters import Clusters
from triathlon_ros.tasks.heads import EDGES, MAX_LOG_REACH, TYPICAL_REACH, rotation_slots
from triathlon_ros.tasks.pyramid import locations
from triathlon_ros.tasks.resnet import FEATURES
from triathlon_ros.tasks.task import Calibration, Task

BATCH = 'batch'


def add_outputs(graph: Graph, task: Task, modality: str, features: dict[str, str]) -> None:
    """`features` are by stream, with the channels last."""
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
    corners = graph.node('Mul', reach, graph.floats(outwards))
    corners = graph.node('Add', corners, graph.floats(np.tile(points, 2)))
    corners = graph.node('Min', graph.node('Relu', corners), graph.floats(np.tile(size, 2)))
    graph.output('boxes', corners, (BATCH, len(points), EDGES))
