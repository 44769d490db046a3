"""Tasks made without training, so without torch."""

import math
from dataclasses import replace

import numpy as np

from triathlon_ros.frames.inputs import InputSpec
from triathlon_ros.tasks import pyramid
from triathlon_ros.tasks.backbone import CONVS
from triathlon_ros.tasks.heads import head_shape
from triathlon_ros.tasks.task import MODALITIES, Calibration, Head, Task, TaskInfo

INPUTS = {
    'rgb': InputSpec((64, 48)),
    'depth': InputSpec((32, 32), 'plain'),
    'hallucination': InputSpec((32, 32)),
}


def make_task(backbone, kind='object', modality='rgb', seed=0, labels=('a', 'b', 'c'), masks=6):
    rng = np.random.default_rng(seed)
    streams = {name: {} for name in MODALITIES[modality]}
    for stream in streams.values():
        for conv in CONVS[:masks]:
            stream[f'{conv.name}.mask'] = rng.integers(0, 256, math.prod(conv.shape) // 8, np.uint8)
            stream[f'{conv.name}.coefficients'] = np.array([0.95, 0, 0.1, 0], np.float32)
    outputs, features = head_shape(kind, len(labels))
    weight = rng.normal(0, 0.02, (outputs, features * len(streams))).astype(np.float32)
    info = TaskInfo(
        kind=kind,
        method='bat',
        labels=tuple(labels),
        modality=modality,
        inputs={name: INPUTS[name] for name in streams},
        backbone=backbone.id,
        calibration={modality: Calibration()},
        accuracy={modality: 50.0},
    )
    bias = np.zeros(outputs, np.float32)
    bias[0] = 0 if kind == 'detect' else 3  # Sure enough for an OK.
    return Task(kind, info, streams, {modality: Head(weight, bias)})


def make_detector(backbone, modality='rgbd', size=(96, 64), masks=6):
    """It finds a few boxes in any frame, and they move with every pixel."""
    task, rng = make_task(backbone, 'detect', modality, masks=masks), np.random.default_rng(0)
    for stream in task.streams.values():
        for name, shape in pyramid.SHAPES.items():
            spread = 1 / math.sqrt(math.prod(shape[1:])) if shape[1:] else 0.01
            stream[f'pyramid.{name}'] = rng.normal(0, spread, shape).astype(np.float16)
    inputs = {name: replace(spec, size=size, crop='fit') for name, spec in task.info.inputs.items()}
    calibration = {modality: Calibration(temperature=0.1, min_score=0.5)}
    return replace(task, info=replace(task.info, inputs=inputs, calibration=calibration))


def make_hallucinating_task(backbone, kind='scene'):
    task, other = make_task(backbone, kind, 'rgbd'), make_task(backbone, kind, 'hallucinated', 1)
    calibration = task.info.calibration | other.info.calibration
    info = replace(task.info, inputs=INPUTS, calibration=calibration)
    return Task(kind, info, other.streams | task.streams, task.heads | other.heads)


def scores(answer):
    """By label, of an Answer, a reply or a line of JSON."""
    if isinstance(answer, dict):
        return {each['label']: each['score'] for each in answer['hypotheses']}
    return {each.label: each.score for each in answer.hypotheses}
