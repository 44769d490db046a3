"""Fit the Gaussians that unknowns are imagined from: python -m recipes.world DATA FILE

They are of the training splits of NYUv2, MiniPlaces, Caltech-101, Office-31, Grocery Store, Tiny
ImageNet and COCO (see docs/tasks.md).
"""

from __future__ import annotations

import sys
from collections import defaultdict
from pathlib import Path

import numpy as np
import safetensors.numpy
import torch
from numpy.random import default_rng

from triathlon_ros.datasets import read_dataset
from triathlon_ros.datasets.sample import Sample
from triathlon_ros.frames.inputs import InputSpec
from triathlon_ros.tasks.backbone import Backbone, load_backbone
from triathlon_ros.training.examples import ExampleSet, batches, in_order
from triathlon_ros.training.network import FinishedStream, mixed_precision

SETS = {'household': 'object', 'nyuv2': 'object', 'rooms': 'scene', 'strangers': 'scene'}
SAMPLES_A_KIND = 32
AXES = 96
SPEC = InputSpec((128, 128))


def fit(data: Path, backbone: Backbone) -> dict[str, np.ndarray]:
    kinds: dict[str, list[Sample]] = defaultdict(list)
    for name, kind in SETS.items():
        samples = read_dataset(data / name, kind).train
        for index in default_rng(0).permutation(len(samples)):
            sample = samples[index]
            # The strangers' kinds are only in their files' names.
            own = Path(str(sample.source)).stem.rpartition('_')[0] if name == 'strangers' else ''
            kinds[own or sample.label].append(sample)
    stream, cpu = FinishedStream({}, backbone), torch.device('cpu')
    centers, offsets = [], []
    for samples in kinds.values():
        some = ExampleSet(samples[:SAMPLES_A_KIND], [samples[0].label], {'rgb': SPEC})
        (batch,) = batches(some, in_order(len(some), 1, len(some)), cpu)
        with torch.no_grad(), mixed_precision(cpu):
            roots = stream(batch['rgb']).sqrt().numpy()
        centers.append(roots.mean(axis=0))
        offsets.append(roots - centers[-1])
    covariance = np.cov(np.concatenate(offsets).T)
    variances, directions = np.linalg.eigh(covariance)
    axes = (directions * np.sqrt(variances.clip(min=0))).T[-AXES:]
    rest = np.sqrt(covariance.diagonal() - (axes**2).sum(axis=0))
    return {'centers': np.stack(centers), 'axes': axes, 'rest': rest}


if __name__ == '__main__':
    world = fit(Path(sys.argv[1]), load_backbone())
    safetensors.numpy.save_file(
        {k: v.astype(np.float16, 'C') for k, v in world.items()}, sys.argv[2]
    )
