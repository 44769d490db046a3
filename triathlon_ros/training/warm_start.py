"""Begin as a finished task, not as the backbone."""

from __future__ import annotations

from pathlib import Path

import numpy as np
import torch

from triathlon_ros.datasets import read_dataset
from triathlon_ros.datasets.sample import Sample
from triathlon_ros.datasets.splits import group_tag, groups_digest, holding_out, split_by_group
from triathlon_ros.errors import BadData
from triathlon_ros.tasks.task import Task
from triathlon_ros.training.job import Job
from triathlon_ros.training.network import TaskNetwork


def take_up(network: TaskNetwork, start: Task, job: Job) -> None:
    """Its streams of the same names, and its heads too if they answer the same question."""
    # Sorted, since each draws random scores, and the order of a set changes from run to run.
    for name in sorted(network.adapted.keys() & start.streams.keys()):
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


def split_as(
    task: Task, samples: list[Sample], data: Path
) -> tuple[list[Sample], list[Sample]] | None:
    """If it was trained on this data: with the groups that it hasn't learned for validation."""
    tags = set(task.info.training.get('validation_groups') or _recomputed_tags(task, data))
    own, held_out = holding_out(samples, {s.group for s in samples if group_tag(s.group) in tags})
    taught, tested = ({label for s in part for label in s.labels} for part in (own, held_out))
    is_same = tested and tested <= taught and len({s.group for s in held_out}) == len(tags)
    return (own, held_out) if is_same else None


def _recomputed_tags(task: Task, data: Path) -> list[str]:
    """Files before format 3 record only enough to check a guess."""
    training = task.info.training
    try:
        dataset = read_dataset(data, task.info.kind)
        share = training['recipe']['validation_share']
        _, held_out = split_by_group(dataset.train, share, dataset.origin == 'photos')
    except (BadData, KeyError):
        return []
    facts = {'validation_samples': len(held_out), 'validation_sha256': groups_digest(held_out)}
    is_same = all(training.get(name, value) == value for name, value in facts.items())
    return [group_tag(sample.group) for sample in held_out] if is_same else []
