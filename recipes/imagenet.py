"""The backbone's own classifier as a task.

python -m recipes.imagenet PHOTOS FILE
"""

from __future__ import annotations

import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from torchvision.models import ResNet18_Weights

from triathlon_ros.datasets import read_dataset
from triathlon_ros.frames.inputs import InputSpec
from triathlon_ros.tasks.backbone import Backbone, load_backbone
from triathlon_ros.tasks.task import MIN_SCORE, Calibration, Head, Task, TaskInfo
from triathlon_ros.tasks.task_file import write_task
from triathlon_ros.training.examples import ExampleSet
from triathlon_ros.training.network import TaskNetwork
from triathlon_ros.training.objectives import LabelObjective
from triathlon_ros.training.preparation import Split
from triathlon_ros.training.quantization import with_int8
from triathlon_ros.training.recipe import load_recipe
from triathlon_ros.training.trainer import Trainer

NEVER = -1e4


def imagenet_task(backbone: Backbone) -> Task:
    info = TaskInfo(
        kind='object',
        method='frozen',
        labels=tuple(ResNet18_Weights.IMAGENET1K_V1.meta['categories']),
        modality='rgb',
        inputs={'rgb': InputSpec((224, 224))},
        backbone=backbone.id,
        calibration={'rgb': Calibration(min_score=MIN_SCORE)},
        description="The backbone's own 1000 ImageNet classes. Its scores are not recalibrated.",
        origin="ImageNet (Deng et al., 2009), through torchvision's ResNet-18.",
        terms='ImageNet is a research data set. Check its terms before commercial use.',
    )
    # It was never shown "none of them", so that output gets no probability.
    weight = np.pad(backbone.tensors['fc.weight'], [(0, 1), (0, 0)])
    bias = np.pad(backbone.tensors['fc.bias'], (0, 1), constant_values=NEVER)
    return Task('imagenet', info, {'rgb': {}}, {'rgb': Head(weight, bias)})


def rounded(task: Task, backbone: Backbone, photos: Path) -> Task:
    """With int8 scales from all the photos, judged on those whose folder has one of its labels."""
    labels, inputs = task.info.labels, task.info.inputs
    samples = [
        replace(s, label=s.label.replace('_', ' ')) for s in read_dataset(photos, 'object').train
    ]
    known = [sample for sample in samples if sample.label in labels]
    unnamed = [replace(sample, label='') for sample in samples]
    split = Split(ExampleSet(unnamed, labels, inputs), ExampleSet(known, labels, inputs))
    recipe = load_recipe('default', 'object', 'rgb', 'frozen')
    objective = LabelObjective(labels, recipe, {})
    trainer = Trainer(TaskNetwork({}, 0), objective, [], recipe, torch.device('cpu'))
    return with_int8(task, 'rgb', backbone, trainer, split)


def main(photos: Path, out: Path) -> None:
    backbone = load_backbone()
    write_task(rounded(imagenet_task(backbone), backbone, photos), out)


if __name__ == '__main__':
    main(*map(Path, sys.argv[1:]))
