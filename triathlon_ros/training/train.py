"""From a job to a calibrated task file."""

from __future__ import annotations

import hashlib
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import msgspec
import torch

from triathlon_ros.engines import resolve_device
from triathlon_ros.errors import BadData, BadInput
from triathlon_ros.methods import method_class
from triathlon_ros.tasks.backbone import Backbone
from triathlon_ros.tasks.kinds import KINDS
from triathlon_ros.tasks.task import Task
from triathlon_ros.tasks.task_file import write_task
from triathlon_ros.training.checkpoint import Checkpoint
from triathlon_ros.training.epochs import EpochReport, Stage
from triathlon_ros.training.finishing.assembly import new_task, split_record, with_hallucination
from triathlon_ros.training.finishing.quantization import with_int8
from triathlon_ros.training.hallucination import (
    STREAM,
    Imitation,
    hallucinating_network,
    hallucination_inputs,
)
from triathlon_ros.training.job import Job
from triathlon_ros.training.network import AdaptedStream, TaskNetwork
from triathlon_ros.training.objectives.base import objective_class
from triathlon_ros.training.preparation import prepare
from triathlon_ros.training.trainer import Loop
from triathlon_ros.training.warm_start import take_up


def train(
    job: Job,
    backbone: Backbone,
    out: Path,
    device: str = 'auto',
    on_epoch: Callable[[EpochReport], None] = lambda report: None,
    quiet: bool = True,
    finished: Task | None = None,
) -> Task:
    """Train, or go on from the checkpoints beside `out`, and write the task there.

    A `finished` task only gets its hallucination stream.
    """
    target = torch.device(resolve_device(device))
    _check_method(job, backbone)
    if not finished:
        _check_contrast(job)
    teaching = objective_class(job.kind)
    checkpoint = Checkpoint.of(job, backbone, out)
    job, examples, validation = prepare(job, teaching.examples, finished)
    objective = teaching(job.labels, job.recipe, job.dataset.symmetries)
    split = split_record(examples, validation)
    if finished and any(finished.info.training.get(k, v) != v for k, v in split.items()):
        raise BadData(
            f"{job.dataset.path} is not the data that '{finished.name}' was trained on, so "
            'validation would hold pictures that it has learned; train anew with --hallucinate'
        )
    stages = [Stage(job, objective, examples, validation, checkpoint, target, on_epoch, quiet)]
    task = finished or _train_streams(stages[0], backbone, out.stem)
    if job.hallucinate:
        stages.append(_hallucination_stage(stages[0], task, out))
        task = _train_hallucination(stages[1], backbone, task)
    task = replace(task, name=out.stem)
    write_task(task, out)
    for stage in stages[bool(finished) :]:
        stage.checkpoint.path.unlink()
    return task


def _train_streams(stage: Stage, backbone: Backbone, name: str) -> Task:
    job, kind, method = stage.job, KINDS[stage.job.kind], method_class(stage.job.method)
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(job.seed)
        streams = [AdaptedStream(backbone, method, stage.objective.readout()) for _ in job.inputs]
        network = TaskNetwork(
            {
                n: s.freeze(job.recipe.frozen_stages)
                for n, s in zip(job.inputs, streams, strict=True)
            },
            kind.outputs(len(job.labels), job.recipe.rotation_form),
            kind.features,
        )
        for head in network.heads.values():
            stage.objective.prime(head)
        if job.start:
            take_up(network, job.start, job)
    loop = stage.run(network, [])
    task = new_task(name, job, backbone, loop, stage.examples, stage.validation)
    return _quantized(task, job.modality, backbone, stage, loop)


def _hallucination_stage(first: Stage, task: Task, out: Path) -> Stage:
    # Late fusion gives the new stream a task loss of its own, and the depth stream is its teacher.
    recipe = msgspec.structs.replace(first.job.recipe, fusion='late', teacher=None)
    job = replace(first.job, recipe=recipe)
    start = hashlib.sha256()
    for stream in ('rgb', 'depth'):
        for _, tensor in sorted(task.streams[stream].items()):
            start.update(tensor.tobytes())
    inputs = hallucination_inputs(task)
    return replace(
        first,
        job=job,
        examples=replace(first.examples, inputs=inputs, views=None),
        validation=replace(first.validation, inputs=inputs),
        checkpoint=Checkpoint(
            Path(f'{out}.{STREAM}.checkpoint'), job.fingerprint(start.hexdigest())
        ),
        name=STREAM,
    )


def _train_hallucination(stage: Stage, backbone: Backbone, task: Task) -> Task:
    settings = stage.job.recipe.hallucination
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(stage.job.seed)
        network = hallucinating_network(task, backbone, stage.objective)
    loop = stage.run(network, [Imitation(task, backbone, settings)], settings.max_gradient)
    task = with_hallucination(task, stage.job, loop, stage.examples, stage.validation)
    return _quantized(task, 'hallucinated', backbone, stage, loop)


def _quantized(task: Task, modality: str, backbone: Backbone, stage: Stage, loop: Loop) -> Task:
    if not stage.job.int8:
        return task
    return with_int8(
        task, modality, backbone, loop.objective, stage.examples, stage.validation, stage.device
    )


def _check_contrast(job: Job) -> None:
    """A lone label needs an outline, or boxes in a whole frame, to be told from anything real."""
    if len(job.labels) != 1 or job.kind not in ('scene', 'object'):
        return
    if job.kind == 'scene' or not any(s.mask or s.things for s in job.dataset.train):
        raise BadData(
            f"{job.dataset.path} has the one label '{job.labels[0]}', so the task would give it to "
            "nearly everything; add a second, such as 'other', with what else the robot will see"
        )


def _check_method(job: Job, backbone: Backbone) -> None:
    stream = AdaptedStream(backbone, method_class(job.method))
    try:
        stream.check_export()
        if job.hallucinate or job.start:
            stream.start_from(stream.export())
    except ValueError as error:
        raise BadInput(f"the method {job.method} can't be saved: {error}") from None
    except NotImplementedError:
        raise BadInput(
            f'to begin as another stream, the method {job.method} needs start_from()'
        ) from None
    if job.hallucinate and not stream.overhead():
        raise BadInput(f"the method {job.method} adapts nothing, so it can't learn to hallucinate")
