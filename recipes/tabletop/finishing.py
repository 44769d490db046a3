"""From the trained stream to a task: its int8 scales, and the head that scores a mask."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import torch
from numpy.random import default_rng
from torch.nn import functional

from recipes.tabletop.examples import WITHOUT_DEPTH, Examples, Scene, flatten
from recipes.tabletop.teacher import UNKNOWN
from simulation.sensor import sense_depth
from triathlon_ros.frames.frame import Frame, Intrinsics
from triathlon_ros.frames.inputs import InputSpec
from triathlon_ros.frames.observation import Observation
from triathlon_ros.inference.onnx_engine import OnnxEngine
from triathlon_ros.inference.streams import Streams
from triathlon_ros.tabletop.predictor import Tabletop
from triathlon_ros.tasks.backbone import Backbone
from triathlon_ros.tasks.folding import Tensors
from triathlon_ros.tasks.mask_head import SCORED
from triathlon_ros.tasks.task import Calibration, Head, Task, TaskInfo
from triathlon_ros.training.quantization import int8_scales
from triathlon_ros.training.trainer import minimized

INPUT = InputSpec((512, 384), crop='fit')
RANGE_CROPS = 48
MIN_IOU = 0.5
POSTERS = 0.25  # the share of the scenes that are shown again as a flat print


def unscored_task(stream: Tensors, backbone: Backbone, examples: Examples) -> Task:
    crops = (examples[0, n]['image'] for n in range(RANGE_CROPS))
    images = (torch.tensor(crop[None]) for crop in crops)
    scales = int8_scales(stream, backbone, images, torch.device('cpu'))
    info = TaskInfo(
        *('detect', 'bat', ('thing',), 'rgb', {'rgb': INPUT}, backbone.id, {'rgb': Calibration()}),
        int8_streams=('rgb',),
        on_supports=True,
    )
    head = Head(np.zeros((1, len(SCORED)), np.float32), np.zeros(1, np.float32))
    return Task('tabletop', info, {'rgb': dict(stream)}, {'rgb': head}, int8={'rgb': scales})


def scored(task: Task, backbone: Backbone, simulated: Sequence[Path], real: Sequence[Path]) -> Task:
    """Its head becomes a logistic regression: the chance that a mask is one whole thing's."""
    predictor = Tabletop(task, Streams(OnnxEngine(backbone), backbone, 'auto'))
    rng, rows = default_rng(0), list[list[float]]()
    for file in (*simulated, *real):
        scene = Scene.read(file)
        if file in simulated:
            scene.depth = sense_depth(scene.depth, scene.focal, rng, None, scene.ids, scene.color)
        if rng.random() < 0.4 and len(near := scene.depth[scene.ids % UNKNOWN > 0]):
            scene.depth *= scene.depth < 1.15 * np.percentile(near, 98)  # The range ends there.
        scene.depth *= rng.random() > WITHOUT_DEPTH
        rows += _judged(predictor, scene)
        if rng.random() < POSTERS:
            flatten(scene, rng)
            rows += _judged(predictor, scene)
    table = torch.tensor(np.array(rows))
    features, is_right, weights = table[:, :-2], table[:, -2], table[:, -1]

    def cost(values: torch.Tensor) -> torch.Tensor:
        logits = features @ values[:-1] + values[-1]
        loss = functional.binary_cross_entropy_with_logits(
            logits, is_right, weights, reduction='sum'
        )
        return loss + 0.2 * values[:-1].square().sum()

    fitted = minimized(cost, torch.zeros(len(SCORED) + 1).double()).float().numpy()
    print(dict(zip((*SCORED, 'bias'), fitted.astype(float).round(2).tolist(), strict=True)))
    return replace(task, heads={'rgb': Head(fitted[None, :-1], fitted[-1:])})


def _judged(predictor: Tabletop, scene: Scene) -> Iterator[list[float]]:
    """For each instance: its features, whether it is right, and how sure that verdict is."""
    rows, columns = scene.ids.shape
    intrinsics = Intrinsics(scene.focal, scene.focal, columns / 2, rows / 2)
    frame = Frame(scene.color, scene.depth, intrinsics)
    outputs, found = predictor.segment(Observation(frame, checks_depth=False))
    window, size = INPUT.window(frame.whole), INPUT.size
    zoom = size[0] / window.width
    warp = np.array([[zoom, 0, -zoom * window.x], [0, zoom, -zoom * window.y]])
    ids = cv2.warpAffine(scene.ids, warp, size, flags=cv2.INTER_NEAREST)
    areas, matched = np.bincount(ids.ravel(), minlength=UNKNOWN + 1), set()
    is_free = np.ones(ids.shape, bool)
    for each in found:
        chances = np.zeros(outputs.shape[1:], np.float32)
        chances[each.window] = each.chances
        # As it is served: without the pixels of the better ones.
        mask = (cv2.resize(chances, size) > 0.5) & is_free
        is_free &= ~mask
        shared = np.bincount(ids[mask], minlength=UNKNOWN + 1)
        overlaps = (shared / (areas + shared.sum() - shared).clip(min=1))[1:UNKNOWN]
        is_right = overlaps.max() >= MIN_IOU and overlaps.argmax() not in matched
        matched |= {overlaps.argmax()} if is_right else set()
        is_unknown = shared[UNKNOWN] > shared.sum() / 2
        yield [*each.features, is_right, 0.15 if is_unknown else 1]
