"""Begin as a finished task, not as the backbone."""

from __future__ import annotations

from pathlib import Path

import numpy as np
import torch

from triathlon_ros.datasets import read_dataset
from triathlon_ros.datasets.splits import groups_digest, split_by_group
from triathlon_ros.errors import BadData
from triathlon_ros.tasks.task import Task
from triathlon_ros.training.job import Job
from triathlon_ros.training.network import TaskNetwork


def take_up(network: TaskNetwork, start: Task, job: Job) -> None:
    """Its streams of the same names, and its heads too if they answer the same question."""
    for name in network.adapted.keys() & start.streams.keys():
        network.adapted[name].start_from(start.streams[name])
    info, streams = start.info, len(network.heads)
    question = job.kind, job.labels, job.modality, job.recipe.rotation_form
    if (info.kind, info.labels, info.modality, info.rotation_form) != question:
        return
    whole = start.heads[job.modality]
    for name, part in zip(network.heads, np.hsplit(whole.weight, streams), strict=True):
        own = start.heads.get(name) if job.recipe.fusion == 'late' else None
        weight, bias = (own.weight, own.bias) if own else (part, whole.bias / streams)
        network.heads[name].load_state_dict(
            {'weight': torch.tensor(weight), 'bias': torch.tensor(bias)}
        )


def held_out_by(start: Task, data: Path) -> set[str]:
    """If it was trained on this data: the groups that it hasn't learned, which must validate."""
    training = start.info.training
    try:
        dataset = read_dataset(data, start.info.kind)
        share = training['recipe']['validation_share']
        _, held_out = split_by_group(dataset.train, share, dataset.origin == 'photos')
    except (BadData, KeyError):
        return set()
    facts = {'validation_samples': len(held_out), 'validation_sha256': groups_digest(held_out)}
    is_same = all(training.get(name, value) == value for name, value in facts.items())
    return {sample.group for sample in held_out} if is_same else set()
