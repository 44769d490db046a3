"""A training job: what the user asked for and the defaults, checked against each other."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import msgspec

from triathlon_ros.datasets import mixture, read_dataset, read_strangers
from triathlon_ros.datasets.index_csv import training_photos
from triathlon_ros.datasets.sample import Dataset, Sample, digest_of
from triathlon_ros.errors import BadInput
from triathlon_ros.frames.files import read_bytes
from triathlon_ros.frames.inputs import InputSpec
from triathlon_ros.tasks.backbone import Backbone
from triathlon_ros.tasks.catalog import BOXES, find_task
from triathlon_ros.tasks.task import MODALITIES, Task
from triathlon_ros.tasks.task_file import read_task
from triathlon_ros.training.recipe import Recipe, load_recipe

RENDERED = ('meshes', 'takes')  # the origins of data whose frames are drawn, all or most


@dataclass(frozen=True)
class TrainingJob:
    """Everything that decides what a training run gives."""

    dataset: Dataset
    kind: str
    method: str
    modality: str
    recipe: Recipe
    seed: int = 0
    backgrounds: tuple[Path, ...] = ()
    description: str = ''
    hallucinate: bool = False
    int8: bool = False  # the benchmark measures methods, and so leaves it out
    start: Task | None = None  # whose streams these begin as
    finished: Task | None = None  # which only gets its hallucination stream
    # Where only some samples have depth, the streams train apart: colour by `recipe`, then depth.
    depth_recipe: Recipe | None = None
    teacher_cache: Path | None = None
    # `recipe` as a run recorded it. A setting that came later must not change its fingerprint.
    recorded_recipe: dict[str, Any] | None = None

    @cached_property
    def labels(self) -> tuple[str, ...]:
        return tuple(sorted({label for sample in self.dataset.train for label in sample.labels}))

    @property
    def inputs(self) -> dict[str, InputSpec]:
        # In the order that the heads are read in, however the recipe lists them.
        specs = {str(name): spec for name, spec in self.recipe.inputs.items()}
        return {name: specs[name] for name in MODALITIES[self.modality]}

    @property
    def reads_depth(self) -> bool:
        return self.modality != 'rgb'

    def record(self) -> dict[str, Any]:
        """How the task was trained, for its file. It holds no path of this machine."""
        data = self.dataset.path.resolve()
        return {
            'data': (data if data.is_dir() or mixture.matches(data) else data.parent).name,
            'background_photos': len(self.backgrounds),
            'seed': self.seed,
            'recipe': self.recorded_recipe or _plain(self.recipe),
            **({'depth_recipe': _plain(self.depth_recipe)} if self.depth_recipe else {}),
            **({'start': self.start.name} if self.start else {}),
        }

    def fingerprint(self, start_sha256: str) -> str:
        """`start_sha256` is of the weights that training starts from."""
        samples = self.dataset.train
        frames = {source: source.digest(self.reads_depth) for source in {s.source for s in samples}}
        facts = [
            (self.kind, self.method, self.modality, self.record(), start_sha256),
            self.start and self.start.info,
            self.dataset.symmetries,
            [digest_of(read_bytes(photo)) for photo in self.backgrounds],
            [(frames[sample.source], *_annotations(sample)) for sample in samples],
        ]
        return digest_of(msgspec.json.encode(facts, enc_hook=lambda array: array.tolist()))


def _plain(recipe: Recipe) -> Any:
    return msgspec.json.decode(msgspec.json.encode(recipe))


def _annotations(sample: Sample) -> list[Any]:
    """A mask that is no file is drawn from the source."""
    mask = isinstance(sample.mask, Path) and digest_of(read_bytes(sample.mask))
    camera = [getattr(sample.source, name, None) for name in ('intrinsics', 'depth_unit')]
    repeat = [sample.part.repeat, sample.part.is_auxiliary] if sample.part else []
    truth = [sample.label, sample.group, sample.box, sample.rotation, sample.things]
    return [*repeat, *truth, mask, camera]


@dataclass(frozen=True)
class TrainingOptions:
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


def plan_job(options: TrainingOptions, backbone: Backbone) -> TrainingJob:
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


def _job(options: TrainingOptions, recorded: Recipe | None = None) -> TrainingJob:
    dataset = _dataset(options)
    photos = training_photos(options.backgrounds) if options.backgrounds else ()
    is_pasted = options.kind == 'detect' and dataset.origin in RENDERED
    if is_pasted:
        from triathlon_ros.datasets.pasted import with_training_frames

        dataset = with_training_frames(dataset, photos)
    method = options.method or 'bat'
    modality, is_apart = _modality(options, dataset)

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
    return TrainingJob(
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


def _dataset(options: TrainingOptions) -> Dataset:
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


def _modality(options: TrainingOptions, dataset: Dataset) -> tuple[str, bool]:
    """And whether its streams train apart, since only some samples have depth."""
    flat = [sample.source for sample in dataset.train if not sample.source.has_depth]
    may_be_rgbd = options.modality in (None, 'rgbd')
    is_apart = bool(flat) and may_be_rgbd and _can_train_apart(options, dataset)
    if 0 < len(flat) < len(dataset.train) and not (is_apart or options.modality):
        dataset.remarks.append(f'training on colour alone, since {flat[0]} has no depth')
    # Rendered depth is cleaner than a camera's, so a task reads it only when told to.
    reads_depth = not flat and (dataset.origin not in RENDERED or options.hallucinate)
    modality = options.modality or ('rgbd' if reads_depth or is_apart else 'rgb')
    if options.hallucinate and (modality != 'rgbd' or is_apart):
        raise BadInput('--hallucinate learns from colour and depth: it needs both for every sample')
    return modality, is_apart


def _can_train_apart(options: TrainingOptions, dataset: Dataset) -> bool:
    """One data set that lacks some depth more likely has a fault, so that takes asking for."""
    deep = [s for s in dataset.train if s.source.has_depth and s.label]
    parts = {s.part for s in deep if not (s.part and s.part.is_auxiliary)}
    whole = parts - {s.part for s in dataset.train if not s.source.has_depth}
    return options.kind in ('object', 'scene') and bool(parts if options.modality else whole)


def _adding_hallucination(options: TrainingOptions, task: Task) -> TrainingJob:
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
