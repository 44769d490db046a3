"""What masks add to a training step, and what loading its batch takes."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

import torch

from tools.speed.report import Figure, milliseconds
from tools.speed.subjects import box_in, camera_frame
from tools.speed.timing import Contender, medians_in_turns
from triathlon_ros.datasets.sample import InMemory, Sample
from triathlon_ros.methods import method_class
from triathlon_ros.tasks.backbone import Backbone
from triathlon_ros.training.examples import Examples, batches, in_order
from triathlon_ros.training.network import AdaptedStream, TaskNetwork
from triathlon_ros.training.objectives import LabelObjective
from triathlon_ros.training.recipe import load_recipe
from triathlon_ros.training.trainer import Trainer

SIDE, BATCH_SIZE = 112, 32


def measure(backbone: Backbone, turns: int, device: str) -> list[Figure]:
    recipe, frame = load_recipe('default', 'object', 'rgb', 'bat'), camera_frame((640, 480))
    inputs = {'rgb': replace(recipe.inputs['rgb'], size=(SIDE, SIDE))}
    samples = [Sample(InMemory(frame), 'thing', '', box_in(frame))] * BATCH_SIZE
    examples, target = (
        Examples(samples, ['thing'], inputs, recipe.augmentation),
        torch.device(device),
    )
    loader = batches(examples, in_order(BATCH_SIZE, 4 * turns + 1, BATCH_SIZE), target)
    batch = next(loader)

    def step_of(method: str) -> Contender:
        network = TaskNetwork({'rgb': AdaptedStream(backbone, method_class(method))}, 2)
        trainer = Trainer(network, LabelObjective(['thing'], recipe, {}), [], recipe, target)
        return lambda: float(trainer.step(batch, 1.0))

    contenders = {method: step_of(method) for method in ('finetune', 'bat')}
    if device == 'cpu':  # Beside a GPU, worker processes load while it computes.
        contenders['loading its batch'] = partial(next, loader)
    times = medians_in_turns(contenders, turns, calls=3)
    ratio = Figure(
        'time of bat, over finetune', times['bat'] / times['finetune'], 'x', at_most=1.15
    )
    return [*milliseconds(times), ratio]
