"""From what a user asked for to a job: the defaults, and what doesn't go together."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import msgspec

from triathlon_ros.datasets import mixture, read_dataset, read_strangers
from triathlon_ros.datasets.background_photos import training_photos
from triathlon_ros.datasets.sample import Dataset
from triathlon_ros.errors import BadInput
from triathlon_ros.tasks.backbone import Backbone
from triathlon_ros.tasks.catalog import BOXES, find_task
from triathlon_ros.tasks.task import Task
from triathlon_ros.tasks.task_file import read_task
from triathlon_ros.training.job import Job
from triathlon_ros.training.recipe import Recipe, load_recipe

RENDERED = ('meshes', 'takes')  # the origins of data whose frames are drawn, all or most


@dataclass(frozen=True)
class Options:
    """Those of `triathlon train`. `finished` is its --from, which stands in for `kind`."""

    data: Sequence[Path]
    kind: str = ''
    finished: str | None = None
    start: str | None = None
    method: str | None = None
    modality: str | None = None
    hallucinate: bool = False
    recipe: str | None = None
    epochs: int | None = None
    seed: int = 0
    backgrounds: Path | None = None
    strangers: Sequence[Path] = ()
    teacher_cache: Path | None = None
    description: str = ''
    origin: str = ''
    terms: str = ''
    trial: int = 1
    mesh_unit: str | None = None


def plan_job(options: Options, backbone: Backbone) -> Job:
    if options.finished:
        return _adding_hallucination(options, _task(options.finished, backbone))
    job = _job(options)
    if not options.start:
        return job
    start = _task(options.start, backbone)
    if start.segments:  # Its stream reads depth too, and has no pyramid.
        start = _task(BOXES, backbone)
    if start.info.method != job.method:
        raise BadInput(f"to start from the task '{start.name}', pass --method {start.info.method}")
    if not start.streams.keys() & job.inputs.keys():
        raise BadInput(f"the task '{start.name}' has no {job.modality} stream to start from")
    return replace(job, start=start)


def _task(source: str, backbone: Backbone) -> Task:
    task = read_task(find_task(source))
    task.check_backbone(backbone)
    return task


def _job(options: Options, recorded: Recipe | None = None) -> Job:
    dataset = _dataset(options)
    photos = training_photos(options.backgrounds) if options.backgrounds else ()
    is_pasted = options.kind == 'detect' and dataset.origin in RENDERED
    if is_pasted:
        from triathlon_ros.datasets.pasted_things import with_training_frames

        dataset = with_training_frames(dataset, photos)
    method = options.method or 'bat'
    has_depth = all(sample.source.has_depth for sample in dataset.train)
    is_apart = (
        not has_depth and options.modality in (None, 'rgbd') and _can_train_apart(options, dataset)
    )
    if not (has_depth or is_apart or options.modality) and any(
        s.source.has_depth for s in dataset.train
    ):
        without = next(s.source for s in dataset.train if not s.source.has_depth)
        dataset.remarks.append(f'training on colour alone, since {without} has no depth')
    # Rendered depth is cleaner than a camera's, so a task reads it only when told to.
    reads_depth = has_depth and (dataset.origin not in RENDERED or options.hallucinate)
    modality = options.modality or ('rgbd' if reads_depth or is_apart else 'rgb')
    if options.hallucinate and (modality != 'rgbd' or is_apart):
        raise BadInput('--hallucinate learns from colour and depth: it needs both for every sample')

    def recipe_for(modality: str) -> Recipe:
        name = options.recipe or 'default'
        recipe = load_recipe(name, options.kind, modality, method, dataset.origin)
        if recorded and not options.recipe:
            recipe = recorded
        if not recipe.validation_share:
            raise BadInput(
                f"the recipe {name} holds nothing out, so the task's scores would be too sure; "
                'set validation_share above 0'
            )
        if options.epochs:
            return msgspec.structs.replace(recipe, epochs=options.epochs, min_steps=0)
        return recipe

    recipe = recipe_for('rgb' if is_apart else modality)
    has_outlines = recipe.augmentation.restage or any(sample.mask for sample in dataset.train)
    if photos and not (is_pasted or has_outlines):
        raise BadInput(f'--backgrounds needs object masks, and {dataset.path} has none')
    details = options.seed, photos, options.description, options.hallucinate
    return Job(
        dataset,
        options.kind,
        method,
        modality,
        recipe,
        *details,
        int8=True,
        depth_recipe=recipe_for('depth') if is_apart else None,
        teacher_cache=options.teacher_cache,
    )


def _dataset(options: Options) -> Dataset:
    if options.strangers and options.kind == 'detect':
        raise BadInput('a detector takes no --strangers: all that has no box is unknown to it')
    sets = [read_dataset(p, options.kind, options.trial, options.mesh_unit) for p in options.data]
    origin = sets[0].origin if len(sets) == 1 else None
    sets += [mixture.as_unknown(read_strangers(path)) for path in options.strangers]
    dataset = mixture.merged(sets, options.data[0]) if len(sets) > 1 else sets[0]
    if options.kind == 'detect' and dataset.models and (origin or dataset.origin) not in RENDERED:
        raise BadInput("a detector can't learn from meshes and pictures at once; give one of them")
    return replace(
        dataset,
        origin=origin or dataset.origin,
        provenance=options.origin or dataset.provenance,
        terms=options.terms or dataset.terms,
    )


def _can_train_apart(options: Options, dataset: Dataset) -> bool:
    """One data set that lacks some depth more likely has a fault, so that takes asking for."""
    deep = [s for s in dataset.train if s.source.has_depth and s.label]
    parts = {s.part for s in deep if not (s.part and s.part.is_auxiliary)}
    whole = parts - {s.part for s in dataset.train if not s.source.has_depth}
    return options.kind in ('object', 'scene') and bool(parts if options.modality else whole)


def _adding_hallucination(options: Options, task: Task) -> Job:
    info = task.info
    if options.start:
        raise BadInput('--from keeps the streams of its task; leave out --start')
    if not options.hallucinate:
        raise BadInput('--from only adds hallucination to a task; pass --hallucinate with it')
    if info.modality != 'rgbd':
        raise BadInput(f"the task '{task.name}' is {info.modality}; hallucination needs rgbd")
    for name, value in (('method', info.method), ('modality', info.modality)):
        if getattr(options, name) not in (None, value):
            raise BadInput(f"the {name} of the task '{task.name}' is {value}; leave out --{name}")
    if info.training.get('background_photos') and not options.backgrounds:
        raise BadInput(f"the task '{task.name}' was trained with --backgrounds; give them again")
    try:
        recorded = msgspec.convert(info.training.get('recipe'), Recipe)
    except msgspec.ValidationError as error:
        raise BadInput(f"the task '{task.name}' doesn't record its recipe: {error}") from None
    job = _job(replace(options, kind=info.kind, method=info.method, modality='rgbd'), recorded)
    if job.labels != info.labels:
        odd = min(set(job.labels) ^ set(info.labels))
        raise BadInput(f"{job.dataset.path} and the task '{task.name}' differ in the label '{odd}'")
    # Another cut would calibrate the new head on pictures that the colour stream has learned.
    kept = {'validation_share': recorded.validation_share, 'rotation_form': info.rotation_form}
    return replace(job, finished=task, recipe=msgspec.structs.replace(job.recipe, **kept))
