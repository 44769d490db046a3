"""Run a training job: its stages in order, from the data to the written task file."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from torch import nn

from triathlon_ros.errors import BadInput
from triathlon_ros.inference.devices import resolve_device
from triathlon_ros.methods import method_class
from triathlon_ros.tasks.backbone import Backbone
from triathlon_ros.tasks.heads import head_shape
from triathlon_ros.tasks.task import MESH_KINDS, Task
from triathlon_ros.tasks.task_file import write_task
from triathlon_ros.training import hallucination
from triathlon_ros.training.assembly import new_task, with_hallucination
from triathlon_ros.training.distillation import TeacherNetwork, teacher_losses
from triathlon_ros.training.job import TrainingJob
from triathlon_ros.training.network import AdaptedStream, TaskNetwork, seeded
from triathlon_ros.training.objectives import LabelObjective, Objective, PoseObjective
from triathlon_ros.training.partial_depth import jobs_by_stream, joined_task
from triathlon_ros.training.preparation import Split, prepare
from triathlon_ros.training.quantization import with_precision
from triathlon_ros.training.teach_meshes import surfaces_in, with_surfaces
from triathlon_ros.training.trainer import Checkpoint, EpochReport, Trainer, run_epochs


def train(
    job: TrainingJob,
    backbone: Backbone,
    out: Path,
    device: str = 'auto',
    on_epoch: Callable[[EpochReport], None] = lambda report: None,
    quiet: bool = True,
    keeps_surfaces: bool = False,
) -> Task:
    """Train, or go on from the checkpoints beside `out`, and write the task there.

    With `keeps_surfaces`, a task that can keeps the data's meshes, and fits its answers to depth.
    """
    target = torch.device(resolve_device(device))
    _check_method(job, backbone)
    is_fitted = keeps_surfaces and job.kind in MESH_KINDS
    # Now, so that a bad mesh is named before the training and not after it.
    surfaces = surfaces_in(job.dataset, job.labels) if is_fitted else {}
    fingerprint = '' if job.finished else job.fingerprint(backbone.id.sha256)
    checkpoints = [] if job.finished else [Checkpoint(out, fingerprint)]
    objective_type = _objective_class(job.kind)
    job, split = prepare(job, objective_type.examples)
    objective = objective_type(job.labels, job.recipe, job.dataset.symmetries)

    def trained(
        job: TrainingJob, split: Split, checkpoint: Checkpoint, stage: str = ''
    ) -> tuple[Task, Trainer]:
        objective = objective_type(job.labels, job.recipe, job.dataset.symmetries)
        network = _new_network(job, backbone, objective)
        distillation = _teacher_losses(job, split, checkpoint, target, quiet)
        trainer = Trainer(network, objective, distillation, job.recipe, target)
        epoch = run_epochs(trainer, split, checkpoint, on_epoch, quiet, stage)
        return new_task(job, backbone, trainer, split, epoch), trainer

    if job.finished:
        task = job.finished
    elif job.depth_recipe:
        for_color, for_depth, rows = jobs_by_stream(job, split)
        checkpoints.append(Checkpoint(out, fingerprint, 'depth'))
        color, trainer = trained(*for_color, checkpoints[0], 'colour')
        depth, depth_trainer = trained(*for_depth, checkpoints[1], 'depth')
        from_color = trainer.predict(for_color[1].validation)
        from_depth = depth_trainer.predict(for_depth[1].validation)
        task = joined_task(color, depth, (from_color, from_depth, rows), objective)
        if job.int8:
            deep = [s for s in split.validation.samples if s.label and s.source.has_depth]
            examples = split.training.of(deep)
            task = with_precision(task, 'rgbd', ('depth',), backbone, trainer, examples)
    else:
        task, _ = trained(job, split, checkpoints[0])

    if job.hallucinate:
        stage = hallucination.STREAM
        job, split = hallucination.second_stage(job, split, task)
        checkpoints.append(Checkpoint(out, job.fingerprint(hallucination.digest(task)), stage))
        trainer = hallucination.new_trainer(job, task, backbone, objective, target)
        epoch = run_epochs(trainer, split, checkpoints[-1], on_epoch, quiet, stage)
        task = with_hallucination(task, job, backbone, trainer, split, epoch)

    task = with_surfaces(replace(task, name=out.stem), surfaces)
    write_task(task, out)
    for checkpoint in checkpoints:
        checkpoint.path.unlink()
    return task


def _teacher_losses(
    job: TrainingJob, split: Split, checkpoint: Checkpoint, device: torch.device, quiet: bool
) -> list[nn.Module]:
    if not (teacher := job.recipe.teacher):
        return []
    if (targets := checkpoint.contents.get('teacher')) is None:
        network = TeacherNetwork(teacher, device, quiet, job.teacher_cache)
        embed = network.views if teacher.views else network.maps
        targets = embed(split.training, job.recipe.inputs['rgb'])
        if not job.teacher_cache:
            checkpoint.contents['teacher'] = targets
    with seeded(job.seed):
        return teacher_losses(teacher, targets, split.training)


def _new_network(job: TrainingJob, backbone: Backbone, objective: Objective) -> TaskNetwork:
    method, recipe = method_class(job.method), job.recipe

    def new_stream() -> AdaptedStream:
        return AdaptedStream(backbone, method, objective.readout()).freeze(recipe.frozen_stages)

    with seeded(job.seed):
        streams = {name: new_stream() for name in job.inputs}
        network = TaskNetwork(streams, *head_shape(job.kind, len(job.labels), recipe.rotation_form))
        for head in network.heads.values():
            objective.init_head(head)
        if job.start:
            _warm_start(job.start, network, job)
    return network


def _warm_start(start: Task, network: TaskNetwork, job: TrainingJob) -> None:
    """Copy its streams of the same names, and its heads too if they answer the same question."""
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
        network.load_head(name, weight, bias)


def _objective_class(kind: str) -> type[Objective]:
    if kind == 'detect':  # Only this one needs torchvision, which is optional.
        from triathlon_ros.training.detection import DetectionObjective

        return DetectionObjective
    return {'object': LabelObjective, 'scene': LabelObjective, 'pose': PoseObjective}[kind]


def _check_method(job: TrainingJob, backbone: Backbone) -> None:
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
